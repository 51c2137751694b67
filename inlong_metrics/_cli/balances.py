"""Compares what a stream has read with what each of its sinks has written, at one checkpoint.

`balances` does so from readings, and `promql` in Prometheus. Wherever the totals may not belong
together, neither gives an answer.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._connector import catalog
from .._connector.parts.checkpointed import Totals, specs_of
from .findings import Finding
from .model import History, Labels, Track
from .promql import FLINK_JOB, Queries

_STREAM_KEYS = ("groupId", "streamId")


class Balance(NamedTuple):
    """Of one sink. If `unknown` gives a reason, the figures mean nothing."""

    stream: Labels
    sink: Labels
    is_opted_in: bool
    unknown: str = ""
    checkpoint: int = 0
    read: int = 0
    written: int = 0
    filtered: int = 0
    set_aside: int = 0

    @property
    def lost(self) -> int:
        """Negative if more was written than read."""
        return self.read - self.written - self.filtered - self.set_aside


def stream_keys(keys: Sequence[str]) -> list[str]:
    return [key for key in keys if key in _STREAM_KEYS] or list(keys[:-1])


def stream_labels(q: Queries) -> str:
    """Checkpoint ids mean something only within one job."""
    return ", ".join([*stream_keys(q.keys), FLINK_JOB, "job_id"])


def balances(history: History, gone: Sequence[Finding] = ()) -> Iterator[Balance]:
    """What is `gone` may have had some of a stream's records, unless its labels say otherwise."""
    streams: dict[tuple[Labels, object], list[Track]] = {}
    for _, track in history.nodes():
        counts = track.value(track.role.records) is not None
        if counts and track.value(catalog.IS_RECONCILED) != 0:
            keys = stream_keys([key for key, _ in track.subject.labels])
            stream = tuple(pair for pair in track.subject.labels if pair[0] in keys)
            streams.setdefault((stream, track.job), []).append(track)
    for (stream, _), tracks in streams.items():
        is_opted_in = any(track.value(catalog.IS_RECONCILED) for track in tracks)
        sources = [track for track in tracks if track.role is catalog.SOURCE]
        sinks: dict[Labels, list[Track]] = {}
        for track in tracks:
            if track.role is catalog.SINK:
                sinks.setdefault(track.subject.labels, []).append(track)
        for sink, subtasks in (sinks or {(): []}).items():
            balance = Balance(stream, sink, is_opted_in)
            if any(not each.labels or set(stream) <= set(each.labels) for each in gone):
                yield balance._replace(unknown="a process could not be read")
            elif not sources or not sinks:
                yield balance._replace(unknown=f"it has no {'sink' if sources else 'source'}")
            else:
                yield _compared(balance, sources, subtasks)


def _compared(balance: Balance, sources: list[Track], sinks: list[Track]) -> Balance:
    tracks = sources + sinks
    seen = Counter(track.node for track in tracks)
    if any(
        seen[track.node] != (track.value(catalog.SUBTASKS) or seen[track.node]) for track in tracks
    ):
        return balance._replace(unknown="not all of its subtasks were seen")
    totals = {track: _by_checkpoint(track) for track in tracks}
    if not all(totals.values()):
        return balance._replace(unknown="a node has no completed, aligned checkpoint")
    if not (common := set.intersection(*map(set, totals.values()))):
        return balance._replace(unknown="its nodes showed no checkpoint in common")
    checkpoint = max(common)
    (read, *before), (written, *after) = (
        map(sum, zip(*(totals[track][checkpoint] for track in side), strict=True))
        for side in (sources, sinks)
    )
    balance = balance._replace(
        checkpoint=checkpoint,
        read=read,
        written=written,
        filtered=before[0] + after[0],
        set_aside=before[1] + after[1],
    )
    # A source's own `invoke_dirty` does not say whether its records had been counted in.
    if -balance.lost == before[1]:
        return balance._replace(set_aside=after[1])
    if 0 < -balance.lost < before[1]:
        return balance._replace(unknown="it is not known which dirty records had been counted in")
    return balance


def _by_checkpoint(track: Track) -> dict[int, Totals]:
    found = {}
    for _, values in track.readings:
        figures = [int(values.get(spec.name, -1)) for spec in specs_of(track.role)]
        checkpoint, records, filtered, dirty, check = figures
        if min(figures) >= 0 and sum(figures[:-1]) == check:
            found[checkpoint] = (records, filtered, dirty)
    return found


def promql(q: Queries) -> str:
    """Return each sink's lost records."""
    stream = stream_labels(q)
    node = ", ".join(dict.fromkeys([*q.keys, *stream.split(", ")]))
    checkpoint, read, filtered, dirty, check = map(q.series, specs_of(catalog.SOURCE))
    written, left_out = (
        q.series(catalog.CHECKPOINTED_OUT),
        f"{q.series(catalog.IS_RECONCILED)} == 0",
    )
    ids = f"({checkpoint} >= 0 unless {left_out})"
    whole = f"({checkpoint} + ({read} or {written}) + {filtered} + {dirty} == {check})"
    due = f"sum by ({stream}) (({read} - {filtered} - {dirty}) unless {left_out})"
    accounted = f"sum by ({node}) (({written} + {filtered} + {dirty}) unless {left_out})"
    operator = f"{node}, operator_id"
    doubts = (
        f"max by ({stream}) ({ids}) != min by ({stream}) ({ids})",
        f"{q.series(catalog.START_TIME)} unless {whole} unless {left_out}",
        f"count by ({operator}) ({ids}) != max by ({operator}) ({q.series(catalog.SUBTASKS)})",
    )
    lost = f"{due} - on ({stream}) group_right () {accounted}"
    return " ".join([lost, *(f"unless on ({stream}) ({doubt})" for doubt in doubts)])
