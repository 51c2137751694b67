"""Builds and watches real Flink jobs. Workers import the functions from here."""

import json
import os
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from pyflink.common import Configuration, Duration, Types, WatermarkStrategy
from pyflink.datastream import MapFunction, StreamExecutionEnvironment
from pyflink.datastream.connectors.file_system import FileSource, StreamFormat

from inlong_metrics import flink
from tests.support.helpers import eventually, fetch, free_port, jars, scrape, series

PREFIX = "flink_taskmanager_job_task_operator_groupId_streamId_nodeId_"
FIRST_MINUTE = (int(time.time()) // 60 - 30) * 60_000


def labels(node, group="g", **more):
    return {"inlong.metric.labels": f"groupId={group}&streamId=s&nodeId={node}", **more}


def record(number):
    return json.dumps({"id": number, "time": FIRST_MINUTE + number % 5 * 60_000 + 7})


def event_time(row):
    return row["time"]


def once(marker):
    """Tell whether this caller is the one that takes the marker file away."""
    try:
        os.remove(marker)
    except FileNotFoundError:
        return False
    return True


class Troublemaker(MapFunction):
    """A buffered sink that stalls or fails when a marker file tells it to."""

    def __init__(self, folder, options):
        self.folder, self.options = str(folder), options

    def open(self, context):
        self.sink, self.buffered = flink.sink_metric(context, self.options), 0

    def map(self, row):
        if row["id"] == 30_000 and once(f"{self.folder}/crash"):
            raise RuntimeError("crash")
        self.buffered += 1
        return row

    def snapshot_state(self, checkpoint_id):
        if once(f"{self.folder}/stall"):
            eventually(Path(self.folder, "go on").exists, timeout=60)
        if once(f"{self.folder}/fail"):
            raise OSError("the flush failed")
        self.sink.invoke(self.buffered, 0)
        self.buffered = 0

    def close(self):
        self.sink.close()


def settings(mode, parallelism=2, **more):
    return {
        "python.execution-mode": mode,
        "python.executable": sys.executable,
        "parallelism.default": parallelism,
        "python.fn-execution.bundle.time": 100,
        "rest.bind-address": "127.0.0.1",
        "rest.bind-port": free_port(),
        "restart-strategy.type": "none",
        "web.refresh-interval": 100,
        "metrics.fetcher.update-interval": "200 ms",
        "metrics.reporter.prom.factory.class": "org.apache.flink.metrics.prometheus.PrometheusReporterFactory",
        "metrics.reporter.prom.port": free_port(),
        **more,
    }


# With an interval this long, checkpoints come only as a job starts and when a test asks.
ON_REQUEST = {
    "execution.checkpointing.interval": "300 d",
    "execution.checkpointing.min-pause": "0 s",
    "execution.checkpointing.timeout": "3 s",
    "execution.checkpointing.tolerable-failed-checkpoints": 5,
    "restart-strategy.type": "fixed-delay",
    "restart-strategy.fixed-delay.attempts": 3,
    "restart-strategy.fixed-delay.delay": "100 ms",
}


def configuration(values):
    config = Configuration()
    for key, value in values.items():
        config.set_string(key, str(value))
    return config


def environment(values):
    return StreamExecutionEnvironment.get_execution_environment(configuration(values))


def watched_lines(env, folder):
    (folder / "in").mkdir(exist_ok=True)
    files = FileSource.for_record_stream_format(StreamFormat.text_line_format(), str(folder / "in"))
    source = files.monitor_continuously(Duration.of_millis(100)).build()
    return (
        env.from_source(source, WatermarkStrategy.no_watermarks(), "files").uid("files").rebalance()
    )


def lines_of(env, numbers, *more):
    return env.from_collection([*map(record, numbers), *more], Types.STRING()).rebalance()


def feed(folder, numbers):
    write_lines(Path(folder, "in", f"from-{numbers[0]}"), map(record, numbers))


def write_lines(path, lines):
    """A file source must not see half a file."""
    path.parent.mkdir(exist_ok=True)
    hidden = path.with_name(".writing")
    hidden.write_text("".join(line + "\n" for line in lines), "utf-8")
    hidden.rename(path)


def lines_in(folder):
    """Return the lines that a file sink has committed."""
    files = [path for path in Path(folder).rglob("part-*") if path.is_file()]
    return [line for path in files for line in path.read_text("utf-8").splitlines()]


def connector_jars():
    major = version("apache-flink").split(".")[0]
    return ";".join(jar.as_uri() for jar in jars(f"flink-{major}"))


class Job:
    def __init__(self, values, job_id):
        self.rest = f"http://127.0.0.1:{values['rest.bind-port']}"
        self.url = f"{self.rest}/jobs/{job_id}"
        self.port = values["metrics.reporter.prom.port"]

    def get(self, path=""):
        return json.loads(fetch(self.url + path))

    def send(self, path, body, method="POST"):
        request = urllib.request.Request(self.url + path, json.dumps(body).encode(), method=method)
        with urllib.request.urlopen(request, timeout=20) as answer:
            return json.load(answer)

    def wait_until_running(self):
        eventually(lambda: {v["status"] for v in self.get()["vertices"]} == {"RUNNING"}, timeout=90)

    def perform(self, operation, body):
        self.wait_until_running()
        path = f"/{operation}/{self.send(f'/{operation}', body)['request-id']}"
        return eventually(lambda: self.get(path).get("operation") or False, timeout=60)

    def checkpoint(self):
        return bool(self.perform("checkpoints", {}).get("checkpointId"))

    def savepoint(self, folder):
        return self.perform("savepoints", {"target-directory": str(folder)})["location"]

    def by_subtask(self, name, node="in", **more):
        found = series(scrape(self.port), PREFIX + name, nodeId=node, **more)
        return [s.value for s in sorted(found, key=lambda s: s.labels["subtask_index"])]

    def shows(self, name, expected, node="in", timeout=40, **more):
        """Wait for a list of values by subtask, or for a sum."""

        def check():
            values = self.by_subtask(name, node, **more)
            assert (values if isinstance(expected, list) else values and sum(values)) == expected

        eventually(check, timeout, pause=0.2)


@contextmanager
def running(values, start):
    client = start()
    try:
        yield Job(values, client.get_job_id())
    finally:
        with suppress(Exception):
            client.cancel().result()
        with suppress(Exception):
            client.get_job_execution_result().result()
