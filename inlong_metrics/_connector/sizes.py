"""How many bytes a record counts for."""

from contextlib import suppress
from typing import Any

from .rows import kind_of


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


def batch_size(records: Any) -> int:
    """Return the size of a list of records, or of one."""
    return _sum_of_sizes(records) if isinstance(records, list) else estimate_size(records)


def payload(record: Any) -> Any:
    """Return the text or bytes inside a message, or else the record itself."""
    if hasattr(record, "topic") and hasattr(record, "value"):
        return record.value() if callable(record.value) else record.value
    return record


def _sum_of_sizes(records: Any) -> int:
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
        return _sum_of_sizes(record)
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
