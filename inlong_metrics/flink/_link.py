"""One subtask's side of the companion: it answers checkpoint events, and publishes values."""

import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._connector.node import ExactlyMetric
from .._connector.state import MetricState
from .._core.registry import MetricRegistry
from ._channel import Channel
from ._publishing import Changes

_PUBLISH_SECONDS = 1
_COMMIT_SECONDS = 60
_LINES_PER_FRAME = 1000


class Link:
    """Lives until the companion closes. Flink does not always close a Python function.

    `flush` is the user's `snapshot_state`. It runs on this link's checkpoint thread, while the
    task's own thread waits in the companion, so that no record is in progress.
    """

    def __init__(
        self,
        context: Any,
        uid: str,
        registry: MetricRegistry,
        metric: ExactlyMetric,
        flush: Callable[[int], object] | None,
    ) -> None:
        self._registry = registry
        self._metric = metric
        self._flush = flush
        self._control, self._values = Channel(context, uid), Channel(context, uid)
        self._publish_now = threading.Event()
        self._last_barrier = 0
        self._checkpointing = True
        self._input_ended = self._closed = self._proxy_gave_no_answer = False
        metric._close_is_managed = True
        threading.Thread(target=self._answer, name="inlong-metrics-checkpoint", daemon=True).start()

    def deliver_audit(self) -> None:
        """Wait for the proxy, but not twice for one that is down."""
        if not self._proxy_gave_no_answer:
            self._proxy_gave_no_answer = not self._metric.flush_audit()

    def _answer(self) -> None:
        try:
            with suppress(OSError):
                while (request := self._control.receive()) is not None:
                    self._control.send(self._reply_to(request))
                    if self._input_ended:
                        self._publish_now.set()
        finally:
            self._closed = True
            self._publish_now.set()
            self._control.close()
            self._values.close()
            self.deliver_audit()
            self._metric._close_is_managed = False
            self._metric.close(timeout=0)
            self._registry.close()

    def _reply_to(self, request: str) -> str:
        head, *saved = request.split("\n")
        event, argument, *more = head.split()
        try:
            if event == "open":
                self._open(int(argument), more[0] == "true", int(more[1]), saved)
            elif event == "snapshot":
                return self._snapshot(int(argument))
            elif event == "complete":
                self._complete(int(argument))
            elif event == "abort":
                self._abort(int(argument))
            else:
                self._finish(last_checkpoint_follows=argument == "true")
        except BaseException:
            return f"!{self._metric._checkpoints.errors.count} {traceback.format_exc()}"
        return ""

    def _open(
        self, attempt: int, checkpointing: bool, snapshot_errors: int, saved: list[str]
    ) -> None:
        (state,) = MetricState.redistribute([*map(MetricState.from_json, saved)], 1)
        if state is not None and self._metric.option is not None:
            self._metric._restore(state)
        # A failed snapshot ends its attempt, so no checkpoint has that count; the companion does.
        errors = self._metric._checkpoints.errors
        errors._restored = max(errors._restored, snapshot_errors)
        # A job that fails before each next checkpoint restores the same state every time.
        self._metric._restarts = attempt
        self._checkpointing = checkpointing
        threading.Thread(target=self._publish, name="inlong-metrics-publish", daemon=True).start()

    def _snapshot(self, checkpoint_id: int) -> str:
        self._last_barrier = checkpoint_id
        with self._metric.snapshot(checkpoint_id):
            if self._flush is not None and not self._input_ended:
                self._flush(checkpoint_id)
            # With metrics off, an empty reply leaves the saved totals as they are.
            return self._metric.state().to_json() if self._metric.option else ""

    def _complete(self, checkpoint_id: int) -> None:
        self._metric.notify_checkpoint_complete(checkpoint_id)
        if self._input_ended:
            self.deliver_audit()

    def _abort(self, checkpoint_id: int) -> None:
        if checkpoint_id > self._last_barrier:
            # It expired before its barrier got here. Flink counts it as failed, and so do we.
            self._last_barrier = checkpoint_id
            self._metric._checkpoints.begin(checkpoint_id)
        self._metric.notify_checkpoint_aborted(checkpoint_id)

    def _finish(self, last_checkpoint_follows: bool) -> None:
        self._input_ended = True
        if self._flush is not None:
            self._flush(self._last_barrier + 1)
        if not last_checkpoint_follows:
            self._metric.commit_audit()
            self.deliver_audit()

    def _publish(self) -> None:
        changes = Changes()
        commit_due = time.monotonic() + _COMMIT_SECONDS
        with suppress(OSError):
            while not self._closed:
                start, cpu = time.monotonic(), time.thread_time()
                lines = changes.lines(self._registry.read())
                for first in range(0, len(lines), _LINES_PER_FRAME):
                    self._values.send("\n".join(lines[first : first + _LINES_PER_FRAME]))
                if not self._checkpointing and start >= commit_due:
                    commit_due = start + _COMMIT_SECONDS
                    self._metric.commit_audit()
                # With very many series, publishing slows down before it takes a tenth of the time.
                time.sleep(9 * (time.thread_time() - cpu))
                self._publish_now.wait(_PUBLISH_SECONDS)
                self._publish_now.clear()
