"""Readings in Prometheus's text format.

Names and labels are the same from one scrape to the next. So each family is made into a format
string once, and a scrape only fills in the numbers.
"""

import math
import threading
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

from .._core.distribution import QUANTILES
from .._core.reading import Sample
from ._families import BOUND_LABELS, Families, Family, bucket_counts

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_WHOLE, _ANY = "%d.0", "%a"
_LINES: dict[str, list[tuple[str, dict[str, str], str]]] = {
    "counter": [("_total", {}, _WHOLE)],
    "gauge": [("", {}, _ANY)],
    "histogram": [
        *(("_bucket", {"le": bound}, _WHOLE) for bound in BOUND_LABELS),
        ("_sum", {}, _ANY),
        ("_count", {}, _WHOLE),
    ],
    "summary": [
        *(("", {"quantile": str(q)}, _ANY) for q in QUANTILES.values()),
        ("_count", {}, _WHOLE),
    ],
}
_spec, _scope, _value, _count = map(itemgetter, range(4))

lines_of = _LINES.__getitem__
"""Gives the lines of a series of one type: the name's suffix, more labels, a number's format."""


def values_of(family_type: str, samples: Iterable[Sample]) -> tuple[float, ...]:
    """Return the number of each line of these series."""
    if family_type == "counter":
        return tuple(map(_count, samples))
    if family_type == "gauge":
        return tuple(map(float, map(_value, samples)))
    values: list[float] = []
    for sample in samples:
        assert sample.histogram is not None
        lifetime, recent = sample.histogram
        if family_type == "summary":
            values += map(recent.quantile, QUANTILES.values())
        else:
            values += (*accumulate(bucket_counts(lifetime)), float(lifetime.total))
        values.append(lifetime.size)
    return tuple(values)


class _Part(NamedTuple):
    """One family of a page."""

    name: str
    type: str
    head: bytes
    template: bytes
    pick: Callable[[Sequence[Sample]], Any]


class Page:
    def __init__(self, families: Families) -> None:
        self._families = families
        self._lock = threading.Lock()
        self._layout: tuple[list[Any], list[Any]] = ([], [])
        self._parts: list[_Part] = []

    def of(self, samples: Sequence[Sample], names: Container[str] | None = None) -> bytes:
        """With `names`, return only the families and the lines that have one of those."""
        layout = (list(map(_spec, samples)), list(map(_scope, samples)))
        with self._lock:
            if layout != self._layout:
                self._parts = list(map(_part, self._families.of(samples)))
            self._layout, parts = layout, self._parts
        chunks: list[bytes] = []
        for name, family_type, head, template, pick in parts:
            values = values_of(family_type, pick(samples))
            lines = template % values
            if family_type != "counter" and not math.isfinite(sum(values)):
                for python, prometheus in ((b"nan", b"NaN"), (b"inf", b"+Inf"), (b"-inf", b"-Inf")):
                    lines = lines.replace(b" %s\n" % python, b" %s\n" % prometheus)
            if names is not None and name not in names:
                lines = b"".join(_named(lines, names))
            chunks += (head, lines) if lines else ()
        return b"".join(chunks)


def _named(lines: bytes, names: Container[str]) -> Iterable[bytes]:
    for line in lines.split(b"\n")[:-1]:
        if line.partition(b"{")[0].partition(b" ")[0].decode() in names:
            yield line + b"\n"


def _part(family: Family) -> _Part:
    name, family_type, help, members = family
    shown = f"{name}_total" if family_type == "counter" else name
    help = help.replace("\\", "\\\\").replace("\n", "\\n")
    head = f"# HELP {shown} {help}\n# TYPE {shown} {family_type}\n"
    lines = [
        (name + suffix, [f'{key}="{value}"' for key, value in more.items()], f" {number}\n")
        for suffix, more, number in _LINES[family_type]
    ]
    template = [
        f"{start}{{{','.join(pairs)}}}{end}" if (pairs := own + more) else start + end
        for _, labels in members
        for own in [[labels.text.replace("%", "%%")] if labels.text else []]
        for start, more, end in lines
    ]
    indexes = [index for index, _ in members]
    pick = itemgetter(*indexes) if indexes[1:] else itemgetter(slice(indexes[0], indexes[0] + 1))
    return _Part(name, family_type, head.encode(), "".join(template).encode(), pick)
