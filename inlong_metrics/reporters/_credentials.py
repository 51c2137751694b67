"""Keeps passwords and tokens, in URLs and headers, out of logs and messages."""

import base64
import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

from .._core.messages import MetricConfigError, printable

_muted = threading.local()


class ReportError(Exception):
    """A failed report, in words that hold no credentials.

    It is tried again after `retry_after` seconds or, with None, at the next interval.
    """

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Dropped(ReportError):
    """The receiver has refused a report for good, so nothing of it is to be sent again."""


def redact(text: str) -> str:
    """Cut the user information and the query out of any URL in `text`."""
    return re.sub(r"\?\S+", "?***", re.sub(r"(//|^|\s)\S*@", r"\1***@", text))


def describe(error: BaseException) -> str:
    cause = str(error) if isinstance(error, ReportError) else f"{type(error).__name__}: {error}"
    return printable(redact(cause))[:500]


def split_credentials(url: str, key: str) -> tuple[str, dict[str, str]]:
    """Return `url` without `user:password@`, and the header that carries them instead."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url:
        # Not even part of it is shown: in a malformed URL, any part may be the password.
        raise MetricConfigError(f"{key}: expected a URL such as http://host:port")
    if parts.username is None:
        return url, {}
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return bare, basic_header(unquote(parts.username), unquote(parts.password or ""))


def basic_header(user: str, password: str) -> dict[str, str]:
    return {"authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


def _unless_muted(_: logging.LogRecord) -> bool:
    return not getattr(_muted, "now", False)


@contextmanager
def muted(*loggers: str) -> Iterator[None]:
    """Drop what other libraries log on this thread meanwhile: they quote URLs and headers."""
    for name in loggers:
        logging.getLogger(name).addFilter(_unless_muted)
    before, _muted.now = getattr(_muted, "now", False), True
    try:
        yield
    finally:
        _muted.now = before
