"""Delivers what is left when a process ends: at exit, when a child returns, and on SIGTERM."""

import atexit
import os
import signal
import sys
import threading
import time
import weakref
from types import FrameType
from typing import Any

from .. import _foreign
from .clock import in_forked_child, is_being_forked
from .messages import logger
from .settings import Duration, to_seconds

_PUT_OFF_SECONDS, _MOST_TIMES_PUT_OFF = 0.01, 100
_PACKAGE = __name__.rpartition("._core")[0]
# Code in these may hold a lock that delivery needs.
_OURS_THAT_LOCK = ("_core.tree", "_core.sharing", "_core.shared_folder", "reporters")
_LOCKING = ("logging", *(f"{_PACKAGE}.{name}" for name in _OURS_THAT_LOCK))


class Ending:
    """Something that has more to deliver. All are hurried first, and so deliver side by side."""

    __slots__ = ()
    order = 0
    """Those with a greater one are waited for later."""

    def hurry(self, start: float, most_seconds: float, last: bool) -> None:
        """Begin to deliver. Unless it is the `last` time, the program may go on afterwards."""

    def wait(self, start: float, most_seconds: float, last: bool) -> None:
        """Wait until its own timeout from `start`, at most. The last time, log what is lost."""


class _Process:
    def __init__(self) -> None:
        self.endings: weakref.WeakKeyDictionary[Ending, None] = weakref.WeakKeyDictionary()
        self.has_ended = False


_process = _Process()


def watch(ending: Ending) -> None:
    _process.endings[ending] = None


def forget(ending: Ending) -> None:
    _process.endings.pop(ending, None)


def has_ended() -> bool:
    """Tell whether it is too late to leave anything to a thread."""
    return _process.has_ended


def deliver_all(most_seconds: float = float("inf"), *, last: bool = True) -> None:
    start = time.monotonic()
    found = [ending for ref in _process.endings.keyrefs() if (ending := ref()) is not None]
    for step in ("hurry", "wait"):
        for ending in sorted(found, key=lambda ending: ending.order):
            try:
                getattr(ending, step)(start, most_seconds, last)
            except Exception:
                logger.exception("Last values could not be delivered.")
    _process.has_ended |= last


def flush_on_sigterm(timeout: Duration = 10) -> None:
    """On SIGTERM, deliver last values and released audit counts, within `timeout` in all.

    flush_on_sigterm()  # In the main thread, after you have set any handler of your own.

    The signal then does what it would have done: it runs your handler, or ends the process.
    """
    seconds, before = to_seconds(timeout, "timeout"), signal.getsignal(signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread():
        raise RuntimeError("flush_on_sigterm() has to be called in the main thread")
    signal.signal(signal.SIGTERM, _Handler(getattr(before, "before_ours", before), seconds))


class _Handler:
    def __init__(self, before: Any, seconds: float) -> None:
        self.before_ours = before
        self._seconds = seconds
        self._times_put_off = 0
        self._busy = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._busy:
            return
        if self._times_put_off < _MOST_TIMES_PUT_OFF and _may_hold_a_lock(frame):
            self._times_put_off += 1
            threading.Timer(_PUT_OFF_SECONDS, os.kill, (os.getpid(), number)).start()
            return
        before = self.before_ours
        ends = not callable(before) and before != signal.SIG_IGN
        self._busy, self._times_put_off = True, 0
        try:
            if not is_being_forked():  # A pool may end a worker at once, before it has counted.
                deliver_all(self._seconds, last=ends)
        finally:
            self._busy = False
        if callable(before):
            before(number, frame)
        elif ends:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            os._exit(128 + number)  # The first process of a container is spared the default.


def _may_hold_a_lock(frame: FrameType | None) -> bool:
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith(_LOCKING):
            return True
        frame = frame.f_back
    return False


def _end_with_a_child_of_multiprocessing() -> None:
    """Such a child runs no `atexit`, and forgets its own finalizers once as it starts."""
    if (util := sys.modules.get("multiprocessing.util")) is not None:

        def arm(_: object = None) -> None:
            util.Finalize(None, deliver_all, exitpriority=-100)

        util.register_after_fork(_process, arm)
        if _foreign.is_child_of_multiprocessing():
            arm()


atexit.register(deliver_all)
in_forked_child(_end_with_a_child_of_multiprocessing)
_end_with_a_child_of_multiprocessing()
