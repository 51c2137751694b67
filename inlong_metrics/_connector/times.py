"""Data times as connectors give them."""

from datetime import datetime
from typing import Any

from .._core import checks

Time = float | datetime | None
"""Epoch milliseconds or an aware datetime. None, zero or less means absent."""

END_OF_TIME_MS = 253_402_300_800_000  # The year 10000.


def epoch_ms(time: Any, what: str) -> int | None:
    if time is None:
        return None
    if isinstance(time, datetime):
        if time.utcoffset() is None:
            raise ValueError(f"{what} has no time zone; give an aware datetime or epoch ms")
        ms: float = round(time.timestamp() * 1_000_000) // 1000
    else:
        ms = checks.number(time, what)
    if not ms < END_OF_TIME_MS:
        raise ValueError(f"{what} must be epoch milliseconds, not micro- or nanoseconds or NaN")
    return int(ms) if ms >= 1 else None
