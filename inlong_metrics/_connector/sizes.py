"""The bytes of a record or a batch: exact where that can be known, and otherwise a cheap guess."""

import itertools
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .._core.interrupts import raise_if_from_signal
from .records import Form, fields_of, form_of, is_batch, is_made_of_fields, kind_of, part_of

_MAX_DEPTH = 16
_MAX_JOINED = 1024
"""Records up to this size are measured faster by joining them than one by one."""
_FEW, _MANY = 6, 256
"""How many rows of a batch are sized: the more that they differ, the more."""
_EXACT_UP_TO = 32
# Steps of the golden ratio cover a batch evenly, and fall in with no pattern that it has.
_SPREAD = [step * 0.6180339887 % 1 for step in range(_MANY)]
_SPREAD_FEW = _SPREAD[:_FEW]
_batches = itertools.count()
_EXACT = (Form.MESSAGE, Form.PROTOBUF, Form.FRAME, Form.ARRAY)
_TEXTS = {str, bytes, bytearray, memoryview, type(None)}


def estimate_size(record: Any) -> int:
    """Return a record's size in bytes, or 0 if it cannot be told.

    Text counts as UTF-8, buffers and frames by their bytes, a protobuf message as serialized, and
    a Kafka message by its value. An object counts its fields. Anything else counts its text form,
    as in InLong.
    """
    if record.__class__ is bytes or (record.__class__ is str and record.isascii()):
        return len(record)
    try:
        return _size(record, 0)
    except Exception as error:
        raise_if_from_signal(error)
        return 0


def rows_and_size(record: Any) -> tuple[int, int]:
    """Return the rows and bytes of a batch, or 1 and the size of anything else."""
    rows = 1
    try:
        if record.__class__ is list:
            return (rows := len(record)), _sum_of_sizes(record, 0)
        form = form_of(record)
        if form is Form.PROTOBUF:
            return 1, record.ByteSize()
        if not is_batch(record, form):
            return 1, _size(record, 0)
        rows = len(record)
        if form is Form.LIST or form is Form.TUPLE:
            return rows, _sum_of_sizes(record, 0)
        return rows, _size(record, 0)
    except Exception as error:
        raise_if_from_signal(error)
        return rows, 0


class Sampler:
    """Sizes records that come one at a time. Of those that take a guess, it skips most."""

    __slots__ = ("_seen", "_typical")

    def __init__(self) -> None:
        self._seen = self._typical = 0

    def size_of(self, record: Any) -> int:
        kind = record.__class__
        if kind is not tuple and kind is not dict and kind is not list:
            return estimate_size(record)
        self._seen = seen = self._seen + 1
        if seen <= _MANY:
            size = estimate_size(record)
            self._typical += round((size - self._typical) / min(seen, _FEW))
            return size
        if seen % 31 == 0:
            self._typical = estimate_size(record)
        return self._typical


def _size(record: Any, depth: int) -> int:
    if record.__class__ is dict:
        return _text_size(record, depth)
    if isinstance(record, str):
        return len(record if record.isascii() else record.encode("utf-8", "replace"))
    if record is None or depth > _MAX_DEPTH:
        return 0
    form = form_of(record)
    if form is Form.TUPLE or form is Form.LIST:
        first = next(iter(record), None)
        if isinstance(first, str | bytes) and all(isinstance(item, str | bytes) for item in record):
            return _sum_of_sizes(record, depth)
        if first is None and not record:
            return 0
        long = len(record) > _EXACT_UP_TO and is_batch(record, form)
        if long or form_of(first) in _EXACT:
            return _sum_of_sizes(record, depth)
        return _text_size(record, depth)
    if form is Form.MESSAGE:
        return _size(part_of(record, "value"), depth + 1)
    if form is Form.PROTOBUF:
        return int(record.ByteSize())
    if form is Form.FRAME or form is Form.ARRAY:
        return _frame_size(record, depth)
    if form is Form.ITERATOR or form is Form.STREAM:
        return 0
    if not isinstance(record, int | float):
        with suppress(TypeError, ValueError), memoryview(record) as view:
            return view.nbytes
    if kind := kind_of(record):
        sizes = [4 if field is None else _size(field, depth + 1) for field in record]
        return len(f"{kind.value}[]") + sum(sizes) + 2 * max(0, len(sizes) - 1)
    if form is Form.OBJECT and is_made_of_fields(record):
        # Objects may lead to one another without end, so only a few steps are taken.
        return _text_size(fields_of(record) or "", depth + _MAX_DEPTH // 4)
    return _text_size(record, depth)


def _text_size(record: Any, depth: int) -> int:
    text = str(record)
    if _says_it_all(text):
        return len(text if text.isascii() else text.encode("utf-8", "replace"))
    if isinstance(record, Mapping):
        parts = [*record, *record.values()]
    elif form_of(record) is Form.LIST or isinstance(record, tuple):
        parts = record
    elif fields := fields_of(record):
        parts = list(fields.values())
    else:
        return _size(text, depth)
    # A record that holds itself is cut off by the depth. One that holds itself twice needs this.
    if "{...}" in text or "[...]" in text:
        return _size(text, depth)
    return _sum_of_sizes(parts, depth) + 2 * len(parts)


def _sum_of_sizes(records: Any, depth: int) -> int:
    if not (count := len(records)):
        return 0
    if records.__class__ is not list and not hasattr(records, "ravel"):
        records = list(records)
    first, depth = records[0], depth + 1
    kind = first.__class__
    if kind is bytes or kind is str:
        try:
            return _size_of_texts(records, first)
        except TypeError:
            pass  # The records are of several types.
    if count <= _EXACT_UP_TO or kind in _TEXTS or (kind is not dict and form_of(first) in _EXACT):
        return sum([_size(record, depth) for record in records])
    # Each batch is sampled at other places, so that over many the errors cancel.
    shift = next(_batches) * 7 % count
    sizes = _sizes([records[int(place * count) - shift] for place in _SPREAD_FEW], depth)
    # The error of a mean is the rows' spread, over the root of their number.
    spread = _FEW * (max(sizes) - min(sizes)) / (sum(sizes) or 1)
    if spread > 0.25:
        wanted = min(_MANY, int(_EXACT_UP_TO + (10 * spread) ** 2))
        places = [int(place * count) - shift for place in _SPREAD[:wanted]]
        sizes = _sizes([records[n] for n in (places if wanted < count else range(count))], depth)
    return sum(sizes) * count // len(sizes)


def _sizes(records: list[Any], depth: int) -> list[int]:
    if set(map(type, records)) == {dict}:
        texts = list(map(str, records))
        if (whole := "".join(texts)).isascii() and _says_it_all(whole):
            return list(map(len, texts))
    return [_size(record, depth) for record in records]


def _says_it_all(text: str) -> bool:
    """Escapes swell binary fields fourfold, and an address or dots stand for what is left out."""
    return "\\" not in text and " at 0x" not in text and "..." not in text


def _size_of_texts(records: Any, first: str | bytes) -> int:
    """Raises TypeError for records of another type than the first."""
    if len(first) <= _MAX_JOINED and len(first) * len(records) < 2**21:
        return estimate_size(first[:0].join(records))
    if isinstance(first, str):
        ascii_only = all(map(str.isascii, records))
        return sum(map(len if ascii_only else estimate_size, records))
    # This matches nothing. It is the fastest way to have each item's type checked.
    b"".startswith(tuple(records), 1)
    return sum(map(len, records))


def _frame_size(frame: Any, depth: int) -> int:
    if hasattr(frame.__class__, "estimated_size"):  # polars
        return int(frame.estimated_size())
    if hasattr(frame.__class__, "itertuples"):  # A pandas frame, whose index is not data.
        return sum(_frame_size(column, depth) for _, column in frame.items())
    dtype = getattr(frame, "dtype", None)
    # Such a column holds only addresses.
    if str(dtype) == "object" or getattr(dtype, "storage", None) == "python":
        values = frame.to_numpy(na_value=None) if hasattr(frame, "to_numpy") else frame.ravel()
        return _sum_of_sizes(values, depth)
    return int(frame.nbytes if hasattr(frame, "nbytes") else memoryview(frame).nbytes)
