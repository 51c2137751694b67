"""What can be told of a record by looking at it: its row kind, its size and its data time."""

from contextlib import suppress
from datetime import datetime
from enum import Enum
from typing import Any

from .._core import checks

Time = float | datetime | None
"""Epoch milliseconds or an aware datetime. None, zero or less means absent."""

END_OF_TIME_MS = 253_402_300_800_000  # The year 10000.


class RowKind(Enum):
    """Flink's row kinds. The value is the short form, as in `+I[1, a]`."""

    INSERT = "+I"
    UPDATE_BEFORE = "-U"
    UPDATE_AFTER = "+U"
    DELETE = "-D"

    __hash__ = object.__hash__  # Enum's own runs Python code on every dictionary lookup.


def kind_of(record: object) -> RowKind | None:
    """Return the kind of a PyFlink Row, or None for anything else."""
    read = getattr(record, "get_row_kind", None)
    return RowKind[read().name] if read else None


def estimate_size(record: Any) -> int:
    """Return a record's size in bytes. It never raises.

    Text counts as UTF-8, buffers by their bytes and None as 0. A message with a `value` (as Kafka
    clients give) counts that, and a list of texts or buffers their sum. Anything else counts its
    text form, as in InLong.
    """
    if record.__class__ is bytes or (record.__class__ is str and record.isascii()):
        return len(record)
    try:
        return _estimate(record)
    except Exception:
        return 0


def payload(record: Any) -> Any:
    """Return the text or bytes inside a message, or else the record itself."""
    if hasattr(record, "topic") and hasattr(record, "value"):
        return record.value() if callable(record.value) else record.value
    return record


def sum_of_sizes(records: Any) -> int:
    """Return the size of a batch."""
    kinds = set(map(type, records))
    one_byte_each = kinds == {bytes} or (kinds == {str} and all(map(str.isascii, records)))
    return sum(map(len if one_byte_each else estimate_size, records))


def _estimate(record: Any) -> int:
    if isinstance(record, str):
        return len(record.encode("utf-8", "replace"))
    if type(record) is dict:
        return estimate_size(str(record))
    if record is None:
        return 0
    if (inner := payload(record)) is not record:
        return estimate_size(inner)
    if isinstance(record, list | tuple) and all(isinstance(item, str | bytes) for item in record):
        return sum_of_sizes(record)
    with suppress(TypeError, ValueError), memoryview(record) as view:
        return view.nbytes
    if kind := kind_of(record):
        fields = ", ".join("null" if field is None else str(field) for field in record)
        return estimate_size(f"{kind.value}[{fields}]")
    text = str(record)
    # The default text is an address, which says nothing of the contents.
    return estimate_size(
        str(getattr(record, "__dict__", "")) if text == object.__repr__(record) else text
    )


def epoch_ms(time: Any, what: str) -> int | None:
    """Return a time that a user gave as epoch ms, or None if it is absent."""
    if time is None:
        return None
    if isinstance(time, datetime):
        if time.utcoffset() is None:
            raise ValueError(f"{what} has no time zone; give an aware datetime or epoch ms")
        ms: float = round(time.timestamp() * 1_000_000) // 1000
    elif type(time) is not int and hasattr(time, "to_epoch_milli"):  # PyFlink's Instant.
        ms = time.to_epoch_milli()
    else:
        ms = checks.number(time, what)
    if not ms < END_OF_TIME_MS:
        raise ValueError(f"{what} must be epoch milliseconds, not micro- or nanoseconds or NaN")
    return int(ms) if ms >= 1 else None
