"""What `doctor` and the alerts can say, and what they advise."""

from typing import NamedTuple

from .model import Labels


class Finding(NamedTuple):
    code: str
    evidence: str
    labels: Labels = ()
    subtask: int | None = None


class Explanation(NamedTuple):
    fault: bool
    title: str
    advice: str = ""


EXPLANATIONS = {
    "hung": Explanation(
        True,
        "a call hangs",
        "Look at the process's stack, and at what the call waits for. Give the call a timeout.",
    ),
    "records_lost": Explanation(
        True,
        "records are lost",
        "Look for code that drops records. If it means to, count them with filtered().",
    ),
    "checkpoints_stopped": Explanation(
        True,
        "checkpoints have stopped",
        "Look for a snapshot that is stuck, and check that completions are passed on.",
    ),
    "backpressure": Explanation(
        True,
        "backpressure",
        "Find the busiest operator downstream, and speed it up or raise its parallelism.",
    ),
    "slow_fetch": Explanation(
        True,
        "the source cannot fetch fast enough",
        "Add partitions and source parallelism, or fetch larger batches.",
    ),
    "slow_processing": Explanation(
        True,
        "parsing or downstream is the bottleneck",
        "Look at deserializeTime. If that is small, look at the operators that follow.",
    ),
    "skew": Explanation(
        True,
        "skew or empty partitions",
        "Check the partitioning key, and that there are at least as many partitions as subtasks.",
    ),
    "falling_behind": Explanation(
        True, "falling behind", "Raise the parallelism, or find the slowest stage."
    ),
    "stalled": Explanation(
        True,
        "the source has a backlog but reads nothing",
        "Check its connection, and whether it is blocked by the operator that follows.",
    ),
    "checkpoints_pile_up": Explanation(
        True,
        "checkpoints pile up",
        "Look for backpressure or slow storage, and check that completions are passed on.",
    ),
    "checkpoints_fail": Explanation(
        True, "checkpoints fail", "Read the cause in the job's log, and check the timeout."
    ),
    "checkpoints_slow": Explanation(
        True, "checkpoints slow down", "Look for growing state, backpressure or slow storage."
    ),
    "restarts": Explanation(
        True,
        "the job restarts",
        "Read the job's last exception. If one record causes it, dirty.ignore sets that aside.",
    ),
    "errors": Explanation(
        True, "the error ratio is up", "Look for a changed format, or a failing destination."
    ),
    "dirty": Explanation(
        True, "the dirty ratio is up", "Enable dirty.side-output to see the records and reasons."
    ),
    "stuck_sink": Explanation(
        True,
        "stuck or unflushed sink",
        "Check that the sink flushes at checkpoints, and counts what it writes.",
    ),
    "no_metrics": Explanation(
        True,
        "a source or sink has no InLong metrics",
        "Set inlong.metric.labels. If that is set, the metrics were never registered in a group.",
    ),
    "unreachable": Explanation(
        True,
        "a job or one of its workers is gone",
        "Check whether its process has crashed. If it was meant to end, set inlong.metric.bounded.",
    ),
    "old_data": Explanation(False, "old data or a watermark wait; not a fault"),
    "quiet": Explanation(False, "upstream is quiet; not a fault"),
    "catching_up": Explanation(False, "the source is catching up; not a fault"),
    "at_capacity": Explanation(False, "the job runs as fast as it can; not a fault"),
    "restarted": Explanation(False, "one restart, as in a rescale; not a fault"),
    "not_reconciled": Explanation(False, "the stream could not be reconciled"),
    "too_little_evidence": Explanation(False, "too little evidence"),
}
