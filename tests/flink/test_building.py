import json

import pytest

pytest.importorskip("pyflink")
from pyflink.common import Row, RowKind, Types
from pyflink.datastream import OutputTag

from inlong_metrics import CdcExactlyMetric, MetricConfigError, estimate_size, flink
from tests.flink import jobs
from tests.flink.jobs import labels
from tests.support.helpers import option


@pytest.fixture
def env(mode):
    return jobs.environment(jobs.settings(mode))


def tasks(env):
    """Return each task's chain of operator names, and its parallelism."""
    graph = env._generate_stream_graph().getJobGraph()
    vertices = list(graph.getVerticesSortedTopologicallyFromSources())
    return [(vertex.getName().split(" -> "), vertex.getParallelism()) for vertex in vertices[1:]]


def test_stages_share_one_fused_operator(env):
    rows = flink.deserialize(jobs.lines_of(env, [1]).map(str.strip), json.loads, labels("in")).name(
        "parse"
    )
    flink.serialize(rows.filter(bool), json.dumps, labels("in"))
    assert tasks(env) == [
        (["inlong-metrics source in", "inlong-metrics sink in", "Map, parse, Filter, Serialize"], 2)
    ]


def test_settings_apply_to_the_function_and_the_companion_follows(env):
    first = flink.deserialize(jobs.lines_of(env, [1]).map(str.strip), json.loads, labels("a"))
    second = flink.deserialize(
        first.set_parallelism(3).uid("mine"), dict, labels("b")
    ).set_parallelism(3)
    flink.serialize(second, json.dumps, labels("c")).set_parallelism(3).start_new_chain()
    assert first._j_data_stream.getTransformation().getUid() == "mine"
    assert tasks(env) == [
        (["Map"], 2),
        (["inlong-metrics source a", "inlong-metrics source b", "Deserialize, Deserialize"], 3),
        (["inlong-metrics sink c", "Serialize"], 3),
    ]


def test_stages_with_one_node_id_never_inherit_each_others_state(env):
    def uids():
        nodes = env._generate_stream_graph().getStreamNodes().toArray()
        return sorted(filter(None, (node.getTransformationUID() for node in nodes)))

    lines = jobs.lines_of(env, [1])
    for group in "abc":
        flink.deserialize(lines, json.loads, labels("in", group))
    flink.serialize(lines, str, labels("in"))
    assert uids() == [
        "inlong-metrics:sink:in",
        *(f"inlong-metrics:source:groupId={group}&nodeId=in&streamId=s" for group in "abc"),
    ]


def test_with_metrics_off_the_job_is_bare(env):
    flink.deserialize(jobs.lines_of(env, [1]), json.loads, {"dirty.ignore": "true"})
    assert tasks(env) == [(["Deserialize"], 2)]


def test_mistakes_fail_when_the_job_is_built(env):
    lines = jobs.lines_of(env, [1])
    rows = flink.deserialize(lines, json.loads, labels("in"))
    tag = OutputTag("dirty", Types.STRING())
    for build, message in [
        (lambda: flink.deserialize(lines, json.loads, labels("in")), "own nodeId"),
        (
            lambda: flink.serialize(rows, json.dumps, {"inlong.metrics.labels": "a=1"}),
            "did you mean",
        ),
        (
            lambda: flink.serialize(rows, json.dumps, labels("x"), dirty_tag=tag),
            "must be true",
        ),
        (lambda: flink.instrument(rows, jobs.Troublemaker("", {}), {}, role="map"), "^role"),
        (rows.disable_chaining, "start_new_chain"),
        (
            lambda: env.disable_operator_chaining() and flink.serialize(rows, str, labels("x")),
            "chaining is off",
        ),
    ]:
        with pytest.raises(MetricConfigError, match=message):
            build()
    with pytest.raises(TypeError, match="MapFunction"):
        flink.instrument(rows, jobs.Troublemaker, {}, role="sink")
    with pytest.raises(TypeError, match="size= must be a function"):
        flink.deserialize(lines, json.loads, labels("x"), size=39)


def test_rows_have_javas_size_and_their_own_kind(registry):
    assert estimate_size(Row(1, "a", None)) == len("+I[1, a, null]")
    cdc = CdcExactlyMetric(option(), registry)
    cdc.output_metrics_with_estimate(Row.of_kind(RowKind.DELETE, 1))
    cdc.table("db", "t").output_metrics(2, 0, kind=RowKind.DELETE)
    assert cdc.values()["numDeleteDMLRecords"] == 3
