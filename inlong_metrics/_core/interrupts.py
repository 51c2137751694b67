"""Tells an error of the code that was running from one that a signal's handler threw into it."""

import signal
from itertools import pairwise
from traceback import walk_tb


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
