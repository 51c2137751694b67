"""Reads a /metrics page: ours in either naming, or that of Flink's own reporter."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from ..._connector import catalog
from ..._core.distribution import QUANTILES
from ..._core.reading import flatten
from ..model import Labels, Metrics, Subject, unit_through_otlp
from .identifiers import NODE_KEYS, Scope, paired, subjects

MAX_PAGE_BYTES = 256 * 2**20

_PREFIX = re.compile(r"inlong_|flink_(?:taskmanager_job_task(?:_operator)?|jobmanager_job)_")
_QUANTILES = {str(q): name for name, q in QUANTILES.items()}
_PLACE = ("job_name", "job_id", "operator_name", "task_name", "subtask_index", "task_attempt_num")
_TARGET = ("job", "instance")
_THROUGH_OTLP = {
    f"{spec.name}{before}{unit}{after}": f"{spec.name}{before}{after}"
    for spec in catalog.SPECS.values()
    if (unit := unit_through_otlp(spec))
    for before, after in [("_exact", ""), *(("", s) for s in ("", "_total", "_bucket", "_count"))]
}

Sample = tuple[str, dict[str, str], float]
Buckets = dict[float, float]


class _Reporter(NamedTuple):
    """Whatever tells apart series that are in the same scope."""

    job_id: str
    attempt: int
    others: Labels


class Pages:
    """Remembers the page before, so that a percentile from buckets covers recent calls."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._buckets: dict[tuple[_Reporter, Scope, str], Buckets] = {}

    def read(self, samples: Iterable[Sample]) -> Metrics:
        found: dict[_Reporter, dict[Scope, dict[str, float]]] = {}
        buckets: dict[tuple[_Reporter, Scope, str], Buckets] = {}
        place_of = lru_cache(maxsize=None)(_place)
        for name, labels, value in samples:
            if not math.isfinite(value):
                continue
            bound, quantile = labels.pop("le", None), labels.pop("quantile", None)
            if is_flinks := name.startswith("flink_"):
                name, keys = _without_keys(_PREFIX.sub("", name, 1), frozenset(labels))
            else:
                name, keys = _THROUGH_OTLP.get(name := name.removeprefix("inlong_"), name), ()
            reporter, scope = place_of(tuple(labels.items()), keys if is_flinks else None)
            metrics = found.setdefault(reporter, {}).setdefault(scope, {})
            value = int(value) if value % 1 == 0 else value
            if bound is not None:
                if name.endswith("Time_bucket"):
                    buckets.setdefault((reporter, scope, name[:-7]), {})[float(bound)] = value
            elif quantile is not None:
                metrics[f"{name}_{_QUANTILES.get(quantile, quantile)}"] = value
            elif name.endswith("_total"):
                metrics.setdefault(name.removesuffix("_total"), value)
            else:
                metrics[name.removesuffix("_exact")] = value
        for key, counts in buckets.items():
            if (p99 := _p99(counts, self._buckets.get(key, {}))) is not None:
                found[key[0]][key[1]][f"{key[2]}_p99"] = p99
        self._buckets = buckets
        return self._each_once(found)

    def _each_once(self, found: dict[_Reporter, dict[Scope, dict[str, float]]]) -> Metrics:
        """A subtask's latest attempt stands for it, wherever that runs. Other twins all stay."""
        twins: dict[Subject, dict[_Reporter, dict[str, float]]] = {}
        for reporter, scopes in found.items():
            origin = f"{self._origin} {reporter.others}"
            for subject, metrics in subjects(scopes, origin, paired, reporter.job_id).items():
                twins.setdefault(subject, {})[reporter] = metrics
        each: Metrics = {}
        for subject, own in twins.items():
            attempt = max(reporter.attempt for reporter in own)
            latest = [reporter for reporter in own if reporter.attempt == attempt]
            for reporter in latest:
                origin = str(reporter.others) if latest[1:] else subject.origin
                each[subject._replace(origin=origin)] = own[reporter]
        return each


def samples_in(text: str) -> Iterator[Sample]:
    lines = "\n".join(filter(_PREFIX.match, text.split("\n")))
    for family in text_string_to_metric_families(lines):
        for sample in family.samples:
            yield sample[:3]


def _place(pairs: Labels, flinks_keys: tuple[str, ...] | None) -> tuple[_Reporter, Scope]:
    labels = dict(pairs)
    keys = flinks_keys
    if keys is None:
        others = sorted(labels.keys() - {*NODE_KEYS, *_PLACE, *_TARGET})
        keys = (*(key for key in NODE_KEYS if key in labels), *others)
    own = tuple((key, labels.pop(key)) for key in keys)
    job, job_id, operator, task, subtask, attempt = (labels.pop(key, "") for key in _PLACE)
    # Without a subtask, an attempt's number does not say which attempt it follows.
    reporter = _Reporter(job_id, int(attempt or 0) if subtask else 0, tuple(sorted(labels.items())))
    return reporter, (job, operator or task, int(subtask or 0), tuple(flatten(own)))


@lru_cache(maxsize=4096)
def _without_keys(name: str, labels: frozenset[str]) -> tuple[str, tuple[str, ...]]:
    """Flink puts the keys of a metric's own groups in its name, in order. Take them out again."""
    remaining, ordered = set(labels), []
    while keys := [key for key in remaining if name.startswith(f"{key}_")]:
        key = max(keys, key=len)
        name = name[len(key) + 1 :]
        ordered.append(key)
        remaining.remove(key)
    # One that follows a plain group is not a node's own.
    return name, (*ordered, *sorted(key for key in remaining if f"_{key}_" in name))


def _p99(counts: Buckets, before: Buckets) -> float | None:
    if 0 < before.get(math.inf, 0) < counts.get(math.inf, 0):
        counts = {bound: count - before.get(bound, 0) for bound, count in counts.items()}
    rank, lower, below = 0.99 * counts.get(math.inf, 0), 0.0, 0.0
    for bound, count in sorted(counts.items()):
        if count >= rank > 0:
            return min(
                lower + (bound - lower) * (rank - below) / (count - below), 2 * lower or bound
            )
        lower, below = bound, count
    return None
