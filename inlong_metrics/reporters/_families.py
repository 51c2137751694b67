"""Sorts samples into Prometheus's metric families, and gives those their names."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from .._core.distribution import Distribution
from .._core.messages import bad_option
from .._core.reading import Kind, Sample, Scope
from . import _naming as names

NAMINGS = ("inlong", "flink")

_POWERS = range(-10, 21)
BOUNDS = [2.0**power for power in _POWERS]
BOUND_LABELS = [*map(repr, BOUNDS[:-1]), "1.048576e+06", "+Inf"]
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

_FamilyKey = tuple[str, str, Kind]


class Labels(NamedTuple):
    pairs: Mapping[str, str]
    text: str
    """As a page has them between the braces."""


class Family(NamedTuple):
    name: str
    type: str
    help: str
    members: list[tuple[int, Labels]]
    """Each with the index of its sample."""


class Families:
    """`labels` are added to every series. A label that has a `reserved` name is numbered."""

    def __init__(
        self, naming: str, labels: Mapping[str, str] | None, reserved: Iterable[str] = ()
    ) -> None:
        if naming not in NAMINGS:
            raise bad_option("naming", naming, "'inlong' or 'flink'")
        self._naming = naming
        self._labels = [(key, str(value)) for key, value in (labels or {}).items()]
        self._reserved = (*_RESERVED_LABELS, *reserved)
        self._names = names.SeriesNames(self._describe_scope, _with_text)
        self._claims: dict[tuple[_FamilyKey, str], str] = {}

    def of(self, samples: Sequence[Sample]) -> list[Family]:
        grouped: dict[_FamilyKey, list[tuple[int, Labels]]] = {}
        for index, (sample, prefix, labels) in enumerate(self._names.of(samples)):
            key = (prefix, sample[0][0], sample[0][1])
            if (members := grouped.get(key)) is None:
                members = grouped[key] = []
            members.append((index, labels))

        wanted = []
        for key, members in grouped.items():
            wanted.append((key, _TYPES[self._naming].get(key[2], "gauge"), members))
            if wanted[-1][1] == "counter" and (
                exact := [each for each in members if names.shows_exact(*samples[each[0]][:2])]
            ):
                wanted.append((key, "gauge", exact))
        claims = self._claims = self._claim_names([entry[:2] for entry in wanted])
        return [
            Family(claims[key, kind], kind, self._help(samples[members[0][0]], kind), members)
            for key, kind, members in wanted
        ]

    def _describe_scope(self, scope: Scope) -> tuple[str, dict[str, str]]:
        if self._naming == "flink":
            parts = ["flink", *names.logical_scope(scope)]
        else:
            parts = ["inlong", *names.name_parts(scope)]
        pairs = ((label_name(key), value) for key, value in [*scope.path, *self._labels])
        return names.legal("_".join(parts)), names.unique_labels(pairs, self._reserved)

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


def bucket_counts(distribution: Distribution) -> list[int]:
    """Return the count of each of `BOUNDS` alone, and last that of all greater values."""
    counts = [0] * len(BOUND_LABELS)
    for bucket, count in distribution.buckets.items():
        counts[_bound_of(bucket)] += count
    return counts


@cache
def _bound_of(bucket: int) -> int:
    return min(max(bucket // 4 + 1 - _POWERS[0], 0), len(_POWERS))


@lru_cache(maxsize=1024)
def label_name(key: str) -> str:
    name = names.legal(key)
    return f"key_{name}" if re.match(r"[0-9]|__|_$", name) else name


def _with_text(pairs: Mapping[str, str]) -> Labels:
    escaped = (
        (key, value.replace("\\", "\\\\").replace("\n", "\\n").replace('"', '\\"'))
        for key, value in sorted(pairs.items())
    )
    return Labels(pairs, ",".join(f'{key}="{value}"' for key, value in escaped))
