"""What a record or a batch is, told by looking at it. No library of frames is imported."""

import io
from collections import deque
from collections.abc import Mapping
from enum import Enum, auto
from functools import lru_cache
from types import AsyncGeneratorType
from typing import Any

_DICT_VALUES = type(dict[Any, Any]().values())
_BUILT_IN_ITERATORS = ("builtins", "itertools", "_collections", "collections", "_csv")
_MARKS_OF_A_ROW = (
    "__dataclass_fields__",
    "__attrs_attrs__",
    "model_fields",
    "get_row_kind",
    "keys",
)


class RowKind(Enum):
    """Flink's row kinds. The value is the short form, as in `+I[1, a]`."""

    INSERT = "+I"
    UPDATE_BEFORE = "-U"
    UPDATE_AFTER = "+U"
    DELETE = "-D"

    __hash__ = object.__hash__  # Enum's own runs Python code on every dictionary lookup.


class Form(Enum):
    PLAIN = auto()
    """Text, a number, a dict and the like: one record, whatever its attributes."""
    OBJECT = auto()
    MESSAGE = auto()
    """What a Kafka client gives."""
    PROTOBUF = auto()
    LIST = auto()
    TUPLE = auto()
    """A row, unless its items are all rows."""
    ARRAY = auto()
    FRAME = auto()
    """A table or a column of Arrow, pandas or polars."""
    ITERATOR = auto()
    """One that can be swapped for another with the same items."""
    STREAM = auto()
    """A file, a cursor or a lazy frame. What is in it cannot be told without using it up."""

    __hash__ = object.__hash__


def form_of(record: Any) -> Form:
    form = _form_of_class(type(record))  # type: ignore[arg-type]
    if form is Form.OBJECT and hasattr(record, "topic") and _is_message(record):
        return Form.MESSAGE
    return form


def is_batch(record: Any, form: Form) -> bool:
    if form is Form.TUPLE:
        if record and not _is_row(type(record[0])):  # type: ignore[arg-type]
            return False
        return all(map(_is_row, set(map(type, record))))
    if form is Form.ARRAY:
        return bool(getattr(record, "ndim", 1))
    return form is Form.LIST or form is Form.FRAME


def kind_of(record: object) -> RowKind | None:
    """Return the kind of a PyFlink Row, or None for anything else."""
    read = getattr(record, "get_row_kind", None)
    return RowKind[read().name] if read else None


def part_of(message: Any, name: str) -> Any:
    """confluent-kafka has methods where the other clients have attributes."""
    part = getattr(message, name, None)
    return part() if callable(part) else part


def parts_of_message(message: Any) -> dict[str, Any]:
    names = ("topic", "partition", "offset", "key", "value", "headers")
    usual = {name: part_of(message, name) for name in names} | {"timestamp": timestamp_of(message)}
    return usual if callable(message.value) else fields_of(message) or usual


def is_event(message: Any) -> bool:
    """Tell whether a message only brings an error, or the news that a partition has ended."""
    error = getattr(message, "error", None)
    return callable(error) and error() is not None


def timestamp_of(message: Any) -> int | None:
    stamp = part_of(message, "timestamp")
    if type(stamp) is tuple:
        stamp = stamp[1]
    return stamp if type(stamp) is int and stamp > 0 else None


def fields_of(record: Any) -> dict[str, Any] | None:
    """Return an object's own attributes, or None if it is not made of any."""
    if isinstance(record, tuple):
        names = getattr(record, "_fields", None)
        return None if names is None else dict(zip(names, record, strict=True))
    fields = dict(getattr(record, "__dict__", ()))
    for kind in type(record).__mro__:
        for name, member in vars(kind).items() if "__slots__" in vars(kind) else ():
            if type(member).__name__ == "member_descriptor" and hasattr(record, name):
                fields[name] = getattr(record, name)
    return fields or None


def is_made_of_fields(record: Any) -> bool:
    """Tell a record's class from that of a value, such as a date, which its text says best."""
    kind = type(record)
    return any(hasattr(kind, mark) for mark in _MARKS_OF_A_ROW[:3]) or (
        kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__  # type: ignore[comparison-overlap]
    )


def _is_message(record: Any) -> bool:
    """A user's own record may well have the fields `topic` and `value`, but not as methods."""
    return all(hasattr(record, name) for name in ("topic", "value")) and (
        callable(record.value) or (hasattr(record, "partition") and hasattr(record, "offset"))
    )


@lru_cache(maxsize=1024)
def _form_of_class(kind: type) -> Form:
    libraries = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
    if kind is tuple:
        return Form.TUPLE
    if issubclass(kind, list | deque | set | frozenset | _DICT_VALUES):
        return Form.LIST
    if issubclass(kind, str | bytes | bytearray | memoryview | int | float | dict | type(None)):
        return Form.PLAIN
    if _is_message(kind):
        return Form.MESSAGE
    if hasattr(kind, "ByteSize") and hasattr(kind, "SerializePartialToString"):
        return Form.PROTOBUF
    if not libraries.isdisjoint(("pyarrow", "pandas", "polars")):
        if hasattr(kind, "__len__") and (hasattr(kind, "take") or hasattr(kind, "estimated_size")):
            return Form.FRAME
        if hasattr(kind, "collect") or hasattr(kind, "scanner") or hasattr(kind, "to_batches"):
            return Form.STREAM
    if kind.__name__ in ("array", "ndarray") or (
        "numpy" in libraries and hasattr(kind, "__iter__")
    ):
        return Form.ARRAY if hasattr(kind, "itemsize") else Form.OBJECT
    if kind is AsyncGeneratorType:
        return Form.ITERATOR
    if hasattr(kind, "__next__") or issubclass(kind, io.IOBase):
        return Form.ITERATOR if kind.__module__ in _BUILT_IN_ITERATORS else Form.STREAM
    return Form.STREAM if hasattr(kind, "fetchmany") else Form.OBJECT


@lru_cache(maxsize=1024)
def _is_row(kind: Any) -> bool:
    return (
        issubclass(kind, tuple | list | Mapping)
        or _form_of_class(kind) in (Form.MESSAGE, Form.PROTOBUF)
        or any(hasattr(kind, mark) for mark in _MARKS_OF_A_ROW)
    )
