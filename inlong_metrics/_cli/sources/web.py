"""Reads a /metrics URL or Flink's REST API, whichever the address turns out to be."""

import http.client
import json
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlsplit

from ...reporters._credentials import redact, split_credentials
from ..model import Metrics, Reading, UnusableInput
from .exposition import Pages
from .identifiers import NODE_KEYS, ONLY_INLONG_HAS, Scope, number, subjects

MAX_PAGE_BYTES = 256 * 2**20
_TIMEOUT_SECONDS = 10
_QUERY_LENGTH = 3500  # Flink refuses a request line over 4096 bytes.
_FLINKS_OWN = {
    *("numRecordsIn", "numRecordsOut", "pendingRecords", "sourceIdleTime", "isBackPressured"),
    *("currentFetchEventTimeLag", "currentEmitEventTimeLag"),
    *("backPressuredTimeMsPerSecond", "busyTimeMsPerSecond"),
}


class Endpoint:
    def __init__(self, address: str, source: int) -> None:
        if "://" not in address:
            address = f"http://{'127.0.0.1' if address.startswith(':') else ''}{address}"
        url, self._headers = split_credentials(address.partition("#")[0], "SOURCE")
        self._url = url.rstrip("/")
        self._source = source
        self._pages = Pages(source)
        self.is_rest = not urlsplit(self._url).path.endswith("/metrics") and self._answers_as_rest()
        if not self.is_rest and not urlsplit(self._url).path:
            self._url = urlsplit(self._url)._replace(path="/metrics").geturl()

    def read(self) -> Reading:
        now = time.time()
        try:
            return Reading(now, self._rest() if self.is_rest else self._pages.read(self._get("")))
        except (ValueError, LookupError, TypeError):
            raise self._unusable("is neither a /metrics page nor Flink's REST API") from None

    def _answers_as_rest(self) -> bool:
        try:
            return "jobs" in json.loads(self._get("/jobs/overview", may_be_missing=True))
        except (ValueError, TypeError):
            return False

    def _get(self, path: str, *, may_be_missing: bool = False) -> str:
        request = urllib.request.Request(self._url + path)
        for name, value in self._headers.items():
            request.add_unredirected_header(name, value)
        try:
            with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as answer:
                body: bytes = answer.read(MAX_PAGE_BYTES + 1)
        except urllib.error.HTTPError as error:
            if may_be_missing:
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

    def _rest(self) -> Metrics:
        scopes: dict[Scope, dict[str, float]] = {}
        for job in self._json("/jobs/overview")["jobs"]:
            if job["state"] in ("RUNNING", "RESTARTING"):
                path, name = f"/jobs/{job['jid']}", job["name"]
                for vertex in self._json(path)["vertices"]:
                    metrics = f"{path}/vertices/{vertex['id']}/metrics"
                    for identifier, value in self._values(metrics, self._wanted(metrics)):
                        subtask, *parts, metric = identifier.split(".")
                        operator, *below = parts or [f"task {vertex['id']}"]
                        scope = (name, operator, int(subtask), tuple(below))
                        scopes.setdefault(scope, {})[metric] = value
                own = self._values(f"{path}/metrics", ["numRestarts", "numberOfFailedCheckpoints"])
                scopes[name, "", 0, ()] = dict(own)
        return subjects(scopes, self._source)

    def _wanted(self, path: str) -> list[str]:
        # The first request only makes Flink start to fetch metrics.
        for _ in range(6):
            if listed := [metric["id"] for metric in self._json(path)]:
                break
            time.sleep(0.5)
        split = [identifier.rpartition(".") for identifier in listed]
        nodes = {scope for scope, _, name in split if name in ONLY_INLONG_HAS}
        return [
            identifier
            for identifier, (scope, _, name) in zip(listed, split, strict=True)
            if scope in nodes or name in _FLINKS_OWN or scope.rpartition(".")[0].endswith(NODE_KEYS)
        ]

    def _values(self, path: str, identifiers: list[str]) -> Iterator[tuple[str, float]]:
        queries = [""]
        for identifier in identifiers:
            if len(queries[-1]) > _QUERY_LENGTH:
                queries.append("")
            queries[-1] += quote(identifier, safe="") + ","
        for query in filter(None, queries):
            for metric in self._json(f"{path}?get={query[:-1]}"):
                if (value := number(metric["value"])) is not None:
                    yield metric["id"], value
