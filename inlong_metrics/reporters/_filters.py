"""Flink's `filter.includes` and `filter.excludes`."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from .._core.errors import bad_option
from .._core.samples import Kind, Sample
from ._lifecycle import Keep
from ._naming import FLINK_SCOPE

_FORM = "<scope>[:<name>[,<name>][:<type>[,<type>]]], such as '*:numRecords*:counter,meter'"


class _Rule(NamedTuple):
    scope: re.Pattern[str]
    name: re.Pattern[str]
    kinds: set[Kind]

    def matches(self, keys: tuple[str, ...], name: str, kind: Kind) -> bool:
        scopes = (".".join(keys), ".".join(FLINK_SCOPE + keys))
        return (
            kind in self.kinds
            and self.name.fullmatch(name) is not None
            and any(map(self.scope.fullmatch, scopes))
        )


def parse_filters(includes: object, excludes: object) -> Keep:
    included = _rules(includes, "filter.includes")
    excluded = _rules(excludes, "filter.excludes")
    if not included and not excluded:
        return None

    @lru_cache(maxsize=4096)
    def decide(keys: tuple[str, ...], name: str, kind: Kind) -> bool:
        wanted = not included or any(rule.matches(keys, name, kind) for rule in included)
        return wanted and not any(rule.matches(keys, name, kind) for rule in excluded)

    def keep(sample: Sample) -> bool:
        keys = tuple(key for key, _ in sample.scope.path)
        return decide(keys, sample.spec.name, sample.spec.kind)

    return keep


def _rules(given: object, key: str) -> list[_Rule]:
    if given is None:
        return []
    if isinstance(given, str) or not isinstance(given, Sequence):
        given = str(given).split(";")
    return [_rule(str(text).strip(), key) for text in given if str(text).strip()]


def _rule(text: str, key: str) -> _Rule:
    parts = [[item.strip() for item in (part or "*").split(",")] for part in text.split(":")]
    try:
        scopes, names, kinds = parts + [["*"]] * (3 - len(parts))
        return _Rule(
            _pattern(scopes),
            _pattern(names),
            set(Kind) if "*" in kinds else {Kind(kind.lower()) for kind in kinds},
        )
    except (ValueError, re.error):
        raise bad_option(key, text, _FORM) from None


def _pattern(alternatives: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(alternatives).replace("*", ".*"))
