"""Turns the path of a group into the prefix and labels of a series."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Generic, TypeVar

from .._core.reading import Path, Sample, Scope, Spec

T = TypeVar("T")

FLINK_SCOPE = ("taskmanager", "job", "task", "operator")


def name_parts(scope: Scope) -> list[str]:
    """Return what goes between `inlong` and a metric's own name.

    Keys below a source or sink are in the name, so that no sum counts a record twice.
    """
    depth = len(scope.path) if scope.node_depth is None else scope.node_depth
    return [key for index, (key, value) in enumerate(scope.path) if value is None or index >= depth]


def logical_scope(scope: Scope) -> list[str]:
    """Return the scope that Flink would give the group, had an operator registered it."""
    return [*FLINK_SCOPE, *(key for key, _ in scope.path)]


def dotted(scope: Scope, extra: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """Return OpenTelemetry's prefix and attributes."""
    return ".".join(["inlong", *name_parts(scope)]), unique_labels([*scope.path, *extra.items()])


def shows_exact(spec: Spec, scope: Scope) -> bool:
    """Tell whether a counter has a gauge beside it, of its total with restored state."""
    return spec.exact and scope.node_depth is not None


@lru_cache(maxsize=1024)
def legal(name: str) -> str:
    """Replace what Prometheus does not allow in a name."""
    return re.sub(r"[^a-zA-Z0-9_]", "_", name)


def numbered(name: str) -> Iterator[str]:
    """Yield `name`, and then what it may become if that is taken."""
    yield name
    yield from (f"{name}_{number}" for number in itertools.count(2))


def unique_labels(
    pairs: Iterable[tuple[str, str | None]], taken: Iterable[str] = ()
) -> dict[str, str]:
    labels: dict[str, str] = {}
    for key, value in pairs:
        if value is not None:
            if key in labels or key in taken:
                key = next(k for k in numbered(key) if k not in labels and k not in taken)
            labels[key] = value
    return labels


class SeriesNames(Generic[T]):
    """Works out each group's prefix and labels once, and keeps them while the group lasts.

    Two groups that a backend could not tell apart get a `duplicate` label: one repeated series
    can fail a whole scrape.
    """

    def __init__(
        self,
        describe: Callable[[Scope], tuple[str, dict[str, str]]],
        encode: Callable[[Mapping[str, str]], T],
    ) -> None:
        self._describe = describe
        self._encode = encode
        self._known: dict[tuple[Path, int | None], tuple[str, T, str]] = {}

    def of(self, samples: Iterable[Sample]) -> Iterator[tuple[Sample, str, T]]:
        before, known = self._known, {}
        twins: dict[str, int] = {}
        scope = None
        for sample in samples:
            if sample.scope is not scope:
                scope = sample.scope
                key = scope[:2]
                prefix, labels, identity = known[key] = before.get(key) or self._work_out(scope)
                twins[identity] = number = twins.get(identity, 0) + 1
                if number > 1:
                    labels = self._encode({**self._describe(scope)[1], "duplicate": str(number)})
            yield sample, prefix, labels
        self._known = known

    def _work_out(self, scope: Scope) -> tuple[str, T, str]:
        prefix, labels = self._describe(scope)
        identity = repr([prefix, sorted(pair for pair in labels.items() if pair[1])])
        return prefix, self._encode(labels), identity
