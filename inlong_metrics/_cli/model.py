"""What `top` and `doctor` know of a pipeline, whatever its source, and how they spell numbers."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from .._connector import catalog
from .._core.reading import Spec

KEPT_READINGS = 30
_SHORTEST_RATE_SECONDS = 0.4  # Over less, one batch would pass for a rate.

Labels = tuple[tuple[str, str], ...]
Metric = Spec | str
"""One of the catalog's, or the name of one of Flink's own."""


class UnusableInput(Exception):
    """A source cannot be read. The message is one line for the user."""


class Subject(NamedTuple):
    """An InLong node's subtask or, with no labels, one of Flink's operators, tasks or jobs."""

    job: str
    operator: str
    subtask: int
    labels: Labels = ()
    job_id: str = ""
    origin: str = ""
    """Tells apart subjects that are otherwise equal, such as processes that give no subtask."""


Metrics = dict[Subject, dict[str, float]]


class Reading(NamedTuple):
    time: float | None
    """In epoch seconds. A log may not say."""
    metrics: Metrics


class Track:
    """The latest readings of one subject."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.job = (subject.job, subject.job_id)
        self.node = (*self.job, subject.operator, subject.labels)
        self.readings: deque[tuple[float | None, dict[str, float]]] = deque(maxlen=KEPT_READINGS)

    @property
    def latest(self) -> dict[str, float]:
        return self.readings[-1][1]

    @property
    def role(self) -> catalog.Role:
        return catalog.SOURCE if self.value(catalog.RECORDS_IN) is not None else catalog.SINK

    @property
    def seconds(self) -> float | None:
        first, last = self.readings[0][0], self.readings[-1][0]
        return None if first is None or last is None else last - first

    def value(self, metric: Metric) -> float | None:
        return self.latest.get(self._name(metric))

    def series(self, metric: Metric) -> list[float]:
        name = self._name(metric)
        return [values[name] for _, values in self.readings if name in values]

    def gain(self, *metrics: Metric) -> float:
        """Return how much counters rose."""
        return sum(
            self._rise(name, before, after)
            for name in map(self._name, metrics)
            for before, after in pairwise(values for _, values in self.readings if name in values)
        )

    def total(self, *metrics: Metric) -> float:
        return sum(self.value(metric) or 0 for metric in metrics)

    def rates(self, total: Spec) -> list[float]:
        """Return the rate between each two readings or, failing that, the node's own meter."""
        unrestored = catalog.without_restored(total).name
        counter = unrestored if unrestored in self.latest else total.name
        spaced = [self.readings[-1]]
        for reading in reversed(self.readings):
            if (spaced[0][0] or 0) - (reading[0] or 0) >= _SHORTEST_RATE_SECONDS:
                spaced.insert(0, reading)
        measured = [
            self._rise(counter, before, after) / (end - start)
            for (start, before), (end, after) in pairwise(spaced if spaced[1:] else self.readings)
            if start is not None and end is not None and end > start
            if counter in before and counter in after
        ]
        return measured or (self.series(total.rate) if total.rate else [])

    def _rise(self, name: str, before: dict[str, float], after: dict[str, float]) -> float:
        """A new run with no state counts from zero. A restore rolls back, which is no rise."""
        start, records = catalog.START_TIME.name, self.role.records
        if before.get(start) != after.get(start):
            own = after.get(catalog.without_restored(records).name)
            if own is not None and own == after.get(records.name):
                return after[name]
        return max(0, after[name] - before[name])

    def _name(self, metric: Metric) -> str:
        """Java's InLong has some metrics only under an alias."""
        if isinstance(metric, str):
            return metric
        if metric.name in self.latest:
            return metric.name
        names = [metric.name, *(alias.name for alias in metric.aliases if alias.merge)]
        return next((name for name in names if name in self.latest), metric.name)


class History:
    def __init__(self) -> None:
        self.tracks: dict[Subject, Track] = {}

    def add(self, readings: Iterable[Reading]) -> None:
        for time, metrics in readings:
            for subject, values in metrics.items():
                if (track := self.tracks.get(subject)) is None:
                    track = self.tracks[subject] = Track(subject)
                track.readings.append((time, values))

    def forget(self, subjects: Iterable[Subject]) -> None:
        for subject in subjects:
            self.tracks.pop(subject, None)

    def nodes(self) -> Iterator[tuple[int, Track]]:
        """Yield each node's track with its subtask, numbering processes that gave none."""
        tracks = [track for subject, track in self.tracks.items() if subject.labels]
        taken: dict[object, int] = {}
        for track in sorted(tracks, key=lambda t: (t.subject.labels, t.node, t.subject)):
            taken[track.node] = max(track.subject.subtask, taken.get(track.node, -1) + 1)
            yield taken[track.node], track

    def flink_parts(self) -> list[Track]:
        return [track for subject, track in self.tracks.items() if not subject.labels]


def unit_through_otlp(spec: Spec) -> str:
    """Return what Prometheus adds to the name of a metric that reaches it through OTLP."""
    unit, _, per = spec.unit.partition("/")
    words = {"ms": "_milliseconds", "By": "_bytes", "1": "_ratio"}
    return words.get(unit, "") + "_per_second" * bool(per)


def node_name(labels: Labels) -> str:
    return "/".join(value for _, value in labels)


def count(value: float) -> str:
    for limit, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M")):
        if abs(value) >= limit:
            return f"{value / limit:.1f}{suffix}"
    return f"{value:,.0f}" if abs(value) >= 10 or value % 1 == 0 else f"{value:.1f}"


def duration(ms: float) -> str:
    for limit, unit in (
        (86_400_000, "d"),
        (3_600_000, "h"),
        (60_000, "min"),
        (1000, "s"),
        (1, "ms"),
    ):
        if abs(ms) >= limit:
            return f"{ms / limit:.{int(abs(ms) < 10 * limit)}f}{unit}"
    return "0" if not ms else "<1µs" if abs(ms) < 0.001 else f"{ms * 1000:.0f}µs"
