"""Data times as they arrive. The clock of these tests stands at 2023-11-14T22:13:20Z."""

from datetime import datetime, timedelta, timezone
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inlong_metrics import ManualClock, MetricConfigError, MetricRegistry, SourceExactlyMetric
from tests.support.helpers import option

NAIVE = datetime(2023, 11, 15, 6, 13, 15)


def lag_of(source, time, **settings):
    decode = source.wrap_deserialize(lambda raw: time, event_time=lambda got: got, **settings)
    for _ in range(4):
        decode(b"")
    assert source.values()["numRecordsIn"] == 4
    return source.values().get("maxEmitEventTimeLag")


@pytest.mark.parametrize(
    ("time", "settings"),
    [
        ("2023-11-14T22:13:15Z", {}),
        (" 2023-11-14 22:13:15.000000123z\n", {}),
        ("2023-11-15T06:13:15.0+0800", {}),
        ("2023-11-15 06:13:15+08", {}),
        ("2023-11-14 22:13:15 UTC", {}),
        ("1699999995000", {}),
        (Decimal(1_699_999_995_000), {}),
        (1_699_999_995, {"time_unit": "s"}),
        (1_699_999_995.0, {"time_unit": "s"}),
        (1_699_999_995_000_000, {"time_unit": "us"}),
        (1_699_999_995_000_000_000, {"time_unit": "ns"}),
        (NAIVE, {"time_zone": "Asia/Shanghai"}),
        (NAIVE.isoformat(), {"time_zone": "+08:00"}),
        (NAIVE - timedelta(hours=8), {"time_zone": timezone.utc}),
    ],
)
def test_each_form_gives_the_lag(source, time, settings, caplog):
    assert (lag_of(source, time, **settings), caplog.records) == (5000, [])


@pytest.mark.parametrize(
    ("time", "advice"),
    [
        (1_699_999_995, "time_unit='s'"),
        (1_699_999_995.25, "time_unit='s'"),
        (1_699_999_995_000_000, "time_unit='us'"),
        (NAIVE, "time_zone="),
        (NAIVE.isoformat(), "time_zone="),
        ("secret", "ISO 8601"),
    ],
)
def test_what_is_ambiguous_gets_one_message_and_no_lag(source, time, advice, caplog):
    assert lag_of(source, time) is None
    assert (len(caplog.records), advice in caplog.text, "secret" in caplog.text) == (1, True, False)


def test_seconds_that_are_counted_by_hand_lose_only_their_time(source, caplog):
    source.output_metrics(1, 5, 1_699_999_995)
    source.record_watermark(1_699_999_995)
    values = source.values()
    assert (values["numRecordsIn"], values["currentEmitEventTimeLag"]) == (1, 0)
    assert ("watermarkLag" in values, "epoch seconds" in caplog.text) == (False, True)


def test_an_early_time_counts_when_its_unit_is_certain(source):
    assert lag_of(source, 1000, time_unit="ms") == 1_699_999_999_000


@given(st.datetimes(datetime(1971, 1, 1), datetime(2200, 1, 1)), st.integers(-1439, 1439))
def test_iso_text_is_the_time_that_it_spells(moment, minutes):
    aware = moment.replace(tzinfo=timezone(timedelta(minutes=minutes)))
    source = SourceExactlyMetric(option(), MetricRegistry(clock=ManualClock()))
    source.output_metrics(1, 0, aware.isoformat())
    since_1970 = aware - datetime(1970, 1, 1, tzinfo=timezone.utc)
    assert source.values()["currentReadTimestampMs"] == since_1970 // timedelta(milliseconds=1)


@pytest.mark.parametrize("wrong", [{"time_unit": "seconds"}, {"time_zone": "Mars/Base"}])
def test_a_bad_unit_or_zone_is_refused_at_once(source, wrong):
    with pytest.raises(MetricConfigError, match=f"^{next(iter(wrong))}"):
        source.wrap_deserialize(len, event_time=int, **wrong)


def test_the_worst_lag_shows_for_a_minute(source, sink, clock):
    for lag in [7_200_000, 5] * 10:
        source.output_metrics(1, 0, 1_700_000_000_000 - lag)
        sink.invoke(1, 0, 1_700_000_000_000 - lag)
    clock.advance(55)
    assert [source.values()[f"{n}EmitEventTimeLag"] for n in ("current", "max")] == [5, 7_200_000]
    assert [sink.values()[f"{n}EndToEndLag"] for n in ("current", "max")] == [5, 7_200_000]
    clock.advance(10)
    assert "maxEmitEventTimeLag" not in source.values()
