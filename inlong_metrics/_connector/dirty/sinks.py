"""The built-in places for dirty records."""

import logging
import os

from ..._core.text import printable
from . import formats
from .options import DirtyOption
from .record import DirtyRecord


class LogDirtySink:
    """InLong's `log` connector: `[tag] value`, as a warning of `inlong_metrics.dirty`."""

    def __init__(self, option: DirtyOption) -> None:
        self._option = option

    def write(self, record: DirtyRecord) -> None:
        if self._option.format == "json":
            line = formats.json_line(record)
        else:
            line = formats.csv_line(record, self._option.delimiter)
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
        self._append(formats.recoverable_line(record).encode() + b"\n")

    def _append(self, line: bytes) -> None:
        with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(line)
