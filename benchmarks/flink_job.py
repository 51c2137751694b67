"""JSON lines through deserialize, map and serialize in Python, with checkpoints on."""

import json

from .paused_jobs import SLICES_PER_ROUND, CountingJob, orders, throughput_case

COLUMNS = ("other", "floor")


def cases():
    with orders() as folder:
        for mode, target in (("process", 0.97), ("thread", 0.95)):
            for name, hows in (
                ("two stages", {"ours": "stages", "floor": "bare"}),
                ("enabled, with no metric", {"ours": "enabled", "floor": "bare"}),
                ("beside PyFlink's metrics", {"ours": "stages", "other": "pyflink"}),
            ):
                jobs = {who: CountingJob(run, folder, mode, how) for who, how in hows.items()}
                title = f"PyFlink in {mode} mode, {name}"
                turns = SLICES_PER_ROUND if name == "two stages" else 1
                with throughput_case(title, target, jobs, "PyFlink's:", turns) as case:
                    yield case


def run(path, progress, mode, how):
    from pyflink.common import Configuration, Types, WatermarkStrategy
    from pyflink.datastream import StreamExecutionEnvironment
    from pyflink.datastream.connectors.file_system import FileSource, StreamFormat

    from inlong_metrics import flink

    from .flink_functions import Check, WithPyFlinkMetrics

    check, config = Check(progress), Configuration()
    config.set_string("python.execution-mode", mode)
    env = StreamExecutionEnvironment.get_execution_environment(config)
    env.set_parallelism(1)
    env.enable_checkpointing(1000)
    files = FileSource.for_record_stream_format(StreamFormat.text_line_format(), path).build()
    lines = env.from_source(files, WatermarkStrategy.no_watermarks(), "orders")
    if how == "stages":
        rows = flink.deserialize(lines, json.loads, {"inlong.metric.labels": "nodeId=in"})
        sink = {"inlong.metric.labels": "nodeId=out"}
        flink.serialize(rows.map(check), json.dumps, sink, output_type=Types.STRING())
    elif how == "pyflink":
        rows = lines.map(WithPyFlinkMetrics(json.loads, "in")).map(check)
        rows.map(WithPyFlinkMetrics(json.dumps, "out"), Types.STRING())
    else:
        if how == "enabled":
            flink.enable(env)
        lines.map(json.loads).map(check).map(json.dumps, Types.STRING())
    env.execute()
