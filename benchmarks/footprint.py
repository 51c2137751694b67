"""Import time, memory, pauses, threads without the GIL, and reading a large log."""

import gc
import io
import logging
import random
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from types import MethodType

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

import inlong_metrics
from inlong_metrics import ManualClock, MetricRegistry
from inlong_metrics._cli import main as command
from inlong_metrics.reporters import LogReporter, PrometheusCollector

from . import peers
from .harness import Case, once, peak_megabytes
from .lineup import LABELS, ROOT, node, option
from .workloads import SETTLED_SECONDS, Sources, Tables

COLUMNS = ("prometheus_client", peers.LEAN, "other", "floor")
FREE_THREADED = ROOT / ".venv-free-threaded" / "bin" / "python"
NAMES = [f"name{number}" for number in range(1000)]


def cases():
    with tempfile.TemporaryDirectory() as bytecode:
        theirs = _import_ms("from prometheus_client import start_http_server", bytecode)
        alone = "from inlong_metrics import MetricOption, MetricRegistry, SourceExactlyMetric"
        serving = f"{alone}; from inlong_metrics.reporters import PrometheusReporter"
        contenders = {"ours": _import_ms(serving, bytecode), "prometheus_client": theirs}
        targets = {"prometheus_client": 0.83}
        yield Case("import, with `PrometheusReporter`", contenders, "ms", targets, turns=3)
        yield Case("import, with no reporter", {"ours": _import_ms(alone, bytecode)}, "ms", turns=3)
    yield from _memory()
    yield Case(
        "memory after 10M records and 100,000 open checkpoints",
        {"ours": partial(_retained, 10), "other": partial(_retained, 1)},
        "KB",
        other="after a tenth:",
        repeatable=True,
    )
    yield Case(
        "longest pause in 200,000 records",
        {"ours": _longest_pause(True), "floor": _longest_pause(False)},
        "µs",
    )
    if FREE_THREADED.exists():
        for hook in ("counter", "output_metrics", "wrapper", "json"):
            contenders = {name: _threads_ns(hook, n) for name, n in (("ours", 2), ("other", 1))}
            yield Case(
                f"no GIL, 2 threads, {hook}", contenders, targets={"other": 1.6}, other="1 thread:"
            )
    yield from _large_log()
    yield from _large_page()


def _python(*arguments, python=sys.executable):
    return float(
        subprocess.run([python, *arguments], cwd=ROOT, capture_output=True, check=True).stdout
    )


def _import_ms(statement, bytecode):
    """With bytecode cached for both by the warm-up, as after an ordinary install."""
    code = f"import sys, time; sys.dont_write_bytecode = False; sys.pycache_prefix = {bytecode!r}; "
    code += f"t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    return lambda: 1000 * _python("-c", code)


def _threads_ns(hook, threads):
    return lambda: _python("-m", "benchmarks.threads", hook, str(threads), python=FREE_THREADED)


def _in_use(build, count, per_second):
    """Return a contender that gives the bytes of each of `count` things in steady use.

    `build(registry, names)` returns each thing's recording function, and their owner. A reading is
    taken every 10 s, and the figure is the mean over the 10 s after all windows have filled.
    """

    def measure():
        clock, chance, records = ManualClock(), random.Random(1), [None] * count
        registry, sizes = MetricRegistry(clock=clock), []
        gc.collect()
        tracemalloc.start()
        records[:], _owner = build(registry, NAMES[:count])
        for second in range(1, SETTLED_SECONDS + 11):
            clock.advance(1)
            if second % 10 == 0:
                registry.read()
            for record in records * per_second:
                record(chance.lognormvariate(0, 1))
            if second > SETTLED_SECONDS:
                gc.collect()
                sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        # The functions in `records` belong to the benchmark.
        return (statistics.mean(sizes) - sum(map(sys.getsizeof, records))) / count

    return measure


def _memory():
    def ours(kind, record, registry, names):
        made = [getattr(registry.add_group("key", name), kind)("metric") for name in names]
        return [MethodType(record, instrument) for instrument in made], None

    def theirs(kinds, record, _, names, labels=None, **more):
        peer, labels = peers.PEERS["prometheus_client"](), labels or {}
        families = [peer.family(kind, [*labels, "key"], **more) for kind in kinds]
        for name in names:
            for family in families[1:]:
                family.labels(*labels.values(), name).inc(1000)
        made = [families[0].labels(*labels.values(), name) for name in names]
        return [MethodType(record, child) for child in made], peer

    def inc(counter, _):
        counter.inc(1000)

    def set_to(gauge, value):
        gauge.set(value)

    def update(histogram, value):
        histogram.update(value)

    def observe(histogram, value):
        histogram.observe(value)

    for kind, own, other, count, per_second, more in (
        ("counter", inc, inc, 1000, 1, {}),
        ("gauge", set_to, set_to, 1000, 1, {}),
        ("histogram", update, observe, 100, 20, {"buckets": peers.BOUNDS}),
    ):
        builds = {
            "ours": partial(ours, kind, own),
            "prometheus_client": partial(theirs, [kind.title()], other, **more),
        }
        yield Case(
            f"memory for a labelled {kind} in use",
            {who: _in_use(build, count, per_second) for who, build in builds.items()},
            "B",
            {"prometheus_client": 1 if kind == "histogram" else 2},
            repeatable=True,
        )

    def output(table, _):
        table.output_metrics(1000, 100_000)

    def tables(registry, names):
        cdc = inlong_metrics.CdcExactlyMetric(option(inlong_metrics), registry)
        return [MethodType(output, cdc.table("db", name)) for name in names], cdc

    labels = LABELS | {"database": "db"}
    builds = {
        "ours": tables,
        "prometheus_client": partial(theirs, ["Counter"] * 4 + ["Gauge"] * 2, inc, labels=labels),
        peers.LEAN: partial(theirs, ["Counter"] * 2, inc, labels=labels),
    }
    yield Case(
        "memory for a table in use",
        {who: _in_use(build, 1000, 1) for who, build in builds.items()},
        "B",
        {"prometheus_client": 1},
        repeatable=True,
    )


def _retained(million):
    gc.collect()
    tracemalloc.start()
    source, _registry = node(inlong_metrics, "Source")
    decode = source.wrap_deserialize(len)
    for checkpoint_id in range(million * 10_000):
        with source.snapshot(checkpoint_id):
            for _ in range(100):
                decode(b"record")
    gc.collect()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return size / 1000


def _longest_pause(wrapped):
    """In CPU time of the process, so that the clock's thread counts and preemption does not."""
    source, registry = node(inlong_metrics, "Source")
    decode = source.wrap_deserialize(len) if wrapped else len

    def measure():
        longest, clock = 0, time.process_time_ns
        for _ in range(200_000):
            start = clock()
            decode(b"record")
            longest = max(longest, clock() - start)
        registry.read()
        return longest / 1000

    return measure


def _report_text(tables):
    text, logger = io.StringIO(), logging.Logger("benchmark")
    logger.addHandler(logging.StreamHandler(text))
    with LogReporter(Tables(tables).settled().registry, logger=logger):
        pass
    return text.getvalue()


def _top(path):
    with redirect_stdout(io.StringIO()):
        assert command(["top", "--json", path]) == 0


def _count_lines(path):
    with open(path) as file:
        return sum(1 for _ in file)


def _large_log():
    noise = "2025-03-01 10:00:00,000 INFO  org.apache.flink.runtime.taskmanager.Task [] - a line\n"
    for shape, tables, lines in (("with other lines", 0, 500), ("of reports alone", 300, 0)):
        block = (noise * lines + _report_text(tables)).encode()
        with tempfile.NamedTemporaryFile() as log:
            log.writelines(block for _ in range(200_000_000 // len(block)))
            log.flush()
            name, top = f"`top` on a 200 MB log {shape}", partial(_top, log.name)
            contenders = {"ours": once(top), "other": once(partial(_count_lines, log.name))}
            yield Case(name, contenders, "ms", {"other": 0.1}, "its lines:")
            yield Case(f"{name}, peak memory", {"ours": peak_megabytes(top)}, "MB", repeatable=True)


def _large_page():
    """A source has about a hundred series."""

    def run(*arguments):
        with redirect_stdout(io.StringIO()):
            assert command(arguments) != 2

    with tempfile.TemporaryDirectory() as folder:
        for size, sources in (("10,000", 100), ("100,000", 1000)):
            (workload := Sources(sources)).use()
            page = Path(folder, size)
            page.write_bytes(generate_latest(PrometheusCollector(workload.registry)))
            parse = once(lambda page=page: list(text_string_to_metric_families(page.read_text())))
            for name in ("top", "doctor"):
                contenders = {"ours": once(partial(run, name, str(page))), "other": parse}
                title = f"`{name}` on a page of {size} series"
                yield Case(title, contenders, "ms", {"other": 0.5}, "parsing it:")
