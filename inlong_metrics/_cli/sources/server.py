"""Reads a Prometheus server, which has the earlier readings already."""

import time
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlencode

from ..findings import Finding
from ..model import Reading, duration
from ..promql import Queries, span
from ..thresholds import Thresholds
from .exposition import Pages, Sample
from .identifiers import NODE_KEYS

_OURS = '{__name__=~"inlong_[^:]+|flink_(taskmanager_job_task|jobmanager_job)_[^:]+"}'


class Server:
    def __init__(self, get_json: Callable[[str], Any], origin: str) -> None:
        self._json = get_json
        self._origin = origin

    def read(self, count: int, spacing: float) -> list[Reading]:
        pages, now = Pages(self._origin), time.time()
        times = [now - spacing * earlier for earlier in reversed(range(count))]
        return [Reading(when, pages.read(self._query(_OURS, when))) for when in times]

    def gone(self, limits: Thresholds) -> Iterator[Finding]:
        for naming in ("inlong", "flink"):
            q = Queries(naming, ",".join(NODE_KEYS))
            seen = f"({q.last_seen()})[{span(limits.remember)}:{span(limits.gone / 3)}]"
            query = f"min by ({q.node}) ({q.gone(seen, limits)})"
            for _, labels, seconds in self._query(query, time.time()):
                evidence = f"It last reported {duration(1000 * seconds)} ago."
                own = tuple((key, labels[key]) for key in NODE_KEYS if key in labels)
                yield Finding("unreachable", evidence, own)

    def _query(self, query: str, when: float) -> Iterator[Sample]:
        answer = self._json(f"/api/v1/query?{urlencode({'query': query, 'time': when})}")
        for row in answer["data"]["result"]:
            yield row["metric"].pop("__name__", ""), row["metric"], float(row["value"][1])
