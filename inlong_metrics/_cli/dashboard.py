"""`inlong-metrics dashboard`: a Grafana dashboard, and what each panel asks Prometheus."""

import itertools
import json
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from .._connector import catalog
from .._core.reading import Spec
from .promql import Queries

_VARIABLES = {"groupId": "group", "streamId": "stream", "nodeId": "node"}
_DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
# In every mode, a source or sink has at least one of these two.
_ON_EVERY_NODE = catalog.CREATED._replace(
    name=f"({catalog.CREATED.name}|{catalog.SNAPSHOT_ERRORS.name})"
)
_COLUMNS, _WIDTH, _HEIGHT = 3, 8, 8


class Panel(NamedTuple):
    title: str
    unit: str
    queries: dict[str, str]
    """By the last word of their legend."""
    by: tuple[str, ...] = ()
    of_node: bool = True


def rows(q: Queries) -> dict[str, list[Panel]]:
    def panel(
        query: Callable[..., str],
        title: str,
        unit: str,
        specs: list[Spec],
        scope: str = "",
        by: str = "",
    ) -> Panel:
        queries = {spec.name: query(spec, *by.split(), scope=scope) for spec in specs}
        return Panel(title, unit, queries, tuple(by.split()))

    rate, total, p99 = (partial(panel, query) for query in (q.rate, q.total, q.p99))
    most, summed = (partial(panel, partial(q.across, how)) for how in ("max", "sum"))
    table, partition = "database_(schema_)?table_", "KafkaSourceReader_topic_partition_"
    client, paimon = "Kafka(Consumer|Producer)_", "paimon_table_"
    state = catalog.SECTIONS["Keyed state"]
    completed = catalog.COMPLETED.aliases[0]  # The name that Java's InLong has too.
    process = {"scope": "process_", "by": "instance"}
    return {
        "Overview": [
            rate("Records per second", "short", [catalog.RECORDS_IN, catalog.RECORDS_OUT]),
            total(
                "Records, restored state included",
                "short",
                [catalog.RECORDS_IN, catalog.RECORDS_OUT],
            ),
            summed("Backlog", "short", [catalog.PENDING_RECORDS]),
            most("Idle time", "ms", [catalog.IDLE_TIME]),
            most("Busy time per second", "ms", [catalog.BUSY_TIME]),
            most("Oldest running call", "ms", [catalog.OLDEST_CALL]),
            most("Since the last write", "ms", [catalog.LAST_WRITE_AGE]),
            most("Restarts", "short", [catalog.RESTARTS]),
        ],
        "Latency": [
            most(
                "Event-time lag",
                "ms",
                [catalog.FETCH_LAG, catalog.EMIT_LAG, catalog.WATERMARK_LAG],
            ),
            p99(
                "Hooks, p99",
                "ms",
                [
                    catalog.DESERIALIZE_TIME,
                    catalog.TRANSFORM_TIME,
                    catalog.SERIALIZE_TIME,
                    catalog.WRITE_TIME,
                ],
            ),
            most(
                "Last call",
                "ms",
                [catalog.LAST_DESERIALIZE, catalog.LAST_SERIALIZE, catalog.LAST_WRITE],
            ),
        ],
        "Errors": [
            rate(
                "Errors per second",
                "short",
                catalog.call_errors(),
            ),
            rate("Dirty records per second", "short", [catalog.DIRTY_RECORDS]),
            summed("Audit backlog", "short", [catalog.AUDIT_BACKLOG]),
        ],
        "Checkpoints": [
            rate(
                "Outcomes per second",
                "short",
                [completed, *catalog.CHECKPOINT_FAILURES],
            ),
            most("Snapshot to completion", "ms", [catalog.LAST_CHECKPOINT_TIME]),
            most("Since the last", "ms", [catalog.LAST_CHECKPOINT_AGE]),
            most("Pending", "short", [catalog.PENDING_CHECKPOINTS]),
            summed("Size", "bytes", [catalog.CHECKPOINT_SIZE]),
        ],
        "I/O": [
            rate("Bytes per second", "Bps", [catalog.BYTES_IN, catalog.BYTES_OUT]),
            total(
                "Bytes, restored state included",
                "bytes",
                [catalog.BYTES_IN, catalog.BYTES_OUT, catalog.DIRTY_BYTES],
            ),
            rate(
                "Records out by table",
                "short",
                [catalog.RECORDS_OUT],
                table,
                "database schema table",
            ),
            rate("Records out by topic", "short", [catalog.RECORDS_OUT], "topic_", "topic"),
        ],
        "CDC": [
            most("Phase", "short", [catalog.SNAPSHOTTING, catalog.STREAM_READING]),
            summed(
                "Snapshot",
                "short",
                [
                    catalog.TABLES_REMAINING,
                    catalog.TABLES_DONE,
                    catalog.SPLITS_REMAINING,
                    catalog.SPLITS_READING,
                ],
            ),
            rate(
                "Rows per second",
                "short",
                [catalog.SNAPSHOT_RECORDS, catalog.INSERTS, catalog.UPDATES, catalog.DELETES],
            ),
            total(
                "Records by table", "short", [catalog.RECORDS_IN], table, "database schema table"
            ),
        ],
        "Kafka": [
            most(
                "Lag by partition", "short", [catalog.PARTITION_LAG], partition, "topic partition"
            ),
            rate(
                "Commits per second",
                "short",
                [catalog.COMMITS, catalog.FAILED_COMMITS],
                "KafkaSourceReader_",
            ),
            most("Latency", "ms", [catalog.FETCH_LATENCY, catalog.REQUEST_LATENCY], client),
            most(
                "Sizes",
                "bytes",
                [catalog.FETCH_SIZE, catalog.BATCH_SIZE, catalog.RECORD_SIZE],
                client,
            ),
            most(
                "Requests",
                "short",
                [catalog.FETCH_RATE, catalog.REQUESTS_IN_FLIGHT, catalog.RECORDS_PER_REQUEST],
                client,
            ),
        ],
        "Paimon": [
            most("Commit duration", "ms", [catalog.LAST_COMMIT_TIME], f"{paimon}commit_", "table"),
            summed(
                "Last commit",
                "short",
                [catalog.PARTITIONS_WRITTEN, catalog.BUCKETS_WRITTEN, catalog.LEVEL_0_FILES_ADDED],
                f"{paimon}commit_",
                "table",
            ),
            summed(
                "Write buffer", "bytes", [catalog.WRITE_BUFFER], f"{paimon}writeBuffer_", "table"
            ),
            summed("Writers", "short", [catalog.WRITERS], f"{paimon}writeBuffer_", "table"),
        ],
        "State": [p99("Keyed state access, p99", "ms", state, "state_name_", "state_name")],
        "Python process and Flink": [
            most("Python CPU", "percentunit", [catalog.CPU_LOAD], **process),
            _jvm("JVM CPU", "percentunit", "CPU_Load"),
            most("Python memory", "bytes", [catalog.MEMORY], **process),
            _jvm("JVM heap", "bytes", "Memory_Heap_Used"),
            most("Python threads", "short", [catalog.THREADS], **process),
            _jvm("JVM threads", "short", "Threads_Count"),
            rate("Python GC time per second", "ms", [catalog.GC_TIME], **process),
            _jvm("JVM GC time per second", "ms", "GarbageCollector_All_TimeMsPerSecond"),
            most("Python modules", "short", [catalog.MODULES], **process),
            _jvm("JVM classes loaded", "short", "ClassLoader_ClassesLoaded"),
            rate("Network", "Bps", [catalog.BYTES_RECEIVED, catalog.BYTES_SENT], **process),
            _flink(
                "Watermarks",
                "dateTimeAsIso",
                "min by (job_name, task_name) "
                "(flink_taskmanager_job_task_currentInputWatermark > 0)",
                "job_name",
                "task_name",
            ),
            _flink(
                "State size",
                "bytes",
                "max by (job_name) (flink_jobmanager_job_lastCheckpointFullSize)",
                "job_name",
            ),
        ],
    }


def _jvm(title: str, unit: str, name: str) -> Panel:
    queries = {role: f"flink_{role}_Status_JVM_{name}" for role in ("jobmanager", "taskmanager")}
    return Panel(title, unit, queries, ("instance",), of_node=False)


def _flink(title: str, unit: str, query: str, *by: str) -> Panel:
    return Panel(title, unit, {"": query}, by, of_node=False)


def run(arguments: Namespace) -> int:
    print(json.dumps(build(arguments.naming, arguments.labels), indent=2))
    return 0


def build(naming: str, keys: str) -> dict[str, Any]:
    plain = Queries(naming, keys, "$__rate_interval")
    variables = {key: name for key, name in _VARIABLES.items() if key in plain.keys}
    # Raw strings, because Grafana escapes the chosen values for a regex with backslashes.
    matchers = [f"{key}=~`${{{name}:regex}}`" for key, name in variables.items()]
    queries = Queries(naming, keys, plain.window, ", ".join(matchers))

    panels: list[dict[str, Any]] = []
    ids, top = itertools.count(1), 0
    for title, members in rows(queries).items():
        position = {"h": 1, "w": 24, "x": 0, "y": top}
        row = {"type": "row", "id": next(ids), "title": title, "collapsed": False, "panels": []}
        panels.append({**row, "gridPos": position})
        for index, panel in enumerate(members):
            line, column = divmod(index, _COLUMNS)
            place = {"h": _HEIGHT, "w": _WIDTH, "x": column * _WIDTH, "y": top + 1 + line * _HEIGHT}
            panels.append({"id": next(ids), "gridPos": place, **_time_series(panel, plain.keys)})
        top = panels[-1]["gridPos"]["y"] + _HEIGHT

    choices = [
        _variable(
            name,
            key,
            plain.series(_ON_EVERY_NODE, *matchers[:index], suffix="(_total)?"),
        )
        for index, (key, name) in enumerate(variables.items())
    ]
    datasource = {"type": "datasource", "name": "datasource", "query": "prometheus"}
    return {
        "uid": f"inlong-metrics-{naming}",
        "title": f"InLong connectors ({naming} naming)",
        "tags": ["inlong"],
        "schemaVersion": 39,
        "refresh": "30s",
        "time": {"from": "now-1h", "to": "now"},
        "templating": {"list": [datasource, *choices]},
        "panels": panels,
    }


def _variable(name: str, key: str, selector: str) -> dict[str, Any]:
    return {
        "type": "query",
        "name": name,
        "datasource": _DATASOURCE,
        "query": f"label_values({selector}, {key})",
        "refresh": 2,
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    }


def _time_series(panel: Panel, keys: list[str]) -> dict[str, Any]:
    labels = " ".join(f"{{{{{key}}}}}" for key in (*(keys if panel.of_node else ()), *panel.by))
    return {
        "type": "timeseries",
        "title": panel.title,
        "datasource": _DATASOURCE,
        "fieldConfig": {"defaults": {"unit": panel.unit}, "overrides": []},
        "targets": [
            {"refId": chr(ord("A") + index), "expr": query, "legendFormat": f"{labels} {legend}"}
            for index, (legend, query) in enumerate(panel.queries.items())
        ],
    }
