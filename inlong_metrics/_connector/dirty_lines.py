"""A dirty record as one line of text, in which no payload can start another."""

import base64
import json
from collections.abc import Mapping
from datetime import datetime, timezone
from enum import Enum
from typing import Any

from .._core.messages import escape_character, printable
from .dirty_record import DirtyRecord
from .records import Form, fields_of, form_of, is_made_of_fields, kind_of, parts_of_message

_BUFFERS = (bytes, bytearray, memoryview)
_MAX_DEPTH = 100
_ROWS_OF_A_FRAME = ("to_pylist", "to_dicts", "tolist", "to_list")


def csv_line(record: DirtyRecord, delimiter: str) -> str:
    """Label values, then fields. Backslashes, delimiters and controls are escaped."""
    escapes = {ord(character): escape_character(character) for character in delimiter}
    escapes[ord("\\")] = "\\\\"

    def column(value: Any) -> str:
        if isinstance(value, _BUFFERS):
            value = bytes(value).decode("utf-8", "surrogateescape")
        return printable((value if isinstance(value, str) else _json(value)).translate(escapes))

    return delimiter.join(map(column, [*record.labels.values(), *_columns(record.data).values()]))


def json_line(record: DirtyRecord) -> str:
    """One flat object, labels first. As in InLong, a field replaces the label of its name."""

    def readable(value: Any) -> Any:
        is_buffer = isinstance(value, _BUFFERS)
        return bytes(value).decode("utf-8", "backslashreplace") if is_buffer else value

    fields = {**record.labels, **_columns(record.data)}
    return _one_line(_json({name: readable(value) for name, value in fields.items()}, nan=False))


def recoverable_line(record: DirtyRecord) -> str:
    """One JSON object, from which the whole record can be had again."""
    data = record.data
    if isinstance(data, _BUFFERS) or form_of(data) is Form.PROTOBUF:
        encoding, text = "base64", _whole(data, True, ())["base64"]
    elif isinstance(data, str):
        encoding, text = "text", data
    else:
        encoding, text = "json", _json(data)
    line = {
        "time": datetime.fromtimestamp(record.time, timezone.utc).isoformat(),
        "type": record.type.value,
        "message": record.message,
        "tag": record.tag,
        "identifier": record.identifier,
        "labels": record.labels,
        "encoding": encoding,
        "data": text,
    }
    kind = type(data)
    more = {
        "class": kind.__module__ != "builtins" and f"{kind.__module__}.{kind.__qualname__}",
        "origin": record.origin,
        "emitted": record.emitted,
    }
    return _one_line(
        _json(line | {name: value for name, value in more.items() if value}, nan=False)
    )


def _columns(data: Any) -> dict[str, Any]:
    if isinstance(data, Mapping):
        return {str(name): value for name, value in data.items()}
    if kind_of(data) or isinstance(data, tuple):
        names = getattr(data, "_fields", None) or [f"f{i}" for i in range(len(data))]
        return dict(zip(names, data, strict=True))
    return {"data": data}


def _json(value: Any, *, nan: bool = True) -> str:
    return json.dumps(_whole(value, nan, ()), ensure_ascii=False, separators=(",", ":"))


def _whole(value: Any, nan: bool, holders: tuple[int, ...]) -> Any:
    """Return what JSON can hold, with nothing left out. Dirty records are often those it cannot."""
    if isinstance(value, float):
        return value if nan or value - value == 0 else str(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, _BUFFERS):
        return {"base64": base64.b64encode(bytes(value)).decode()}
    if id(value) in holders or len(holders) > _MAX_DEPTH:
        return repr(value)
    holders += (id(value),)
    inner = _contents(value)
    if isinstance(inner, Mapping):
        keys = [key if isinstance(key, str) else repr(key) for key in inner]
        if len(set(keys)) < len(keys):  # Such as 1 and "1".
            return _whole(list(inner.items()), nan, holders)
        return {
            key: _whole(item, nan, holders) for key, item in zip(keys, inner.values(), strict=True)
        }
    if isinstance(inner, list):
        return [_whole(item, nan, holders) for item in inner]
    return _whole(inner, nan, holders)


def _contents(value: Any) -> Any:
    """Take one layer off: return a mapping, a list, or a single value."""
    form = form_of(value)
    if isinstance(value, Mapping):
        return value
    if form is Form.MESSAGE:
        return parts_of_message(value)
    if form is Form.PROTOBUF:
        return value.SerializePartialToString()
    if form is Form.LIST or isinstance(value, tuple):
        return list(value)
    if kind_of(value):
        return _columns(value) if getattr(value, "_fields", None) else list(value)
    if isinstance(value, Enum):
        return value.value
    if form is Form.FRAME and hasattr(type(value), "itertuples"):
        return value.to_dict("records")
    for method in (*_ROWS_OF_A_FRAME, "getvalue"):
        if hasattr(type(value), method):
            return getattr(value, method)()
    if hasattr(type(value), "keys") and hasattr(type(value), "__getitem__"):  # A database's row.
        return dict(value)
    hides_fields = is_made_of_fields(value) or repr(value).startswith("<")
    return (hides_fields and fields_of(value)) or str(value)


def _one_line(document: str) -> str:
    if document.isprintable():
        return document
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in document)
