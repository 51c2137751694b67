"""Errors that a signal's handler throws into running code: telling them, and keeping clear."""

import _thread
import functools
import signal
import threading
from collections.abc import Callable
from itertools import pairwise
from traceback import walk_tb
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def is_from_signal(error: BaseException) -> bool:
    """A handler is called with the signal's number, and the frame that it interrupts."""
    for frame, _ in walk_tb(error.__traceback__):
        code = frame.f_code
        if code.co_argcount < 2 and not code.co_flags & 0x04:  # Nor does it take `*args`.
            continue
        given = [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount + 1]]
        given += [item for value in given if type(value) is tuple for item in value[-2:]]
        for number, interrupted in pairwise(given):
            # A hook that sets its own alarm has removed the handler again by now.
            if interrupted is frame.f_back and number in signal.valid_signals():
                return callable(signal.getsignal(number))
    return False


def raise_if_from_signal(error: BaseException) -> None:
    """A timeout belongs to the caller, so code that absorbs errors has to let it through."""
    if is_from_signal(error):
        raise error


def uninterrupted(method: F) -> F:
    """Run each call to its end, even if Ctrl-C or a signal's timeout cuts the caller short.

    Python raises those only in the main thread, so the call is made in another.
    """

    @functools.wraps(method)
    def elsewhere(*args: Any) -> Any:
        if threading.get_ident() != threading.main_thread().ident:
            return method(*args)
        outcomes: list[tuple[Any, BaseException | None]] = []
        (running := threading.Lock()).acquire()

        def run() -> None:
            try:
                outcomes.append((method(*args), None))
            except BaseException as error:
                outcomes.append((None, error))
            running.release()

        try:
            # An interrupt inside `Thread.start` can leave a lock of `threading` held for ever.
            _thread.start_new_thread(run, ())
        except RuntimeError:
            return method(*args)
        running.acquire()
        result, error = outcomes.pop()
        if error is not None:
            raise error
        return result

    return cast(F, elsewhere)


def start_thread(run: Callable[[], object], name: str) -> bool:
    """Tell whether it started. None does at the system's limit, or while Python 3.12 exits."""
    try:
        threading.Thread(target=run, name=f"inlong-metrics-{name}", daemon=True).start()
    except RuntimeError:
        return False
    return True
