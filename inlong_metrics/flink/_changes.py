"""Readings as the changes from which Java keeps Flink's metrics."""

import math
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._connector import catalog
from .._core.distribution import QUANTILES, Distribution, upper_bound
from .._core.reading import Kind, Path, Reading, Sample

# Flink's REST API also shows the 90th percentile, the least value and the greatest.
_QUANTILES = sorted([0, 0.9, 1, *QUANTILES.values()])
_LARGEST_LONG = 2**63 - 1
_UNKNOWN = {"kind": Kind.GAUGE.value, "value": math.nan}
# Every sixth bucket from 1 µs to 46 s. Flink's label filter would spoil a dot or `+Inf`.
_BOUNDS = {bucket: str(round(1000 * upper_bound(bucket))) for bucket in range(-41, 62, 6)}

Change = dict[str, Any]
Key = tuple[Path, str]


class Changes:
    """Gives only what has changed since the reading before."""

    def __init__(self, filtered: bool = False) -> None:
        """With `filtered`, values that Flink's label filter would make equal are told apart."""
        self._filtered = filtered
        self._sent: dict[Key, Change] = {}

    def since_last(self, reading: Reading) -> list[Change]:
        before = self._sent
        paths = {sample.scope.path: sample.scope.path for sample in reading.samples}
        if self._filtered:
            paths = _told_apart(paths)
        now = self._sent = {}
        for sample in reading.samples:
            path, name = paths[sample.scope.path], sample.spec.name
            now[path, name] = _figures(sample)
            if sample.histogram is not None and sample.spec.unit == "ms":
                now.update(_summable(path, name, sample.histogram.lifetime))
        open_paths = set(paths.values())
        gone = []
        for key in before.keys() - now.keys():
            if before[key]["kind"] == Kind.GAUGE and key[0] in open_paths:
                now[key] = _UNKNOWN  # Flink's REST API would go on showing a removed gauge.
            else:
                gone.append(key)
        changed = [(key, figures) for key, figures in now.items() if figures != before.get(key)]
        # Additions go first, so that no group is removed only to be made again. But a removal
        # would take with it a new series that the filter gives the same labels.
        added = {_as_filtered(key) for key in now.keys() - before.keys()} if gone else ()
        first = {key for key in gone if _as_filtered(key) in added}
        last: list[tuple[Key, Change]] = [(key, {}) for key in gone if key not in first]
        return [
            {"path": path, "name": name, **figures}
            for (path, name), figures in [*((key, {}) for key in first), *changed, *last]
        ]


def filters_labels(settings: Mapping[str, str]) -> bool:
    """Tell from Flink's `metrics.reporter` settings whether a reporter alters label values."""
    return any(
        settings.get(f"{reporter[0]}.filterLabelValueCharacters", "").lower() != "false"
        for key, value in settings.items()
        if "Prometheus" in value and (reporter := re.match(r"metrics\.reporter\.[^.]+", key))
    )


def filtered(value: str) -> str:
    """Return what Flink's Prometheus reporters make of a label's value by default."""
    return re.sub("[^a-zA-Z0-9:_]", "_", value)


def with_checksum(value: str) -> str:
    return f"{value}_{zlib.crc32(value.encode()):08x}"


def _as_filtered(key: Key) -> Key:
    return tuple((label, value and filtered(value)) for label, value in key[0]), key[1]


def _told_apart(paths: Iterable[Path]) -> dict[Path, Path]:
    """Flink would report only one of such twins. A value that the filter leaves alone stays."""
    groups = {path[:depth]: () for path in paths for depth in range(1, len(path) + 1)}
    looks = {g: (g[:-1], g[-1][0], (value := g[-1][1]) and filtered(value)) for g in groups}
    twins = Counter(looks.values())
    renamed: dict[Path, Path] = {(): ()}
    for group, look in looks.items():
        key, value = group[-1]
        if value and twins[look] > 1 and value != look[2]:
            value = with_checksum(value)
        renamed[group] = (*renamed[group[:-1]], (key, value))
    return renamed


def _summable(path: Path, name: str, timings: Distribution) -> Iterator[tuple[Key, Change]]:
    """Flink's histograms have only quantiles, which cannot be added up over subtasks.

    A bucket that is still empty is left out, which in a sum is the same as zero.
    """
    if not timings.size:
        return
    yield (path, f"{name}Micros_sum"), _counter(round(1000 * timings.total))
    waiting, count = sorted(timings.buckets.items(), reverse=True), 0
    for bound, label in [*_BOUNDS.items(), (math.inf, "Inf")]:
        while waiting and waiting[-1][0] <= bound:
            count += waiting.pop()[1]
        # The empty one below the first tells Prometheus where that begins.
        if count or waiting[-1][0] <= bound + 6:
            yield ((*path, ("le", label)), f"{name}Micros_bucket"), _counter(count)


def _counter(count: int) -> Change:
    return {"kind": Kind.COUNTER.value, "value": _for_java(count)}


def _figures(sample: Sample) -> Change:
    figures: Change = {"kind": sample.spec.kind.value}
    if sample.spec is catalog.OLDEST_CALL:
        figures["growsInSilence"] = True  # A call that hangs in C may stop all of Python.
    if sample.spec.kind in (Kind.METER, Kind.HISTOGRAM):
        figures["count"] = _for_java(sample.since_start)
    if sample.histogram is None:
        return {**figures, "value": _for_java(sample.value)}
    recent = sample.histogram.recent
    quantiles = [(q, recent.quantile(q)) for q in _QUANTILES]
    spread = {"size": recent.size, "mean": recent.mean, "stddev": recent.stddev}
    return {**figures, **spread, "quantiles": quantiles}


def _for_java(value: float) -> float:
    if isinstance(value, float):
        return math.nan if math.isnan(value) else value  # One NaN object equals itself in a dict.
    return int(value) if abs(value) <= _LARGEST_LONG else float(value)
