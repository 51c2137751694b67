"""Dirty records as single lines, in which no payload can start a line or a column."""

import base64
import json
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any

from ..._core.text import escape_character, printable
from ..rows import kind_of
from .record import DirtyRecord

_BUFFERS = (bytes, bytearray, memoryview)


def csv_line(record: DirtyRecord, delimiter: str) -> str:
    """Label values, then fields. Backslashes, delimiters and controls are escaped."""
    escapes = {ord(character): escape_character(character) for character in delimiter}
    escapes[ord("\\")] = "\\\\"

    def column(value: Any) -> str:
        if isinstance(value, _BUFFERS):
            value = bytes(value).decode("utf-8", "surrogateescape")
        return printable((value if isinstance(value, str) else _json(value)).translate(escapes))

    return delimiter.join(map(column, [*record.labels.values(), *_fields(record.data).values()]))


def json_line(record: DirtyRecord) -> str:
    """One flat object, labels first. As in InLong, a field replaces the label of its name."""
    fields = {**record.labels, **_fields(record.data)}
    return _one_line("{" + ",".join(f"{_json(k)}:{_json(v)}" for k, v in fields.items()) + "}")


def recoverable_line(record: DirtyRecord) -> str:
    """One JSON object, from which text and bytes come back exactly."""
    data = record.data
    if isinstance(data, _BUFFERS):
        encoding, data = "base64", base64.b64encode(bytes(data)).decode()
    elif isinstance(data, str):
        encoding = "text"
    else:
        encoding, data = "json", _json(data)
    return _one_line(
        _json(
            {
                "time": datetime.fromtimestamp(record.time, timezone.utc).isoformat(),
                "type": record.type.value,
                "message": record.message,
                "tag": record.tag,
                "identifier": record.identifier,
                "labels": dict(record.labels),
                "encoding": encoding,
                "data": data,
            }
        )
    )


def _fields(data: Any) -> dict[str, Any]:
    if isinstance(data, Mapping):
        return {str(name): value for name, value in data.items()}
    if kind_of(data) or isinstance(data, tuple):
        names = getattr(data, "_fields", None) or [f"f{i}" for i in range(len(data))]
        return dict(zip(names, data, strict=True))
    return {"data": data}


def _json(value: Any) -> str:
    """Dirty records are often those that JSON cannot hold, which are then given as text."""
    try:
        return json.dumps(
            value, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_text
        )
    except (TypeError, ValueError):
        return json.dumps(repr(value), ensure_ascii=False)


def _as_text(value: Any) -> str:
    if isinstance(value, _BUFFERS):
        return bytes(value).decode("utf-8", "backslashreplace")
    return str(value)


def _one_line(document: str) -> str:
    if document.isprintable():
        return document
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in document)
