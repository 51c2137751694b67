"""Readings as prometheus_client's metric families."""

import itertools
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample as Point
from prometheus_client.utils import floatToGoString

from .._core.distribution import QUANTILES, Distribution
from .._core.groups import MetricRegistry
from .._core.messages import bad_option
from .._core.reading import Kind, Reading, Sample, Scope
from . import _naming as names
from ._service import Keep, select

NAMINGS = ("inlong", "flink")

_POWERS = range(-10, 21)
_BOUNDS = [*(floatToGoString(2.0**power) for power in _POWERS), "+Inf"]  # type: ignore[no-untyped-call]
_TYPES = {
    "inlong": {Kind.COUNTER: "counter", Kind.HISTOGRAM: "histogram"},
    "flink": {Kind.HISTOGRAM: "summary"},
}
_SUFFIXES = {
    "counter": ("", "_total", "_created"),
    "histogram": ("", "_bucket", "_count", "_sum", "_created"),
    "summary": ("", "_count", "_sum", "_created"),
    "gauge": ("",),
}
_RESERVED_LABELS = ("le", "quantile", "duplicate")
_NO_EXTRAS = (None,) * (len(Point._fields) - 3)
_new = tuple.__new__

_FamilyKey = tuple[str, str, Kind]
_Members = list[tuple[Sample, Mapping[str, str]]]


class PrometheusCollector(Collector):
    """Adds a registry's metrics to a prometheus_client registry that you already serve.

    prometheus_client.REGISTRY.register(PrometheusCollector(registry))

    `labels` are added to every series.
    """

    def __init__(
        self,
        registry: MetricRegistry,
        naming: str = "inlong",
        *,
        labels: Mapping[str, str] | None = None,
        keep: Keep = None,
    ) -> None:
        if naming not in NAMINGS:
            raise bad_option("naming", naming, "'inlong' or 'flink'")
        self._registry = registry
        self._naming = naming
        self._labels = [(key, str(value)) for key, value in (labels or {}).items()]
        self._keep = keep
        self._names = names.SeriesNames(self._describe_scope, lambda labels: labels)
        self._claims: dict[tuple[_FamilyKey, str], str] = {}

    def describe(self) -> Iterable[Metric]:
        """Promise no names: metrics come and go."""
        return []

    def collect(self) -> Iterable[Metric]:
        """Take a reading, and return its metric families."""
        return self.families(select(self._registry.read(), self._keep))

    def families(self, reading: Reading) -> list[Metric]:
        """Return the metric families of a reading that you have taken."""
        grouped: dict[_FamilyKey, _Members] = {}
        for sample, prefix, labels in self._names.of(reading.samples):
            key = (prefix, sample[0][0], sample[0][1])
            if (members := grouped.get(key)) is None:
                members = grouped[key] = []
            members.append((sample, labels))

        wanted = []
        for key, members in grouped.items():
            wanted.append((key, _TYPES[self._naming].get(key[2], "gauge"), members))
            if wanted[-1][1] == "counter" and (
                exact := [member for member in members if names.shows_exact(*member[0][:2])]
            ):
                wanted.append((key, "gauge", exact))
        claims = self._claims = self._claim_names([entry[:2] for entry in wanted])
        return [self._family(claims[key, kind], kind, members) for key, kind, members in wanted]

    def _describe_scope(self, scope: Scope) -> tuple[str, dict[str, str]]:
        if self._naming == "flink":
            parts = ["flink", *names.logical_scope(scope)]
        else:
            parts = ["inlong", *names.name_parts(scope)]
        pairs = ((_label_name(key), value) for key, value in [*scope.path, *self._labels])
        return names.legal("_".join(parts)), names.unique_labels(pairs, _RESERVED_LABELS)

    def _claim_names(
        self, wanted: list[tuple[_FamilyKey, str]]
    ) -> dict[tuple[_FamilyKey, str], str]:
        """Give each family a name that clashes with no other, and let it keep the one it has."""
        before, claims = self._claims, {}
        taken: set[str] = set()
        for entry in sorted(wanted, key=lambda entry: (entry not in before, entry[1] == "gauge")):
            (prefix, name, kind), exposed = entry
            natural = f"{prefix}_{names.legal(name)}"
            if kind is Kind.COUNTER and self._naming == "inlong":
                natural = natural.removesuffix("_total") + ("_exact" if exposed == "gauge" else "")
            options = itertools.chain(
                [before.get(entry, natural)], names.numbered(f"{natural}_{exposed}")
            )
            for option in options:
                needed = [option + suffix for suffix in _SUFFIXES[exposed]]
                if taken.isdisjoint(needed):
                    claims[entry] = option
                    taken.update(needed)
                    break
        return claims

    def _family(self, name: str, exposed: str, members: _Members) -> Metric:
        first = members[0][0]
        family = Metric(name, self._help(first, exposed), exposed)
        points: list[Any] = family.samples
        if exposed == "counter":
            total = f"{name}_total"
            points += [_new(Point, (total, labels, s[3], *_NO_EXTRAS)) for s, labels in members]
        elif exposed == "gauge":
            points += [_new(Point, (name, labels, s[2], *_NO_EXTRAS)) for s, labels in members]
        else:
            for sample, labels in members:
                assert sample.histogram is not None
                lifetime, recent = sample.histogram
                rows: list[tuple[str, Mapping[str, str], float]]
                if exposed == "summary":
                    rows = [
                        (name, {**labels, "quantile": str(q)}, recent.quantile(q))
                        for q in QUANTILES.values()
                    ]
                else:
                    counts = zip(_BOUNDS, _cumulative(lifetime), strict=True)
                    rows = [(f"{name}_bucket", {**labels, "le": le}, n) for le, n in counts]
                    rows.append((f"{name}_sum", labels, lifetime.total))
                rows.append((f"{name}_count", labels, lifetime.size))
                points += [_new(Point, row + _NO_EXTRAS) for row in rows]
        return family

    def _help(self, sample: Sample, exposed: str) -> str:
        spec = sample.spec
        if self._naming == "flink":
            return (
                f"{spec.name} (scope: {names.legal('_'.join(names.logical_scope(sample.scope)))})"
            )
        text = spec.help or spec.name
        if spec.kind is Kind.COUNTER and exposed == "gauge":
            return f"{text} Includes restored state."
        return f"{text} In milliseconds." if spec.unit == "ms" else text


def _cumulative(distribution: Distribution) -> Iterable[int]:
    counts = [0] * len(_BOUNDS)
    for bucket, count in distribution.buckets.items():
        counts[min(max(bucket // 4 + 1 - _POWERS[0], 0), len(_POWERS))] += count
    return itertools.accumulate(counts)


@lru_cache(maxsize=1024)
def _label_name(key: str) -> str:
    name = names.legal(key)
    return f"key_{name}" if re.match(r"[0-9]|__|_$", name) else name
