"""A PyFlink job that parses a JSON Lines file and writes it again, with InLong's metrics.

    python examples/flink_json_lines.py orders.jsonl out/ --follow

With --follow the job stays, and Flink's Prometheus reporter serves http://localhost:9249/metrics.
"""

import argparse
import json

from pyflink.common import Duration, Encoder, Types, WatermarkStrategy
from pyflink.datastream.connectors.file_system import FileSink, FileSource, StreamFormat

from inlong_metrics import flink

SOURCE = {"inlong.metric.labels": "groupId=shop&streamId=orders&nodeId=in", "dirty.ignore": "true"}
SINK = {"inlong.metric.labels": "groupId=shop&streamId=orders&nodeId=out"}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("input")
    parser.add_argument("output")
    parser.add_argument("--follow", action="store_true", help="keep running when the input is read")
    parser.add_argument("--port", type=int, default=9249, help="of Flink's Prometheus reporter")
    arguments = parser.parse_args()

    env = flink.local_environment(arguments.port)
    env.set_parallelism(2)
    env.enable_checkpointing(1000)

    files = FileSource.for_record_stream_format(StreamFormat.text_line_format(), arguments.input)
    if arguments.follow:
        files = files.monitor_continuously(Duration.of_seconds(1))
    lines = env.from_source(files.build(), WatermarkStrategy.no_watermarks(), "lines").rebalance()

    orders = flink.deserialize(lines, json.loads, SOURCE)
    checked = orders.map(lambda order: {"order": order, "checked": True})
    out = flink.serialize(checked, json.dumps, SINK, output_type=Types.STRING())

    out.sink_to(FileSink.for_row_format(arguments.output, Encoder.simple_string_encoder()).build())
    env.execute("orders")


if __name__ == "__main__":
    main()
