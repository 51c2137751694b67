"""What a fast wrapper keeps between its calls, so that a call has little to check."""

import math
from typing import Any

from ..._core.clock import SYSTEM_CLOCK
from ..dirty_record import SKIPPED
from . import steps
from .probes import Probe

_CLOSED = math.inf


class Shortcut:
    """One call at a time may take a wrapper's fast way. Any other is left to `in_steps`.

    `start` is when that call began, or None while there is none, and so it also shows a hang.
    Calls that begin before `due` only append to their lists. The next one goes to `conclude`.
    """

    __slots__ = ("start", "due", "in_steps", "probe", "_steps", "_pause", "__weakref__")
    start: float | None
    due: float
    in_steps: steps.Hook

    def __init__(self, probe: Probe[Any], in_steps: steps.Hook) -> None:
        self.probe = probe
        self._steps = in_steps
        self._pause = -math.inf
        self.reset()

    def __reduce__(self) -> tuple[Any, ...]:
        return Shortcut, (self.probe, self._steps)

    def reset(self) -> None:
        """Close the fast way, since the probe has to see a first call whole."""
        self.start, self.due, self.in_steps = _CLOSED, -math.inf, self._first_call

    def open(self, pause: float = 0.001) -> None:
        """`pause` is the seconds between two calls that go to `conclude`."""
        self.probe.node.calls.shortcuts[self] = None
        self.in_steps = self._steps
        if self.start is _CLOSED:
            if self.probe.node.metrics.clock is SYSTEM_CLOCK:  # A test's may never get to `due`.
                self._pause = pause
            self.start = None

    def is_open(self) -> bool:
        return self.start is not _CLOSED

    def conclude(self, amount: Any, record: Any, result: Any, start: float) -> Any:
        """Count a call with all steps, which note its time and see what kind its result is."""
        outcome = steps.conclude(self.probe, amount, record, result, start)
        self.probe.tidy()
        if outcome is not result:  # The hook's work is still to come, and may be so in any call.
            self._pause = -math.inf
        if result is not SKIPPED:
            self.due = start + self._pause
        return outcome

    def _first_call(self, /, *args: Any, **keywords: Any) -> Any:
        self.open()
        return self._steps(*args, **keywords)
