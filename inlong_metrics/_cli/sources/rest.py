"""Reads the metrics of running jobs from Flink's REST API."""

import time
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

from ..model import Metrics
from .identifiers import NODE_KEYS, ONLY_INLONG_HAS, Scope, number, subjects

_QUERY_LENGTH = 3800  # Flink refuses a request line over 4096 bytes.
_FETCH_SECONDS = 1.0
_OF_JOBS = ["numRestarts", "numberOfFailedCheckpoints", "numberOfCompletedCheckpoints"]
_FLINKS_OWN = {
    *("numRecordsIn", "numRecordsOut", "pendingRecords", "sourceIdleTime", "isBackPressured"),
    *("currentFetchEventTimeLag", "currentEmitEventTimeLag"),
    *("backPressuredTimeMsPerSecond", "busyTimeMsPerSecond"),
}


class Rest:
    def __init__(self, get_json: Callable[[str], Any], origin: str) -> None:
        self._json = get_json
        self._origin = origin

    def read(self) -> Metrics:
        # A request is answered from a cache of any age, and only then makes Flink renew it.
        self._json("/jobmanager/metrics")
        time.sleep(_FETCH_SECONDS)
        found: Metrics = {}
        for job in self._json("/jobs/overview")["jobs"]:
            if job["state"] in ("RUNNING", "RESTARTING"):
                found |= subjects(self._of_job(job), self._origin, job_id=job["jid"])
        return found

    def _of_job(self, job: dict[str, str]) -> dict[Scope, dict[str, float]]:
        path, name = f"/jobs/{job['jid']}", job["name"]
        scopes: dict[Scope, dict[str, float]] = {}
        for vertex in self._json(path)["vertices"]:
            metrics = f"{path}/vertices/{vertex['id']}/metrics"
            for identifier, value in self._values(metrics, self._wanted(metrics)):
                subtask, *parts, metric = identifier.split(".")
                operator, *below = parts or [f"task {vertex['id']}"]
                scopes.setdefault((name, operator, int(subtask), tuple(below)), {})[metric] = value
        scopes[name, "", 0, ()] = dict(self._values(f"{path}/metrics", _OF_JOBS))
        return scopes

    def _wanted(self, path: str) -> list[str]:
        for _ in range(6):  # A large cluster takes longer to fill the cache.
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
        for quoted in (quote(identifier, safe="") + "," for identifier in identifiers):
            if len(queries[-1]) + len(quoted) > _QUERY_LENGTH:
                queries.append("")
            queries[-1] += quoted
        for query in filter(None, queries):
            for metric in self._json(f"{path}?get={query[:-1]}"):
                if (value := number(metric["value"])) is not None:
                    yield metric["id"], value
