"""Time, and the once-a-second tick that moves rates and quantile windows."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Protocol

_MOST_TICKS_CAUGHT_UP = 65


class Ticked(Protocol):
    def _tick(self, second: int) -> None: ...


class Clock:
    """What a registry needs of time. `monotonic` and `wall` return seconds."""

    monotonic: Callable[[], float]
    wall: Callable[[], float]

    def __init__(self) -> None:
        self._subscribers: dict[int, weakref.ref[Ticked]] = {}
        self._second = 0

    def subscribe(self, subscriber: Ticked) -> None:
        """Tick `subscriber` until it unsubscribes or is collected."""
        self._subscribers[id(subscriber)] = weakref.ref(subscriber)

    def unsubscribe(self, subscriber: Ticked) -> None:
        self._subscribers.pop(id(subscriber), None)

    def _tick(self) -> None:
        self._second += 1
        for key, reference in self._subscribers.copy().items():
            if (subscriber := reference()) is not None:
                subscriber._tick(self._second)
            elif self._subscribers.get(key) is reference:
                del self._subscribers[key]


class SystemClock(Clock):
    """The real time. Its thread runs only while something needs ticks."""

    _running: bool

    def __init__(self) -> None:
        super().__init__()
        self.monotonic = time.perf_counter
        self.wall = time.time
        self._forget_thread()

    def __reduce__(self) -> str:
        return "SYSTEM_CLOCK"

    def subscribe(self, subscriber: Ticked) -> None:
        with self._lock:
            super().subscribe(subscriber)
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="inlong-metrics-clock", daemon=True).start()

    def _forget_thread(self) -> None:
        self._lock = threading.RLock()
        self._running = False

    def _run(self) -> None:
        due = self.monotonic()
        while True:
            # Ticks missed in a stall are made up, or a rate would span more than its minute.
            due = max(due + 1, self.monotonic() - _MOST_TICKS_CAUGHT_UP)
            time.sleep(max(0.0, due - self.monotonic()))
            self._tick()
            with self._lock:
                if not self._subscribers:
                    self._running = False
                    return


class ManualClock(Clock):
    """A clock for tests, which moves and ticks only in `advance`.

    clock = ManualClock()
    registry = MetricRegistry(clock=clock)
    clock.advance(5)
    """

    def __init__(self, epoch_seconds: float = 1_700_000_000.0) -> None:
        super().__init__()
        self._elapsed = 0.0
        self.monotonic = lambda: self._elapsed
        self.wall = lambda: epoch_seconds + self._elapsed

    def advance(self, seconds: float) -> None:
        end = self._elapsed + seconds
        while self._second + 1 <= end:
            self._elapsed = self._second + 1.0
            self._tick()
        self._elapsed = end


def in_forked_child(action: Callable[[], object]) -> None:
    """Run `action` in the child after every fork, in the order of these calls."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


SYSTEM_CLOCK = SystemClock()
in_forked_child(SYSTEM_CLOCK._forget_thread)
