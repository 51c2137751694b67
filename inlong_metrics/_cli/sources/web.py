"""Reads a /metrics URL, Flink's REST API or Prometheus, whichever an address turns out to be."""

import http.client
import json
import os
import re
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from ...reporters._credentials import redact, split_credentials
from ..findings import Finding
from ..model import Reading, UnusableInput
from ..thresholds import Thresholds
from .exposition import MAX_PAGE_BYTES, Pages, samples_in
from .rest import Rest
from .server import Server

_TIMEOUT_SECONDS = 10
_MOST_PORTS = 1024
_ADDRESS = re.compile(
    r"(https?://(?:[^/]*@)?)?(\[[0-9a-f:]+\]|[\w.-]*):([0-9]+)(?:-([0-9]+))?(/.*)?"
)


def addresses_in(name: str) -> list[str]:
    """Return the URL of an address, or of each port in a range. A file's name gives none."""
    if os.path.exists(name):
        return []
    if not (found := _ADDRESS.fullmatch(name)):
        return [name] if re.match("https?://", name) else []
    scheme, host, first, last, path = found.groups("")
    ports = range(int(first), int(last or first) + 1)
    if not 0 < len(ports) <= _MOST_PORTS:
        raise UnusableInput(f"{host}:{first}-{last}: expected a rising range of up to 1,024 ports")
    return [f"{scheme or 'http://'}{host or '127.0.0.1'}:{port}{path}" for port in ports]


def _has_key(answer: str, key: str) -> bool:
    with suppress(ValueError, TypeError):
        return key in json.loads(answer)
    return False


class Endpoint:
    def __init__(self, address: str, origin: str) -> None:
        url, self._headers = split_credentials(address.partition("#")[0], "SOURCE")
        self._url = url.rstrip("/")
        self._origin = origin
        self._reader: Pages | Rest | Server | None = None

    @property
    def has_history(self) -> bool:
        return isinstance(self._reader, Server)

    @property
    def usual_interval(self) -> float:
        """Flink's REST API renews its values at most every 10 s."""
        return 10 if isinstance(self._reader, Rest | Server) else 2

    def read(self, count: int, spacing: float) -> list[Reading]:
        """Return one reading or, from a server, the last `count`, `spacing` seconds apart."""
        try:
            reader = self._reader = self._reader or self._recognise()
            if isinstance(reader, Server):
                return reader.read(count, spacing)
            if isinstance(reader, Rest):
                metrics = reader.read()
                return [Reading(time.time(), metrics)]
            now = time.time()
            return [Reading(now, reader.read(samples_in(self._get(""))))]
        except (ValueError, LookupError, TypeError):
            raise self._unusable("is not a /metrics page, Flink's REST API or Prometheus") from None

    def gone(self, limits: Thresholds) -> Iterator[Finding]:
        if isinstance(self._reader, Server):
            yield from self._reader.gone(limits)

    def _recognise(self) -> Pages | Rest | Server:
        parts = urlsplit(self._url)
        if not parts.path.endswith("/metrics"):
            if _has_key(answer := self._get("/jobs/overview", is_probe=True), "jobs"):
                return Rest(self._json, self._origin)
            # A reporter gives its page at any path, and a large one takes time.
            if not answer.startswith("# HELP") and _has_key(
                self._get("/api/v1/query?query=1", is_probe=True), "data"
            ):
                return Server(self._json, self._origin)
            self._url = parts._replace(path=parts.path or "/metrics").geturl()
        return Pages(self._origin)

    def _get(self, path: str, *, is_probe: bool = False) -> str:
        request = urllib.request.Request(self._url + path)
        for name, value in self._headers.items():
            request.add_unredirected_header(name, value)
        try:
            with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as answer:
                body: bytes = answer.read(MAX_PAGE_BYTES + 1)
        except urllib.error.HTTPError as error:
            if is_probe:
                return ""
            raise self._unusable(f"answered HTTP {error.code}") from None
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", error)
            cause = getattr(reason, "strerror", None) or type(reason).__name__
            raise self._unusable(f"cannot be reached ({cause})") from None
        if len(body) > MAX_PAGE_BYTES:
            raise self._unusable("sent more than the limit of 256 MiB")
        return body.decode(errors="replace")

    def _json(self, path: str) -> Any:
        return json.loads(self._get(path))

    def _unusable(self, what: str) -> UnusableInput:
        return UnusableInput(f"{redact(self._url)} {what}")
