"""Reads a /metrics page: ours in either naming, or that of Flink's own reporter."""

import math
import re
from collections.abc import Iterator

from prometheus_client.parser import text_string_to_metric_families

from ..._core.distribution import QUANTILES
from ..._core.reading import flatten
from ..model import Labels, Metrics
from .identifiers import NODE_KEYS, Scope, paired, subjects

_FLINK_VARIABLES = {
    *("host", "tm_id", "job_id", "job_name", "task_id", "task_name", "task_attempt_id"),
    *("task_attempt_num", "operator_id", "operator_name", "subtask_index"),
}
_PREFIX = re.compile(r"inlong_|flink_(?:taskmanager_job_task(?:_operator)?|jobmanager_job)_")
_QUANTILES = {str(q): name for name, q in QUANTILES.items()}

Buckets = dict[float, float]


class Pages:
    """Remembers the page before, so that a percentile from buckets covers recent calls."""

    def __init__(self, source: int) -> None:
        self._source = source
        self._buckets: dict[tuple[Scope, str], Buckets] = {}

    def read(self, text: str) -> Metrics:
        scopes: dict[Scope, dict[str, float]] = {}
        buckets: dict[tuple[Scope, str], Buckets] = {}
        for name, labels, value in _samples(text):
            bound, quantile = labels.pop("le", None), labels.pop("quantile", None)
            own = {key: text for key, text in labels.items() if key not in _FLINK_VARIABLES}
            if name.startswith("flink_"):
                name, ordered = _without_keys(_PREFIX.sub("", name, 1), own)
            else:
                name = name.removeprefix("inlong_")
                keys = [key for key in NODE_KEYS if key in own] + sorted(own.keys() - {*NODE_KEYS})
                ordered = tuple((key, own[key]) for key in keys)
            operator = labels.get("operator_name") or labels.get("task_name", "")
            subtask = int(labels.get("subtask_index", 0))
            scope = (labels.get("job_name", ""), operator, subtask, tuple(flatten(ordered)))
            metrics = scopes.setdefault(scope, {})
            if bound is not None:
                buckets.setdefault((scope, name.removesuffix("_bucket")), {})[float(bound)] = value
            elif quantile is not None:
                metrics[f"{name}_{_QUANTILES.get(quantile, quantile)}"] = value
            elif name.endswith("_total"):
                metrics.setdefault(name.removesuffix("_total"), value)
            else:
                metrics[name.removesuffix("_exact")] = value
        for (scope, name), counts in buckets.items():
            if (p99 := _p99(counts, self._buckets.get((scope, name), {}))) is not None:
                scopes[scope][f"{name}_p99"] = p99
        self._buckets = buckets
        return subjects(scopes, self._source, paired)


def _samples(text: str) -> Iterator[tuple[str, dict[str, str], float]]:
    lines = "\n".join(line for line in text.split("\n") if _PREFIX.match(line))
    for family in text_string_to_metric_families(lines):
        for sample in family.samples:
            if math.isfinite(value := sample.value):
                yield sample.name, dict(sample.labels), int(value) if value % 1 == 0 else value


def _without_keys(name: str, labels: dict[str, str]) -> tuple[str, Labels]:
    """Flink puts each label's key in the name, in order. Take them out again."""
    remaining, ordered = dict(labels), []
    while keys := [key for key in remaining if name.startswith(f"{key}_")]:
        key = max(keys, key=len)
        name = name[len(key) + 1 :]
        ordered.append((key, remaining.pop(key)))
    if any(f"_{key}_" in name for key in remaining):  # Below a plain group, so not a node's own.
        ordered += remaining.items()
    return name, tuple(ordered)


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
