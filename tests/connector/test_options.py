import dataclasses
import pickle
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inlong_metrics import MetricConfigError, MetricOption, RegisteredMetric, RowKind
from tests.support.helpers import LABELS, NODE, option

HOSTS = "metrics.audit.proxy.hosts"


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        (LABELS, NODE),
        (" groupid = g & STREAMID=s&& &NodeID=n& \n", NODE),
        ("groupId=g&\n  streamId=s&\n  nodeId=n", NODE),
        ("a=1&b=2&a=3", {"a": "3", "b": "2"}),
        ("a=1&A=2", {"a": "1", "A": "2"}),
        ("a=&b=2", {"a": "", "b": "2"}),
        ("a=b=c", {"a": "b=c"}),
        ("a=1,b=2", {"a": "1,b=2"}),
        ("a=x%26y", {"a": "x%26y"}),
        ("组=订单", {"组": "订单"}),
        ("a=${table}", {"a": "${table}"}),
    ],
)
def test_labels(text, labels):
    assert list(MetricOption.parse(text).labels.items()) == list(labels.items())


@pytest.mark.parametrize("text", [None, "", "\t\n", "&", "&&"])
def test_no_labels_means_off(text):
    assert MetricOption.parse(text) is None


@pytest.mark.parametrize(
    "text",
    ["a", "=", "=1", "a=1&b", 'a="x&y"', "groupId=g,streamId=s", "groupId=g; nodeid=n",
     "groupId=g\nstreamId=s", "groupId=g\r\nstreamId=s", "groupId=g&amp;streamId=s",
     "groupId=g streamId=s", "groupId=g   streamId=s", "groupId=g，streamId=s", "'groupId=g&streamId=s'",
     "a=" + "x" * 5000, "&".join(f"k{n}=1" for n in range(40))],
    ids=lambda text: repr(text[:30]),
)  # fmt: skip
def test_bad_labels_name_the_key_and_the_form(text):
    with pytest.raises(MetricConfigError, match=r"^inlong\.metric\.labels: cannot use .*expected"):
        MetricOption.parse(text)


WORDS = st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=8)


@given(st.dictionaries(WORDS, WORDS, min_size=1, max_size=6), st.sampled_from(["", " ", "\t "]))
def test_padding_makes_no_difference(labels, pad):
    text = f"{pad}&{pad}".join(f"{key}{pad}={pad}{value}" for key, value in labels.items())
    assert MetricOption.parse(f"&{text}&{pad}").labels == labels


@given(st.text(max_size=40))
def test_any_text_parses_or_is_a_config_error(text):
    try:
        parsed = MetricOption.parse(text)
    except MetricConfigError as error:
        assert str(error).isprintable()
    else:
        assert parsed is None or all(parsed.labels)


@pytest.mark.parametrize(
    "key",
    ["inlong.metrics.labels", "inlong.metric.label", "Inlong.Metric.Labels", "inlong_metric_labels",
     "inlong.metric.labels ", "metric.audit.key", "metrics.audit.proxy.host", "dirty.ignored",
     "dirty.side-output.enabled", "dirty.side_output.enable"],
)  # fmt: skip
def test_a_near_miss_is_an_error(key):
    with pytest.raises(MetricConfigError, match="did you mean"):
        MetricOption.from_options({key: "x"})


def test_unrelated_keys_are_ignored():
    unrelated = {"connector": "kafka", "metrics.reporter.x.port": 1, "inlong.manager": "m", 3: 4}
    unused = {"dirty.side-output.batch.size": "100", "dirty.side-output.s3.bucket": "b"}
    assert MetricOption.from_options(unrelated | unused) is None


def test_frozen_hashable_and_picklable():
    made = option(mode="dirty", **{HOSTS: "h:1", "dirty.ignore": True})
    assert made.registered_metric is RegisteredMetric.DIRTY
    assert {pickle.loads(pickle.dumps(made)), made} == {made}
    with pytest.raises(dataclasses.FrozenInstanceError):
        made.registered_metric = RegisteredMetric.ALL
    with pytest.raises(TypeError):
        made.labels["a"] = "b"


def test_audit_options():
    audit = option(
        **{
            HOSTS: "h1:1, h2:2&h1:1&[::1]:3&",
            "metrics.audit.key": "7& +8,7",
            "metrics.changelog.audit.key": "INSERT=1&delete= 2&",
        }
    ).audit
    assert audit.hosts == (("h1", 1), ("h2", 2), ("::1", 3))
    assert audit.ids == (7, 8)
    assert audit.changelog_ids == ((RowKind.INSERT, 1), (RowKind.DELETE, 2))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((HOSTS, host) for host in ("h1", "h1:", ":1", "h1:65536", "h1:0", "http://h:1")),
        *(("metrics.audit.key", key) for key in ("x", "2147483648", "7.5")),
        *(("metrics.changelog.audit.key", v) for v in ("+I=1", "INSERT=1&INSERT=2", "INSERT")),
        ("metrics.audit.close.timeout", "soon"),
        ("dirty.ignore", "yes"),
        ("dirty.side-output.format", "xml"),
        ("dirty.side-output.connector", "inlong-sdk"),
        ("dirty.side-output.field-delimiter", "x"),
        ("dirty.side-output.labels", "a"),
        ("inlong.metric.labels", {"a": 1}),
    ],
)
def test_a_bad_value_names_its_key(key, value):
    with pytest.raises(MetricConfigError, match=f"^{key}: cannot use .*; expected"):
        option(**{"dirty.side-output.enable": "true", key: value})


@pytest.mark.parametrize("timeout", [5000, "5000", 5000.0, "5 s", timedelta(seconds=5)])
def test_a_bare_number_is_milliseconds_however_it_is_typed(timeout):
    assert option(**{HOSTS: "h:1", "metrics.audit.close.timeout": timeout}).audit.close_timeout == 5


@pytest.mark.parametrize("labels", [None, "groupId=g", f"groupId=g&streamId={'s' * 256}"])
def test_audit_needs_a_group_and_a_stream(labels):
    with pytest.raises(MetricConfigError, match="audit needs a"):
        MetricOption.from_options({"inlong.metric.labels": labels, HOSTS: "h:1"})
