"""Flink's own Kafka, file and JDBC connectors, with a real broker, PostgreSQL and Prometheus."""

import base64
import json
import time
from contextlib import ExitStack, closing

import pytest

pytest.importorskip("pyflink")
from tests.flink import jobs, real_job
from tests.flink.standalone import standalone
from tests.support.audit_server import AuditServer
from tests.support.helpers import eventually
from tests.support.kafka import kafka
from tests.support.postgres import postgres
from tests.support.prometheus import prometheus

psycopg2 = pytest.importorskip("psycopg2")
CHECKPOINTS = {
    "execution.checkpointing.interval": "500 ms",
    "restart-strategy.type": "fixed-delay",
    "restart-strategy.fixed-delay.attempts": 3,
    "restart-strategy.fixed-delay.delay": "100 ms",
}


def message(number):
    if number % 100 == 99:
        return '{"id": ' + "x" * (number % 7)
    return json.dumps({"id": number, "page": f"页/{number}", "unused": "-"}, ensure_ascii=False)


def size(messages):
    return sum(len(text.encode()) for text in messages)


class World:
    """What has been written to the job's sources, and what is in its sinks."""

    def __init__(self, stack, folder):
        self.folder, self.good, self.bad = folder, [], []
        self.kafka = stack.enter_context(kafka(folder))
        self.audit = stack.enter_context(AuditServer())
        url = stack.enter_context(postgres())
        database = stack.enter_context(closing(psycopg2.connect(url)))
        database.autocommit = True
        self.cursor = database.cursor()
        self.cursor.execute("CREATE TABLE stored (id bigint PRIMARY KEY, page text)")
        self.kafka.create("clicks", "pages")
        (folder / "in").mkdir()
        self.minute = (int(time.time()) // 60 - 10) * 60_000
        self.places = {
            "folder": str(folder),
            "kafka": self.kafka.address,
            "postgres": url,
            "audit": self.audit.address,
        }

    def feed(self, numbers, to=("files", "kafka")):
        messages = list(map(message, numbers))
        if "files" in to:
            jobs.write_lines(self.folder / "in" / f"from-{numbers[0]}", messages)
        if "kafka" in to:
            self.kafka.write("clicks", messages, timestamp=self.minute)
            self.good += [text for text in messages if text.endswith("}")]
            self.bad += [text for text in messages if not text.endswith("}")]

    def agrees_with(self, server):
        def total(name, node):
            return server.value(f'sum({jobs.PREFIX}{name}{{nodeId="{node}"}})')

        count = len(self.good)
        for node in ("clicks", "orders"):
            names = ("numRecordsIn", "numDeserializeSuccess", "numBytesIn")
            assert [total(name, node) for name in names] == [count, count, size(self.good)]
            names = ("numDeserializeError", "dirtyRecordsOut", "dirtyBytesOut")
            assert [total(name, node) for name in names] == [len(self.bad)] * 2 + [size(self.bad)]
        pages = [page.value() for page in self.kafka.read("pages")]
        assert total("numRecordsOut", "pages") == len(pages) == count
        assert total("numBytesOut", "pages") == sum(map(len, pages))
        self.cursor.execute("SELECT count(*), sum(8 + octet_length(page)) FROM stored")
        stored = self.cursor.fetchone()
        assert (total("numRecordsOut", "stored"), total("numBytesOut", "stored")) == stored
        assert stored[0] == count
        assert self.audit.totals(7) == self.audit.totals(8) == {self.minute: count}
        assert self.audit.totals(7, column=1) == {self.minute: size(self.good)}


@pytest.mark.timeout(400)
@pytest.mark.parametrize("cluster", ["mini", "standalone"])
def test_counts_equal_the_data_through_bad_messages_a_crash_and_a_rescale(
    cluster, flink_home, tmp_path
):
    with ExitStack() as stack:
        config = {**CHECKPOINTS, "pipeline.jars": jobs.connector_jars()}
        world = World(stack, tmp_path)
        if cluster == "mini":
            config = {**jobs.settings("process"), **config}
            port = config["metrics.reporter.prom.port"]

            def running(more):
                values = {**config, **more}
                return jobs.running(values, lambda: real_job.submit(values, world.places))
        else:
            started = stack.enter_context(standalone(flink_home, tmp_path))
            port = started.port

            def running(more):
                given = map(json.dumps, [{**config, **more}, world.places])
                return started.running([], real_job.__file__, *given)

        server = stack.enter_context(prometheus(tmp_path, port))

        def agrees():
            eventually(lambda: world.agrees_with(server), timeout=50, pause=1)

        def values(name, node):
            return [value for _, value in server.query(f'{jobs.PREFIX}{name}{{nodeId="{node}"}}')]

        with running({"parallelism.default": 1}) as job:
            world.feed(range(3000))
            agrees()
            # Ten minutes old, and at most one more by the minute's start and another by this test.
            lags = dict.fromkeys(["currentEmitEventTimeLag", "watermarkLag"], "clicks")
            for name, node in (lags | {"currentEndToEndLag": "pages"}).items():
                eventually(lambda name=name, node=node: 600_000 <= values(name, node)[0] < 900_000)
            eventually(lambda: values("pendingRecords", "clicks") == [0])
            assert min(values("numCompletedSnapshots", "stored")) > 0
            for name in ("currentEmitEventTimeLag", "watermarkLag", "pendingRecords"):
                assert values(name, "orders") == []
            assert values("numSerializeSuccess", "stored") == []
            assert values("currentFetchEventTimeLag", "clicks") == []  # Kafka's has no such gauge.

            for side, number in (("kafka", 13_501), ("files", 20_501)):
                (marker := tmp_path / f"crash at {number}").touch()
                world.feed(range(3000, 23_000), to=[side])
                eventually(lambda marker=marker: not marker.exists(), timeout=60)
                if side == "kafka":
                    job.shows("numRecordsOut", len(world.good), "pages", timeout=90)
            agrees()
            assert values("numRestarts", "clicks") == values("numRestarts", "orders") == [1]
            savepoint = job.savepoint(tmp_path / "savepoints")

        with running({"parallelism.default": 2, "execution.savepoint.path": savepoint}):
            world.feed(range(23_000, 25_000))
            agrees()
            assert len(values("numRecordsIn", "clicks")) == 2

    kept = [json.loads(line) for line in (tmp_path / "dirty").read_text().splitlines()]
    assert len(kept) >= len(world.bad)  # A restore sets some aside again.
    assert {base64.b64decode(line["data"]).decode() for line in kept} == set(world.bad)
