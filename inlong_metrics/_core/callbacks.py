"""Calls users' gauge functions on another thread, so that one that blocks costs only its series."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence

from .clock import in_forked_child
from .interrupts import start_thread
from .series import GaugeSeries

PATIENCE_SECONDS = 1.0
_HURRIED_SECONDS = 0.1
"""Once one has blocked, others may be waiting for the same thing."""
_MOST_BLOCKED, _MOST_BLOCKED_ALIKE = 64, 4

Outcome = float | BaseException | None

_blocked: dict[object, GaugeSeries] = {}
"""The gauge of each call that has been given up, and has not returned yet."""
_late: dict[GaugeSeries, Outcome] = {}
_MOST_LATE = 1000
in_forked_child(_blocked.clear)


class Blocked(Exception):
    pass


def outcomes(gauges: Sequence[GaugeSeries]) -> list[Outcome]:
    """Return each gauge's value, or its error. A slow one gives what its call before gave."""
    found: list[Outcome] = []
    patience = PATIENCE_SECONDS
    while len(found) < len(gauges):
        run = _Run(gauges[len(found) :])
        if not start_thread(run.call_all, "gauges"):
            run.call_all()
        found += run.wait(patience)
        patience = _HURRIED_SECONDS
    return found


class _Run:
    def __init__(self, gauges: Sequence[GaugeSeries]) -> None:
        self._gauges = gauges
        self._found: list[Outcome] = []
        self._lock = threading.Lock()
        self._done = threading.Event()
        self._began = time.monotonic()
        self._given_up = False

    def call_all(self) -> None:
        blocked = list(_blocked.copy().values())
        alike = Counter(map(_code_of, blocked))
        for gauge in self._gauges:
            self._began = time.monotonic()
            if blocked and (
                gauge in blocked
                or len(blocked) >= _MOST_BLOCKED
                or alike[_code_of(gauge)] >= _MOST_BLOCKED_ALIKE
            ):
                outcome = _late.pop(gauge, Blocked("its function is still blocked"))
            else:
                outcome = _call(gauge)
            with self._lock:
                if self._given_up:
                    if len(_late) < _MOST_LATE:
                        _late[gauge] = outcome
                    _blocked.pop(self, None)
                    return
                _late.pop(gauge, None)
                self._found.append(outcome)
        self._done.set()

    def wait(self, patience: float) -> list[Outcome]:
        while not self._done.wait(self._began + patience - time.monotonic()):
            with self._lock:
                if time.monotonic() >= self._began + patience and len(self._found) < len(
                    self._gauges
                ):
                    gauge = _blocked[self] = self._gauges[len(self._found)]
                    self._given_up = True
                    error = Blocked(f"its function has not returned in {patience:g} s")
                    return [*self._found, _late.pop(gauge, error)]
        return self._found


def _call(gauge: GaugeSeries) -> Outcome:
    try:
        return gauge.value
    except BaseException as error:  # A panic in a Rust extension is no Exception.
        return error


def _code_of(gauge: GaugeSeries) -> object:
    """Gauges that were made by one line of code tend to block together."""
    read: Callable[[], object] | None = gauge.read
    return getattr(getattr(read, "func", read), "__code__", None) or type(read)
