"""Readings as the changes from which the companion keeps Flink's metrics."""

import math
from typing import Any

from .._core.distribution import QUANTILES
from .._core.reading import Kind, Path, Reading, Sample

# Flink's REST API also shows the 90th percentile, the least value and the greatest.
_QUANTILES = sorted([0, 0.9, 1, *QUANTILES.values()])
_LARGEST_LONG = 2**63 - 1
_UNKNOWN = {"kind": Kind.GAUGE.value, "value": math.nan}

Change = dict[str, Any]


class Changes:
    """Gives only what has changed since the reading before."""

    def __init__(self) -> None:
        self._sent: dict[tuple[Path, str], Change] = {}

    def since_last(self, reading: Reading) -> list[Change]:
        before = self._sent
        now = self._sent = {(s.scope.path, s.spec.name): _figures(s) for s in reading.samples}
        open_paths = {path for path, _ in now}
        gone = []
        for key in before.keys() - now.keys():
            if before[key]["kind"] == Kind.GAUGE and key[0] in open_paths:
                now[key] = _UNKNOWN  # Flink's REST API would go on showing a removed gauge.
            else:
                gone.append(key)
        # Additions go first, so that no group is removed only to be made again.
        changed = [(key, figures) for key, figures in now.items() if figures != before.get(key)]
        return [
            {"path": path, "name": name, **figures}
            for (path, name), figures in [*changed, *((key, {}) for key in gone)]
        ]


def _figures(sample: Sample) -> Change:
    figures: Change = {"kind": sample.spec.kind.value}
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
