import base64
import json
import pickle

import pytest

from inlong_metrics import MetricConfigError, SourceExactlyMetric
from tests.support.helpers import eventually, option, run_script
from tests.support.s3 import KEY_ID, SECRET, s3


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with s3(tmp_path_factory.mktemp("s3")) as running:
        yield running


def keys(endpoint, prefix, **more):
    given = {
        "enable": "true",
        "connector": "s3",
        "s3.endpoint": endpoint,
        "s3.region": "us-east-1",
        "s3.bucket": "dirty",
        "s3.key": prefix,
        "s3.access-key-id": KEY_ID,
        "s3.secret-key-id": SECRET,
        **more,
    }
    return {"dirty.ignore": "true"} | {f"dirty.side-output.{k}": v for k, v in given.items()}


def stored(store, prefix):
    lines = [line for body in store.objects(prefix).values() for line in body.splitlines()]
    return sorted(base64.b64decode(json.loads(line)["data"]) for line in lines)


def test_inlongs_own_options_give_its_csv_lines(store, registry):
    more = {"format": "csv", "labels": "DIRTY_TYPE=${DIRTY_TYPE}&table=user", "batch.size": 2}
    options = keys(store.endpoint, "csv/test", **more) | {"dirty.identifier": "../${SYSTEM_TIME}"}
    with SourceExactlyMetric(option(**options), registry) as source:
        for raw in ("1,a", "2|b", "3\n"):
            source.wrap_deserialize(bytes.fromhex)(raw + "!")
        eventually(lambda: len(store.objects("csv/test/")) == 1)
        assert SECRET not in repr(source.option)
    objects = store.objects("csv/test/")
    assert [key.count("/") for key in objects] == [2, 2]
    assert sorted(objects.values()) == [
        b"DeserializeError|user|1,a!\nDeserializeError|user|2\\x7cb!\n",
        b"DeserializeError|user|3\\x0a!\n",
    ]


def test_every_record_is_stored_once_through_an_outage(store, registry, monkeypatch, caplog):
    monkeypatch.setattr("inlong_metrics._connector.dirty_s3._REQUEST_SECONDS", 0.3)
    records = [b"\xff%04d" % number for number in range(450)]
    with SourceExactlyMetric(option(**keys(store.endpoint, "outage")), registry) as source:
        decode = source.wrap_deserialize(json.loads)
        list(map(decode, records[:30]))
        with source.snapshot(1):
            pass
        assert stored(store, "outage") == records[:30]
        with store.frozen():
            list(map(decode, records[30:]))
            with source.snapshot(2):
                pass
            assert "They wait, and are retried" in caplog.text
    assert stored(store, "outage") == records
    assert source.values()["dirtySideOutputErrors"] == 0


def test_without_ignore_errors_a_refusal_fails_the_checkpoint_and_the_loss_is_counted(
    store, registry, caplog
):
    more = {"s3.secret-key-id": "wrong", "ignore-errors": "false", "retries": 0}
    source = SourceExactlyMetric(option(**keys(store.endpoint, "refused", **more)), registry)
    source.wrap_deserialize(json.loads)(b"{")
    with pytest.raises(OSError, match="SignatureDoesNotMatch"), source.snapshot(1):
        pass
    source.close(timeout=0)
    assert (source.values()["numSnapshotError"], source.values()["dirtySideOutputErrors"]) == (1, 1)
    assert "1 dirty records are lost" in caplog.text


def test_a_copy_sends_its_own_records_and_so_does_a_program_that_just_ends(store, registry):
    options = keys(store.endpoint, "ends")
    with SourceExactlyMetric(option(**options), registry) as source:
        source.report_dirty(b"first")
        with pickle.loads(pickle.dumps(source)) as copy:
            copy.report_dirty(b"copy")
    run_script(f"""
        from inlong_metrics import *
        SourceExactlyMetric(MetricOption.from_options({options}), MetricRegistry()).report_dirty(b"exit")
    """)
    assert stored(store, "ends") == [b"copy", b"exit", b"first"]


@pytest.mark.parametrize(
    "wrong",
    [
        {"s3.bucket": "s3://dirty"},
        {"s3.bucket": ""},
        {"s3.secret-key-id": ""},
        {"s3.endpoint": "http://me:hunter2@127.0.0.1"},
        {"batch.size": "0"},
        {"line-delimiter": ","},
    ],
)
def test_a_bad_option_is_named(wrong):
    with pytest.raises(MetricConfigError, match=next(iter(wrong))) as raised:
        option(**keys("127.0.0.1:1", "key", **wrong))
    assert "hunter2" not in str(raised.value)
