"""What Python makes of the counts and times that Java reports, with no JVM."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("pyflink")
from inlong_metrics import ManualClock, MetricRegistry, SinkExactlyMetric, SourceExactlyMetric
from inlong_metrics.flink._connection import Message
from inlong_metrics.flink._relay import Abilities
from inlong_metrics.flink._session import Session
from tests.support.helpers import option

NUMBERS = ("records", "bytes", "errors", "writeErrors", "dirtyRecords", "dirtyBytes", "nanos")
NOTHING = dict.fromkeys(NUMBERS, 0) | {"kinds": [0] * 4, "timings": [], "minutes": {}}


def relay(kind, registry):
    metric = kind(option(), registry)
    session = Session(registry)
    session.add_stage(metric, Abilities(True, True, True))

    def report(**fields):
        assert session.answer(Message("counts", NOTHING | fields)) is None
        return metric.values()

    return session, report


@given(st.lists(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 10**10)), max_size=9)))
def test_totals_do_not_depend_on_how_rows_are_split_into_reports(reports):
    _, report = relay(SourceExactlyMetric, MetricRegistry(clock=ManualClock()))
    for rows in reports:
        kinds, nanos = [row[0] for row in rows], [row[1] for row in rows]
        timings = {"timings": [[took, 1] for took in nanos], "nanos": sum(nanos), "lastNanos": 1}
        report(records=len(rows), bytes=sum(nanos), kinds=[*map(kinds.count, range(4))], **timings)
    rows, values = [row for rows in reports for row in rows], report()
    assert values["numRecordsIn"] == values["numDeserializeSuccess"] == len(rows)
    assert values["numBytesIn"] == sum(size for _, size in rows)
    assert values["numDeleteDMLRecords"] == sum(kind == 3 for kind, _ in rows)


def test_a_connectors_figures_are_absent_unless_it_knows_them(registry):
    _, report = relay(SourceExactlyMetric, registry)
    names = ("currentFetchEventTimeLag", "pendingRecords", "watermarkLag")
    unknown = {"currentFetchEventTimeLag": -1, "watermark": 0}
    assert [report(**unknown).get(name) for name in names] == [None] * 3
    watermark = int(registry.clock.wall() * 1000) - 7000
    known = report(currentFetchEventTimeLag=5, pendingRecords=0, watermark=watermark)
    assert [known[name] for name in names] == [5, 0, 7000]
    assert [report(watermark=0).get(name) for name in names] == [None] * 3


def test_a_sink_without_timestamps_takes_the_watermark_that_follows_its_rows(registry):
    _, report = relay(SinkExactlyMetric, registry)
    lags = [report(passedAt=9000, watermark=w).get("currentEndToEndLag") for w in (0, 4000, 8000)]
    assert lags == [None, 5000, 5000]


def test_counts_that_cannot_be_added_keep_any_checkpoint_from_completing(registry):
    session, _ = relay(SourceExactlyMetric, registry)
    session.answer(Message("counts", {}))
    assert session.answer(Message("snapshot", {"id": 1})).type == "failed"
    assert [message.type for message in session.current_values()] == ["failed"]
