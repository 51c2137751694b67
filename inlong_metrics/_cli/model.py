"""What `top` and `doctor` know of a pipeline, whichever source it came from."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

KEPT_READINGS = 30

Labels = tuple[tuple[str, str], ...]


class UnusableInput(Exception):
    """A source cannot be read. The message is one line for the user."""


class Subject(NamedTuple):
    """An InLong node's subtask or, with no labels, one of Flink's operators, tasks or jobs."""

    job: str
    operator: str
    subtask: int
    labels: Labels = ()
    source: int = 0
    """Tells apart processes that report equal labels and no subtask."""


Metrics = dict[Subject, dict[str, float]]


class Reading(NamedTuple):
    time: float | None
    """In epoch seconds. A log may not say."""
    metrics: Metrics


class Track:
    """The latest readings of one subject."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.readings: deque[tuple[float | None, dict[str, float]]] = deque(maxlen=KEPT_READINGS)

    @property
    def latest(self) -> dict[str, float]:
        return self.readings[-1][1]

    @property
    def way(self) -> str:
        """`In` for a source and `Out` for a sink."""
        return "In" if "numRecordsIn" in self.latest else "Out"

    @property
    def hook(self) -> str:
        return "Deserialize" if self.way == "In" else "Serialize"

    @property
    def seconds(self) -> float | None:
        first, last = self.readings[0][0], self.readings[-1][0]
        return None if first is None or last is None else last - first

    def series(self, name: str) -> list[float]:
        return [metrics[name] for _, metrics in self.readings if name in metrics]

    def gain(self, *names: str) -> float:
        """Return how much counters rose. A restore rolls them back, which is no rise."""
        return sum(max(0, b - a) for name in names for a, b in pairwise(self.series(name)))

    def total(self, *names: str) -> float:
        return sum(self.latest.get(name, 0) for name in names)

    def rates(self, name: str) -> list[float]:
        """Return the rate between each two readings or, failing that, the node's own meter."""
        counter = f"{name}ForMeter" if f"{name}ForMeter" in self.latest else name
        measured = [
            max(0, after[counter] - before[counter]) / (end - start)
            for (start, before), (end, after) in pairwise(self.readings)
            if start is not None and end is not None and end > start
            if counter in before and counter in after
        ]
        return measured or self.series(f"{name}PerSecond")


class History:
    def __init__(self) -> None:
        self.tracks: dict[Subject, Track] = {}

    def add(self, readings: Iterable[Reading]) -> None:
        for time, metrics in readings:
            for subject, values in metrics.items():
                self.tracks.setdefault(subject, Track(subject)).readings.append((time, values))

    def forget_before(self, time: float) -> None:
        self.tracks = {s: t for s, t in self.tracks.items() if (t.readings[-1][0] or time) >= time}

    def nodes(self) -> Iterator[tuple[int, Track]]:
        """Yield each node's track with its subtask, numbering processes that gave none."""
        tracks = [track for subject, track in self.tracks.items() if subject.labels]
        taken: dict[tuple[str, str, Labels], int] = {}
        for track in sorted(tracks, key=lambda t: (t.subject.labels, *t.subject)):
            job, operator, subtask, labels, _ = track.subject
            taken[job, operator, labels] = max(subtask, taken.get((job, operator, labels), -1) + 1)
            yield taken[job, operator, labels], track

    def flink_parts(self, job: str | None = None) -> list[Track]:
        return [t for s, t in self.tracks.items() if not s.labels and job in (None, s.job)]


def node_name(labels: Labels) -> str:
    return "/".join(value for _, value in labels)
