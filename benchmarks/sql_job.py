"""JSON lines through a projection into a sink, in SQL, with checkpoints on."""

import time
from contextlib import closing
from functools import partial
from pathlib import Path

from tests.support.audit_server import AuditServer

from .harness import Case
from .paused_jobs import PausedJob, orders, throughput_case

COLUMNS = ("other", "floor")


def cases():
    with orders() as folder, orders(notes=12) as wide, AuditServer() as proxy:
        job = partial(PausedJob, run, folder)
        audit = {"metrics.audit.proxy.hosts": proxy.address}
        for name, lines, sink, options in (
            ("70 B lines into no sink", folder, "blackhole", {}),
            ("70 B lines into no sink, with audit", folder, "blackhole", audit),
            ("470 B lines into JSON files", wide, "filesystem", {}),
            ("470 B lines into JSON files, with audit", wide, "filesystem", audit),
        ):
            jobs = {
                "ours": PausedJob(run, lines, sink, options),
                "floor": PausedJob(run, lines, sink, None),
            }
            if lines is folder and not options:
                jobs["other"] = job(sink, None, True)
            target = 0.9 if options else 0.95
            with throughput_case(f"SQL, {name}", target, jobs, "A Python UDF:") as case:
                yield case
        (one := folder.with_name("one")).write_text('{"id": 1}')
        yield Case(
            "A job of one record, with a measured source and sink",
            {"ours": partial(_whole_run, one, {}), "floor": partial(_whole_run, one, None)},
            unit="ms",
        )
        for slots in (1, 2):
            with closing(job("blackhole", {}, False, slots)) as running:
                for unit, figure in (("processes", len), ("MB", _megabytes)):
                    yield Case(
                        f"Python workers for a source and a sink in {slots} slots",
                        {"ours": lambda figure=figure: figure(_workers(running))},
                        unit=unit,
                        repeatable=True,
                    )


def run(path, sink, options, through_udf=False, slots=1):
    """With None for `options`, the job is bare."""
    from pyflink.table import EnvironmentSettings, TableEnvironment
    from pyflink.table.udf import udf

    from inlong_metrics import flink

    from .flink_functions import Counted

    tables = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
    tables.get_config().set("parallelism.default", str(slots))
    tables.get_config().set("execution.checkpointing.interval", "2 s")
    source = {"connector": "filesystem", "format": "json", "path": path}
    target = {"connector": sink}
    if sink == "filesystem":
        target |= {"format": "json", "path": Path(path).with_name(f"out-{time.time_ns()}")}
    if options is not None:
        flink.enable(tables)
        for node, table in (("in", source), ("out", target)):
            table |= {**options, "inlong.metric.labels": f"groupId=g&streamId=s&nodeId={node}"}
    tables.create_temporary_function("counted", udf(Counted(), result_type="BIGINT"))
    columns = "id BIGINT, customer STRING, amount DOUBLE"
    for name, table in (
        (f"orders ({columns}, items ARRAY<INT>)", source),
        (f"sink ({columns})", target),
    ):
        listed = ", ".join(f"'{key}' = '{value}'" for key, value in table.items())
        tables.execute_sql(f"CREATE TABLE {name} WITH ({listed})")
    number = "counted(id, customer)" if through_udf else "id"
    tables.execute_sql(f"INSERT INTO sink SELECT {number}, customer, amount * 2 FROM orders").wait()


def _whole_run(path, options):
    start = time.perf_counter()
    run(path, "blackhole", options)
    return (time.perf_counter() - start) * 1000


def _workers(job):
    if not job.started:
        job.start()
    return [
        child
        for child in job.processes()
        if "pyflink.fn_execution.beam.beam_boot" in child.cmdline()
    ]


def _megabytes(processes):
    return sum(process.memory_full_info().pss for process in processes) / 1e6
