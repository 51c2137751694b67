"""A million JSON records through deserialize, map and serialize, with checkpoints on."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from .harness import Case

COLUMNS = ("other", "floor")
RECORDS = 1_000_000


def cases():
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "orders.jsonl")
        with path.open("w") as file:
            for number in range(RECORDS):
                order = {
                    "id": number,
                    "customer": f"c{number % 997}",
                    "items": [1, 2],
                    "amount": 9.5,
                }
                print(json.dumps(order), file=file)
        for mode, target in (("process", 0.97), ("thread", 0.95)):
            yield Case(
                f"PyFlink job in {mode} mode, for each record",
                {
                    name: lambda mode=mode, how=how: _run(path, mode, how)
                    for name, how in (("ours", "ours"), ("other", "pyflink"), ("floor", "bare"))
                },
                other="PyFlink's own metrics:",
                targets={"floor": target},
            )


def _run(path, mode, how):
    from pyflink.common import Configuration, Types, WatermarkStrategy
    from pyflink.datastream import StreamExecutionEnvironment
    from pyflink.datastream.connectors.file_system import FileSource, StreamFormat

    from inlong_metrics import flink

    from .flink_functions import Mark, WithPyFlinkMetrics

    config = Configuration()
    config.set_string("python.execution-mode", mode)
    env = StreamExecutionEnvironment.get_execution_environment(config)
    env.set_parallelism(1)
    env.enable_checkpointing(1000)
    files = FileSource.for_record_stream_format(StreamFormat.text_line_format(), str(path)).build()
    lines = env.from_source(files, WatermarkStrategy.no_watermarks(), "orders")
    mark = Mark(f"{path}.time", RECORDS)
    if how == "ours":
        rows = flink.deserialize(lines, json.loads, {"inlong.metric.labels": "nodeId=in"}).map(mark)
        flink.serialize(
            rows, json.dumps, {"inlong.metric.labels": "nodeId=out"}, output_type=Types.STRING()
        )
    elif how == "pyflink":
        rows = lines.map(WithPyFlinkMetrics(json.loads, "in")).map(mark)
        rows.map(WithPyFlinkMetrics(json.dumps, "out"), Types.STRING())
    else:
        lines.map(json.loads).map(mark).map(json.dumps, Types.STRING())
    env.execute()
    time.sleep(0.5)  # Lets the mini-cluster go before the next one starts.
    return float(Path(mark.path).read_text()) / RECORDS * 1e9
