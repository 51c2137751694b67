"""Finds InLong's nodes among metrics that are named by Flink's dotted identifiers."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from ..._connector import catalog
from ..model import Labels, Metrics, Subject

NODE_KEYS = ("groupId", "streamId", "nodeId")
ONLY_INLONG_HAS = {
    catalog.without_restored(spec).name
    for spec in (catalog.RECORDS_IN, catalog.RECORDS_OUT, catalog.DIRTY_RECORDS)
}
ONLY_NODES_HAVE = {catalog.CREATED.name, catalog.SNAPSHOT_ERRORS.name}
"""Their tables and topics do not."""

Scope = tuple[str, str, int, tuple[str, ...]]
"""Job, operator or task, subtask, and the parts below those."""


def number(text: str) -> float | None:
    """Read a value as Java writes it. JSON has no NaN, so that counts as absent."""
    if text in ("true", "false"):
        return int(text == "true")
    try:
        value = int(text) if text.lstrip("-").isdecimal() else float(text)
        return value if math.isfinite(value) else None
    except (ValueError, OverflowError):
        return None


def split_scope(text: str, is_flinks: bool) -> Scope | None:
    """Split an identifier less its last part. Hosts and names may hold dots of their own."""
    parts = text.split(".")
    first_key = next((i for i, part in enumerate(parts) if part in NODE_KEYS), len(parts))
    head = parts[:first_key]
    if "jobmanager" in head[1:] and "taskmanager" not in head:
        return ".".join(parts[parts.index("jobmanager", 1) + 1 :]), "", 0, ()
    job_at = 0
    if "taskmanager" in head:
        job_at = first_key - head[::-1].index("taskmanager") + 1
        # The TaskManager's id may start with its address, as in 10.0.0.5:40123-1a2b3c.
        while job_at < first_key and parts[job_at - 1].isdecimal():
            job_at += 1
    elif is_flinks and first_key == len(parts):
        return None
    elif not is_flinks and (
        first_key == len(parts) or first_key < 3 or not head[-1].isdecimal() or "subtask" in head
    ):
        return "", "", 0, tuple(parts)  # From outside of Flink, with no scope before its labels.
    numbers = [i for i in range(job_at + 1, first_key) if re.fullmatch("[0-9]{1,5}", parts[i])]
    if not numbers:  # `metrics.scope.operator` leaves the subtask out.
        return ("", ".".join(head), 0, tuple(parts[first_key:])) if parts[first_key:] else None
    at = numbers[-1 if first_key < len(parts) else 0]
    names = parts[job_at + 1 : at]
    start = next((i for i, name in enumerate(names) if name.startswith(("Source:", "Sink:"))), 0)
    return parts[job_at], ".".join(names[start:]), int(parts[at]), tuple(parts[at + 1 :])


def _dotted_labels(parts: Sequence[str]) -> Labels:
    starts = [0]
    for index, part in enumerate(parts):
        if part in NODE_KEYS and index > starts[-1] + 1 and index + 1 < len(parts):
            starts.append(index)
    labels: list[tuple[str, str]] = []
    for start, end in pairwise([*starts, len(parts)]):
        run = parts[start:end]
        if len(run) % 2:  # The value has a dot.
            labels.append((run[0], ".".join(run[1:])))
        else:
            labels += paired(run)
    return tuple(labels)


def paired(parts: Sequence[str]) -> Labels:
    return tuple(zip(parts[::2], parts[1::2], strict=True))


def subjects(
    scopes: Mapping[Scope, dict[str, float]],
    origin: str,
    labels_of: Callable[[Sequence[str]], Labels] = _dotted_labels,
    job_id: str = "",
) -> Metrics:
    """Keep Flink's own scopes and InLong's nodes; a node's tables and topics are not nodes."""
    nodes = {scope for scope, metrics in scopes.items() if scope[3] and _is_node(scope[3], metrics)}
    found: Metrics = {}
    for scope, metrics in scopes.items():
        job, operator, subtask, below = scope
        if not below:
            if job or operator:
                found[Subject(job, operator, subtask, (), job_id)] = metrics
        elif scope in nodes and (
            not ONLY_NODES_HAVE.isdisjoint(metrics)
            or not any(
                (job, operator, subtask, below[:depth]) in nodes and below[depth] not in NODE_KEYS
                for depth in range(1, len(below))
            )
        ):
            subject = Subject(job, operator, subtask, labels_of(below), job_id)
            found[_placed(subject, origin)] = metrics
    return found


def _is_node(keys: Sequence[str], metrics: Mapping[str, float]) -> bool:
    if not ONLY_INLONG_HAS.isdisjoint(metrics):
        return True
    counts_records = catalog.RECORDS_IN.name in metrics or catalog.RECORDS_OUT.name in metrics
    return counts_records and any(key in NODE_KEYS for key in keys)


def _placed(subject: Subject, origin: str) -> Subject:
    """Outside of Flink, a connector tells its subtask with a group `subtask`."""
    own = dict(subject.labels).get("subtask", "")
    if own.isdecimal() and len(subject.labels) > 1:
        labels = tuple(pair for pair in subject.labels if pair[0] != "subtask")
        return subject._replace(subtask=int(own), labels=labels, origin=origin)
    return subject if subject.job else subject._replace(origin=origin)
