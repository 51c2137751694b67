"""InLong's `s3` connector: dirty records go up in batches, from a thread of their own."""

import re
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from .._core import endings
from .._core.interrupts import start_thread
from .._core.messages import WarnOnce, logger, needs_extra
from .._core.series import Member
from .dirty_lines import csv_line, json_line, recoverable_line
from .dirty_record import DirtyRecord
from .options import DirtyOption, S3Option

MAX_BACKLOG_BYTES = 64 * 2**20
CLOSE_SECONDS = 10.0
_REQUEST_SECONDS = 5
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.1, 5.0


class _Object(NamedTuple):
    """Its key is chosen once, so that a retry cannot store the records twice."""

    key: str
    body: bytes
    records: int


class S3DirtySink(Member, endings.Ending):
    """Through an outage the records wait in memory. `lost` is told of any that are given up."""

    _uploading: bool

    def __init__(self, option: DirtyOption, lost: Callable[[int], None]) -> None:
        with needs_extra("s3"):
            import boto3  # noqa: F401 (so that its absence shows now, not at the first record)
        assert option.s3 is not None
        self._option, self._s3, self._lost = option, option.s3, lost
        self.reset()

    def __reduce__(self) -> tuple[Any, ...]:
        return S3DirtySink, (self._option, self._lost)

    def write(self, record: DirtyRecord) -> None:
        option = self._option
        if not self._s3.has_format:
            line = recoverable_line(record)
        else:
            line = (
                json_line(record) if option.format == "json" else csv_line(record, option.delimiter)
            )
        data = (line + self._s3.line_delimiter).encode()
        with self._changed:
            if self._bytes and self._bytes + len(data) > MAX_BACKLOG_BYTES:
                raise OSError(0, "S3's backlog of 64 MiB is full")
            if not option.ignore_errors:
                self._raise_if_down()
            if not self._lines:
                self._name, self._due = record.identifier, time.monotonic() + self._s3.batch_seconds
            self._lines.append(data)
            self._bytes += len(data)
            self._batch_bytes += len(data)
            if len(self._lines) >= self._s3.batch_size or self._batch_bytes >= self._s3.batch_bytes:
                self._seal()
            self._uploading = self._uploading or start_thread(self._run, "s3")

    def flush(self) -> None:
        """Wait for all records to be stored. With `ignore-errors`, an outage ends the wait."""
        with self._changed:
            self._seal()
            self._changed.wait_for(
                lambda: not (self._objects and self._uploading) or self._is_down()
            )
            if not self._option.ignore_errors:
                self._raise_if_down()

    def close(self, timeout: float | None) -> None:
        with self._changed:
            self._seal()
            self._changed.wait_for(
                lambda: not self._objects, CLOSE_SECONDS if timeout is None else timeout
            )
            if records := sum(waiting.records for waiting in self._objects):
                logger.warning("%d dirty records are lost: S3 did not take them in time.", records)
                self._lost(records)
                self._objects.clear()
                self._bytes = 0
            self._changed.notify_all()

    def hurry(self, start: float, most_seconds: float, last: bool) -> None:
        with self._changed:
            self._seal()

    def wait(self, start: float, most_seconds: float, last: bool) -> None:
        seconds = start + min(most_seconds, CLOSE_SECONDS) - time.monotonic()
        with self._changed:
            self._changed.wait_for(lambda: not self._objects, seconds)
        if last:
            self.close(0)

    def reset(self) -> None:
        """Start empty. In a forked child, what is waiting is the parent's to send."""
        self._changed = threading.Condition()
        self._lines: list[bytes] = []
        self._objects: deque[_Object] = deque()
        self._bytes = self._batch_bytes = self._failures = 0
        self._name = self._cause = ""
        self._due = 0.0
        self._uploading = False
        endings.watch(self)
        self._client: Any = None
        self._warn = WarnOnce()

    def _is_down(self) -> bool:
        return bool(self._objects) and self._failures > self._s3.retries

    def _raise_if_down(self) -> None:
        if self._is_down():
            raise OSError(0, f"S3 does not take dirty records ({self._cause})")

    def _seal(self) -> None:
        if self._lines:
            # The identifier may quote an error's message, which must not choose the folder.
            name = re.sub(r"[^\w.:=-]+", "_", self._name)[:200].strip(".") or "dirty"
            stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            key = f"{self._s3.key}/{name}-{stamp}-{uuid.uuid4().hex[:16]}.txt".lstrip("/")
            self._objects.append(_Object(key, b"".join(self._lines), len(self._lines)))
            self._lines, self._batch_bytes = [], 0
        self._changed.notify_all()

    def _run(self) -> None:
        while (waiting := self._next()) is not None:
            try:
                self._client = self._client or _connect(self._s3)
                self._client.put_object(Bucket=self._s3.bucket, Key=waiting.key, Body=waiting.body)
            except Exception as error:
                self._note_failure(error)
            else:
                with self._changed:
                    if self._objects and self._objects[0] is waiting:
                        self._bytes -= len(self._objects.popleft().body)
                    self._failures = 0
                    self._changed.notify_all()

    def _next(self) -> _Object | None:
        with self._changed:
            while self._lines and not self._objects:
                if not self._changed.wait(self._due - time.monotonic()):
                    self._seal()
            if not self._objects:
                self._uploading = False
            return self._objects[0] if self._objects else None

    def _note_failure(self, error: Exception) -> None:
        code = getattr(error, "response", None) or {}
        cause = code.get("Error", {}).get("Code") or type(error).__name__
        self._warn(cause, "S3 did not take dirty records (%s). They wait, and are retried.", cause)
        with self._changed:
            self._cause = cause
            self._failures += 1
            self._changed.notify_all()
        time.sleep(
            min(_FIRST_RETRY_SECONDS * 1.5 ** min(self._failures, 20), _LONGEST_RETRY_SECONDS)
        )


def _connect(option: S3Option) -> Any:
    import boto3
    from botocore.config import Config

    return boto3.Session().client(
        "s3",
        endpoint_url=option.endpoint or None,
        region_name=option.region or None,
        aws_access_key_id=option.access_key_id or None,
        aws_secret_access_key=option.secret_key or None,
        config=Config(
            connect_timeout=_REQUEST_SECONDS,
            read_timeout=_REQUEST_SECONDS,
            retries={"total_max_attempts": 1},
        ),
    )
