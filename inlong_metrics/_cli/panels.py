"""The rows of the dashboard, and what each panel asks Prometheus."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .._connector.catalog import SECTIONS
from .promql import Queries


class Panel(NamedTuple):
    title: str
    unit: str
    queries: dict[str, str]
    """By the last word of their legend."""
    by: tuple[str, ...] = ()
    of_node: bool = True


def rows(q: Queries) -> dict[str, list[Panel]]:
    def panel(
        query: Callable[..., str], title: str, unit: str, names: str, scope: str = "", by: str = ""
    ) -> Panel:
        queries = {name: query(scope + name, *by.split()) for name in names.split()}
        return Panel(title, unit, queries, tuple(by.split()))

    rate, total, p99 = (partial(panel, query) for query in (q.rate, q.total, q.p99))
    most, summed = (partial(panel, partial(q.across, how)) for how in ("max", "sum"))
    table, partition = "database_(schema_)?table_", "KafkaSourceReader_topic_partition_"
    client, paimon = "Kafka(Consumer|Producer)_", "paimon_table_"
    state = " ".join(spec.name for spec in SECTIONS["Keyed state"])
    process = {"scope": "process_", "by": "instance"}
    return {
        "Overview": [
            rate("Records per second", "short", "numRecordsIn numRecordsOut"),
            total("Records, restored state included", "short", "numRecordsIn numRecordsOut"),
            summed("Backlog", "short", "pendingRecords"),
            most("Idle time", "ms", "sourceIdleTime"),
            most("Busy time per second", "ms", "busyTimeMsPerSecond"),
            most("Restarts", "short", "numRestarts"),
        ],
        "Latency": [
            most(
                "Event-time lag",
                "ms",
                "currentFetchEventTimeLag currentEmitEventTimeLag watermarkLag",
            ),
            p99("Hooks, p99", "ms", "deserializeTime processingLatency serializeTime sendTime"),
            most("Last call", "ms", "deserializeTimeLag serializeTimeLag currentSendTime"),
        ],
        "Errors": [
            rate(
                "Errors per second",
                "short",
                "numDeserializeError numTransformError numSerializeError numRecordsOutErrors",
            ),
            rate("Dirty records per second", "short", "dirtyRecordsOut"),
            summed("Audit backlog", "short", "auditBacklogRows"),
        ],
        "Checkpoints": [
            rate(
                "Outcomes per second",
                "short",
                "numSnapshotComplete numSnapshotError numSnapshotAborted",
            ),
            most("Snapshot to completion", "ms", "snapshotToCheckpointTimeLag"),
            most("Pending", "short", "pendingCheckpoints"),
            summed("Size", "bytes", "lastCheckpointSize"),
        ],
        "I/O": [
            rate("Bytes per second", "Bps", "numBytesIn numBytesOut"),
            total(
                "Bytes, restored state included", "bytes", "numBytesIn numBytesOut dirtyBytesOut"
            ),
            rate("Records out by table", "short", "numRecordsOut", table, "database schema table"),
            rate("Records out by topic", "short", "numRecordsOut", "topic_", "topic"),
        ],
        "CDC": [
            most("Phase", "short", "isSnapshotting isStreamReading"),
            summed(
                "Snapshot",
                "short",
                "numTablesRemaining numTablesSnapshotted "
                "numSnapshotSplitsRemaining numSnapshotSplitsProcessed",
            ),
            rate(
                "Rows per second",
                "short",
                "numSnapshotRecords numInsertDMLRecords numUpdateDMLRecords numDeleteDMLRecords",
            ),
            total("Records by table", "short", "numRecordsIn", table, "database schema table"),
        ],
        "Kafka": [
            most("Lag by partition", "short", "records-lag", partition, "topic partition"),
            rate(
                "Commits per second",
                "short",
                "commitsSucceeded commitsFailed",
                "KafkaSourceReader_",
            ),
            most("Latency", "ms", "fetch-latency-avg request-latency-avg", client),
            most("Sizes", "bytes", "fetch-size-avg batch-size-avg record-size-avg", client),
            most(
                "Requests", "short", "fetch-rate requests-in-flight records-per-request-avg", client
            ),
        ],
        "Paimon": [
            most("Commit duration", "ms", "lastCommitDuration", f"{paimon}commit_", "table"),
            summed(
                "Last commit",
                "short",
                "lastPartitionsWritten lastBucketsWritten lastLevel0FilesAdded",
                f"{paimon}commit_",
                "table",
            ),
            summed(
                "Write buffer", "bytes", "usedWriteBufferSizeByte", f"{paimon}writeBuffer_", "table"
            ),
            summed("Writers", "short", "numWriters", f"{paimon}writeBuffer_", "table"),
        ],
        "State": [p99("Keyed state access, p99", "ms", state, "state_name_", "state_name")],
        "Python process and Flink": [
            most("Python CPU", "percentunit", "cpuLoad", **process),
            _jvm("JVM CPU", "percentunit", "CPU_Load"),
            most("Python memory", "bytes", "residentMemory", **process),
            _jvm("JVM heap", "bytes", "Memory_Heap_Used"),
            most("Python threads", "short", "threadCount", **process),
            _jvm("JVM threads", "short", "Threads_Count"),
            rate("Python GC time per second", "ms", "gcTime", **process),
            _jvm("JVM GC time per second", "ms", "GarbageCollector_All_TimeMsPerSecond"),
            most("Python modules", "short", "modulesLoaded", **process),
            _jvm("JVM classes loaded", "short", "ClassLoader_ClassesLoaded"),
            rate("Network", "Bps", "networkBytesReceived networkBytesSent", **process),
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
