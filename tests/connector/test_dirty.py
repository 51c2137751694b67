import base64
import json
import re
from dataclasses import dataclass
from datetime import date
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inlong_metrics import (
    SKIPPED,
    DirtyRecord,
    DirtyType,
    MetricConfigError,
    MetricOption,
    SinkExactlyMetric,
    SourceExactlyMetric,
    without_skipped,
)
from inlong_metrics._connector import dirty_lines as formats
from tests.support.helpers import option, run_script


def side_output(**keys):
    side = {f"dirty.side-output.{key.replace('_', '-')}": value for key, value in keys.items()}
    return {"dirty.ignore": "true", "dirty.side-output.enable": "true", **side}


def dirty(metric):
    return metric.values()["dirtyRecordsOut"], metric.values()["dirtyBytesOut"]


@pytest.mark.parametrize("labels", [None, "a=1"])
def test_ignore_skips_and_counts_and_none_is_a_value(registry, caplog, labels):
    caplog.set_level(0)
    parsed = MetricOption.from_options({"inlong.metric.labels": labels, "dirty.ignore": "TRUE"})
    source = SourceExactlyMetric(parsed, registry)
    decode = source.wrap_deserialize(json.loads)
    assert [decode("null"), decode("{é")] == [None, SKIPPED]
    assert dirty(source) == (1, 3)
    assert (source.values()["numRecordsIn"], source.values()["numDeserializeError"]) == (1, 1)
    assert bool(registry.read().samples) == bool(labels)
    assert not caplog.records


def test_a_sink_skips_what_it_cannot_serialize_but_never_a_failed_write(registry):
    sink = SinkExactlyMetric(option(**{"dirty.ignore": True}), registry)
    assert sink.wrap_serialize(json.dumps)(b"abcd") is SKIPPED
    assert sink.wrap_transform(int)("x") is SKIPPED
    with pytest.raises(ValueError, match="invalid literal"):
        sink.wrap_write(int)("x")
    assert dirty(sink) == (2, 5)


def test_a_generator_ends_at_its_dirty_part(registry):
    source = SourceExactlyMetric(option(**{"dirty.ignore": True}), registry)

    @source.wrap_deserialize
    def split(raw):
        yield from map(int, raw.split())

    assert list(split("1 x 3")) == [1]
    assert dirty(source) == (1, 5)


@pytest.mark.parametrize(
    ("form", "record", "line"),
    [
        ("csv", {"id": 1, "name": "a|b", "x": None, "o": {"k": 1}}, r'd|t|1|a\x7cb|null|{"k":1}'),
        ("csv", b"a\n\xff", r"d|t|a\x0a\udcff"),
        ("json", {"id": 1, "o": {"k": 1}}, '{"database":"d","table":"t","id":1,"o":{"k":1}}'),
        ("json", {"table": "mine", "id": 2}, '{"database":"d","table":"mine","id":2}'),
        ("json", "订\u2028", r'{"database":"d","table":"t","data":"订\u2028"}'),
    ],
)
def test_log_connector(registry, caplog, form, record, line):
    keys = side_output(connector="log", format=form, labels="database=${database}&table=${table}")
    sink = SinkExactlyMetric(option(**keys), registry)
    sink.table("d", "t").report_dirty(record)
    assert caplog.messages == [f"[DirtyData] {line}"]
    assert sink.values()["database.d.table.t.dirtyRecordsOut"] == dirty(sink)[0] == 1


@pytest.mark.parametrize(
    ("template", "message", "filled"),
    [("t=${DIRTY_TYPE}", "m", "t=BatchLoadError"), ("${ DIRTY_MESSAGE }", "m", "m"),
     ("${dirty_type}", "m", "dirty_type"), ("${}${a b}", "m", "${}${a b}"), ("${DIRTY_MESSAGE}", None, ""),
     ("${DIRTY_MESSAGE}", "$5 a\\b&c=${table}", "$5 a\\b&c=${table}"),
     ("${source.table}-${database}-${schema}", "m", "t-d-schema")],
)  # fmt: skip
def test_templates(registry, template, message, filled):
    kept = []
    keys = side_output(labels=f"k={template}", log_tag=template) | {"dirty.identifier": template}
    sink = SinkExactlyMetric(
        option(**keys), registry, dirty_sink=SimpleNamespace(write=kept.append)
    )
    sink.table("d", "t").report_dirty("x", message, DirtyType.BATCH_LOAD_ERROR)
    assert [(r.labels, r.tag, r.identifier) for r in kept] == [({"k": filled}, filled, filled)]


def test_system_time_and_a_tag_that_tries_to_forge_a_line(registry, caplog):
    keys = side_output(connector="log", labels="at=${SYSTEM_TIME}", log_tag="${DIRTY_MESSAGE}")
    SourceExactlyMetric(option(**keys), registry).report_dirty("x", "a] b\n[c")
    assert re.fullmatch(r"\[a\\x5d b\\x0a\[c\] 2023-11-1\d \d\d:\d\d:20\|x", caplog.messages[0])


ANY_TEXT = st.text(
    st.characters(codec=None) | st.sampled_from('|,"\\\n\r\x1b\x85\ud800'), max_size=9
)


@given(
    st.dictionaries(ANY_TEXT, ANY_TEXT, min_size=1),
    ANY_TEXT,
    st.sampled_from(["|", ",", "\t", "||"]),
)
def test_no_payload_forges_a_line_or_a_column(fields, label, delimiter):
    record = DirtyRecord(fields, DirtyType.UNDEFINED, label, 0, {"label": label}, label, label)
    columns = formats.csv_line(record, delimiter).split(delimiter)
    assert len(columns) == 1 + len(fields)
    assert all(column.isprintable() for column in columns)
    assert formats.json_line(record).isprintable()
    assert len(json.loads(formats.json_line(record))) == 1 + len(fields)


@given(st.binary() | ANY_TEXT)
def test_the_original_comes_back_exactly(data):
    line = formats.recoverable_line(DirtyRecord(data, DirtyType.UNDEFINED, "", 0, {}, "", ""))
    stored = json.loads(line.encode())
    assert line.isprintable()
    assert (
        base64.b64decode(stored["data"]) if stored["encoding"] == "base64" else stored["data"]
    ) == data


def test_file_connector(registry, tmp_path):
    path = tmp_path / "dirty.jsonl"
    source = SourceExactlyMetric(
        option(**side_output(connector="file", **{"file.path": str(path)})), registry
    )
    message = SimpleNamespace(topic=lambda: "t", value=lambda: b"\xff{")
    assert source.wrap_deserialize(lambda m: json.loads(m.value()))(message) is SKIPPED
    stored = json.loads(path.read_text())
    assert (stored["type"], base64.b64decode(stored["data"])) == ("DeserializeError", b"\xff{")
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_failing_sink_is_logged_once_or_raises_if_asked_to(registry, caplog):
    broken = SimpleNamespace(write=lambda record: {}[record.data])
    lenient = SourceExactlyMetric(option(**side_output()), registry, dirty_sink=broken)
    assert [lenient.wrap_deserialize(int)("secret") for _ in range(2)] == [SKIPPED] * 2
    assert (lenient.values()["dirtySideOutputErrors"], len(caplog.records)) == (2, 1)
    assert "secret" not in caplog.text
    strict = SourceExactlyMetric(
        option("s", **side_output(ignore_errors="false")), registry, dirty_sink=broken
    )
    with pytest.raises(KeyError):
        strict.wrap_deserialize(int)("secret")


def test_side_output_that_could_not_work_is_refused(registry, tmp_path):
    with pytest.raises(MetricConfigError, match="connector"):
        SourceExactlyMetric(option(**side_output()), registry)
    with pytest.raises(MetricConfigError, match="must be true"):
        SourceExactlyMetric(option(), registry, dirty_sink=SimpleNamespace(write=print))
    nowhere = side_output(connector="file", **{"file.path": str(tmp_path / "no" / "file")})
    with pytest.raises(MetricConfigError, match=r"file\.path.*No such file"):
        SourceExactlyMetric(option(**nowhere), registry)
    assert not registry.read().samples


def test_nothing_leaves_unless_side_output_is_enabled(registry, caplog):
    caplog.set_level(0)
    source = SourceExactlyMetric(option(**side_output(enable="false", connector="log")), registry)
    assert source.wrap_deserialize(int)("secret") is SKIPPED
    assert not caplog.records


@dataclass
class Reading:
    topic: str
    value: float
    raw: bytes

    def to_json(self, indent=None):
        raise ValueError


class Bare:
    def __init__(self):
        self.when, self.tags = date(2024, 5, 1), {(1, 2): float("nan")}


@pytest.fixture
def kept(tmp_path):
    return lambda: [json.loads(line) for line in (tmp_path / "dirty").read_text().splitlines()]


@pytest.fixture
def filed(tmp_path):
    return side_output(connector="file") | {"dirty.side-output.file.path": str(tmp_path / "dirty")}


def test_an_object_is_kept_whole(registry, filed, kept):
    sink = SinkExactlyMetric(option(**filed), registry)
    assert sink.wrap_serialize(Reading.to_json)(Reading("room", 21.5, b"\xff"), 2) is SKIPPED
    sink.report_dirty(Bare())
    reading, bare = kept()
    assert json.loads(reading["data"]) == {
        "topic": "room",
        "value": 21.5,
        "raw": {"base64": "/w=="},
    }
    assert reading["class"] == f"{__name__}.Reading"
    assert bare["data"] == '{"when":"2024-05-01","tags":{"(1, 2)":NaN}}'


@pytest.mark.parametrize("as_list", [True, False])
def test_the_unread_rest_of_a_generators_input_is_accounted_for(
    registry, filed, kept, caplog, as_list
):
    source = SourceExactlyMetric(option(**filed), registry)
    lines = ["1"] * 10 + ["x"] + ["1"] * 990

    @source.wrap_deserialize
    def rows(raw):
        yield from map(int, raw if as_list else raw.split())

    given = lines if as_list else " ".join(lines)
    assert len(list(rows(given))) == source.values()["numRecordsIn"] == 10
    assert (dirty(source)[0], source.values()["numDeserializeIncomplete"]) == (
        991 if as_list else 1,
        1,
    )
    assert "raised after 10 rows" in caplog.text
    (line,) = kept()
    assert (json.loads(line["data"]) if as_list else line["data"], line["emitted"]) == (given, 10)


def test_a_reported_record_is_written_without_dirty_ignore(registry, filed, kept):
    source = SourceExactlyMetric(option(**filed | {"dirty.ignore": "false"}), registry)
    source.report_dirty("mine")
    with pytest.raises(ValueError, match="invalid literal"):
        source.wrap_deserialize(int)("raised")
    assert [line["data"] for line in kept()] == ["mine"]


def test_lines_after_a_full_disk_are_whole(tmp_path, filed):
    run_script(f"""
        import resource, signal
        from inlong_metrics import *
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        source = SourceExactlyMetric(MetricOption.from_options({filed}), MetricRegistry())
        for limit, record in ((100, "torn"), (-1, "whole"), (-1, "next")):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
            source.report_dirty(record)
        assert source.values()["dirtySideOutputErrors"] == 1
    """)
    torn, *later = (tmp_path / "dirty").read_text().splitlines()
    assert (len(torn), [json.loads(line)["data"] for line in later]) == (100, ["whole", "next"])


def test_skipped_is_left_out_and_never_counted_twice(registry):
    source = SourceExactlyMetric(option(**{"dirty.ignore": True}), registry)
    sink = SinkExactlyMetric(option("out"), registry)
    decoded = [*map(source.wrap_deserialize(json.loads), ["null", "{", "0"])]
    assert list(without_skipped(decoded)) == [None, 0]
    assert sink.wrap_serialize(json.dumps)(SKIPPED) is SKIPPED
    assert sink.wrap_write(pytest.fail)(SKIPPED) is SKIPPED
    names = ("numSerializeError", "numRecordsOut", "numRecordsOutErrors")
    assert [sink.values()[name] for name in names] == [0, 0, 0]


@pytest.mark.parametrize(
    ("old", "new"), [("inlong.metric", "inlong.metric.labels"), ("inlong.audit", "proxy.hosts")]
)
def test_the_keys_of_inlong_1_2_are_refused_with_todays(old, new):
    with pytest.raises(MetricConfigError, match=f"InLong 1.2. Use .*{new}"):
        MetricOption.from_options({old: "a&b&c"})
