"""One subtask's talk with Java: it answers checkpoint events, and sends values."""

import json
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from .._connector import catalog
from .._connector.base import ExactlyMetric
from .._connector.node import Node
from .._connector.state import MetricState, common_part, merged
from .._core.groups import MetricRegistry
from .._core.reading import Kind
from .._core.version import VERSION
from ._changes import Changes, filters_labels
from ._connection import Connection, Message
from ._flush import run_flush
from ._relay import Abilities, Counts, Times

STAGE = ""
"""The name of a stage's own node. Any other is named by its role and labels."""

_SEND_SECONDS = 1.2  # Just over the time between two counts, each of which sends at once.
_COMMIT_SECONDS = 60
_STUCK_SECONDS = 60  # Past the checkpoint timeout.
_CHANGES_PER_FRAME = 1000
_DONE = Message("done")
_NO_CHANGES = Message("values", {"changes": []})
_WITHOUT_REPLY = ("counts", "dirty", "writing")

running: dict[str, "Session"] = {}
"""The connected sessions of this process, by key."""


class Session:
    """The nodes of one stage, or those of all other functions in one operator.

    It lasts until Java closes it, since Flink does not always close a Python function. The task
    waits for each answer, so no record is in progress meanwhile.
    """

    def __init__(self, registry: MetricRegistry | None = None) -> None:
        self.registry = registry or MetricRegistry()
        self.metrics: dict[str, ExactlyMetric] = {}
        self.opened = threading.Event()
        self._handlers: dict[str, Callable[[Message], Message | None]] = {
            "open": self._open,
            "snapshot": self._snapshot,
            "expired": self._expired,
            "complete": self._complete,
            "abort": self._abort,
            "finish": self._finish,
            "close": self._close,
        }
        self._flushes: dict[int, tuple[Any, set[str]]] = {}
        self._unclaimed: dict[str, MetricState] = {}
        self._unreported_failure: Message | None = None
        self._changes = Changes()
        self._send_now = threading.Event()
        self._key = ""
        self._last_barrier = 0
        self._flush_seconds = 0.0
        self._flush_due: float | None = None
        self._commit_due: float | None = None
        self._input_ended = self._closed = self._proxy_gave_no_answer = False

    def add(self, name: str, metric: ExactlyMetric) -> None:
        """Follow a node that was made in `registry`."""
        self.metrics[name] = metric
        metric.node.closed_by_flink = True

    def add_stage(self, metric: ExactlyMetric, abilities: Abilities | None = None) -> None:
        """Follow the node that a companion reports for. With `abilities`, Java counts for it."""
        self.add(STAGE, metric)
        times = Times(metric.node)
        counts = None if abilities is None else Counts(metric.node, abilities)

        def count(event: Message) -> None:
            times.update(event.fields)
            if counts is not None:
                counts.add(event.fields)
            self._send_now.set()

        self._handlers["counts"] = count
        if counts is not None:
            self._handlers["dirty"] = lambda event: counts.keep(event.fields)
            self._handlers["writing"] = lambda event: metric.node.calls.report(event.fields["ms"])

    def add_flush(self, function: Any, *names: str) -> None:
        """Run a function's `snapshot_state` at each barrier. Its failures count for these nodes."""
        self._flushes.setdefault(id(function), (function, set()))[1].update(names)

    def connect(self, address: str, stage: str | None = None, origin: str | None = None) -> None:
        """`origin` is the same for all copies of one stage."""
        key = address if stage is None else uuid.uuid4().hex
        self.start(
            *(Connection.to_host(address, key=key, stage=stage, origin=origin) for _ in range(2)),
            key=key,
        )

    def start(self, events: Connection, values: Connection, *, key: str = "") -> None:
        self._key = key
        running[key] = self
        for name, work, connections in (
            ("checkpoint", self._answer_events, (events, values)),
            ("publish", self._send_values, (values,)),
        ):
            name = f"inlong-metrics-{name}"
            threading.Thread(target=work, args=connections, name=name, daemon=True).start()

    def answer(self, event: Message) -> Message | None:
        """Handle one event, and return its reply if it has one.

        Whatever goes wrong fails the task. If that event has no reply, the next values and every
        later reply say so, which keeps any checkpoint from completing without the lost counts.
        """
        try:
            reply = self._unreported_failure or self.handle(event)
        except BaseException:
            reply = self._failure(traceback.format_exc())
        if self._input_ended:
            self._send_now.set()
        if event.type not in _WITHOUT_REPLY:
            return reply
        if reply.type == "failed":
            self._unreported_failure = reply
            self._send_now.set()
        return None

    def handle(self, event: Message) -> Message:
        """Return the reply to one event, or raise."""
        if event.version != VERSION:
            raise ValueError(f"a frame of inlong-metrics {event.version} came to {VERSION}")
        if event.type not in self._handlers:
            raise ValueError(f"the event {event.type!r} is not known")
        reply = self._handlers[event.type](event) or _DONE
        return reply._replace(fields={"totals": self._totals()}) if self._input_ended else reply

    def current_values(self) -> list[Message]:
        """Return what has changed since the last call. Without checkpoints, also commit audit."""
        if self._unreported_failure is not None:
            return [self._unreported_failure]
        now, flush_due = self.registry.clock.monotonic(), self._flush_due
        if flush_due is not None and now >= flush_due:
            return [self._failure(f"snapshot_state has run for over {self._flush_seconds:.0f} s")]
        if self._commit_due is not None and now >= self._commit_due:
            self._commit_due = now + _COMMIT_SECONDS
            self._commit_audit()
        changes = self._changes.since_last(self.registry.read())
        return [
            Message("values", {"changes": changes[first : first + _CHANGES_PER_FRAME]})
            for first in range(0, len(changes), _CHANGES_PER_FRAME)
        ]

    def snapshot_errors(self) -> dict[str, int]:
        return {name: metric.node.checkpoints.errors.count for name, metric in self.metrics.items()}

    def close(self) -> None:
        running.pop(self._key, None)
        self._deliver_audit()
        for node in self._nodes():
            node.close(timeout=0)
        self.registry.close()

    # The events

    def _open(self, event: Message) -> None:
        fields = event.fields
        if fields.get("twin"):
            self._stop_counting()
        self._unclaimed = _read_states(event.states)
        for name, metric in self.metrics.items():
            if name in self._unclaimed:
                metric.node.restore(self._unclaimed.pop(name))
            checkpoints = metric.node.checkpoints
            errors = (fields["snapshotErrors"] or {}).get(name, 0)
            checkpoints.errors.restored = max(checkpoints.errors.restored, errors)
            # State cannot count these: a job that fails before each checkpoint restores the same.
            checkpoints.restarts = fields["attempt"]
            _describe_job(metric.node, fields)
        if not fields["checkpointing"]:
            self._commit_due = self.registry.clock.monotonic() + _COMMIT_SECONDS
        self._flush_seconds = fields["checkpointTimeout"] / 1000 + _STUCK_SECONDS
        self._changes = Changes(filters_labels(fields["reporters"]))
        self.opened.set()

    def _snapshot(self, event: Message) -> Message:
        checkpoint_id = self._last_barrier = event.fields["id"]
        for node in self._nodes():
            node.checkpoints.begin(checkpoint_id)
        if not self._input_ended:
            self._flush(checkpoint_id)
        # The state of a node that this run lacks is kept, for a run that has it again.
        states = self._unclaimed | {name: metric.state() for name, metric in self.metrics.items()}
        for node in self._nodes():
            node.checkpoints.end(checkpoint_id)
        common = {name: common_part(state) or MetricState() for name, state in states.items()}
        return _DONE._replace(states=[_write_states(states), _write_states(common)])

    def _expired(self, event: Message) -> None:
        for name in {name for _, names in self._flushes.values() for name in names}:
            self.metrics[name].node.checkpoints.fail(event.fields["id"])
        raise TimeoutError(f"checkpoint {event.fields['id']} expired during its snapshot")

    def _complete(self, event: Message) -> None:
        for node in self._nodes():
            node.checkpoints.complete(event.fields["id"])
        self._send_now.set()  # So that all nodes show the totals of the same checkpoint.
        if self._input_ended:
            self._deliver_audit()

    def _abort(self, event: Message) -> None:
        checkpoint_id = event.fields["id"]
        # One may expire before its barrier gets here. Flink counts that as failed, and so do we.
        early = checkpoint_id > self._last_barrier
        self._last_barrier = max(checkpoint_id, self._last_barrier)
        for node in self._nodes():
            node.checkpoints.abort(checkpoint_id, even_if_unknown=early)

    def _finish(self, event: Message) -> None:
        self._input_ended = True
        self._flush(self._last_barrier + 1)
        for node in self._nodes():
            node.dirty.flush()
            node.flag(catalog.HAS_ENDED)
        if not event.fields["checkpointFollows"]:
            self._commit_audit()
            self._deliver_audit()

    def _close(self, event: Message) -> None:
        self._deliver_audit()
        for node in self._nodes():
            node.dirty.close(None)

    def _flush(self, checkpoint_id: int) -> None:
        for function, names in self._flushes.values():
            self._flush_due = self.registry.clock.monotonic() + self._flush_seconds
            try:
                run_flush(function, checkpoint_id)
            except BaseException:
                for name in names:
                    self.metrics[name].node.checkpoints.fail(checkpoint_id)
                raise
            finally:
                self._flush_due = None

    def _stop_counting(self) -> None:
        for node in self._nodes():
            node.close(timeout=0)
        self.metrics = {}
        self._flushes = {key: (function, set()) for key, (function, _) in self._flushes.items()}

    def _commit_audit(self) -> None:
        for metric in self.metrics.values():
            metric.commit_audit()

    def _deliver_audit(self) -> None:
        """Wait for the proxy, but not twice for one that is down."""
        if not self._proxy_gave_no_answer:
            self._proxy_gave_no_answer = not all(node.audit.flush(None) for node in self._nodes())

    def _nodes(self) -> Iterator[Node]:
        return (metric.node for metric in self.metrics.values())

    def _totals(self) -> str:
        nodes = [
            {"labels": dict(option.labels), "counters": metric.node.totals.values([Kind.COUNTER])}
            for metric in self.metrics.values()
            if (option := metric.option) and option.labels
        ]
        return json.dumps(nodes)

    def _failure(self, reason: str) -> Message:
        return Message("failed", {"reason": reason, "snapshotErrors": self.snapshot_errors()})

    # The two threads

    def _answer_events(self, events: Connection, values: Connection) -> None:
        try:
            while (event := events.receive()) is not None:
                if (reply := self.answer(event)) is not None:
                    events.send(reply)
        except Exception:
            with suppress(OSError):
                events.send(self._failure(traceback.format_exc()))
        finally:
            self._closed = True
            self.opened.set()
            self._send_now.set()
            events.close()
            values.close()
            self.close()

    def _send_values(self, values: Connection) -> None:
        self.opened.wait()  # Until then, totals lack their restored part.
        try:
            while not self._closed:
                cpu = time.thread_time()
                for message in self.current_values() or [_NO_CHANGES]:
                    values.send(message)
                # With very many series, sending slows down before it takes a tenth of the time.
                time.sleep(9 * (time.thread_time() - cpu))
                self._send_now.wait(_SEND_SECONDS)
                self._send_now.clear()
        except BaseException:
            with suppress(OSError):  # If Java has closed, there is nobody to tell.
                values.send(self._failure(traceback.format_exc()))


def answer_here(key: str, frame: str) -> str:
    """Answer an event on the calling thread. In thread mode, Java calls this from the task's."""
    reply = running[key].answer(Message.from_frame(frame))
    assert reply is not None
    return reply.to_frame()


def _describe_job(node: Node, fields: Mapping[str, Any]) -> None:
    node.checkpoints.totals.is_meaningful = fields.get("aligned", True)
    if interval := fields.get("checkpointInterval"):
        node.checkpoints.wait.expect_every(interval / 1000)
    for spec, name in ((catalog.SUBTASKS, "subtasks"), (catalog.IS_BOUNDED, "bounded")):
        if fields.get(name):
            node.flag(spec, int(fields[name]))


def _write_states(states: Mapping[str, MetricState]) -> str:
    """A stage's node alone is saved as its plain state."""
    if states.keys() == {STAGE}:
        return states[STAGE].to_json()
    return json.dumps({"nodes": {name: state.to_json() for name, state in states.items()}})


def _read_states(documents: Sequence[str]) -> dict[str, MetricState]:
    found: dict[str, list[MetricState]] = {}
    for document in documents:
        several = document.startswith('{"nodes"')
        for name, text in (json.loads(document)["nodes"] if several else {STAGE: document}).items():
            found.setdefault(name, []).append(MetricState.from_json(text))
    return {name: merged(states) or MetricState() for name, states in found.items()}
