"""Every built-in metric, declared once. HELP lines and the docs' tables come from here."""

from collections.abc import Callable

from .._core.group import MetricGroup
from .._core.instruments import Counter, Gauge
from .._core.samples import Kind, Spec


def _total(name: str, unit: str, help: str) -> Spec:
    return Spec(name, Kind.COUNTER, unit, help, exact=True)


def _counter(name: str, unit: str, help: str) -> Spec:
    return Spec(name, Kind.COUNTER, unit, help, exact=False)


def _gauge(name: str, unit: str, help: str) -> Spec:
    return Spec(name, Kind.GAUGE, unit, help)


def _meter(name: str, unit: str, help: str) -> Spec:
    return Spec(name, Kind.METER, unit, help)


def _histogram(name: str, help: str) -> Spec:
    return Spec(name, Kind.HISTOGRAM, "ms", help)


def _flow(way: str, verb: str) -> list[Spec]:
    return [
        spec
        for noun, unit in (("Records", "{record}"), ("Bytes", "By"))
        for spec in (
            _total(f"num{noun}{way}", unit, f"{noun} {verb}."),
            _counter(f"num{noun}{way}ForMeter", unit, f"{noun} {verb}, without restored state."),
            _meter(f"num{noun}{way}PerSecond", f"{unit}/s", f"{noun} {verb} per second."),
        )
    ]


def _hook(verb: str) -> list[Spec]:
    return [
        _counter(f"num{verb.title()}Success", "{call}", f"Calls to {verb} that returned."),
        _counter(f"num{verb.title()}Error", "{call}", f"Calls to {verb} that raised."),
        _gauge(f"{verb}TimeLag", "ms", f"Duration of the last call to {verb} that returned."),
        _histogram(f"{verb}Time", f"Durations of the calls to {verb} that returned."),
    ]


STATE_ACCESSES = {
    "valueState": "Get Update",
    "listState": "Get Add AddAll Update",
    "mapState": "Get Put PutAll Remove Contains IsEmpty EntriesInit KeysInit ValuesInit",
    "reducingState": "Get Add",
    "aggregatingState": "Get Add",
}

SECTIONS: dict[str, list[Spec]] = {
    "Sources": [
        *_flow("In", "read"),
        *_hook("deserialize"),
        _counter("numRecordsInErrors", "{call}", "Flink's name for numDeserializeError."),
        _gauge("currentFetchEventTimeLag", "ms", "Fetch time less data time, of the last record."),
        _gauge("currentEmitEventTimeLag", "ms", "Emit time less data time, of the last record."),
        _gauge("currentReadTimestampMs", "ms", "Data time of the last record that had one."),
        _gauge("sourceIdleTime", "ms", "Time since the last record."),
        _gauge("watermarkLag", "ms", "Now less the last watermark given."),
        _gauge("pendingRecords", "{record}", "Records not yet fetched."),
        _gauge("pendingBytes", "By", "Bytes not yet fetched."),
    ],
    "Sinks": [
        *_flow("Out", "written"),
        *_hook("serialize"),
        _counter("numRecordsOutErrors", "{call}", "Calls to write that raised."),
        _gauge("currentSendTime", "ms", "Duration of the last call to write that returned."),
        _histogram("sendTime", "Durations of the calls to write that returned."),
    ],
    "Sources and sinks": [
        _total("dirtyRecordsOut", "{record}", "Records set aside as dirty."),
        _total("dirtyBytesOut", "By", "Bytes set aside as dirty."),
        _counter("dirtySideOutputErrors", "{record}", "Dirty records that side output failed on."),
        _counter("numTransformError", "{call}", "Calls to transform that raised."),
        _histogram("processingLatency", "Durations of the calls to transform that returned."),
        _gauge("busyTimeMsPerSecond", "ms/s", "Time spent in wrapped hooks, over the last 5 s."),
        _gauge("numRestarts", "{restart}", "Restores from state; in PyFlink, the attempt number."),
        _gauge("startTimestampMs", "ms", "When this run of the source or sink began."),
    ],
    "Checkpoints": [
        _counter("numSnapshotCreate", "{checkpoint}", "Snapshots taken."),
        _counter("numSnapshotError", "{checkpoint}", "Snapshots that raised."),
        _counter("numSnapshotAborted", "{checkpoint}", "Checkpoints aborted."),
        _counter("numCompletedSnapshots", "{checkpoint}", "Checkpoints completed."),
        _counter("numSnapshotComplete", "{checkpoint}", "Java's name for numCompletedSnapshots."),
        _gauge("pendingCheckpoints", "{checkpoint}", "Snapshots that await their checkpoint."),
        _gauge("snapshotToCheckpointTimeLag", "ms", "Last time from snapshot to completion."),
        _histogram("snapshotToCheckpointTime", "Times from snapshot to completion."),
        _gauge("lastCheckpointDuration", "ms", "Flink's name for snapshotToCheckpointTimeLag."),
        _gauge("lastCheckpointSize", "By", "Size of the last checkpoint that was given one."),
        _meter("checkpointCompletionRate", "{checkpoint}/s", "Checkpoints completed per second."),
        _meter("checkpointFailureRate", "{checkpoint}/s", "Errors and aborts per second."),
    ],
    "Audit": [
        _gauge("auditBacklogRows", "{row}", "Audit rows that no proxy has acknowledged yet."),
        _counter("auditRowsSent", "{row}", "Audit rows that a proxy acknowledged."),
        _counter("auditSendErrors", "{request}", "Audit requests that failed and will be resent."),
        _counter("auditRowsDropped", "{row}", "Audit rows dropped because the backlog was full."),
        _counter("auditRowsTooOld", "{row}", "Audit rows sent 7 or more days from their time."),
    ],
    "CDC": [
        _gauge("isSnapshotting", "", "1 during the initial snapshot."),
        _gauge("isStreamReading", "", "1 while reading the change log."),
        _gauge("isBinlogReading", "", "The older name of isStreamReading."),
        _gauge("numTablesRemaining", "{table}", "Tables whose snapshot is not finished."),
        _gauge("numTablesSnapshotted", "{table}", "Tables whose snapshot is finished."),
        _gauge("numSnapshotSplitsRemaining", "{split}", "Snapshot splits not yet started."),
        _gauge("numSnapshotSplitsProcessed", "{split}", "Snapshot splits being read."),
        _gauge("numSnapshotSplitsFinished", "{split}", "Snapshot splits read to their end."),
        _total("numSnapshotRecords", "{record}", "Records read in the initial snapshot."),
        _total("numInsertDMLRecords", "{record}", "Inserts read from the change log."),
        _total("numUpdateDMLRecords", "{record}", "Updates (after images) read."),
        _total("numUpdateBeforeDMLRecords", "{record}", "Before images of updates read."),
        _total("numDeleteDMLRecords", "{record}", "Deletes read from the change log."),
        _gauge("readPhaseTimestamp", "ms", "When readPhase 1 (snapshot) or 2 (stream) began."),
    ],
    "Kafka": [
        _counter("commitsSucceeded", "{commit}", "Offset commits that succeeded."),
        _counter("commitsFailed", "{commit}", "Offset commits that failed."),
        _gauge("currentOffset", "", "Offset of the last record consumed from a partition."),
        _gauge("committedOffset", "", "Last offset committed for a partition."),
        _gauge("records-lag", "{record}", "Records in a partition that are not yet consumed."),
        _gauge("fetch-rate", "{request}/s", "Fetch requests per second."),
        _gauge("fetch-latency-avg", "ms", "Round trip to the brokers that were fetched from."),
        _gauge("fetch-size-avg", "By", "Bytes received for each fetch request."),
        _gauge("records-per-request-avg", "{record}", "Records for each fetch or produce request."),
        _gauge("batch-size-avg", "By", "Size of a batch."),
        _gauge("request-latency-avg", "ms", "Round trip of a request."),
        _gauge("requests-in-flight", "{request}", "Requests that await an answer."),
        _gauge("record-size-avg", "By", "Size of a record's key and value."),
    ],
    "Paimon": [
        _gauge("numWriters", "{writer}", "Open writers: one for each partition and bucket."),
        _gauge("usedWriteBufferSizeByte", "By", "Rows held in memory by the writers."),
        _gauge("lastCommitDuration", "ms", "Duration of the last commit."),
        _histogram("commitDuration", "Durations of commits."),
        _gauge("lastPartitionsWritten", "{partition}", "Partitions in the last commit."),
        _gauge("lastBucketsWritten", "{bucket}", "Buckets in the last commit."),
        _gauge("lastTableFilesAdded", "{file}", "Data files that the last commit added."),
        _gauge("lastLevel0FilesAdded", "{file}", "Level-0 files that the last commit added."),
    ],
    "Keyed state": [
        *(
            _histogram(f"{state}{access}Latency", f"Durations of {access} on {state}.")
            for state, accesses in STATE_ACCESSES.items()
            for access in accesses.split()
        ),
        _histogram("stateClearLatency", "Durations of Clear on any state."),
    ],
    "Process": [
        _gauge("cpuLoad", "1", "CPU seconds per second over the last 5 s; 1 is one core."),
        _counter("cpuTime", "ms", "User and system CPU time."),
        _gauge("residentMemory", "By", "Resident set size."),
        _gauge("threadCount", "{thread}", "Operating system threads."),
        _counter("gcCount", "{collection}", "Garbage collections."),
        _counter("gcTime", "ms", "Time spent in garbage collections."),
        _gauge("modulesLoaded", "{module}", "Imported modules."),
        _counter("networkBytesReceived", "By", "Bytes received in the network namespace."),
        _counter("networkBytesSent", "By", "Bytes sent in the network namespace."),
    ],
}

SPECS = {spec.name: spec for specs in SECTIONS.values() for spec in specs}


def counter(group: MetricGroup, name: str) -> Counter:
    return group._obtain(SPECS[name], Counter)


def gauge(group: MetricGroup, name: str, read: Callable[[], float | None] | None = None) -> Gauge:
    spec = SPECS[name]
    return group.gauge(name, read, unit=spec.unit, help=spec.help)
