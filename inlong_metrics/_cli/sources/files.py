"""Reads a log or a saved /metrics page, gzipped or not."""

import gzip
import itertools
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

from ..model import Reading, UnusableInput
from .exposition import MAX_PAGE_BYTES, Pages, samples_in
from .logs import read_log

_CHUNK_BYTES = 2**20
_START_OF_A_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*(# (HELP|TYPE) |(inlong|flink)_\w+[{ ])")


def read_file(name: str, origin: str) -> list[Reading]:
    with ExitStack() as stack:
        file: Any = sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb"))
        name = "standard input" if name == "-" else name
        is_gzipped = file.peek(2).startswith(b"\x1f\x8b")
        size = 0 if is_gzipped else os.fstat(file.fileno()).st_size
        chunks = _chunks(gzip.GzipFile(fileobj=file) if is_gzipped else file, name, size)
        first = next(chunks, b"")
        if not _START_OF_A_PAGE.match(first):
            return read_log(itertools.chain([first], chunks), name, origin)
        page = b"".join([first, *itertools.islice(chunks, MAX_PAGE_BYTES // _CHUNK_BYTES)])
    if len(page) > MAX_PAGE_BYTES:
        raise UnusableInput(f"{name}: is over the limit of 256 MiB for a page")
    try:
        return [Reading(None, Pages(origin).read(samples_in(page.decode("utf-8-sig"))))]
    except (ValueError, LookupError):
        raise UnusableInput(f"{name}: is cut off, or is not a /metrics page in UTF-8") from None


def _chunks(file: Any, name: str, size: int) -> Iterator[bytes]:
    chunks = iter(lambda: file.read(_CHUNK_BYTES), b"")
    if sys.stderr.isatty():
        with suppress(ImportError):  # Only the progress bar needs the `cli` extra.
            from .progress import progress

            chunks = progress(chunks, name, size)
    try:
        yield from chunks
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UnusableInput(f"{name}: is a gzip file that is damaged or cut off") from None
