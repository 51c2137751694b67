"""Distributions as counts in exponential buckets, four to each doubling."""

import math
import struct
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, MutableSequence
from functools import cache
from itertools import compress, repeat
from operator import sub
from typing import NamedTuple

SCALE = 2
"""OpenTelemetry's scale for these buckets: bucket `i` holds `(2**(i/4), 2**((i+1)/4)]`."""
ZERO_BUCKET = -10_000

QUANTILES = {"p50": 0.5, "p75": 0.75, "p95": 0.95, "p98": 0.98, "p99": 0.99, "p999": 0.999}
"""The quantiles that Flink's reporters show, under their names there."""
MAIN_QUANTILES = {name: QUANTILES[name] for name in ("p50", "p95", "p99")}
"""For backends in which each quantile costs a series of its own."""

_STEPS = tuple(2 ** (step / 4) for step in range(4))
# The point of a bucket whose relative error is the same at both ends: 8.6%.
_MIDDLE = 2 / (1 + _STEPS[1])


def bucket_of(value: float) -> int:
    if value == 0:
        return ZERO_BUCKET
    mantissa, exponent = math.frexp(value)
    return 4 * exponent - 5 + bisect_left(_STEPS, 2 * mantissa)


@cache
def upper_bound(bucket: int) -> float:
    doublings, step = divmod(bucket + 1, 4)
    return math.ldexp(_STEPS[step], doublings)


class Distribution(NamedTuple):
    """An immutable summary of values. Estimates are within 9%, and NaN when it is empty.

    `size` is the number of values and `total` their sum. `buckets` has the count of each of
    OpenTelemetry's exponential buckets at scale 2. `least`, `greatest` and `last` are values.
    """

    size: int = 0
    total: float = 0.0
    buckets: Mapping[int, int] = {}
    least: float = math.inf
    greatest: float = -math.inf
    last: float = 0.0

    def followed_by(self, later: "Distribution") -> "Distribution":
        """Return the distribution of these values and then those of `later`."""
        buckets = {**self.buckets}
        for bucket, count in later.buckets.items():
            buckets[bucket] = buckets.get(bucket, 0) + count
        return Distribution(
            self.size + later.size,
            self.total + later.total,
            buckets,
            min(self.least, later.least),
            max(self.greatest, later.greatest),
            later.last if later.size else self.last,
        )

    def since(self, earlier: "Distribution") -> "Distribution":
        """Return what was added after `earlier`, an older copy of this distribution."""
        if not earlier.size:
            return self
        buckets = {
            bucket: added
            for bucket, count in self.buckets.items()
            if (added := count - earlier.buckets.get(bucket, 0))
        }
        total = max(0.0, self.total - earlier.total)
        return self._replace(size=self.size - earlier.size, total=total, buckets=buckets)

    def packed(self, order: MutableSequence[int]) -> bytes:
        """Return just enough for `since_packed`, in a tenth of the memory.

        `order` says which count is which bucket's. New buckets are added to it.
        """
        order.extend(self.buckets.keys() - set(order))
        counts = [self.buckets.get(bucket, 0) & 0xFFFFFFFF for bucket in order]
        return struct.pack(f"<Qd{len(counts)}I", self.size, self.total, *counts)

    def since_packed(self, earlier: bytes, order: MutableSequence[int]) -> "Distribution":
        """As `since`. Only the low 32 bits of a count were kept, and they give the difference."""
        size, total, *lows = struct.unpack(f"<Qd{(len(earlier) - 16) // 4}I", earlier)
        if not size:
            return self
        before = dict(zip(order, lows, strict=False))
        buckets = {
            bucket: added
            for bucket, count in self.buckets.items()
            if (added := count - before.get(bucket, 0) & 0xFFFFFFFF)
        }
        return Distribution(self.size - size, max(0.0, self.total - total), buckets, *self[3:])

    def quantile(self, q: float) -> float:
        """Estimate the value that a share `q` of all values do not exceed."""
        if not 0 <= q <= 1:
            raise ValueError(f"a quantile lies between 0 and 1, got {q}")
        remaining = max(1, math.ceil(q * self.size - 1e-9))
        for bucket in sorted(self.buckets):
            remaining -= self.buckets[bucket]
            if remaining <= 0:
                extreme = self.least if q == 0 else self.greatest
                if q in (0, 1) and bucket_of(extreme) == bucket:
                    return float(extreme)
                return self._estimate(bucket)
        return math.nan

    @property
    def mean(self) -> float:
        """The exact mean."""
        return self.total / self.size if self.size else math.nan

    @property
    def stddev(self) -> float:
        """An estimate of the sample standard deviation."""
        if self.size < 2:
            return 0.0 if self.size else math.nan
        points = [(self._estimate(bucket), count) for bucket, count in self.buckets.items()]
        centre = sum(value * count for value, count in points) / self.size
        squares = sum((value - centre) ** 2 * count for value, count in points)
        return math.sqrt(squares / (self.size - 1)) if len(points) > 1 else 0.0

    def _estimate(self, bucket: int) -> float:
        return float(min(max(upper_bound(bucket) * _MIDDLE, self.least), self.greatest))


EMPTY = Distribution()


def size_and_total(packed: bytes) -> tuple[int, float]:
    return struct.unpack_from("<Qd", packed)


def of_values(values: list[float]) -> Distribution:
    """Summarise one or more values exactly, at one bisection for each bucket in their range."""
    ordered = sorted(values)
    start = bisect_right(ordered, 0.0)
    buckets = {ZERO_BUCKET: start} if start else {}
    if start < len(ordered):
        used = range(bucket_of(ordered[start]), bucket_of(ordered[-1]) + 1)
        ends = list(map(bisect_right, repeat(ordered), map(upper_bound, used)))
        counts = list(map(sub, ends, [start, *ends]))
        buckets.update(compress(zip(used, counts, strict=True), counts))
    return Distribution(len(values), sum(values), buckets, ordered[0], ordered[-1], values[-1])


def of_counts(counts: list[tuple[float, int]], total: float, last: float) -> Distribution:
    """Summarise values that were counted elsewhere, given in rising order with their counts."""
    buckets: dict[int, int] = {}
    for value, count in counts:
        buckets[bucket_of(value)] = buckets.get(bucket_of(value), 0) + count
    return Distribution(sum(buckets.values()), total, buckets, counts[0][0], counts[-1][0], last)


# Sorting costs as much as a clock read, so timings take a shorter way. The top two bytes of a
# 32-bit float give its size to 0.4%; two lookup tables turn them into a one-byte bucket code for
# a whole batch at once.
_LOWEST_BYTE, _HIGHEST_BYTE = 47, 76  # 2**-33 s to 2**27 s
_FINE = [
    bucket_of(1000 * struct.unpack(">f", bytes([_LOWEST_BYTE, second, 0x80, 0]))[0])
    for second in range(256)
]
_FIRST_BUCKET = _FINE[0]
_CODE_OF_SECOND_BYTE = bytes(bucket - _FIRST_BUCKET for bucket in _FINE)
_CODE_OF_FIRST_BYTE = bytes(
    8 * (min(max(first, _LOWEST_BYTE), _HIGHEST_BYTE) - _LOWEST_BYTE) for first in range(256)
)

_FIRST, _SECOND = (3, 2) if sys.byteorder == "little" else (0, 1)
_EXACT_EXTREMES_UP_TO = 512


def of_seconds(durations: list[float]) -> Distribution:
    """Summarise one or more durations, given in seconds, as milliseconds."""
    size = len(durations)
    packed = struct.Struct(f"{size}f").pack(*durations)
    codes = (
        int.from_bytes(packed[_FIRST::4].translate(_CODE_OF_FIRST_BYTE), "little")
        + int.from_bytes(packed[_SECOND::4].translate(_CODE_OF_SECOND_BYTE), "little")
    ).to_bytes(size, "little")
    buckets = {}
    while codes:
        others = codes.translate(None, codes[:1])
        buckets[_FIRST_BUCKET + codes[0]] = len(codes) - len(others)
        codes = others
    if size <= _EXACT_EXTREMES_UP_TO:
        least, greatest = 1000 * min(durations), 1000 * max(durations)
    else:
        least, greatest = upper_bound(min(buckets)) * _MIDDLE, upper_bound(max(buckets)) * _MIDDLE
    return Distribution(size, 1000 * sum(durations), buckets, least, greatest, 1000 * durations[-1])
