"""`inlong-metrics rules`: Prometheus rules that record totals and rates, and alert on faults."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from .._connector import catalog
from .._core.messages import needs_extra
from .._core.reading import Spec
from . import findings as limits
from .findings import EXPLANATIONS
from .promql import Queries

_ALERT_SCALE = 12  # A page needs a minute of lag or idleness, where doctor remarks on 5 s.
_JOB = "job_name"


def run(arguments: Namespace) -> int:
    with needs_extra("cli"):
        import yaml
    print(
        yaml.safe_dump(build(arguments.naming, arguments.labels), sort_keys=False, width=1000),
        end="",
    )
    return 0


def build(naming: str, keys: str) -> dict[str, Any]:
    queries = Queries(naming, keys, "5m")
    return {
        "groups": [
            {"name": "inlong-totals", "rules": list(_recordings(queries))},
            {"name": "inlong-alerts", "rules": [_alert(*alert) for alert in _alerts(queries)]},
        ]
    }


def _recordings(queries: Queries) -> Iterator[dict[str, str]]:
    for spec in (
        catalog.RECORDS_IN,
        catalog.BYTES_IN,
        catalog.RECORDS_OUT,
        catalog.BYTES_OUT,
        catalog.DIRTY_RECORDS,
    ):
        yield {"record": f"inlong_node:{spec.name}:sum", "expr": queries.total(spec)}
        yield {"record": f"inlong_node:{spec.name}:rate5m", "expr": queries.rate(spec)}


def _alert(code: str, wait: str, expression: str) -> dict[str, Any]:
    _, title, advice = EXPLANATIONS[code]
    return {
        "alert": "InLong" + code.title().replace("_", ""),
        "expr": expression,
        "for": wait,
        "labels": {"severity": "critical" if code in ("restarts", "stuck_sink") else "warning"},
        "annotations": {"summary": title[0].upper() + title[1:], "description": advice},
    }


def _alerts(q: Queries) -> Iterator[tuple[str, str, str]]:
    def worst(expression: str) -> str:
        return f"max by ({q.node}) ({expression})"

    def either(*specs: Spec) -> str:
        """Add rates of which a node may have only some."""
        tagged = (f'label_replace({q.per_second(s)}, "of", "{s.name}", "", "")' for s in specs)
        return f"sum without (of) ({' or '.join(tagged)})"

    fetch, emit = q.series(catalog.FETCH_LAG), q.series(catalog.EMIT_LAG)
    idle, pending = q.series(catalog.IDLE_TIME), q.series(catalog.PENDING_RECORDS)
    high_lag, high_idle = _ALERT_SCALE * limits.HIGH_LAG_MS, _ALERT_SCALE * limits.HIGH_IDLE_MS
    near_zero = limits.NEAR_ZERO_IDLE_MS

    growing = f"deriv({emit}[5m]) > 100 and deriv({fetch}[5m]) > 100"
    waiting = (
        f"max by ({_JOB}) (flink_taskmanager_job_task_backPressuredTimeMsPerSecond)"
        f" >= {limits.BACKPRESSURED_MS_PER_SECOND}"
    )
    backpressure = (
        f"({growing} and max_over_time({idle}[5m]) >= {near_zero})"
        f" or ({growing} and on ({_JOB}) {waiting})"
    )
    yield "backpressure", "5m", worst(backpressure)
    close = f"{fetch} >= {high_lag} and {emit} < 2 * {fetch} and {idle} < {near_zero}"
    yield "slow_fetch", "5m", worst(f"({close}) unless {pending} == 0 unless ({backpressure})")
    apart = f"{emit} - {fetch} >= {_ALERT_SCALE * limits.LAG_GAP_MS} and {emit} >= 2 * {fetch}"
    yield "slow_processing", "5m", worst(f"{apart} and {fetch} > 0")
    most, least = q.across("max", catalog.IDLE_TIME), q.across("min", catalog.IDLE_TIME)
    yield "skew", "10m", f"{most} >= {high_idle} and {most} >= {limits.SKEW_FACTOR} * {least}"
    yield "falling_behind", "10m", worst(f"deriv({pending}[5m]) > 0 and {pending} >= 100")
    yield "stalled", "5m", worst(f"{idle} >= {high_idle} and {pending} > 0")

    piled = f"{q.series(catalog.PENDING_CHECKPOINTS)} >= {limits.PILED_UP_CHECKPOINTS}"
    yield "checkpoints_pile_up", "5m", worst(piled)
    failing = worst(f"{either(*catalog.CHECKPOINT_FAILURES)} > 0")
    job_failing = (
        f"max by ({_JOB}) (increase(flink_jobmanager_job_numberOfFailedCheckpoints[5m])) > 0"
    )
    yield "checkpoints_fail", "0m", f"{failing} or {job_failing}"
    took = q.series(catalog.LAST_CHECKPOINT_TIME)
    slow = _ALERT_SCALE * limits.SLOW_CHECKPOINT_MS
    yield (
        "checkpoints_slow",
        "10m",
        worst(f"{took} >= {slow} > 2 * avg_over_time({took}[1h] offset 20m)"),
    )

    # A crash loop rolls error counts back, and an attempt may be too short for any scrape to see
    # it. These three survive that: the attempt number, the start time and Flink's own count.
    attempts = q.series(catalog.RESTARTS)
    looping = (
        f"{worst(f'max_over_time({attempts}[10m])')}"
        f" - min by ({q.node}) (min_over_time({attempts}[10m])) >= 2",
        worst(f"changes({q.series(catalog.START_TIME)}[10m]) >= 2"),
        f"max by ({_JOB}) (delta(flink_jobmanager_job_numRestarts[10m])) >= 2",
    )
    yield "restarts", "0m", " or ".join(looping)
    seen = q.series(catalog.START_TIME)
    yield "unreachable", "3m", f"{worst(f'present_over_time({seen}[30m])')} unless {worst(seen)}"

    records = (catalog.RECORDS_IN, catalog.RECORDS_OUT)
    for code, bad in (("errors", catalog.call_errors()), ("dirty", [catalog.DIRTY_RECORDS])):
        yield code, "5m", worst(f"{either(*bad)} / {either(*bad, *records)} >= {limits.BAD_SHARE}")

    operator = "job_id, operator_id, subtask_index"
    arriving = "rate(flink_taskmanager_job_task_operator_numRecordsIn[5m]) > 0"
    still = f"{q.per_second(catalog.RECORDS_OUT)} == 0"
    serializing = f"{q.per_second(catalog.SERIALIZED)} > 0"
    stuck = f"({still} and {serializing}) or ({still} and on ({operator}) {arriving})"
    yield "stuck_sink", "10m", worst(stuck)
    if q.flink:
        # A sink in DIRTY mode has no count of records.
        sinks = f"{q.series(catalog.RECORDS_OUT)} or {q.series(catalog.DIRTY_RECORDS)}"
        lacking = (
            f"count by ({_JOB}) (flink_taskmanager_job_task_operator_numRecordsIn"
            f'{{operator_name=~"{names}"}}) unless count by ({_JOB}) ({nodes})'
            for names, nodes in (
                ("Source:.*", q.series(catalog.RECORDS_IN)),
                ("Sink:.*|.*:_Writer", sinks),
            )
        )
        yield "no_metrics", "10m", " or ".join(lacking)
