"""Judges a pipeline. Each node is judged by its worst subtask, never by the mean."""

import re
from collections.abc import Iterator
from itertools import pairwise

from .._connector import catalog
from .._connector.catalog import EMIT_LAG, FETCH_LAG, IDLE_TIME, PENDING_RECORDS
from .._core.reading import Spec
from . import findings as limits
from .findings import EXPLANATIONS, Finding
from .model import History, Labels, Track, count, duration

_OPERATOR_ROLES = {
    catalog.SOURCE: r"Source[:_]",
    catalog.SINK: r"(Sink[:_](?!.*Committer$)|.*[:_][ _]Writer$)",
}

Verdict = tuple[str, float, str]
"""A finding's code, how bad it is, and the evidence."""


def diagnose(history: History) -> list[Finding]:
    nodes: dict[tuple[str, str, Labels], list[tuple[int, Track]]] = {}
    for subtask, track in history.nodes():
        job, operator, _, labels, _ = track.subject
        nodes.setdefault((job, operator, labels), []).append((subtask, track))

    found = []
    for (job, _, labels), subtasks in nodes.items():
        flink = history.flink_parts(job)
        worst: dict[str, tuple[float, int, str]] = {}
        for subtask, track in subtasks:
            peers = [peer for _, peer in subtasks if peer is not track]
            flow = (
                _source(track, peers, flink)
                if track.role is catalog.SOURCE
                else _sink(track, flink)
            )
            for code, severity, evidence in (*flow, *_checkpoints(track), *_faults(track)):
                if code not in worst or severity > worst[code][0]:
                    worst[code] = (severity, subtask, evidence)
        for code, (_, subtask, evidence) in worst.items():
            found.append(
                Finding(code, evidence, labels, subtask if EXPLANATIONS[code].fault else None)
            )
    named = {finding.code for finding in found}
    found += [finding for finding in _jobs(history) if finding.code not in named]
    found += _operators_without_metrics(history)
    if all(len(track.readings) < 3 for track in history.tracks.values()):
        found.append(Finding("too_little_evidence", "Trends need three readings or more."))
    return found


def _grows(values: list[float], by: float) -> bool:
    """Tell whether values rise by `by` in all, at most steps, and end at their highest."""
    rises = sum(later > earlier for earlier, later in pairwise(values))
    enough = rises >= max(2, (len(values) - 1) / 2)
    return enough and values[-1] - values[0] >= by and values[-1] >= 0.9 * max(values)


def _own_operator(track: Track, flink: list[Track]) -> Track | None:
    return next((part for part in flink if part.subject[:3] == track.subject[:3]), None)


def _source(track: Track, peers: list[Track], flink: list[Track]) -> Iterator[Verdict]:
    def series(spec: Spec, of: Track = track) -> list[float]:
        # Java's InLong leaves these at 0 or lacks them, but Flink's operator may have them.
        own, operator = of.series(spec), _own_operator(of, flink)
        return own if any(own) or operator is None else operator.series(spec) or own

    fetches, emits, idles, backlog = map(series, (FETCH_LAG, EMIT_LAG, IDLE_TIME, PENDING_RECORDS))
    fetch, emit, idle = (max(0, values[-1]) if values else 0 for values in (fetches, emits, idles))
    no_backlog = bool(backlog) and backlog[-1] == 0
    lags = f"The fetch lag is {duration(fetch)} and the emit lag {duration(emit)}."

    growth = max(limits.LAG_GAP_MS, 100 * (track.seconds or 0))
    waiting = max((part.total("backPressuredTimeMsPerSecond") for part in flink), default=0)
    pushed_back = waiting >= limits.BACKPRESSURED_MS_PER_SECOND or any(
        part.total("isBackPressured") for part in flink
    )
    in_steps = bool(idles) and max(idles) >= limits.NEAR_ZERO_IDLE_MS and max(idles) > idles[0]
    explained = True
    if _grows(fetches, growth) and _grows(emits, growth) and (pushed_back or in_steps):
        sign = "Flink reports backpressure" if pushed_back else "idle time rises in steps"
        yield "backpressure", emit, f"{lags} The latter grew from {duration(emits[0])}; {sign}."
    elif fetch and emit - fetch >= max(limits.LAG_GAP_MS, fetch):
        yield "slow_processing", emit - fetch, lags
    elif emit >= limits.HIGH_LAG_MS and no_backlog and _little_load(track):
        yield (
            "old_data",
            emit,
            f"The emit lag is {duration(emit)}, with no backlog and little load.",
        )
    elif fetch >= limits.HIGH_LAG_MS and idles and idle < limits.NEAR_ZERO_IDLE_MS:
        yield "slow_fetch", fetch, f"{lags} Idle time is {duration(idle)}."
    else:
        explained = False
    if _grows(backlog, max(10, backlog[0] / 10 if backlog else 0)):
        evidence = f"pendingRecords grew from {count(backlog[0])} to {count(backlog[-1])}."
        yield "falling_behind", backlog[-1], evidence
    elif not explained and emit >= limits.HIGH_LAG_MS and _grows(emits, growth):
        yield (
            "falling_behind",
            emit,
            f"The emit lag grew from {duration(emits[0])} to {duration(emit)}.",
        )

    if idle >= limits.HIGH_IDLE_MS:
        least = min(
            (values[-1] for peer in peers if (values := series(IDLE_TIME, peer))), default=idle
        )
        idle_for = f"No record came for {duration(idle)}"
        if idle >= limits.SKEW_FACTOR * least:
            yield (
                "skew",
                idle,
                f"{idle_for}, while another subtask's idle time is {duration(least)}.",
            )
        elif no_backlog:
            yield "quiet", idle, f"{idle_for}, and there is no backlog."
        elif backlog and not explained:
            yield "stalled", idle, f"{idle_for}, though {count(backlog[-1])} are pending."
    needed = {
        "fetch lag": fetch,
        "emit lag": emit,
        IDLE_TIME.name: idles,
        PENDING_RECORDS.name: backlog,
    }
    if missing := [name for name, present in needed.items() if not present]:
        known = f" The emit lag is {duration(emit)}." if emit >= limits.HIGH_LAG_MS else ""
        evidence = f"The source gives no {', no '.join(missing)}, so delay cannot be fully judged."
        yield "too_little_evidence", emit, evidence + known


def _little_load(track: Track) -> bool:
    return track.total(catalog.BUSY_TIME) < limits.LITTLE_LOAD_MS_PER_SECOND


def _sink(track: Track, flink: list[Track]) -> Iterator[Verdict]:
    if track.value(catalog.RECORDS_OUT) is None:
        return
    operator = _own_operator(track, flink)
    intake, spec = (operator, catalog.RECORDS_IN) if operator else (track, catalog.SERIALIZED)
    if not track.total(catalog.RECORDS_OUT) and intake.total(spec) > track.total(
        catalog.DIRTY_RECORDS
    ):
        yield (
            "stuck_sink",
            intake.total(spec),
            f"{spec.name} is {count(intake.total(spec))}, but numRecordsOut is 0.",
        )
    # A sink may hold records until a checkpoint, so a pause counts only past two, or a minute.
    elif (track.gain(catalog.COMPLETED) > 1 or (track.seconds or 0) >= 60) and (
        not track.gain(catalog.RECORDS_OUT)
        and intake.gain(spec) > track.gain(catalog.DIRTY_RECORDS)
    ):
        yield (
            "stuck_sink",
            intake.gain(spec),
            f"{spec.name} rose by {count(intake.gain(spec))}, but numRecordsOut stood still.",
        )


def _checkpoints(track: Track) -> Iterator[Verdict]:
    failures = catalog.CHECKPOINT_FAILURES
    pending = track.value(catalog.PENDING_CHECKPOINTS)
    if pending is None:
        measure = track.gain if track.total(catalog.COMPLETED) else track.total
        pending = measure(catalog.CREATED) - measure(catalog.COMPLETED)
    if pending >= limits.PILED_UP_CHECKPOINTS:
        yield "checkpoints_pile_up", pending, f"{count(pending)} snapshots await their completion."
    settled = len(track.readings) > 1 and track.gain(catalog.COMPLETED, *failures)
    if failed := track.gain(*failures) if settled else _lifetime_failures(track, failures):
        yield "checkpoints_fail", failed, f"{count(failed)} snapshots failed or were aborted."
    times = [time for time in track.series(catalog.LAST_CHECKPOINT_TIME) if time]
    if times and times[-1] >= max(limits.SLOW_CHECKPOINT_MS, 2 * min(times), max(times) * 0.9):
        evidence = f"A checkpoint took {duration(times[-1])}, up from {duration(min(times))}."
        yield "checkpoints_slow", times[-1], evidence


def _lifetime_failures(track: Track, failures: tuple[Spec, ...]) -> float:
    """With no checkpoint in view, old failures count only if they are over a tenth of all."""
    failed = track.total(*failures)
    return failed if 10 * failed > track.total(catalog.COMPLETED, *failures) else 0


def _faults(track: Track) -> Iterator[Verdict]:
    records = track.role.records
    restarts = max(
        track.gain(catalog.RESTARTS),
        len(set(track.series(catalog.START_TIME))) - 1,
        sum(
            later < earlier
            for earlier, later in pairwise(track.series(catalog.without_restored(records)))
        ),
    )
    if restarts > 0:
        yield "restarts", restarts, f"Restarts between the readings: {count(restarts)}."
    for code, faults in (("errors", catalog.call_errors()), ("dirty", [catalog.DIRTY_RECORDS])):
        # Without traffic between the readings, the totals are all that there is to go by.
        measure = track.gain if track.gain(records, *faults) else track.total
        bad = measure(*faults)
        attempts = bad + max(measure(records), measure(track.role.successes))
        if bad and records.name in track.latest and bad >= limits.BAD_SHARE * attempts:
            share = bad / attempts
            yield code, share, f"{count(bad)} of {count(attempts)} records: {share:.1%}."


def _jobs(history: History) -> Iterator[Finding]:
    for job in history.flink_parts():
        for code, name in (
            ("restarts", "numRestarts"),
            ("checkpoints_fail", "numberOfFailedCheckpoints"),
        ):
            if rise := job.gain(name):
                yield Finding(code, f"{name} of the job {job.subject.job!r} rose by {count(rise)}.")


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
