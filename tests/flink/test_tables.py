"""SQL tables with our options, in bounded jobs."""

import base64
import json
import time

import pytest

pytest.importorskip("pyflink")
from pyflink.common import Row, Types
from pyflink.java_gateway import get_gateway
from pyflink.table import DataTypes, Schema, StreamTableEnvironment, TableDescriptor
from pyflink.table.catalog import Catalog

from inlong_metrics import flink
from inlong_metrics.flink._java import Library, library, sources
from tests.flink import jobs, sql
from tests.flink.jobs import labels
from tests.flink.sql import create, files, insert
from tests.support.audit_server import AuditServer
from tests.support.kafka import kafka

COLUMNS = "id BIGINT, name STRING"
ROWS = [json.dumps({"id": n, "name": "é" * (n % 3)}, ensure_ascii=False) for n in range(300)]
SKIP = {"dirty.ignore": "true"}
NOWHERE = {"connector": "blackhole"}


def size(lines):
    return sum(len(line.encode()) for line in lines)


def shown(result, node, *names):
    totals = flink.totals(result, nodeId=node)
    return [totals.get(name) for name in names]


def kept_in(path):
    return SKIP | {
        "dirty.side-output.enable": "true",
        "dirty.side-output.connector": "file",
        "dirty.side-output.file.path": path,
    }


@pytest.fixture
def tables():
    return sql.table_environment(jobs.settings("process", 1))


def test_each_format_skips_counts_and_keeps_its_bad_messages(tables, tmp_path):
    row, other = {"id": 1, "name": "a"}, {"id": 1, "name": "b"}
    changes = [("c", None, row), ("u", row, other), ("d", other, None)]
    debezium = [json.dumps({"op": op, "before": old, "after": new}) for op, old, new in changes]
    canal = [json.dumps({"type": "INSERT", "data": [row, other, row]}), '{"type": "CREATE"}']
    cases = {
        "json": (ROWS, ["{", '{"id": "x"}', "\x00"], 300),
        "debezium-json": (debezium, ['{"op": "?"}', '{"op": "u", "after": {"id": 1}}'], 4),
        "canal-json": (canal, ['{"type": "INSERT", "data": [{"id": 1}, {"id": "x"}]}'], 3),
        "raw": (["12345678"], ["short"], 1),
    }
    create(tables, "nowhere", "id BIGINT", NOWHERE | labels("out"))
    for format, (good, bad, _) in cases.items():
        jobs.write_lines(tmp_path / format / "lines", [bad[0], *good, *bad[1:]])
        options = labels(format) | kept_in(tmp_path / f"{format}.dirty")
        columns = "id BIGINT" if format == "raw" else COLUMNS
        create(tables, f"`{format}`", columns, files(tmp_path / format, format, **options))
    union = " UNION ALL ".join(f"SELECT id FROM `{format}`" for format in cases)
    result = insert(tables, f"nowhere {union}")

    for format, (good, bad, rows) in cases.items():
        names = ("numRecordsIn", "numDeserializeSuccess", "numBytesIn")
        assert shown(result, format, *names) == [rows, len(good), size(good)], format
        names = ("numDeserializeError", "dirtyRecordsOut", "dirtyBytesOut")
        assert shown(result, format, *names) == [len(bad), len(bad), size(bad)], format
        kept = list(map(json.loads, (tmp_path / f"{format}.dirty").read_text().splitlines()))
        assert [base64.b64decode(record["data"]).decode() for record in kept] == bad
        assert all(record["type"] == "DeserializeError" and record["message"] for record in kept)
    kinds = [f"num{kind}DMLRecords" for kind in ("Insert", "UpdateBefore", "Update", "Delete")]
    assert shown(result, "debezium-json", *kinds) == [1, 1, 1, 1]
    written = [kind.replace("DMLRecords", "RecordsOut") for kind in kinds]
    rows, *by_kind = shown(result, "out", "numRecordsOut", *written)
    assert (by_kind[0], by_kind[2:], rows) == (305, [1, 1], sum(by_kind))
    assert flink.totals(result, streamId="s")["numRecordsIn"] == 308
    with pytest.raises(LookupError, match="nodeId=raw"):
        flink.totals(result, nodeId="absent")


@pytest.mark.parametrize(("runtime", "workers"), [("streaming", "thread"), ("batch", "process")])
def test_tables_count_as_flink_reads_and_writes_them(runtime, workers, tmp_path, caplog):
    values = jobs.settings(workers) | {"execution.runtime-mode": runtime}
    tables = sql.table_environment(values | {"table.optimizer.reuse-source-enabled": "false"})
    jobs.write_lines(tmp_path / "json" / "lines", ROWS)
    jobs.write_lines(tmp_path / "csv" / "lines", ["1,é", "2,ab"])
    with AuditServer() as audit:
        audited = {"metrics.audit.proxy.hosts": audit.address}
        create(tables, "twice", COLUMNS, files(tmp_path / "json", **labels("in", **audited)))
        create(tables, "bulk", COLUMNS, files(tmp_path / "csv", "csv", **labels("csv"), **SKIP))
        create(tables, "bare", COLUMNS, files(tmp_path / "json"))
        create(tables, "`out`", COLUMNS, files(tmp_path / "out", **labels("out", **audited)))
        create(tables, "sums", "name STRING, total BIGINT", NOWHERE | labels("sums"))
        result = insert(
            tables,
            "`out` SELECT * FROM twice WHERE id < 100",
            "`out` SELECT * FROM bulk",
            "sums SELECT name, COUNT(*) FROM twice GROUP BY name",
            "sums SELECT name, id FROM bare LIMIT 1",
        )
        assert shown(result, "in", "numRecordsIn", "numBytesIn") == [600, 2 * size(ROWS)]
        assert (audit.count(7), audit.count(8)) == (600, 102)
    written = jobs.lines_in(tmp_path / "out")
    assert shown(result, "out", "numRecordsOut", "numBytesOut") == [102, size(written)]
    assert len(written) == 102
    assert shown(result, "sums", "numInsertRecordsOut", "numSerializeSuccess") == [4, None]
    # Flink reads CSV files in bulk, so there are no messages to size, time or skip.
    names = ("numRecordsIn", "numBytesIn", "numDeserializeSuccess", "dirtyRecordsOut")
    assert shown(result, "csv", *names) == [2, 2 * 8 + 2 + 2, None, None]
    assert "bulk has no format that takes one message at a time" in caplog.text


def test_descriptors_execute_insert_and_conversion(tmp_path):
    env = jobs.environment(jobs.settings("process", 1))
    tables = StreamTableEnvironment.create(env)
    flink.enable(tables)
    flink.enable(env)
    flink.enable(tables)
    jobs.write_lines(tmp_path / "in" / "lines", ROWS)
    schema = Schema.new_builder().column("id", DataTypes.BIGINT()).column("name", "STRING").build()

    def described(options):
        builder = TableDescriptor.for_connector(options.pop("connector")).schema(schema)
        for key, value in options.items():
            builder.option(key, str(value))
        return builder.build()

    source = tables.from_descriptor(described(files(tmp_path / "in", **labels("in"))))
    result = source.execute_insert(described(NOWHERE | labels("out")))
    assert shown(result, "in", "numRecordsIn") == shown(result, "out", "numRecordsOut") == [300]

    row = Types.ROW_NAMED(["id", "name"], [Types.LONG(), Types.STRING()])
    stream = tables.to_data_stream(source).filter(lambda row: row.id < 7)
    stream = flink.deserialize(stream, lambda row: Row(row.id, ""), labels("py"), output_type=row)
    inserts = tables.create_statement_set()
    inserts.add_insert(described(NOWHERE | labels("out")), tables.from_data_stream(stream))
    inserts.attach_as_datastream()
    result = env.execute()
    assert [flink.totals(result, nodeId=n)["numRecordsIn"] for n in ("in", "py")] == [300, 7]
    assert shown(result, "out", "numRecordsOut", "numBytesOut") == [7, 7 * 8]


def test_the_plan_is_that_of_a_job_without_us(tmp_path):
    (tmp_path / "part=1").mkdir()
    plans = []
    for enabled in (False, True):
        values = jobs.settings("process") | {"pipeline.jars": jobs.connector_jars()}
        tables = sql.table_environment(values, enabled)
        ours = labels("n", **SKIP) if enabled else {}
        topic = {"connector": "kafka", "topic": "t", "properties.bootstrap.servers": "127.0.0.1:1"}
        topic |= {"format": "json", "scan.startup.mode": "earliest-offset"}
        timed = "ts TIMESTAMP_LTZ(3) METADATA FROM 'timestamp', WATERMARK FOR ts AS ts"
        create(tables, "topic", f"{COLUMNS}, {timed}", topic | ours)
        create(tables, "parts", f"{COLUMNS}, part INT", files(tmp_path, "csv", **ours))
        create(tables, "`out`", "id BIGINT", NOWHERE | ours)
        query = "(SELECT id FROM parts WHERE part = 1 LIMIT 5) UNION ALL SELECT id FROM topic"
        plans.append(
            tables.explain_sql(f"INSERT INTO `out` {query} UNION ALL SELECT id FROM topic")
        )
    assert plans[0] == plans[1]
    assert all(text in plans[0] for text in ("project=[", "filter=[", "watermark=[", "Reused"))


def test_kafka_messages_in_csv_with_keys_and_tombstones(tmp_path):
    values = jobs.settings("process", 1) | {"pipeline.jars": jobs.connector_jars()}
    tables = sql.table_environment(values)
    messages = [("1", "1,a"), ("x", "2,b"), ("3", "x,c"), ("4", '4,"é,"'), ("1", None), ("x", None)]
    with kafka(tmp_path) as broker:
        broker.create("users", partitions=1)
        for key, value in messages:
            broker.write("users", [value], key=key)
        options = {
            "connector": "upsert-kafka",
            "topic": "users",
            "properties.bootstrap.servers": broker.address,
            "scan.bounded.mode": "latest-offset",
            **dict.fromkeys(["key.format", "value.format"], "csv"),
        }
        options |= labels("in") | kept_in(tmp_path / "dirty")
        create(tables, "users", f"{COLUMNS}, PRIMARY KEY (id) NOT ENFORCED", options)
        create(tables, "nowhere", COLUMNS, NOWHERE)
        result = insert(tables, "nowhere SELECT * FROM users")
        names = ("numRecordsIn", "numDeleteDMLRecords", "numBytesIn", "dirtyRecordsOut")
        assert shown(result, "in", *names) == [3, 1, 10, 3]
    kept = map(json.loads, (tmp_path / "dirty").read_text().splitlines())
    assert [(record["type"], base64.b64decode(record["data"])) for record in kept] == [
        ("KeyDeserializeError", b"x"),
        ("DeserializeError", b"x,c"),
        ("KeyDeserializeError", b"x"),
    ]


def test_a_batch_join_and_the_estimate_of_nested_rows(tmp_path):
    tables = sql.table_environment(jobs.settings("process") | {"execution.runtime-mode": "batch"})
    jobs.write_lines(tmp_path / "lines", ROWS)
    for name in ("a", "b"):
        create(tables, name, COLUMNS, files(tmp_path, **labels(name)))
    columns = "list ARRAY<BIGINT>, tags MAP<INT, INT>, pair ROW<n BIGINT, s STRING>, bits BYTES"
    create(tables, "nested", columns, NOWHERE | labels("out"))
    row = "ARRAY[a.id, 1, 2], MAP[1, 2], ROW(b.id, '😀'), X'0102'"
    result = insert(tables, f"nested SELECT {row} FROM a JOIN b ON a.id = b.id")
    assert shown(result, "a", "numRecordsIn") == shown(result, "b", "numRecordsIn") == [300]
    assert shown(result, "out", "numBytesOut") == [300 * (24 + 16 + 12 + 2)]


def test_a_catalog_that_makes_its_own_connectors_is_said_to_be_unmeasured(tables, caplog):
    source = """package inlong_metrics;
        import java.util.*;
        import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;
        import org.apache.flink.table.connector.*;
        import org.apache.flink.table.connector.sink.*;
        import org.apache.flink.table.factories.*;
        public class Lake extends org.apache.flink.table.catalog.GenericInMemoryCatalog
                implements DynamicTableSinkFactory {
            public Lake() { super("lake", "db"); }
            public Optional getFactory() { return Optional.of(this); }
            public String factoryIdentifier() { return "lake"; }
            public Set requiredOptions() { return new HashSet(); }
            public Set optionalOptions() { return new HashSet(); }
            public DynamicTableSink createDynamicTableSink(DynamicTableFactory.Context context) {
                return new DynamicTableSink() {
                    public ChangelogMode getChangelogMode(ChangelogMode mode) { return mode; }
                    public DynamicTableSink copy() { return this; }
                    public String asSummaryString() { return "lake"; }
                    public DynamicTableSink.SinkRuntimeProvider getSinkRuntimeProvider(
                            DynamicTableSink.Context context) {
                        return SinkV2Provider.of(new DiscardingSink());
                    }
                };
            }
        }"""
    tables.register_catalog("lake", Catalog(Library(sources() | {"Lake.java": source}).new("Lake")))
    create(tables, "lake.db.labelled", "id INT", NOWHERE | labels("out"))
    create(tables, "lake.db.bare", "id INT", NOWHERE)
    insert(tables, "lake.db.labelled VALUES (1)", "lake.db.bare VALUES (1)").wait()
    assert "lake.db.labelled is not measured" in caplog.text
    assert "bare" not in caplog.text


def test_a_lookup_join_is_said_to_be_unmeasured(caplog):
    tables = sql.table_environment({"pipeline.jars": jobs.connector_jars()})
    jdbc = {"connector": "jdbc", "url": "jdbc:postgresql://127.0.0.1:1/db", "table-name": "t"}
    create(tables, "users", COLUMNS, jdbc | labels("users"))
    create(tables, "ids", "id BIGINT, now AS PROCTIME()", {"connector": "datagen"})
    query = "SELECT name FROM ids JOIN users FOR SYSTEM_TIME AS OF ids.now ON ids.id = users.id"
    assert "LookupJoin" in tables.explain_sql(query)
    assert "users is not measured where it is looked up" in caplog.text


@pytest.mark.parametrize(
    ("options", "config", "message"),
    [
        ({"inlong.metrics.labels": "a=1"}, {}, "did you mean"),
        ({"inlong.metric.labels": "groupId"}, {}, "inlong.metric.labels"),
        (labels("n", **{"dirty.ignore": "perhaps"}), {}, "dirty.ignore"),
        (labels("n", **SKIP, **{"dirty.side-output.enable": "true"}), {}, "connector"),
        (labels("n", **SKIP, **{"json.ignore-parse-errors": "true"}), {}, "remove one of the two"),
        (labels("n", **{"no-such-option": "1"}), {}, "Unsupported options"),
        (
            labels("n"),
            {"pipeline.operator-chaining.enabled": "false"},
            "Leave operator chaining on",
        ),
    ],
)
def test_mistakes_fail_before_the_job_starts(tmp_path, options, config, message):
    tables = sql.table_environment(config)
    create(tables, "lines", COLUMNS, files(tmp_path, **options))
    create(tables, "nowhere", COLUMNS, NOWHERE)
    with pytest.raises(Exception, match=message):
        insert(tables, "nowhere SELECT * FROM lines")


def test_without_dirty_ignore_a_bad_message_fails_the_job(tables, tmp_path):
    jobs.write_lines(tmp_path / "lines", [*ROWS, "{broken"])
    create(tables, "lines", COLUMNS, files(tmp_path, **labels("in")))
    create(tables, "nowhere", COLUMNS, NOWHERE)
    with pytest.raises(Exception, match=r"Failed to deserialize JSON '\{broken'"):
        flink.totals(insert(tables, "nowhere SELECT * FROM lines"))


def test_an_outage_is_not_a_dirty_record():
    java, formats = get_gateway().jvm.java, library().new("Formats", None, True)
    causes = (java.net.ConnectException, java.lang.OutOfMemoryError, java.io.EOFException)
    blamed = [formats.blamesMessage(java.io.IOException("failed", cause())) for cause in causes]
    assert blamed == [False, False, True]


def test_a_sink_skips_and_keeps_a_row_that_its_format_rejects(tables, tmp_path):
    columns = "id BIGINT, tags MAP<STRING, INT>"
    options = labels("out") | kept_in(tmp_path / "dirty")
    create(tables, "`out`", columns, files(tmp_path / "out", **options))
    rows = "(VALUES (1, 'a'), (2, CAST(NULL AS STRING)), (3, 'c')) AS t (id, tag)"
    result = insert(tables, f"`out` SELECT id, MAP[tag, 7] FROM {rows}")
    names = ("numRecordsOut", "numSerializeSuccess", "numSerializeError", "dirtyRecordsOut")
    assert shown(result, "out", *names) == [2, 2, 1, 1]
    assert [json.loads(line)["id"] for line in jobs.lines_in(tmp_path / "out")] == [1, 3]
    kept = json.loads((tmp_path / "dirty").read_text())
    assert json.loads(kept["data"]) == {"id": 2, "tags": [[None], [7]]}


@pytest.mark.parametrize(
    ("kind", "hours", "suffix"), [("TIMESTAMP_LTZ", 0, "Z"), ("TIMESTAMP", 8, "")]
)
def test_lags_come_from_the_time_column_and_from_watermarks(kind, hours, suffix, tmp_path):
    values = jobs.settings("process", 1) | {"table.local-time-zone": "Asia/Shanghai"}
    tables = sql.table_environment(values)
    hour_ago = time.strftime(f"%F %T{suffix}", time.gmtime(time.time() + (hours - 1) * 3600))
    jobs.write_lines(tmp_path / "in" / "lines", [json.dumps({"id": 1, "ts": hour_ago})])
    columns = f"id BIGINT, ts {kind}(3), WATERMARK FOR ts AS ts - INTERVAL '1' HOUR"
    watched = {"source.monitor-interval": "1 s", **labels("in")}
    create(tables, "lines", columns, files(tmp_path / "in", **watched))
    create(tables, "timed", columns, NOWHERE | labels("timed"))
    create(tables, "untimed", "id BIGINT", NOWHERE | labels("untimed"))
    inserts = ("timed SELECT * FROM lines", "untimed SELECT id FROM lines")
    with jobs.running(values, lambda: insert(tables, *inserts).get_job_client()) as job:

        def lag(name, node):
            return [round(ms / 3_600_000, 1) for ms in job.by_subtask(name, node)]

        jobs.eventually(lambda: lag("currentEndToEndLag", "untimed") == [2], timeout=60)
        jobs.eventually(lambda: lag("watermarkLag", "in") == [2])
        assert lag("currentEmitEventTimeLag", "in") == lag("currentEndToEndLag", "timed") == [1]
        assert lag("currentFetchEventTimeLag", "in") == []
        assert job.by_subtask("deserializeTimeLag")[0] > 0
