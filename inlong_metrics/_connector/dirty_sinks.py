"""The built-in places for dirty records, and lines in which no payload can start another."""

import base64
import json
import logging
import os
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any

from .._core.messages import escape_character, printable
from .dirty_record import DirtyRecord
from .options import DirtyOption
from .records import kind_of

_BUFFERS = (bytes, bytearray, memoryview)


class LogDirtySink:
    """InLong's `log` connector: `[tag] value`, as a warning of `inlong_metrics.dirty`."""

    def __init__(self, option: DirtyOption) -> None:
        self._option = option

    def write(self, record: DirtyRecord) -> None:
        if self._option.format == "json":
            line = json_line(record)
        else:
            line = csv_line(record, self._option.delimiter)
        tag = printable(record.tag).replace("]", "\\x5d")
        logging.getLogger("inlong_metrics.dirty").warning("[%s] %s", tag, line)


class JsonLinesDirtySink:
    """Appends each dirty record to a file that only its owner can read.

    sink = JsonLinesDirtySink("dirty.jsonl")

    Each record is one append to a freshly opened file, so threads and processes may share the
    path, and the file may be rotated at any time.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.path.abspath(os.path.expanduser(path))
        self._append(b"")  # A path that cannot work fails now, not at the first dirty record.

    def write(self, record: DirtyRecord) -> None:
        """Append one line."""
        self._append(recoverable_line(record).encode() + b"\n")

    def _append(self, line: bytes) -> None:
        with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(line)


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
