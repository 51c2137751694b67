"""Redraws `top` and reads its keys, with rich."""

import os
import select
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .._core.messages import needs_extra, printable
from .sources import Sources
from .table import HEAD_LINES, table

with needs_extra("cli"):
    from rich.live import Live
    from rich.text import Text

_LINES = {b"j": 1, b"\x1b[B": 1, b"k": -1, b"\x1b[A": -1}
_PAGES = {b" ": 1, b"\x1b[6~": 1, b"b": -1, b"\x1b[5~": -1}


def show_live(sources: Sources) -> None:
    """Redraw until `q` is pressed."""
    first, due = 0, time.monotonic() + sources.interval
    with Live(auto_refresh=False) as live, _single_keys() as has_keys:
        while True:
            lines = table(sources.history, live.console.width)
            rows, remarks = lines[HEAD_LINES:], sources.failures[:3]
            room = max(1, live.console.height - HEAD_LINES - len(remarks) - 2)
            first = max(0, min(first, len(rows) - room))
            shown = rows[first : first + room]
            where = f"Rows {first + 1} to {first + len(shown)} of {len(rows)}. "
            parts = [
                Text("\n".join(lines[:HEAD_LINES]), "bold"),
                *map(Text, shown),
                *(Text(printable(remark), "yellow") for remark in remarks),
                Text(
                    (where + "Arrows, space and b move; ") * (len(rows) > room) + "q quits.", "dim"
                ),
            ]
            live.update(Text("\n", no_wrap=True).join(parts), refresh=True)
            key = _next_key(max(0.0, due - time.monotonic()), has_keys)
            if key.lower() == b"q":
                return
            first += _LINES.get(key, 0) + room * _PAGES.get(key, 0)
            if time.monotonic() >= due:
                sources.poll()
                due = time.monotonic() + sources.interval


@contextmanager
def _single_keys() -> Iterator[bool]:
    if os.name != "posix" or not sys.stdin.isatty():
        yield False
        return
    import termios
    import tty

    before = termios.tcgetattr(sys.stdin)
    try:
        tty.setcbreak(sys.stdin)
        yield True
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)


def _next_key(seconds: float, has_keys: bool) -> bytes:
    if not has_keys:
        time.sleep(seconds)
    elif select.select([sys.stdin], [], [], seconds)[0]:
        key = os.read(sys.stdin.fileno(), 1) or b"q"
        return (
            key + os.read(sys.stdin.fileno(), 3)
            if key == b"\x1b" and select.select([sys.stdin], [], [], 0)[0]
            else key
        )
    return b""
