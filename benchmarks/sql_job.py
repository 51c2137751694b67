"""JSON lines through a projection into a sink, in SQL, with checkpoints on."""

import json
import os
import shutil
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

from .harness import Case

COLUMNS = ("other", "floor")
RECORDS = 5_000_000
UDF_RECORDS = 600_000
QUERY = "INSERT INTO sink SELECT {id}, customer, amount * 2 FROM orders"


def cases():
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    from tests.support.audit_server import AuditServer

    with tempfile.TemporaryDirectory() as name, AuditServer() as proxy:
        folder = Path(name)
        audit = {"metrics.audit.proxy.hosts": proxy.address}
        for records in (RECORDS, UDF_RECORDS, 1):
            write_orders(folder / str(records), records)
        for sink, more, target in (
            ("blackhole", {}, 0.95),
            ("blackhole", audit, 0.9),
            ("JSON files", {}, 0.95),
        ):
            contenders = {
                "ours": partial(_per_record, folder, sink, more),
                "floor": partial(_per_record, folder, sink, None),
            }
            if sink == "blackhole" and not more:
                contenders["other"] = partial(_per_record, folder, sink, None, udf=True)
            yield Case(
                f"SQL job into {sink}{', with audit' if more else ''}, for each record",
                contenders,
                other="A Python UDF:",
                targets={"floor": target},
            )
        for slots in (1, 2):
            jobs = {"ours": {}, "floor": None}
            yield Case(
                f"A job of one record, from submission to its end, in {slots} slots",
                {name: partial(_whole_run, folder, more, slots) for name, more in jobs.items()},
                unit="ms",
            )
        for figure, unit in enumerate(("processes", "MB")):
            yield Case(
                "Python workers of a job with 4 measured subtasks in 2 slots",
                {"ours": lambda figure=figure: _workers(folder)[figure]},
                unit=unit,
                repeatable=True,
            )


def write_orders(path, records):
    with path.open("w") as file:
        for number in range(records):
            order = {"id": number, "customer": f"c{number % 997}", "items": [1, 2], "amount": 9.5}
            print(json.dumps(order), file=file)


def _submit(path, sink, more, slots=1, udf=False, **source):
    """With None for `more`, the job is bare."""
    from pyflink.table import EnvironmentSettings, TableEnvironment
    from pyflink.table.udf import udf as as_udf

    from inlong_metrics import flink

    from .flink_functions import Counted

    tables = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
    tables.get_config().set("parallelism.default", str(slots))
    tables.get_config().set("execution.checkpointing.interval", "1 s")
    files = {"connector": "filesystem", "format": "json"}
    source = {**files, "path": path, **source}
    target = {"connector": sink} if sink == "blackhole" else {**files, "path": f"{path}.out"}
    if more is not None:
        flink.enable(tables)
        for node, options in (("in", source), ("out", target)):
            options.update(more, **{"inlong.metric.labels": f"groupId=g&streamId=s&nodeId={node}"})
    if udf:
        tables.create_temporary_function("counted", as_udf(Counted(), result_type="BIGINT"))
    for name, more_columns, options in (
        ("orders", ", items ARRAY<INT>", source),
        ("sink", "", target),
    ):
        listed = ", ".join(f"'{key}' = '{value}'" for key, value in options.items())
        columns = f"id BIGINT, customer STRING, amount DOUBLE{more_columns}"
        tables.execute_sql(f"CREATE TABLE {name} ({columns}) WITH ({listed})")
    return tables.execute_sql(QUERY.format(id="counted(id, customer)" if udf else "id"))


def _per_record(folder, sink, more, udf=False):
    """Watch the JVM's position in the input, from a quarter on. That adds nothing to the job."""
    records = UDF_RECORDS if udf else RECORDS
    path, seen = folder / str(records), []
    size = path.stat().st_size
    result = _submit(path, sink, more, udf=udf)
    ended = result.get_job_client().get_job_execution_result()
    (jvm,) = [child for child in psutil.Process().children(True) if child.name() == "java"]
    while not ended.done():
        positions = [file.position for file in jvm.open_files() if file.path == str(path)]
        seen += [(time.perf_counter(), at) for at in positions if size / 4 < at < size]
        time.sleep(0.4)
    result.wait()
    shutil.rmtree(f"{path}.out", ignore_errors=True)
    (start, first), (end, last) = seen[0], seen[-1]
    return (end - start) / (last - first) * size / records * 1e9


def _whole_run(folder, more, slots):
    start = time.perf_counter()
    _submit(folder / "1", "blackhole", more, slots).wait()
    return (time.perf_counter() - start) * 1000


@cache
def _workers(folder):
    """Return the number of Python processes under the JVM, and their memory."""
    client = _submit(
        folder, "blackhole", {}, 2, **{"source.monitor-interval": "1 h"}
    ).get_job_client()
    time.sleep(15)
    workers = [
        child
        for child in psutil.Process().children(True)
        if "beam_boot" not in (line := " ".join(child.cmdline())) and "beam_sdk_worker" in line
    ]
    memory = sum(worker.memory_full_info().pss for worker in workers) / 1e6
    client.cancel().result()
    return len(workers), memory
