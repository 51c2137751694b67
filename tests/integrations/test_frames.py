"""Batches, records and times of the real libraries."""

import base64
import json
from datetime import datetime, timezone

import pytest

pytest.importorskip("pandas")
pytest.importorskip("polars")
pytest.importorskip("pyarrow")
pytest.importorskip("psycopg2")
import numpy
import pandas
import polars
import pyarrow
from google.protobuf.timestamp_pb2 import Timestamp
from google.protobuf.wrappers_pb2 import BytesValue
from pyarrow import parquet

from inlong_metrics import SinkExactlyMetric, SourceExactlyMetric, estimate_size
from tests.support.helpers import ROOT, option, run_python, run_script
from tests.support.postgres import postgres

ROWS = 100_000
NUMBERS = {"id": numpy.arange(ROWS), "amount": numpy.ones(ROWS)}
NAMES = ["é" * (number % 3) or None for number in range(ROWS)]
NAME_BYTES = sum(len(name.encode()) for name in NAMES if name)
BATCHES = {
    "Arrow table": (pyarrow.table(NUMBERS), 16 * ROWS),
    "Arrow batch": (pyarrow.record_batch(NUMBERS), 16 * ROWS),
    "Arrow slice": (pyarrow.array(range(2 * ROWS))[:ROWS], 8 * ROWS),
    "Arrow column": (pyarrow.table(NUMBERS)["id"], 8 * ROWS),
    "pandas": (pandas.DataFrame(NUMBERS, index=[*map(str, range(ROWS))]), 16 * ROWS),
    "pandas with text": (pandas.DataFrame({**NUMBERS, "name": NAMES}), 16 * ROWS + NAME_BYTES),
    "pandas strings": (pandas.Series(NAMES, dtype="string[python]"), NAME_BYTES),
    "polars": (polars.DataFrame(NUMBERS), 16 * ROWS),
    "polars series": (polars.Series(NUMBERS["id"]), 8 * ROWS),
    "NumPy": (numpy.ones((ROWS, 3))[:, :2], 16 * ROWS),
    "NumPy objects": (numpy.array(NAMES, dtype=object), NAME_BYTES),
}


def counts(metric):
    side = "In" if isinstance(metric, SourceExactlyMetric) else "Out"
    return metric.values()[f"numRecords{side}"], metric.values()[f"numBytes{side}"]


@pytest.mark.parametrize("name", BATCHES)
def test_a_batch_counts_as_its_rows_and_bytes(registry, name, caplog):
    batch, size = BATCHES[name]
    sink = SinkExactlyMetric(option("out"), registry)
    stepped, read = (SourceExactlyMetric(option(node), registry) for node in "ab")
    sink.wrap_write(lambda rows: None)(batch)
    assert [item is batch for item in stepped.wrap_iter([batch])] == [True]
    read.wrap_deserialize(lambda path: batch, rows=len)(ROOT)
    assert counts(sink) == counts(stepped) == counts(read) == (ROWS, size)
    assert not caplog.records


def test_the_readers_of_parquet_and_csv(registry, tmp_path):
    parquet.write_table(pyarrow.table(NUMBERS), tmp_path / "p")
    pandas.DataFrame(NUMBERS).to_csv(tmp_path / "c", index=False)
    readers = [
        parquet.ParquetFile(tmp_path / "p").iter_batches(30_000),
        pandas.read_csv(tmp_path / "c", chunksize=30_000),
    ]
    for node, reader in enumerate(readers):
        source = SourceExactlyMetric(option(node), registry)
        assert len(list(source.wrap_iter(reader))) == 4
        assert counts(source) == (ROWS, pytest.approx(16 * ROWS, rel=0.02))


def test_a_column_of_raw_records_counts_as_its_rows(registry):
    source = SourceExactlyMetric(option(**{"dirty.ignore": True}), registry)
    decode = source.wrap_deserialize(lambda lines: lines.astype(int))
    for lines in (["123"] * 1000, ["x"] * 10):
        decode(pandas.Series(lines))
    assert (*counts(source), source.values()["dirtyRecordsOut"]) == (1000, 3000, 10)


def test_what_cannot_be_counted_is_said(registry, caplog):
    source, sink = SourceExactlyMetric(option(), registry), SinkExactlyMetric(option(2), registry)
    source.wrap_deserialize(lambda path: pyarrow.table(NUMBERS))("a path")
    assert "Pass rows=len" in caplog.text
    for lazy in (polars.LazyFrame(NUMBERS), pyarrow.table(NUMBERS).to_reader()):
        assert sink.wrap_write(lambda given: given)(lazy) is lazy
        assert f"cannot count a {type(lazy).__name__}" in caplog.text


def test_a_protobuf_message_counts_as_serialized(registry):
    message, sink = BytesValue(value=bytes(1000)), SinkExactlyMetric(option(), registry)
    sink.wrap_write(len)((message,) * 50)
    assert (estimate_size(message), counts(sink)) == (1003, (50, 50 * 1003))
    assert estimate_size({"nested": message}) == pytest.approx(1000, rel=0.05)


MOMENT = datetime.fromtimestamp(1_699_999_995, timezone.utc)


@pytest.mark.parametrize(
    ("time", "lag"),
    [
        (numpy.datetime64("2023-11-14T22:13:15", "ns"), 5000),
        (numpy.int64(1_699_999_995_000), 5000),
        (pandas.Timestamp(MOMENT).tz_convert("Asia/Shanghai"), 5000),
        (pyarrow.scalar(MOMENT, pyarrow.timestamp("ns", "+08:00")), 5000),
        (pyarrow.scalar(1_699_999_995_000), 5000),
        (polars.Series([MOMENT]).max(), 5000),
        (Timestamp(seconds=1_699_999_995), 5000),
        (numpy.datetime64("NaT"), None),
        (pandas.NaT, None),
        (pyarrow.scalar(None, pyarrow.timestamp("ms")), None),
    ],
)
def test_times_work_as_they_arrive(registry, time, lag):
    sink = SinkExactlyMetric(option(), registry)
    sink.invoke(1, 0, time)
    assert sink.values().get("currentEndToEndLag") == lag


def test_the_side_output_keeps_frames_and_messages_whole(registry, tmp_path):
    side = {"enable": True, "connector": "file", "file.path": str(tmp_path / "dirty")}
    options = {f"dirty.side-output.{key}": value for key, value in side.items()}
    sink = SinkExactlyMetric(option(**options), registry)
    columns = {"id": list(range(2000))}
    for make in (pyarrow.table, pandas.DataFrame, polars.DataFrame):
        sink.report_dirty(make(columns))
    sink.report_dirty(numpy.arange(2000))
    sink.report_dirty(message := BytesValue(value=b"\xff"))
    *frames, array, kept = map(json.loads, (tmp_path / "dirty").read_text().splitlines())
    assert [json.loads(frame["data"]) for frame in frames] == [[{"id": n} for n in range(2000)]] * 3
    assert json.loads(array["data"]) == columns["id"]
    assert BytesValue.FromString(base64.b64decode(kept["data"])) == message


def test_no_library_of_frames_is_imported():
    run_script("""
        import sys
        from inlong_metrics import *
        sink = SinkExactlyMetric(MetricOption.parse("a=1"), MetricRegistry())
        sink.wrap_write(len, event_time=lambda _: "2024-01-01T00:00:00Z")([{"a": object()}] * 99)
        assert sys.modules.keys().isdisjoint(["numpy", "pandas", "polars", "pyarrow", "boto3"])
    """)


def test_the_parquet_example_counts_what_postgresql_has_committed(tmp_path):
    def load(first):
        ids = numpy.arange(first, first + 25_000)
        orders = {"id": ids, "customer": ["北,京"] * 25_000, "amount": ids % 5}
        parquet.write_table(pyarrow.table(orders), tmp_path / "orders")
        script = ROOT / "examples" / "parquet_to_postgres.py"
        return run_python(script, tmp_path / "orders", url, check=False).stdout

    with postgres() as url:
        assert load(15_000) == "25000 read, 5000 filtered, 20000 written, 0 failed\n"
        assert load(0) == "20000 read, 4000 filtered, 0 written, 16000 failed\n"
