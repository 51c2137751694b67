"""The immutable reading of a registry, which is all that a reporter sees."""

from collections.abc import Callable, Iterable
from enum import Enum
from typing import NamedTuple

from .distribution import Distribution

Path = tuple[tuple[str, str | None], ...]
"""The `(key, value)` of each group from the registry down. A plain group has no value."""


def flatten(path: Path) -> list[str]:
    """Return keys and values in turn, as Flink's metric identifiers have them."""
    return [part for step in path for part in step if part is not None]


class Kind(str, Enum):
    """The four kinds of metric."""

    COUNTER = "counter"
    GAUGE = "gauge"
    METER = "meter"
    HISTOGRAM = "histogram"


class Spec(NamedTuple):
    """What a metric is. `unit` is in OpenTelemetry's notation, such as `ms`, `By` or `{record}`."""

    name: str
    kind: Kind
    unit: str = ""
    help: str = ""
    exact: bool = True
    """Whether reporters show a counter's total with restored state as a series of its own."""
    fault: bool = False
    """Whether it counts something that went wrong."""
    merge: Callable[[Iterable[int]], int] | None = sum
    """How a rescale joins subtasks' saved counts: `sum` or `max`. With None it is not saved."""
    aliases: tuple["Spec", ...] = ()
    """Other names for it. One that is not saved shows the count without restored state."""
    rate: "Spec | None" = None
    """A meter that follows this counter."""
    reported: bool = True
    """If not, it still counts and is saved, but is in no reading."""
    across: str = ""
    """How processes that share a registry join their values: `sum`, `max`, `min` or `latest`.

    Without it totals are summed, and a gauge goes by how it is used.
    """


class Scope(NamedTuple):
    """Where a metric lives.

    `node_depth` is how many steps of `path` lead to the enclosing source or sink, or None outside
    of one. `start_time` is when counting began, in epoch seconds.
    """

    path: Path
    node_depth: int | None
    start_time: float


class HistogramValue(NamedTuple):
    """A histogram's values: `lifetime` has all of them, and `recent` about the last minute's."""

    lifetime: Distribution
    recent: Distribution


class Sample(NamedTuple):
    """One metric at one moment.

    `value` is a counter's total (restored state included), a gauge's value or a meter's rate per
    second; for a histogram it is the number of values, and `histogram` has the rest.
    `since_start` is what a counter, meter or histogram has counted in this process.
    """

    spec: Spec
    scope: Scope
    value: float
    since_start: int = 0
    histogram: HistogramValue | None = None


class Reading(NamedTuple):
    """Every metric at `time`, in epoch seconds. No series appears twice.

    `closed` holds the scopes whose samples are final: their groups have been closed.
    """

    time: float
    samples: tuple[Sample, ...]
    closed: frozenset[Scope] = frozenset()
