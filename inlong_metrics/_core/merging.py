"""Adds up the samples that several processes, or several lives of a group, have of one series."""

from collections.abc import Callable, Iterable
from typing import Any

from .reading import HistogramValue, Kind, Path, Sample

Key = tuple[Path, int | None, str]

ACROSS: dict[str, Callable[[Iterable[Any]], Any]] = {"sum": sum, "max": max, "min": min}
LATEST = "latest"
LASTING = "lasting"
"""For a gauge that, like a total, outlives its process."""


def key_of(sample: Sample) -> Key:
    return sample.scope.path, sample.scope.node_depth, sample.spec.name


def is_total(sample: Sample) -> bool:
    return sample.spec.kind is not Kind.GAUGE or sample.spec.across == LASTING


def added(earlier: Sample, later: Sample) -> Sample:
    """Return one sample for both, with the spec and scope of the later."""
    if earlier.spec.kind is not later.spec.kind:
        return later
    combine = ACROSS.get(later.spec.across or "sum")
    if combine is None:
        return later
    histogram = None
    if earlier.histogram is not None and later.histogram is not None:
        pairs = zip(earlier.histogram, later.histogram, strict=True)
        histogram = HistogramValue(*(first.followed_by(second) for first, second in pairs))
    return Sample(
        later.spec,
        later.scope,
        combine([earlier.value, later.value]),
        combine([earlier.since_start, later.since_start]),
        histogram,
    )


def add_into(totals: dict[Key, Sample], samples: Iterable[Sample]) -> None:
    for sample in samples:
        key = key_of(sample)
        totals[key] = added(totals[key], sample) if key in totals else sample
