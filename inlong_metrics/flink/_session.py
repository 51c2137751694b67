"""One subtask's talk with its companion: it answers checkpoint events, and sends values."""

import json
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

from .._connector.base import ExactlyMetric
from .._connector.state import MetricState, common_part, merged
from .._core.groups import MetricRegistry
from .._core.reading import Kind
from .._core.version import VERSION
from ._changes import Changes
from ._connection import Connection, Message
from ._relay import Abilities, Counts, Times

_SEND_SECONDS = 1.2  # Just over the time between two counts, each of which sends at once.
_COMMIT_SECONDS = 60
_CHANGES_PER_FRAME = 1000
_DONE = Message("done")
_WITHOUT_REPLY = ("counts", "dirty")


class Session:
    """It lasts until the companion closes, since Flink does not always close a Python function.

    `flush` is the user's `snapshot_state`. It runs on this session's checkpoint thread, while the
    task's own thread waits in the companion, so that no record is in progress.
    """

    def __init__(
        self,
        registry: MetricRegistry,
        metric: ExactlyMetric,
        flush: Callable[[int], object] | None,
        abilities: Abilities | None = None,
    ) -> None:
        """With `abilities`, the counts are those of a Java connector."""
        self._registry = registry
        self._metric = metric
        self._flush = flush
        self._handlers: dict[str, Callable[[Message], Message | None]] = {
            "open": self._open,
            "snapshot": self._snapshot,
            "complete": self._complete,
            "abort": self._abort,
            "finish": self._finish,
            "counts": self._count,
        }
        self._times = Times(metric.node)
        self._counts = None if abilities is None else Counts(metric.node, abilities)
        if self._counts is not None:
            keep = self._counts.keep
            self._handlers["dirty"] = lambda event: keep(event.fields)
        self._unreported_failure: Message | None = None
        self._changes = Changes()
        self._opened, self._send_now = threading.Event(), threading.Event()
        self._last_barrier = 0
        self._commit_due: float | None = None
        self._input_ended = self._closed = self._proxy_gave_no_answer = False
        metric.node.closed_by_flink = True

    def start(self, events: Connection, values: Connection) -> None:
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
            reply = self._failure()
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
        return reply._replace(fields=self._totals()) if self._input_ended else reply

    def current_values(self) -> list[Message]:
        """Return what has changed since the last call. Without checkpoints, also commit audit."""
        if self._unreported_failure is not None:
            return [self._unreported_failure]
        now = self._registry.clock.monotonic()
        if self._commit_due is not None and now >= self._commit_due:
            self._commit_due = now + _COMMIT_SECONDS
            self._metric.commit_audit()
        changes = self._changes.since_last(self._registry.read())
        return [
            Message("values", {"changes": changes[first : first + _CHANGES_PER_FRAME]})
            for first in range(0, len(changes), _CHANGES_PER_FRAME)
        ]

    def deliver_audit(self) -> None:
        """Wait for the proxy, but not twice for one that is down."""
        if not self._proxy_gave_no_answer:
            self._proxy_gave_no_answer = not self._metric.flush_audit()

    def close(self) -> None:
        self.deliver_audit()
        self._metric.node.close(timeout=0)
        self._registry.close()

    # The events

    def _open(self, event: Message) -> None:
        node = self._metric.node
        if state := merged(map(MetricState.from_json, event.states)):
            node.restore(state)
        errors = node.checkpoints.errors
        errors.restored = max(errors.restored, event.fields["snapshotErrors"])
        # State cannot count restarts: a job that fails before each checkpoint restores the same.
        node.checkpoints.restarts = event.fields["attempt"]
        if not event.fields["checkpointing"]:
            self._commit_due = self._registry.clock.monotonic() + _COMMIT_SECONDS
        self._opened.set()

    def _snapshot(self, event: Message) -> Message:
        checkpoint_id = self._last_barrier = event.fields["id"]
        with self._metric.snapshot(checkpoint_id):
            if self._flush is not None and not self._input_ended:
                self._flush(checkpoint_id)
            state = self._metric.state()
        common = common_part(state) or MetricState()
        return _DONE._replace(states=[state.to_json(), common.to_json()])

    def _complete(self, event: Message) -> None:
        self._metric.notify_checkpoint_complete(event.fields["id"])
        if self._input_ended:
            self.deliver_audit()

    def _abort(self, event: Message) -> None:
        checkpoint_id = event.fields["id"]
        # One may expire before its barrier gets here. Flink counts that as failed, and so do we.
        early = checkpoint_id > self._last_barrier
        self._last_barrier = max(checkpoint_id, self._last_barrier)
        self._metric.node.checkpoints.abort(checkpoint_id, even_if_unknown=early)

    def _finish(self, event: Message) -> None:
        self._input_ended = True
        if self._flush is not None:
            self._flush(self._last_barrier + 1)
        if not event.fields["checkpointFollows"]:
            self._metric.commit_audit()
            self.deliver_audit()

    def _count(self, event: Message) -> None:
        self._times.update(event.fields)
        if self._counts is not None:
            self._counts.add(event.fields)
        self._send_now.set()

    def _totals(self) -> dict[str, str]:
        option = self._metric.option
        if option is None or not option.labels:
            return {}
        counters = self._metric.node.totals.values([Kind.COUNTER])
        return {"totals": json.dumps({"labels": dict(option.labels), "counters": counters})}

    def _failure(self) -> Message:
        errors = self._metric.node.checkpoints.errors.count
        return Message("failed", {"reason": traceback.format_exc(), "snapshotErrors": errors})

    # The two threads

    def _answer_events(self, events: Connection, values: Connection) -> None:
        try:
            while (event := events.receive()) is not None:
                if (reply := self.answer(event)) is not None:
                    events.send(reply)
                if self._input_ended:
                    self._send_now.set()
        except Exception:
            with suppress(OSError):
                events.send(self._failure())
        finally:
            self._closed = True
            self._opened.set()
            self._send_now.set()
            events.close()
            values.close()
            self.close()

    def _send_values(self, values: Connection) -> None:
        self._opened.wait()  # Until then, totals lack their restored part.
        try:
            while not self._closed:
                cpu = time.thread_time()
                for message in self.current_values():
                    values.send(message)
                # With very many series, sending slows down before it takes a tenth of the time.
                time.sleep(9 * (time.thread_time() - cpu))
                self._send_now.wait(_SEND_SECONDS)
                self._send_now.clear()
        except BaseException:
            with suppress(OSError):  # If the companion has closed, there is nobody to tell.
                values.send(self._failure())
