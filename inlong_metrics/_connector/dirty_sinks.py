"""The built-in places for dirty records on this machine: the log, and a file."""

import logging
import os
import time
from typing import BinaryIO

from .._core.messages import printable
from .dirty_lines import csv_line, json_line, recoverable_line
from .dirty_record import DirtyRecord
from .options import DirtyOption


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
        self._open().close()  # A path that cannot work fails now, not at the first dirty record.

    def write(self, record: DirtyRecord) -> None:
        """Append one line."""
        line = recoverable_line(record).encode() + b"\n"
        with self._open() as file:
            file.write(b"\n" + line if self._ends_in_a_torn_line(file) else line)

    def _open(self) -> BinaryIO:
        return open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600))

    def _ends_in_a_torn_line(self, file: BinaryIO) -> bool:
        """A full disk takes only the start of a line."""
        if not (size := os.fstat(file.fileno()).st_size):
            return False
        with open(self._path, "rb") as reader:
            reader.seek(size - 1)
            if reader.read(1) in (b"\n", b""):
                return False
        time.sleep(0.05)  # Another writer may only be in the middle of its line.
        return os.fstat(file.fileno()).st_size == size
