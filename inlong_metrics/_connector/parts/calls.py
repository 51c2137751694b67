"""Finds the wrapped calls that are still running, at no cost to an ordinary call.

A running call is a wrapper's frame on some thread's stack, with the local variables `probe` and
`called_at`. So a reading looks at the stacks. A call that is being awaited is on none, and notes
its start in `awaited`. So does every call without the GIL, where other threads' frames are not safe
to read.
"""

from collections.abc import Callable
from types import FrameType
from typing import Any

from ... import _foreign
from ..._core.cells import FREE_THREADED, Cell
from ..._core.series import Member
from .. import catalog
from .metrics import Metrics

_HOOKS = f"{__name__.partition('.')[0]}._connector.hooks"
_REPORT_LASTS_SECONDS = 2.5

_found: tuple[object, dict[int, float]] = (None, {})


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


class Calls(Member):
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._is_watched = False
        self.awaited = Starts()
        self.reset()

    def watch(self) -> None:
        """Only a node whose calls can be seen may say that none is running."""
        self._is_watched = True
        self._metrics.gauge(catalog.OLDEST_CALL, self.oldest_ms)

    def noting_start(
        self, start: Start, fn: Callable[..., Any], /, *args: Any, **keywords: Any
    ) -> Any:
        starts, call = self.awaited.value, object()
        starts[call] = start
        try:
            return fn(*args, **keywords)
        finally:
            del starts[call]

    def report(self, age_ms: float) -> None:
        """Note a call that is running elsewhere. It is taken to be over unless reported again."""
        now = self._metrics.clock.monotonic()
        self._reported = (now - age_ms / 1000, now + _REPORT_LASTS_SECONDS)

    def oldest_ms(self) -> float:
        if not self._is_watched:
            return 0.0
        now = self._metrics.clock.monotonic()
        noted = (start for part in self.awaited.parts() for start in part.copy().values())
        starts = [now, *(start() if callable(start) else start for start in noted)]
        if now < self._reported[1]:
            starts.append(self._reported[0])
        if not FREE_THREADED:
            starts.append(_on_stacks(self._metrics.branch.tree.this_reading).get(id(self), now))
        return max(0.0, 1000 * (now - min(starts)))

    def reset(self) -> None:
        self.awaited.reset()
        self._reported = (0.0, float("-inf"))


def _on_stacks(reading: object) -> dict[int, float]:
    """Return the start of the oldest call of each `Calls`, by its id."""
    global _found
    if (before := _found)[0] is reading:
        return before[1]
    oldest: dict[int, float] = {}
    for frame in _foreign.running_frames():
        if frame.f_globals.get("__package__") == _HOOKS and "called_at" in frame.f_code.co_varnames:
            own = _own_variables(frame)
            if "called_at" in own and (probe := own.get("probe")) is not None:
                start = own["called_at"]
                if "emitted" in own:  # A generator makes progress with each item.
                    start = max(start, own.get("paused", start))
                start = probe.start_of(own.get("amount"), start)
                start = start() if callable(start) else start
                key = id(probe.node.calls)
                oldest[key] = min(start, oldest.get(key, start))
    _found = (reading, oldest)
    return oldest


def _own_variables(frame: FrameType) -> dict[str, Any]:
    """A wrapper's parameters have its hook's names, and a variable in their way is `_name_`."""
    code = frame.f_code
    parameters = code.co_varnames[: code.co_argcount] if code.co_name == "wrapper" else ()
    return {n.strip("_"): v for n, v in dict(frame.f_locals).items() if n not in parameters}
