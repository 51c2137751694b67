"""`inlong-metrics rules`: Prometheus rules that record totals and rates, and alert on faults."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from .._connector import catalog
from .._core.messages import needs_extra
from . import balances
from .conditions import conditions
from .findings import EXPLANATIONS
from .promql import FLINK_JOB, FLINK_OPERATOR, LAST_SEEN, Queries, span
from .thresholds import Thresholds, parse

_LOST = "inlong_node:lostRecords:sum"
_CRITICAL = ("hung", "records_lost", "restarts", "stuck_sink", "unreachable")


def run(arguments: Namespace) -> int:
    with needs_extra("cli"):
        import yaml
    rules = build(arguments.naming, arguments.labels, parse(arguments.set))
    print(yaml.safe_dump(rules, sort_keys=False, width=10**6), end="")
    return 0


def build(naming: str, keys: str, limits: Thresholds) -> dict[str, Any]:
    queries = Queries(naming, keys, limits.window)
    for_alerts = {LAST_SEEN: queries.last_seen(), _LOST: balances.promql(queries)}
    recordings = [{"record": name, "expr": expression} for name, expression in for_alerts.items()]
    alerts: dict[str, dict[str, float]] = {}
    for code, seconds, expression in _alerts(queries, limits):
        alerts.setdefault(code, {})[expression] = seconds
    rules = [_alert(code, max(waits.values()), list(waits)) for code, waits in alerts.items()]
    return {
        "groups": [
            {"name": "inlong-totals", "rules": [*_recordings(Queries(naming, keys)), *recordings]},
            {"name": "inlong-alerts", "rules": rules},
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


def _alert(code: str, wait: float, expressions: list[str]) -> dict[str, Any]:
    _, title, advice = EXPLANATIONS[code]
    return {
        "alert": "InLong" + code.title().replace("_", ""),
        "expr": " or ".join(expressions),
        "for": span(wait),
        "labels": {"severity": "critical" if code in _CRITICAL else "warning"},
        "annotations": {"summary": title[0].upper() + title[1:], "description": advice},
    }


def _alerts(q: Queries, limits: Thresholds) -> Iterator[tuple[str, float, str]]:
    """Yield a finding's code, the seconds that it has to hold, and an expression."""
    for condition in conditions(limits):
        if EXPLANATIONS[condition.code].fault:
            by = FLINK_JOB if condition.of_job else q.node
            wait = condition.windows * limits.window or limits.wait
            yield condition.code, wait, f"max by ({by}) ({condition.holds.promql(q)})"

    gone = q.gone(f"{LAST_SEEN}[{span(limits.remember)}]", limits)
    yield "unreachable", limits.wait, f"max by ({q.node}) ({gone})"
    # The totals of a worker that has died are missing, and would pass for lost records.
    opted_in = f"on ({balances.stream_labels(q)}) {q.series(catalog.IS_RECONCILED)} > 0"
    lost = f"last_over_time({_LOST}[{q.window}]) > 0 and {opted_in}"
    dead = 'ALERTS{alertname="InLongUnreachable"}'
    yield (
        "records_lost",
        limits.gone + limits.wait,
        f"{lost} unless on ({', '.join(balances.stream_keys(q.keys))}) {dead}",
    )
    if q.flink:
        # A sink in DIRTY mode has no count of records.
        sinks = f"{q.series(catalog.RECORDS_OUT)} or {q.series(catalog.DIRTY_RECORDS)}"
        for names, nodes in (
            ("Source:.*", q.series(catalog.RECORDS_IN)),
            ("Sink:.*|.*:_Writer", sinks),
        ):
            operators = f'{FLINK_OPERATOR}numRecordsIn{{operator_name=~"{names}"}}'
            lacking = (
                f"count by ({FLINK_JOB}) ({operators}) unless count by ({FLINK_JOB}) ({nodes})"
            )
            yield "no_metrics", 2 * limits.window, lacking
