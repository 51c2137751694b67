import gc
import itertools
import linecache
import re
import sys
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inlong_metrics import (
    CdcExactlyMetric,
    ManualClock,
    MetricConfigError,
    MetricOption,
    MetricRegistry,
    SourceExactlyMetric,
)
from tests.support.helpers import option


def paths(registry):
    return {sample.scope.path for sample in registry.read().samples}


def test_asking_twice_gives_the_same_object(registry):
    group = registry.add_group("k", "v")
    assert registry.add_group("k", "v") is group
    for kind in ("counter", "gauge", "meter", "histogram"):
        assert getattr(group, kind)(kind) is getattr(group, kind)(kind)
    assert len(registry.read().samples) == 4


@pytest.mark.parametrize("others", [0, 1, 2])
def test_registering_may_be_interrupted_at_any_line_by_the_same_registration(others):
    """As by a signal handler, which runs on the thread that has the lock."""
    for line in itertools.count():
        registry, lines = MetricRegistry(clock=ManualClock()), itertools.count()
        for number in range(others):
            registry.add_group("k", "v").gauge(f"g{number}")
        counted = []

        def count(registry=registry, counted=counted):
            counted.append(registry.add_group("k", "v").counter("c").inc())

        def trace(frame, event, _, line=line, lines=lines):
            # No handler can run between the test of a field and its assignment: neither is a call.
            assigns = re.match(
                r"\s+(self\.held|parent\.children) = ",
                linecache.getline(frame.f_code.co_filename, frame.f_lineno),
            )
            if event == "line" and not assigns and next(lines) == line:
                count()
            return trace

        sys.settrace(trace)
        try:
            count()
        finally:
            sys.settrace(None)
        assert [s.value for s in registry.read().samples if s.spec.name == "c"] == [len(counted)]
        if len(counted) == 1:
            assert line > 20
            break


def test_one_name_has_one_kind(registry):
    registry.counter("x")
    with pytest.raises(ValueError, match="'x' is a counter here, not a gauge"):
        registry.gauge("x")


@pytest.mark.parametrize("name", ["", None, 3, "x" * 5000], ids=["empty", "none", "int", "long"])
def test_bad_names(registry, name):
    for make in (registry.counter, registry.add_group):
        with pytest.raises((TypeError, ValueError), match="must"):
            make(name)
    assert not registry.read().samples


def test_nesting_has_a_limit(registry):
    group = registry
    with pytest.raises(ValueError, match="at most 64 deep"):
        for _ in range(65):
            group = group.add_group("a")


def test_a_closed_group_is_collectable_and_its_name_reusable(registry):
    group = registry.add_group("k", "v")
    group.gauge("g", lambda: 1)
    group.add_group("inner").meter("m")
    counter = group.counter("c")
    group.close()
    counter.inc()
    group.counter("late").inc()
    assert not registry.read().samples

    reference = weakref.ref(group)
    del group
    gc.collect()
    assert reference() is None
    assert registry.add_group("k", "v").counter("c").count == 0


def test_the_cap_stops_runaway_labels_and_node_totals_stay_exact(clock, caplog):
    registry = MetricRegistry(max_series=200, clock=clock)
    cdc = CdcExactlyMetric(option(), registry)
    for number in range(5000):
        cdc.table("db", f"t{number}").output_metrics(1, 10)
        registry.add_group("user", number).counter("hits").inc()
    late = SourceExactlyMetric(option("late"), registry)
    late.output_metrics(1, 1)

    samples = registry.read().samples
    assert len(samples) < 260
    assert len(registry.branch.tree.walk(registry.branch)) < 260
    assert [
        s.value for s in samples if s.spec.name == "numRecordsIn" and len(s.scope.path) == 3
    ] == [
        5000,
        1,
    ]
    assert ["cap of 200 series" in record.getMessage() for record in caplog.records] == [True]


def test_labels_in_another_order_are_the_same_node(registry):
    SourceExactlyMetric(MetricOption.parse("a=1&b=2"), registry)
    with pytest.raises(MetricConfigError, match="nodeId"):
        SourceExactlyMetric(MetricOption.parse("b=2&a=1"), registry)
    assert paths(registry) == {(("a", "1"), ("b", "2"))}


@given(st.lists(st.sampled_from(["a=1", "a=1&b=2", "a=1&b=2&c=3", "a=1&b=3", "a=2"]), max_size=14))
def test_nodes_open_and_close_on_their_own_and_leave_nothing(toggles):
    registry = MetricRegistry(clock=ManualClock())
    nodes = {}
    for labels in toggles:
        if labels in nodes:
            nodes.pop(labels).close()
        else:
            nodes[labels] = SourceExactlyMetric(MetricOption.parse(labels), registry)
            nodes[labels].output_metrics(1, 0)
        assert paths(registry) == {node.option.label_pairs for node in nodes.values()}
        for node in nodes.values():
            assert node.state().totals == {(): {"numRecordsIn": 1}}
    for node in nodes.values():
        node.close()
    tree = registry.branch.tree
    assert (tree._series_count, tree._group_count, tree._ticking, tree._nodes) == (0, 0, {}, {})
    assert not tree._attached
