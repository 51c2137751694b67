import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inlong_metrics import (
    SKIPPED,
    DirtyType,
    ManualClock,
    MetricRegistry,
    SinkExactlyMetric,
    SourceExactlyMetric,
)
from inlong_metrics._cli.balances import balances
from inlong_metrics._cli.model import History, Reading
from inlong_metrics._cli.sources.exposition import Pages, samples_in
from inlong_metrics.reporters._families import Families
from inlong_metrics.reporters._page import Page
from tests.support.helpers import option


def page(registry):
    return Page(Families("inlong", None)).of(registry.read().samples).decode()


def checkpoint(number, *nodes):
    for node in nodes:
        with node.snapshot(number):
            state = node.state()
        node.notify_checkpoint_complete(number)
        yield state


@pytest.fixture
def reconcile(command, registry, tmp_path):
    def run(change=str):
        (tmp_path / "page").write_text(change(page(registry)))
        status, output, _ = command("reconcile", "--json", tmp_path / "page")
        return status, [(row["verdict"], row.get("lost")) for row in json.loads(output)]

    return run


FATES = [
    "written",
    "unreadable",
    "untransformable",
    "unserializable",
    "filtered",
    "reported",
    "dropped",
]


@given(st.lists(st.sampled_from([*FATES, "checkpoint", "crash"]), max_size=40))
def test_exactly_the_dropped_records_of_the_last_checkpoint_are_lost(events):
    def fails_on(fate):
        return lambda record: 1 / (record != fate) and record

    states, dropped, committed = [None, None], 0, 0
    for number, event in enumerate(["crash", *events, "checkpoint", "dropped"]):
        if event == "crash":
            registry, dropped = MetricRegistry(clock=ManualClock()), committed
            source = SourceExactlyMetric(
                option("in", **{"dirty.ignore": True}), registry, states[0]
            )
            sink = SinkExactlyMetric(option("out", **{"dirty.ignore": True}), registry, states[1])
        elif event == "checkpoint":
            states, committed = list(checkpoint(number, source, sink)), dropped
        else:
            record = source.wrap_deserialize(fails_on("unreadable"))(event)
            record = source.wrap_transform(fails_on("untransformable"))(record)
            record = sink.wrap_serialize(fails_on("unserializable"))(record)
            if record == "filtered":
                source.filtered()
            elif record == "reported":
                source.report_dirty(record)
            elif record == "dropped":
                dropped += 1
            elif record is not SKIPPED:
                sink.wrap_write(len)(record)
    history = History()
    history.add([Reading(None, Pages("").read(samples_in(page(registry))))])
    assert [(balance.unknown, balance.lost) for balance in balances(history)] == [("", committed)]


def test_each_sink_is_compared_and_doubt_is_never_a_loss(reconcile, registry):
    source = SourceExactlyMetric(option("in"), registry)
    whole, lossy = (SinkExactlyMetric(option(node), registry) for node in "ab")
    source.output_metrics(10, 0)
    source.report_dirty(b"", type=DirtyType.DESERIALIZE_ERROR)
    whole.invoke(10, 0)
    lossy.invoke(7, 0)
    assert reconcile() == (3, [("unknown", None)] * 2)
    list(checkpoint(1, source, whole, lossy))
    assert reconcile() == (1, [("balanced", 0), ("lost", 3)])
    half_read = 'checkpointedRecordsOut{groupId="g",nodeId="b",streamId="s"} '
    assert reconcile(lambda text: text.replace(f"{half_read}7", f"{half_read}6"))[1][1] == (
        "unknown",
        None,
    )
    lossy.filtered(3)
    whole.invoke(1, 0)
    list(checkpoint(2, source, lossy))
    assert reconcile() == (3, [("unknown", None), ("balanced", 0)])
    list(checkpoint(2, whole))
    assert reconcile() == (1, [("surplus", -1), ("balanced", 0)])


def test_a_transaction_around_the_snapshot_and_a_node_that_is_left_out(reconcile, registry):
    source, sink = (
        SourceExactlyMetric(option("in"), registry),
        SinkExactlyMetric(option("out"), registry),
    )
    SourceExactlyMetric(
        option("again", **{"inlong.metric.reconcile": False}), registry
    ).output_metrics(5, 0)
    source.output_metrics(5, 0)
    source.invoke_dirty(2, 0)
    with sink.transaction(), source.snapshot(1), sink.snapshot(1):
        sink.invoke(5, 0)
    for node in (source, sink):
        node.notify_checkpoint_complete(1)
    assert reconcile() == (0, [("balanced", 0)])
