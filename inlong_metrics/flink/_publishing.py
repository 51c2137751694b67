"""Readings as the lines from which the companion keeps Flink's metrics."""

from urllib.parse import quote

from .._core.samples import Kind, Path, Reading, Sample
from ..reporters._log import java_double

_QUANTILES = (0, 0.5, 0.75, 0.9, 0.95, 0.98, 0.99, 0.999, 1)
_LARGEST_LONG = 2**63 - 1


class Changes:
    """Gives only what has changed since the reading before."""

    def __init__(self) -> None:
        self._values: dict[tuple[Path, str, Kind], str] = {}
        self._paths: set[Path] = set()

    def lines(self, reading: Reading) -> list[str]:
        values = {(s.scope.path, s.spec.name, s.spec.kind): _values(s) for s in reading.samples}
        leaves = {key[0] for key in values}
        paths = {path[:depth] for path in leaves for depth in range(1, len(path) + 1)}
        # Flink cannot remove one metric, so a gauge that has lost its value reads NaN.
        for key in self._values.keys() - values.keys():
            if key[2] is Kind.GAUGE and key[0] in paths:
                values[key] = "NaN"
        gone = sorted(self._paths - paths, key=len, reverse=True)
        lines = [f"close {_encoded(path)}" for path in gone] + [
            f"{kind.value} {_encoded(path)} {quote(name, '')} {text}"
            for (path, name, kind), text in values.items()
            if self._values.get((path, name, kind)) != text
        ]
        self._values, self._paths = values, paths
        return lines


def _encoded(path: Path) -> str:
    return "".join(
        f"/{quote(key, '')}" + ("" if value is None else f"={quote(value, '')}")
        for key, value in path
    )


def _values(sample: Sample) -> str:
    if sample.histogram is not None:
        recent = sample.histogram.recent
        quantiles = [recent.quantile(q) for q in _QUANTILES]
        figures = [sample.since_start, recent.size, quantiles[0], quantiles[-1]]
        figures += [recent.mean, recent.stddev]
        figures += [figure for pair in zip(_QUANTILES, quantiles, strict=True) for figure in pair]
    elif sample.spec.kind is Kind.METER:
        figures = [sample.since_start, sample.value]
    else:
        figures = [sample.value]
    return " ".join(
        java_double(figure) if isinstance(figure, float) else str(min(int(figure), _LARGEST_LONG))
        for figure in figures
    )
