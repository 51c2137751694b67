"""Time, and the once-a-second tick that moves rates and quantile windows."""

import os
import threading
import time
import weakref
from collections.abc import Callable

_MOST_TICKS_CAUGHT_UP = 65


class Clock:
    """A registry's source of time: the real one by default, or a `ManualClock` in tests.

    `monotonic()` gives seconds for measuring durations, and `wall()` seconds since the epoch.
    """

    monotonic: Callable[[], float]
    wall: Callable[[], float]

    def __init__(self) -> None:
        self._subscribers: dict[weakref.WeakMethod[Callable[[int], object]], None] = {}
        self._second = 0

    def subscribe(self, method: Callable[[int], object]) -> None:
        """Call a bound method each second, with the second's number, while its object lives."""
        self._subscribers[weakref.WeakMethod(method)] = None

    def unsubscribe(self, method: Callable[[int], object]) -> None:
        """Stop calling `method`."""
        self._subscribers.pop(weakref.WeakMethod(method), None)

    def _tick(self) -> None:
        self._second += 1
        for reference in self._subscribers.copy():
            if (method := reference()) is None:
                self._subscribers.pop(reference, None)
            else:
                method(self._second)


class SystemClock(Clock):
    """The real time. Its thread runs only while something needs ticks."""

    _running: bool

    def __init__(self) -> None:
        super().__init__()
        self.monotonic = time.perf_counter
        self.wall = time.time
        self.forget_thread()

    def __reduce__(self) -> str:
        return "SYSTEM_CLOCK"

    def subscribe(self, method: Callable[[int], object]) -> None:
        with self._lock:
            super().subscribe(method)
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="inlong-metrics-clock", daemon=True).start()

    def forget_thread(self) -> None:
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
        self._epoch = epoch_seconds
        self._elapsed = 0.0
        self.monotonic, self.wall = self._since_start, self._since_epoch

    def __reduce__(self) -> tuple[object, ...]:
        return ManualClock, (self.wall(),)

    def advance(self, seconds: float) -> None:
        """Move the time on, and run the ticks that fall due, on the calling thread."""
        end = self._elapsed + seconds
        while self._second + 1 <= end:
            self._elapsed = self._second + 1.0
            self._tick()
        self._elapsed = end

    def _since_start(self) -> float:
        return self._elapsed

    def _since_epoch(self) -> float:
        return self._epoch + self._elapsed


_after_fork: list[Callable[[], object]] = []
_pid = os.getpid()


def in_forked_child(action: Callable[[], object], *, first: bool = False) -> None:
    """Run `action` in the child after every fork, in the order of these calls."""
    _after_fork.insert(0 if first else len(_after_fork), action)


def is_being_forked() -> bool:
    """Tell whether this is a new child, in which what there is may still be the parent's."""
    return _pid != os.getpid()


def _run_after_fork() -> None:
    global _pid
    try:
        for action in _after_fork:
            action()
    finally:
        _pid = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_run_after_fork)

SYSTEM_CLOCK = SystemClock()
in_forked_child(SYSTEM_CLOCK.forget_thread)
