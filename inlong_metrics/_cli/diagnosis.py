"""Judges a pipeline. Each node is judged by its worst subtask, never by the mean."""

import re
from collections.abc import Iterator, Sequence

from .._connector import catalog
from .balances import balances
from .conditions import Condition, conditions
from .expressions import Seen, level
from .findings import EXPLANATIONS, Finding
from .model import History, Track
from .reconcile import figures
from .thresholds import Thresholds

_OPERATOR_ROLES = {
    catalog.SOURCE: r"Source[:_]",
    catalog.SINK: r"(Sink[:_](?!.*Committer$)|.*[:_][ _]Writer$)",
}
UNKNOWN = ("too_little_evidence", "not_reconciled")
"""With one of these notes, the absence of faults proves nothing."""


def diagnose(history: History, limits: Thresholds, gone: Sequence[Finding] = ()) -> list[Finding]:
    flink: dict[object, list[Track]] = {}
    for part in history.flink_parts():
        flink.setdefault(part.job, []).append(part)
    nodes: dict[object, dict[int, Track]] = {}
    for subtask, track in history.nodes():
        nodes.setdefault(track.node, {})[subtask] = track

    checks, found, views = conditions(limits), list[Finding](), []
    for tracks in nodes.values():
        siblings = list(tracks.values())
        seen = {n: Seen(t, siblings, flink.get(t.job, [])) for n, t in tracks.items()}
        found += _worst_of_each([check for check in checks if not check.of_job], seen)
        views.append(list(seen.values()))
    named = {finding.code for finding in found}
    for part in history.flink_parts():
        if not part.subject.operator:
            of_job = [check for check in checks if check.of_job and check.code not in named]
            for finding in _worst_of_each(of_job, {0: Seen(part, [], [])}):
                found.append(Finding(finding.code, f"{part.subject.job}: {finding.evidence}"))
    found += _losses(history, gone)
    found += _operators_without_metrics(history)
    return [*gone, *found, *_missing_evidence(views, limits)]


def _worst_of_each(checks: list[Condition], subtasks: dict[int, Seen]) -> list[Finding]:
    found: dict[str, Finding] = {}
    for check in checks:
        if check.code not in found:
            values = ((check.holds.value(seen), -number) for number, seen in subtasks.items())
            if held := [(value, number) for value, number in values if value is not None]:
                seen = subtasks[number := -max(held)[1]]
                subtask = number if EXPLANATIONS[check.code].fault else None
                labels = seen.track.subject.labels
                found[check.code] = Finding(check.code, check.explain(seen), labels, subtask)
    return list(found.values())


def _losses(history: History, gone: Sequence[Finding]) -> Iterator[Finding]:
    for balance in balances(history, gone):
        if balance.is_opted_in and balance.unknown:
            yield Finding("not_reconciled", f"{balance.unknown.capitalize()}.", balance.stream)
        elif balance.is_opted_in and balance.lost > 0:
            yield Finding(
                "records_lost", f"{balance.lost:,} lost. {figures(balance)}", balance.sink
            )


def _missing_evidence(nodes: list[list[Seen]], limits: Thresholds) -> Iterator[Finding]:
    """A node is seen to be well if it moves, has ended, or has a reason to stand still."""

    def lacks(evidence: str, seen: Seen | None = None) -> Finding:
        return Finding("too_little_evidence", evidence, seen.track.subject.labels if seen else ())

    if not nodes:
        yield lacks("There is no InLong node. Is inlong.metric.labels set?")
    running = [node for node in nodes if not all(s.track.value(catalog.HAS_ENDED) for s in node)]
    readings = max((len(seen.track.readings) for node in running for seen in node), default=3)
    delayed = (level(catalog.EMIT_LAG) >= 1000 * limits.lag) | (
        level(catalog.PENDING_RECORDS) >= limits.backlog
    )
    is_delayed = any(delayed.value(seen) for node in running for seen in node)
    if readings < 2 + is_delayed:
        yield lacks("Movement needs two readings, and a trend needs three.")
        return
    has_source = any(node[0].track.role is catalog.SOURCE for node in nodes)
    for node in running:
        if any(_moves(seen, limits) for seen in node):
            continue
        if node[0].track.role is catalog.SOURCE:
            if any(level(catalog.PENDING_RECORDS).value(seen) != 0 for seen in node):
                yield lacks(
                    "It is reading nothing, and it is not known that nothing waits.", node[0]
                )
        elif not has_source or any(seen.track.value(catalog.OLDEST_CALL) != 0 for seen in node):
            yield lacks("It wrote nothing, and it is not known that it could.", node[0])


def _moves(seen: Seen, limits: Thresholds) -> bool:
    track = seen.track
    has_stopped = (level(catalog.IDLE_TIME) >= 1000 * limits.idle).value(seen)
    return (
        not has_stopped
        and track.gain(track.role.records, catalog.DIRTY_RECORDS, catalog.FILTERED) > 0
    )


def _operators_without_metrics(history: History) -> Iterator[Finding]:
    nodes = {(t.subject.job, t.subject.operator, t.role) for _, t in history.nodes()}
    # A chained task is named after its first operator, with arrows that Prometheus turns into _.
    operators = {
        part.subject[:2]
        for part in history.flink_parts()
        if not re.search(r"->|____", part.subject.operator)
        and catalog.RECORDS_IN.name in part.latest
    }
    for role, pattern in _OPERATOR_ROLES.items():
        # In a PyFlink job the metrics are on a Python stage beside the source or sink.
        beside = {job for job, name, own in nodes if own is role and not re.match(pattern, name)}
        for job, name in sorted(operators):
            if re.match(pattern, name) and job not in beside and (job, name, role) not in nodes:
                yield Finding("no_metrics", f"The operator {name!r} of the job {job!r} has none.")
