"""One request to a receiver, and what its answer says about trying again."""

import email.utils
import socket
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from email.message import Message
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

from ._credentials import ReportError

RETRYABLE = (429, 502, 503, 504)
_MOST_REDIRECTS = 5
_MAX_ANSWER_BYTES = 65_536


class Answer(NamedTuple):
    status: int
    headers: Message
    body: bytes

    @property
    def retry_after(self) -> float | None:
        """Return the seconds to wait before another try, or None if that would be no use."""
        if self.status not in RETRYABLE:
            return None
        given = self.headers.get("Retry-After", "").strip()
        with suppress(ValueError, OverflowError):
            if given.isdecimal():
                return float(given)
            return max(0.0, email.utils.parsedate_to_datetime(given).timestamp() - time.time())
        return 0.0


class _EveryAnswer(urllib.request.HTTPErrorProcessor):
    """urllib would follow a redirect with a GET and no body, and take that for a success."""

    def http_response(self, request: Any, response: Any) -> Any:
        return response

    https_response = http_response


class Client:
    def __init__(self, timeout: float | None, tls: ssl.SSLContext | None = None) -> None:
        self._timeout = timeout
        self._opener = urllib.request.build_opener(
            _EveryAnswer, urllib.request.HTTPSHandler(context=tls)
        )

    def send(
        self,
        method: str,
        url: str,
        body: bytes,
        headers: Mapping[str, str],
        secrets: Mapping[str, str],
    ) -> Answer:
        """The headers in `secrets` follow a redirect only to the same scheme, host and port."""
        for _ in range(_MOST_REDIRECTS):
            answer = self._ask(
                urllib.request.Request(url, body, {**headers, **secrets}, method=method)
            )
            if not 300 <= answer.status < 400:
                return answer
            there = urljoin(url, answer.headers.get("Location", ""))
            schemes = ("https", urlsplit(url).scheme)
            if answer.status not in (307, 308) or urlsplit(there).scheme not in schemes:
                break
            secrets = secrets if urlsplit(there)[:2] == urlsplit(url)[:2] else {}
            url = there
        raise ReportError(f"HTTP {answer.status} redirects to {there} and is not followed")

    def _ask(self, request: urllib.request.Request) -> Answer:
        try:
            with self._opener.open(request, timeout=self._timeout) as response:
                return Answer(response.status, response.headers, response.read(_MAX_ANSWER_BYTES))
        except Exception as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            lasting = isinstance(cause, ssl.SSLCertVerificationError | socket.gaierror)
            # An error's own message may quote the URL, or a header.
            why = getattr(cause, "strerror", None) or type(cause).__name__
            raise ReportError(f"no answer ({why})", None if lasting else 0.0) from None
