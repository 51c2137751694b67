"""Every built-in metric, declared once.

HELP lines, the manual's tables, what a sink's DIRTY mode shows and how a rescale merges all follow
from these. A counter of calls with `fault=True` is an error to `top`, `doctor` and the alert rules.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from .._core.merging import LASTING
from .._core.reading import Kind, Spec
from .records import RowKind

SECTIONS: dict[str, list[Spec]] = {}
"""Each spec, followed by its aliases and its rate, under its heading in the manual."""
SPECS: dict[str, Spec] = {}

_CALL = "{call}"


def section(title: str) -> None:
    SECTIONS[title] = []


def counter(
    name: str,
    unit: str,
    help: str,
    *,
    aliases: Sequence[str] = (),
    exact: bool = False,
    fault: bool = False,
    merge: Callable[[Iterable[int]], int] | None = sum,
    rate: Spec | None = None,
    across: str = "",
) -> Spec:
    spec = Spec(name, Kind.COUNTER, unit, help, exact, fault, merge, rate=rate, across=across)
    return _declare(spec, aliases)


def gauge(name: str, unit: str, help: str, across: str, *, aliases: Sequence[str] = ()) -> Spec:
    return _declare(Spec(name, Kind.GAUGE, unit, help, across=across), aliases)


def meter(name: str, unit: str, help: str) -> Spec:
    return _declare(Spec(name, Kind.METER, unit, help))


def timer(name: str, help: str) -> Spec:
    return _declare(Spec(name, Kind.HISTOGRAM, "ms", help))


def traffic(name: str, unit: str, what: str) -> Spec:
    """A total with the two series that InLong gives it, which leave restored state out."""
    unsaved = f"{what}, without restored state."
    for_meter = Spec(f"{name}ForMeter", Kind.COUNTER, unit, unsaved, exact=False, merge=None)
    rate = Spec(f"{name}PerSecond", Kind.METER, f"{unit}/s", f"{what} per second.")
    return _declare(Spec(name, Kind.COUNTER, unit, f"{what}.", aliases=(for_meter,), rate=rate))


def _declare(spec: Spec, aliases: Sequence[str] = ()) -> Spec:
    other = spec._replace(help=f"Another name for {spec.name}.", rate=None)
    spec = spec._replace(aliases=(*spec.aliases, *(other._replace(name=name) for name in aliases)))
    for declared in filter(None, [spec, *spec.aliases, spec.rate]):
        SECTIONS[next(reversed(SECTIONS))].append(declared)
        SPECS[declared.name] = declared
    return spec


section("Sources")
RECORDS_IN = traffic("numRecordsIn", "{record}", "Records read")
BYTES_IN = traffic("numBytesIn", "By", "Bytes read")
DESERIALIZED = counter("numDeserializeSuccess", _CALL, "Calls to deserialize that returned.")
DESERIALIZE_ERRORS = counter(
    "numDeserializeError",
    _CALL,
    "Calls to deserialize that raised.",
    aliases=["numRecordsInErrors"],
    fault=True,
)
INCOMPLETE = counter(
    "numDeserializeIncomplete",
    "{record}",
    "Dirty inputs of which some rows had been emitted, and the rest was not read.",
    fault=True,
)
LAST_DESERIALIZE = gauge(
    "deserializeTimeLag", "ms", "Duration of the last call to deserialize that returned.", "latest"
)
DESERIALIZE_TIME = timer("deserializeTime", "Durations of the calls to deserialize that returned.")
FETCH_LAG = gauge(
    "currentFetchEventTimeLag", "ms", "How old the last record was when it was fetched.", "max"
)
EMIT_LAG = gauge(
    "currentEmitEventTimeLag", "ms", "How old the last record was when it was passed on.", "max"
)
WORST_EMIT_LAG = gauge(
    "maxEmitEventTimeLag", "ms", "The greatest emit lag of the last minute.", "max"
)
DATA_TIME = gauge(
    "currentReadTimestampMs", "ms", "Data time of the last record that had one.", "max"
)
IDLE_TIME = gauge("sourceIdleTime", "ms", "Time since the last record.", "min")
WATERMARK_LAG = gauge(
    "watermarkLag", "ms", "How far the last watermark is behind the clock.", "max"
)
PENDING_RECORDS = gauge("pendingRecords", "{record}", "Records not yet fetched.", "sum")
PENDING_BYTES = gauge("pendingBytes", "By", "Bytes not yet fetched.", "sum")

section("Sinks")
RECORDS_OUT = traffic("numRecordsOut", "{record}", "Records written")
BYTES_OUT = traffic("numBytesOut", "By", "Bytes written")
SERIALIZED = counter("numSerializeSuccess", _CALL, "Calls to serialize that returned.")
SERIALIZE_ERRORS = counter(
    "numSerializeError", _CALL, "Calls to serialize that raised.", fault=True
)
LAST_SERIALIZE = gauge(
    "serializeTimeLag", "ms", "Duration of the last call to serialize that returned.", "latest"
)
SERIALIZE_TIME = timer("serializeTime", "Durations of the calls to serialize that returned.")
WRITE_ERRORS = counter("numRecordsOutErrors", _CALL, "Writes that failed.", fault=True)
FAILED_RECORDS = counter(
    "numRecordsOutFailed", "{record}", "Records whose write failed or was rolled back.", fault=True
)
LAST_WRITE = gauge(
    "currentSendTime", "ms", "Duration of the last call to write that returned.", "latest"
)
WRITE_TIME = timer("sendTime", "Durations of the calls to write that returned.")
END_TO_END_LAG = gauge(
    "currentEndToEndLag",
    "ms",
    "How old the last record with a data time was when it was written.",
    "max",
)
WORST_END_TO_END_LAG = gauge(
    "maxEndToEndLag", "ms", "The greatest end-to-end lag of the last minute.", "max"
)
LAST_WRITE_AGE = gauge("lastWriteAge", "ms", "Time since a record was last written.", "min")
UNWRITTEN_TIME = gauge(
    "unwrittenTime", "ms", "How long serialized records have waited with none written.", "max"
)
ROWS_OUT = {
    kind: counter(f"num{name}RecordsOut", "{record}", f"{what} written by a Java sink.", exact=True)
    for kind, name, what in (
        (RowKind.INSERT, "Insert", "Inserts"),
        (RowKind.UPDATE_AFTER, "Update", "Updates (after images)"),
        (RowKind.UPDATE_BEFORE, "UpdateBefore", "Before images of updates"),
        (RowKind.DELETE, "Delete", "Deletes"),
    )
}

section("Sources and sinks")
DIRTY_RECORDS = counter(
    "dirtyRecordsOut", "{record}", "Records set aside as dirty.", exact=True, fault=True
)
DIRTY_BYTES = counter("dirtyBytesOut", "By", "Bytes set aside as dirty.", exact=True, fault=True)
DIRTY_UNREAD = counter(
    "dirtyRecordsUnread", "{record}", "Dirty records that were never counted in numRecordsIn."
)
FILTERED = counter("numRecordsFiltered", "{record}", "Records left out on purpose.", exact=True)
SIDE_OUTPUT_ERRORS = counter(
    "dirtySideOutputErrors", "{record}", "Dirty records that could not be stored.", fault=True
)
TRANSFORM_ERRORS = counter(
    "numTransformError", _CALL, "Calls to transform that raised.", fault=True
)
TRANSFORM_TIME = timer("processingLatency", "Durations of the calls to transform that returned.")
BUSY_TIME = gauge(
    "busyTimeMsPerSecond", "ms/s", "Time spent in wrapped hooks, over the last 5 s.", "max"
)
OLDEST_CALL = gauge(
    "oldestCallAge", "ms", "Age of the oldest wrapped call that is still running, or 0.", "max"
)
RESTARTS = gauge(
    "numRestarts", "{restart}", "Restores from state; in PyFlink, the attempt number.", "max"
)
START_TIME = gauge("startTimestampMs", "ms", "When this run of the source or sink began.", "min")
IS_BOUNDED = gauge("isBounded", "", "1 if the source or sink is expected to end.", LASTING)
HAS_ENDED = gauge("hasEnded", "", "1 once it has been closed, or its input has ended.", "min")

section("Checkpoints")
CREATED = counter("numSnapshotCreate", "{checkpoint}", "Snapshots taken.", merge=max)
SNAPSHOT_ERRORS = counter("numSnapshotError", "{checkpoint}", "Snapshots that raised.", fault=True)
ABORTED = counter("numSnapshotAborted", "{checkpoint}", "Checkpoints aborted.", merge=max)
COMPLETED = counter(
    "numCompletedSnapshots",
    "{checkpoint}",
    "Checkpoints completed.",
    aliases=["numSnapshotComplete"],
    merge=max,
    rate=Spec(
        "checkpointCompletionRate",
        Kind.METER,
        "{checkpoint}/s",
        "Checkpoints completed per second.",
    ),
)
FAILURE_RATE = meter(
    "checkpointFailureRate",
    "{checkpoint}/s",
    "Failed snapshots and aborted checkpoints per second.",
)
PENDING_CHECKPOINTS = gauge(
    "pendingCheckpoints", "{checkpoint}", "Snapshots that await their checkpoint.", "sum"
)
LAST_CHECKPOINT_TIME = gauge(
    "snapshotToCheckpointTimeLag",
    "ms",
    "How long the last checkpoint took, from its snapshot to its completion.",
    "latest",
    aliases=["lastCheckpointDuration"],
)
CHECKPOINT_TIME = timer(
    "snapshotToCheckpointTime", "Durations of checkpoints, from snapshot to completion."
)
CHECKPOINT_SIZE = gauge(
    "lastCheckpointSize", "By", "Size of the last checkpoint, if its completion told it.", "latest"
)
LAST_CHECKPOINT_AGE = gauge(
    "lastCheckpointAge", "ms", "Time since a checkpoint last completed.", "max"
)
CHECKPOINT_OVERDUE = gauge(
    "checkpointOverdueTime",
    "ms",
    "How long records have waited for a checkpoint, beyond three times their usual wait.",
    "max",
)

section("Reconciliation")
CHECKPOINT_ID = gauge("lastCheckpointId", "", "Id of the last completed checkpoint.", "max")
CHECKPOINTED_IN = gauge(
    "checkpointedRecordsIn", "{record}", "Records read, as of the last checkpoint.", "sum"
)
CHECKPOINTED_OUT = gauge(
    "checkpointedRecordsOut", "{record}", "Records written, as of the last checkpoint.", "sum"
)
CHECKPOINTED_FILTERED = gauge(
    "checkpointedFiltered", "{record}", "Records filtered, as of the last checkpoint.", "sum"
)
CHECKPOINTED_DIRTY = gauge(
    "checkpointedDirty",
    "{record}",
    "Records read and then set aside, as of the last checkpoint.",
    "sum",
)
CHECKPOINTED_SUM = gauge(
    "checkpointedSum",
    "",
    "The last checkpoint's id plus its totals, to check that all were read together.",
    "sum",
)
SUBTASKS = gauge("numSubtasks", "{subtask}", "In PyFlink, the operator's parallelism.", "max")
IS_RECONCILED = gauge("isReconciled", "", "1 or 0, as inlong.metric.reconcile says.", "max")

section("Audit")
AUDIT_BACKLOG = gauge(
    "auditBacklogRows", "{row}", "Audit rows that no proxy has acknowledged yet.", "sum"
)
AUDIT_SENT = counter("auditRowsSent", "{row}", "Audit rows that a proxy acknowledged.")
AUDIT_ERRORS = counter(
    "auditSendErrors", "{request}", "Audit requests that failed and will be resent."
)
AUDIT_DROPPED = counter(
    "auditRowsDropped", "{row}", "Audit rows dropped because the backlog was full."
)
AUDIT_TOO_OLD = counter(
    "auditRowsTooOld", "{row}", "Audit rows 7 or more days from now, which InLong drops."
)

section("CDC")
SNAPSHOTTING = gauge("isSnapshotting", "", "1 during the initial snapshot.", "max")
STREAM_READING = gauge(
    "isStreamReading", "", "1 while reading the change log.", "max", aliases=["isBinlogReading"]
)
TABLES_REMAINING = gauge(
    "numTablesRemaining", "{table}", "Tables whose snapshot is not finished.", "sum"
)
TABLES_DONE = gauge("numTablesSnapshotted", "{table}", "Tables whose snapshot is finished.", "sum")
SPLITS_REMAINING = gauge(
    "numSnapshotSplitsRemaining", "{split}", "Snapshot splits not yet started.", "sum"
)
SPLITS_READING = gauge(
    "numSnapshotSplitsProcessed", "{split}", "Snapshot splits being read.", "sum"
)
SPLITS_DONE = gauge(
    "numSnapshotSplitsFinished", "{split}", "Snapshot splits read to their end.", "sum"
)
SNAPSHOT_RECORDS = counter(
    "numSnapshotRecords", "{record}", "Records read in the initial snapshot.", exact=True
)
INSERTS = counter(
    "numInsertDMLRecords", "{record}", "Inserts read from the change log.", exact=True
)
UPDATES = counter("numUpdateDMLRecords", "{record}", "Updates (after images) read.", exact=True)
UPDATES_BEFORE = counter(
    "numUpdateBeforeDMLRecords", "{record}", "Before images of updates read.", exact=True
)
DELETES = counter(
    "numDeleteDMLRecords", "{record}", "Deletes read from the change log.", exact=True
)
ROWS_IN = {
    RowKind.INSERT: INSERTS,
    RowKind.UPDATE_AFTER: UPDATES,
    RowKind.UPDATE_BEFORE: UPDATES_BEFORE,
    RowKind.DELETE: DELETES,
}
PHASE_START = gauge(
    "readPhaseTimestamp", "ms", "When readPhase 1 (snapshot) or 2 (stream) began.", "min"
)

section("Kafka")
POLL_OVERDUE = gauge(
    "pollOverdueTime", "ms", "How long a consumer's next statistics have awaited a poll.", "max"
)
COMMITS = counter("commitsSucceeded", "{commit}", "Offset commits that succeeded.")
FAILED_COMMITS = counter("commitsFailed", "{commit}", "Offset commits that failed.")
CURRENT_OFFSET = gauge(
    "currentOffset", "", "Offset of the last record consumed from a partition.", "max"
)
COMMITTED_OFFSET = gauge("committedOffset", "", "Last offset committed for a partition.", "max")
PARTITION_LAG = gauge(
    "records-lag", "{record}", "Records in a partition that are not yet consumed.", "max"
)
FETCH_RATE = gauge("fetch-rate", "{request}/s", "Fetch requests per second.", "sum")
FETCH_LATENCY = gauge(
    "fetch-latency-avg", "ms", "Round trip to the brokers that were fetched from.", "max"
)
FETCH_SIZE = gauge("fetch-size-avg", "By", "Bytes received for each fetch request.", "latest")
RECORDS_PER_REQUEST = gauge(
    "records-per-request-avg", "{record}", "Records for each fetch or produce request.", "latest"
)
BATCH_SIZE = gauge("batch-size-avg", "By", "Size of a batch.", "latest")
REQUEST_LATENCY = gauge("request-latency-avg", "ms", "Round trip of a request.", "max")
REQUESTS_IN_FLIGHT = gauge(
    "requests-in-flight", "{request}", "Requests that await an answer.", "sum"
)
RECORD_SIZE = gauge("record-size-avg", "By", "Size of a record's key and value.", "latest")

section("Paimon")
WRITERS = gauge("numWriters", "{writer}", "Open writers: one for each partition and bucket.", "sum")
WRITE_BUFFER = gauge("usedWriteBufferSizeByte", "By", "Rows held in memory by the writers.", "sum")
LAST_COMMIT_TIME = gauge("lastCommitDuration", "ms", "Duration of the last commit.", "latest")
COMMIT_TIME = timer("commitDuration", "Durations of commits.")
PARTITIONS_WRITTEN = gauge(
    "lastPartitionsWritten", "{partition}", "Partitions in the last commit.", "latest"
)
BUCKETS_WRITTEN = gauge("lastBucketsWritten", "{bucket}", "Buckets in the last commit.", "latest")
FILES_ADDED = gauge(
    "lastTableFilesAdded", "{file}", "Data files that the last commit added.", "latest"
)
LEVEL_0_FILES_ADDED = gauge(
    "lastLevel0FilesAdded", "{file}", "Level-0 files that the last commit added.", "latest"
)

section("Keyed state")
STATE_ACCESS_TIMES = {
    state: {
        access: timer(f"{state}{access}Latency", f"Durations of {access} on {state}.")
        for access in accesses.split()
    }
    for state, accesses in {
        "valueState": "Get Update",
        "listState": "Get Add AddAll Update",
        "mapState": "Get Put PutAll Remove Contains IsEmpty EntriesInit KeysInit ValuesInit",
        "reducingState": "Get Add",
        "aggregatingState": "Get Add",
    }.items()
}
STATE_CLEAR_TIME = timer("stateClearLatency", "Durations of Clear on any state.")

section("Process")  # The system keeps these totals, so state does not.
CPU_LOAD = gauge("cpuLoad", "1", "CPU seconds per second over the last 5 s; 1 is one core.", "sum")
CPU_TIME = counter("cpuTime", "ms", "User and system CPU time.", merge=None)
MEMORY = gauge("residentMemory", "By", "Resident set size.", "sum")
THREADS = gauge("threadCount", "{thread}", "Operating system threads.", "sum")
GC_COUNT = counter("gcCount", "{collection}", "Garbage collections.", merge=None)
GC_TIME = counter("gcTime", "ms", "Time spent in garbage collections.", merge=None)
MODULES = gauge("modulesLoaded", "{module}", "Imported modules.", "max")
BYTES_RECEIVED = counter(
    "networkBytesReceived",
    "By",
    "Bytes received in the network namespace.",
    merge=None,
    across="max",
)
BYTES_SENT = counter(
    "networkBytesSent", "By", "Bytes sent in the network namespace.", merge=None, across="max"
)

CHECKPOINT_FAILURES = (SNAPSHOT_ERRORS, ABORTED)


def merge_of(name: str) -> Callable[[Iterable[int]], int]:
    """Return how subtasks' counts of one of a node's counters make the job's."""
    return max if name in SPECS and SPECS[name].merge is max else sum


def without_restored(counter: Spec) -> Spec:
    """Return the alias of a total that starts from zero in each run, or else the counter itself."""
    return next((alias for alias in counter.aliases if alias.merge is None), counter)


def call_errors() -> list[Spec]:
    """Return the counters of hooks that raised, each under one name."""
    aliases = {alias.name for spec in SPECS.values() for alias in spec.aliases}
    return [s for s in SPECS.values() if s.fault and s.unit == _CALL and s.name not in aliases]


class Role(NamedTuple):
    """What differs between a source and a sink. Its hook is deserialize or serialize."""

    records: Spec
    size: Spec
    successes: Spec
    errors: Spec
    last_time: Spec
    times: Spec
    audit_id: int
    checkpointed: Spec


SOURCE = Role(
    RECORDS_IN,
    BYTES_IN,
    DESERIALIZED,
    DESERIALIZE_ERRORS,
    LAST_DESERIALIZE,
    DESERIALIZE_TIME,
    7,
    CHECKPOINTED_IN,
)
SINK = Role(
    RECORDS_OUT,
    BYTES_OUT,
    SERIALIZED,
    SERIALIZE_ERRORS,
    LAST_SERIALIZE,
    SERIALIZE_TIME,
    8,
    CHECKPOINTED_OUT,
)
