"""The wrapped calls that are still running.

A call notes its start in the cheapest place that is free: its wrapper's shortcut, then `lone`, then
an entry in `starts`. Looking at the threads' stacks would cost a call nothing, but can crash
Python 3.11.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from ..._core.cells import FREE_THREADED, Cell
from ..._core.series import Member
from .. import catalog
from .metrics import Metrics

_REPORT_LASTS_SECONDS = 2.5

Start = float | Callable[[], float]
"""When a call began or, for one that can tell, a function that says when it last got further."""
_ByCall = dict[object, Start]


class Starts(Cell[_ByCall]):
    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return Starts, ()

    def fresh(self) -> _ByCall:
        return {}

    def combine(self, first: _ByCall, second: _ByCall) -> _ByCall:
        return first


class _Shortcut(Protocol):
    """See `hooks.shortcuts`."""

    start: float | None

    def reset(self) -> None: ...


class Calls(Member):
    __slots__ = ("lone", "starts", "shortcuts", "_metrics", "_reported")
    lone: Start | None
    _reported: tuple[float, float]

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self.starts = Starts()
        self.shortcuts: WeakKeyDictionary[_Shortcut, None] = WeakKeyDictionary()
        self.reset()

    def __reduce__(self) -> tuple[Any, ...]:
        return Calls, (None,), (None, {"_metrics": self._metrics, "starts": self.starts})

    def watch(self) -> None:
        """Only a node whose calls can be seen may say that none is running."""
        self._metrics.gauge(catalog.OLDEST_CALL, self.oldest_ms)

    def report(self, age_ms: float) -> None:
        """Note a call that is running elsewhere. It is taken to be over unless reported again."""
        now = self._metrics.clock.monotonic()
        self._reported = (now - age_ms / 1000, now + _REPORT_LASTS_SECONDS)

    def oldest_ms(self) -> float:
        now = self._metrics.clock.monotonic()
        starts = [self.lone, self._reported[0] if now < self._reported[1] else None]
        starts += [shortcut.start for shortcut in self._open_shortcuts()]
        for part in self.starts.parts():
            # A generator that has yielded is waiting for its consumer.
            starts += [s for call, s in part.copy().items() if getattr(call, "gi_running", True)]
        times = (start() if callable(start) else start for start in starts if start is not None)
        return max(0.0, 1000 * (now - min(times, default=now)))

    def reset(self) -> None:
        # Without the GIL, two threads could take it at once, so it always looks taken.
        self.lone = math.inf if FREE_THREADED else None
        self.starts.reset()
        self._reported = (0.0, -math.inf)
        for shortcut in self._open_shortcuts():
            shortcut.reset()

    def _open_shortcuts(self) -> list[_Shortcut]:
        return [shortcut for ref in self.shortcuts.keyrefs() if (shortcut := ref()) is not None]
