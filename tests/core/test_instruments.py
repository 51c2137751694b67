import asyncio
import math
import statistics
from datetime import timedelta

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inlong_metrics import ManualClock, MetricConfigError, MetricRegistry
from inlong_metrics._core import distribution
from inlong_metrics._core.settings import to_seconds
from tests.support.helpers import eventually, in_threads

BAD_AMOUNTS = [-1, 1.5, "1", None, math.nan, math.inf, [1], numpy.int8(-1)]


@pytest.mark.parametrize("amount", BAD_AMOUNTS, ids=repr)
def test_a_bad_amount_raises_and_changes_nothing(registry, clock, amount):
    counter, meter = registry.counter("c"), registry.meter("m")
    for record in (counter.inc, meter.mark):
        with pytest.raises((TypeError, ValueError), match="amount must"):
            record(amount)
    clock.advance(5)
    assert (counter.count, meter.rate) == (0, 0)


def test_numpy_integers_never_overflow(registry):
    counter = registry.counter("c")
    for _ in range(3):
        counter.inc(numpy.int64(2**62))
    counter.inc()
    assert counter.count == 3 * 2**62 + 1
    assert type(counter.count) is int


def test_gauge_holds_plain_numbers(registry):
    gauge = registry.gauge("g")
    assert gauge.value == 0
    gauge.set(numpy.float32(0.5))
    assert type(gauge.value) is float
    with pytest.raises(TypeError):
        gauge.set("3")
    assert gauge.value == 0.5


@pytest.mark.parametrize("read", [lambda: 1 / 0, lambda: "high", lambda: 10**400])
def test_a_failing_gauge_is_logged_once_and_left_out(registry, caplog, read):
    registry.gauge("bad", read)
    registry.gauge("absent", lambda: None)
    registry.gauge("good", lambda: 3)
    for _ in range(3):
        assert [(s.spec.name, s.value) for s in registry.read().samples] == [("good", 3)]
    assert ["'bad'" in record.getMessage() for record in caplog.records] == [True]


def test_meter_follows_flinks_ticks(registry, clock):
    meter = registry.meter("m")
    meter.mark(600)
    rates = []
    for _ in range(15):
        rates.append(meter.rate)
        clock.advance(5)
    assert rates == [0.0, *[10.0] * 12, 0.0, 0.0]


def test_the_real_clock_moves_a_meter_that_nobody_reads():
    meter = MetricRegistry().add_group("a")
    marked = meter.meter("m")
    marked.mark(60)
    eventually(lambda: marked.rate == 1.0)


@pytest.mark.parametrize("value", [-1, -0.5, math.nan, math.inf, "1", None, 10**400], ids=range(7))
def test_histogram_refuses_bad_values(registry, value):
    histogram = registry.histogram("h")
    with pytest.raises((TypeError, ValueError)):
        histogram.update(value)
    assert histogram.count == 0


@given(
    st.lists(st.just(0) | st.floats(1e-30, 1e30) | st.integers(0, 10**6), min_size=1, max_size=60),
    st.integers(1, 25),
    st.floats(0, 1),
)
def test_quantiles_are_within_nine_percent(values, repeats, q):
    histogram = MetricRegistry(clock=ManualClock()).histogram("h")
    values = values * repeats
    for value in values:
        histogram.update(value)
    exact = sorted(values)[max(0, math.ceil(q * len(values) - 1e-9) - 1)]
    assert histogram.count == len(values)
    assert histogram.quantile(q) == pytest.approx(exact, rel=0.09, abs=0)


@given(st.floats(1e-300, 1e100) | st.integers(-60, 60).map(lambda power: 2.0**power))
def test_a_bucket_includes_its_upper_bound_only(value):
    bucket = distribution.bucket_of(value)
    assert distribution.upper_bound(bucket - 1) < value <= distribution.upper_bound(bucket)


@given(st.lists(st.floats(1e-9, 1e7), min_size=1, max_size=20), st.sampled_from([1, 512]))
def test_timings_land_within_half_a_percent_of_their_bucket(seconds, size):
    seconds = (seconds * 512)[: max(size, len(seconds))]
    buckets = distribution.of_seconds(seconds).buckets
    landed = [bucket for bucket in sorted(buckets) for _ in range(buckets[bucket])]
    for bucket, duration in zip(landed, sorted(seconds), strict=True):
        assert distribution.upper_bound(bucket - 1) * 0.995 < duration * 1000
        assert duration * 1000 < distribution.upper_bound(bucket) * 1.005


def test_quantiles_forget_after_a_minute_but_counts_do_not(registry, clock):
    histogram = registry.histogram("h")
    for _ in range(2000):
        histogram.update(1000)
    clock.advance(55)
    assert histogram.quantile(0.5) == 1000
    clock.advance(15)
    assert math.isnan(histogram.quantile(0.5))
    histogram.update(2)
    assert histogram.quantile(0.99) == pytest.approx(2, rel=0.09)
    assert histogram.count == 2001


def test_mean_is_exact_and_deviation_close():
    values = [float(n) for n in range(1, 1000)]
    summary = distribution.of_values(values)
    assert summary.mean == 500
    assert summary.stddev == pytest.approx(statistics.stdev(values), rel=0.05)
    assert (summary.quantile(0), summary.quantile(1)) == (1, 999)


@pytest.mark.parametrize(
    ("given_duration", "seconds"),
    [("60 SECONDS", 60), ("500", 0.5), ("2m", 120), (" 1 Hour ", 3600), ("PT1.5S", 1.5), (2, 2),
     ("10 millis", 0.01), ("3 µs", 3e-6), ("1d", 86400), (timedelta(minutes=1), 60)],
)  # fmt: skip
def test_durations(given_duration, seconds):
    assert to_seconds(given_duration, "interval") == pytest.approx(seconds)


@pytest.mark.parametrize(
    "text", ["1.5 s", "-1 s", "2 mins", "3 us", "1h 30min", "", "0", "P", 0, math.nan, True, None]
)
def test_bad_durations_name_their_key(text):
    with pytest.raises(MetricConfigError, match=r"^interval: "):
        to_seconds(text, "interval")


def test_time_is_a_block_and_a_decorator(registry, clock):
    milliseconds, seconds = registry.histogram("a"), registry.histogram("b", unit="s")

    @milliseconds.time()
    async def waiting():
        clock.advance(2)

    @milliseconds.time()
    def failing():
        clock.advance(2)
        raise OSError

    with seconds.time():
        asyncio.run(waiting())
        with pytest.raises(OSError):
            failing()
    assert (milliseconds.count, milliseconds.quantile(0), seconds.quantile(1)) == (2, 2000, 4)


def test_a_gauge_is_raised_and_lowered_by_many_threads(registry):
    gauge = registry.gauge("open")
    in_threads(4, lambda: [(gauge.inc(3), gauge.dec()) for _ in range(5000)])
    assert gauge.value == 40_000
