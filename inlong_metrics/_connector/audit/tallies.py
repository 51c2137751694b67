"""Counts for each minute of data time, as the hot path keeps them."""

from collections.abc import Callable, Iterator
from typing import Any

from ..._core.cells import FREE_THREADED, Cell

MINUTE_MS = 60_000
_GRACE_SECONDS = 60
_MAX_OPEN_MINUTES = 20_000


class Tally:
    """One minute's counts. Recording only adds; `take` notes how much has been passed on."""

    __slots__ = ("minute", "records", "size", "delay", "_taken")

    def __init__(self, minute: int) -> None:
        self.minute = minute
        self.records = self.size = 0
        self.delay = 0.0
        self._taken = (0, 0, 0)

    def take(self) -> tuple[int, int, int] | None:
        now = (self.records, self.size, round(self.delay))
        before = self._taken
        if now[0] == before[0]:
            return None
        self._taken = now
        return now[0] - before[0], now[1] - before[1], now[2] - before[2]


class Minutes(Cell[dict[Any, Tally]]):
    """Tallies by minute number."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return Minutes, ()

    def fresh(self) -> dict[Any, Tally]:
        return {}

    def combine(self, first: dict[Any, Tally], second: dict[Any, Tally]) -> dict[Any, Tally]:
        # Nothing looks these up again, and two threads may both have had a tally of one minute.
        first.update({tally: tally for tally in second.copy().values()})
        return first


class Channel:
    """The tallies that go to one set of audit ids."""

    __slots__ = ("ids", "minutes", "_make_room", "_retired")

    def __init__(self, ids: tuple[int, ...], make_room: Callable[[], None]) -> None:
        self.ids = ids
        self.minutes = Minutes()
        self._make_room = make_room
        self._retired: list[tuple[float, Tally]] = []

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        return None, {name: getattr(self, name) for name in self.__slots__} | {"_retired": []}

    def open_minute(self, minute: int) -> Tally:
        """Return the calling thread's tally for `minute`."""
        if len(self.minutes.value) >= _MAX_OPEN_MINUTES:
            self._make_room()
        return self.minutes.value.setdefault(minute, Tally(minute))

    def harvest(self, now: float) -> Iterator[tuple[int, int, int, int]]:
        """Yield `(minute, records, size, delay)` of all that is new. One caller at a time."""
        # With the GIL a tally is looked up and added to in one step. Without it, a thread may
        # still hold one that has left its dictionary, so those are watched for a while longer.
        tallies = [tally for _, tally in self._retired]
        self._retired = [entry for entry in self._retired if entry[0] > now]
        for part in self.minutes.parts():
            for key in part.copy():
                tallies.append(part.pop(key))
                if FREE_THREADED:
                    self._retired.append((now + _GRACE_SECONDS, tallies[-1]))
        for tally in tallies:
            if taken := tally.take():
                yield tally.minute * MINUTE_MS, *taken

    def reset(self) -> None:
        self.minutes.reset()
        self._retired = []
