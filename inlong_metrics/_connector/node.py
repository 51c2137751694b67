"""What sources and sinks have in common."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from .._core import checks
from .._core.errors import MetricConfigError
from .._core.group import MetricGroup, Status
from .._core.histograms import Timer
from .._core.instruments import Counter
from .._core.registry import MetricRegistry
from .._core.samples import Path
from . import hooks, totals
from .checkpoints import Checkpoints, checked_id
from .dirty.record import DirtySink, DirtyType
from .dirty.side_output import SideOutput, check_destination
from .flow import Flow
from .hooks import F
from .options import LABELS_KEY, MetricOption, RegisteredMetric
from .publisher import Publisher
from .sizes import estimate_size
from .state import MetricState

if TYPE_CHECKING:
    from .audit.packets import Packet

NodeT = TypeVar("NodeT", bound="ExactlyMetric")


class ExactlyMetric(Flow):
    """A source or sink. With `option=None` every method works, and nothing is reported."""

    _WAY: ClassVar[str]
    _HOOK: ClassVar[str]
    _DEFAULT_AUDIT_ID: ClassVar[int]
    _IS_SINK: ClassVar[bool] = False

    # Slots keep the recording methods fast; a dict this large would lose CPython's inline caches.
    __slots__ = ("_successes", "_errors", "_created", "_snapshot_errors", "_completed", "__dict__")

    def __init__(
        self,
        option: MetricOption | None,
        group: MetricGroup,
        state: MetricState | None = None,
        *,
        dirty_sink: DirtySink | None = None,
    ) -> None:
        _check_types(option, group, state)
        self.option = option
        dirty = option.dirty if option else None
        check_destination(dirty, dirty_sink is not None)
        clock = group._registry.clock
        self._skips_dirty = dirty is not None and dirty.ignore
        self._side_output = (
            SideOutput(dirty, dirty_sink, clock.wall) if dirty and dirty.side_output else None
        )
        self.group = _open_group(option, group)
        """For metrics of your own. Its counters are part of `state()`."""
        mode = option.registered_metric if option and self._IS_SINK else RegisteredMetric.ALL
        self._publish = Publisher(self.group, mode)
        # In PyFlink a function closes before its last checkpoint, so the companion does this.
        self._closed = self._close_is_managed = False
        try:
            super().__init__(self._publish, self._WAY, f"{self._HOOK}Time")
            self._register()
            if option is not None:
                self.group._registry._follow(self)
                if state is not None:
                    self._restore(state)
        except BaseException:
            self._release_group()
            raise

    def _register(self) -> None:
        publish, hook = self._publish, self._HOOK.title()
        self._successes = publish.fed_counter(f"num{hook}Success", self._timer.calls)._cell
        self._error_counter = publish.counter(f"num{hook}Error")
        self._errors = self._error_counter._cell
        publish.gauge(f"{self._HOOK}TimeLag", self._timer.last)
        self._dirty_records = publish.counter("dirtyRecordsOut")._cell
        self._dirty_bytes = publish.counter("dirtyBytesOut")._cell
        if self._side_output is not None:
            self._side_output_errors = publish.counter("dirtySideOutputErrors")
        checkpoints = self._checkpoints = Checkpoints(publish, self._monotonic)
        self._created, self._completed = checkpoints.created._cell, checkpoints.completed._cell
        self._snapshot_errors = checkpoints.errors._cell
        self._busy_timers = {self._timer.spec.name: self._timer}
        publish.gauge("busyTimeMsPerSecond", self._busy_ms)
        publish.gauge("numRestarts", lambda: self._restarts)
        publish.gauge("startTimestampMs", lambda: int(self.group._start_time * 1000))
        self._start_node()
        if self.option is not None and self.option.audit is not None:
            from .audit.audit import Audit

            audit = self._audit = Audit(
                self.option.audit, self.group._registry.clock, publish.counter
            )
            self._minutes = audit.channel(
                self.option.audit.ids or (self._DEFAULT_AUDIT_ID,)
            ).minutes
            publish.gauge("auditBacklogRows", audit.backlog)

    def _start_node(self) -> None:
        self._restarts = 0
        self._snapshot_in_progress: int | None = None
        self._phases: dict[str, int] = {}
        # Restored with audit switched off, and kept for when it is on again.
        self._idle_packets: tuple[Packet, ...] = ()

    def _reset(self) -> None:
        super()._reset()
        self._start_node()

    def _after_fork(self) -> None:
        self._reset()
        self._checkpoints._reset()
        for instrument in self._publish.unregistered.values():
            instrument._reset()
        if self._audit is not None:
            self._audit._reset()

    def __enter__(self: NodeT) -> NodeT:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Hooks

    def wrap_transform(self, fn: F) -> F:
        """Time each call of `fn` as processingLatency, and count those that raise."""
        if self.option is None:
            return fn
        errors = self._publish.counter("numTransformError")
        lane = self._busy_timer("processingLatency").lanes[1]
        return hooks.timed(fn, self._monotonic, lane, self._on_error(errors, DirtyType.UNDEFINED))

    def _busy_timer(self, name: str) -> Timer:
        timer = self._publish.timer(name)
        self._busy_timers = {**self._busy_timers, name: timer}
        return timer

    def _busy_ms(self) -> float:
        timers = self._busy_timers.values()
        return min(1000.0, sum(timer.busy_ms_per_second() for timer in timers))

    def _on_error(
        self, errors: Counter, kind: DirtyType | None, size: Callable[[Any], int] = estimate_size
    ) -> Callable[[Any, Exception], bool]:
        """Return what a wrapper calls on an error. With no `kind`, the record is never skipped."""
        cell = errors._cell

        def failed(record: Any, error: Exception) -> bool:
            cell.value += 1
            if kind is None or not self._skips_dirty or isinstance(error, MemoryError):
                return False
            self.invoke_dirty(1, size(record))
            self._keep_dirty(record, error, kind, {})
            return True

        return failed

    def _inc_success(self) -> None:
        """Count a call that returned, for a hook that is not wrapped."""
        self._successes.value += 1

    def _inc_error(self) -> None:
        """Count a call that raised, for a hook that is not wrapped."""
        self._errors.value += 1

    def _record_delay(self, ms: float) -> None:
        """Note a call's duration in milliseconds, for a hook that is not wrapped."""
        self._timer.record(ms)

    # Dirty data

    def invoke_dirty(self, rows: int, size: int) -> None:
        """Count `rows` dirty records of `size` bytes in all."""
        if type(rows) is not int or type(size) is not int or rows < 0 or size < 0:
            rows, size = checks.amount(rows, "rows"), checks.amount(size, "size")
        self._dirty_records.value += rows
        self._dirty_bytes.value += size

    def invoke_dirty_with_estimate(self, obj: object) -> None:
        self.invoke_dirty(1, estimate_size(obj))

    def report_dirty(
        self, record: object, error: object = None, type: DirtyType = DirtyType.UNDEFINED
    ) -> None:
        """Count a record that you set aside yourself, and give it to the side output, if any."""
        kind = DirtyType(type)
        self.invoke_dirty_with_estimate(record)
        self._keep_dirty(record, error, kind, {})

    def _keep_dirty(
        self, record: object, error: object, kind: DirtyType, table: Mapping[str, str]
    ) -> None:
        if self._side_output is not None:
            self._side_output.write(record, kind, error, table, self._side_output_errors.inc)

    # Checkpoints

    @contextmanager
    def snapshot(self, checkpoint_id: int) -> Iterator[None]:
        """Enclose the taking of a snapshot. Call `state()` inside, to save it with your own."""
        checkpoint_id = checked_id(checkpoint_id)
        self._checkpoints.begin(checkpoint_id)
        self._snapshot_in_progress = checkpoint_id
        self._barrier()
        try:
            yield
        except BaseException:
            self._checkpoints.fail(checkpoint_id)
            raise
        else:
            self._created.value += 1
            if self._IS_SINK:
                self._barrier()  # What a sink flushes in its snapshot belongs to that checkpoint.
        finally:
            self._snapshot_in_progress = None

    def wrap_snapshot(self, fn: F) -> F:
        """Run each call of `fn` inside `snapshot`. Its first argument is the checkpoint id."""
        return fn if self.option is None else hooks.inside(fn, self.snapshot)

    def notify_checkpoint_complete(self, checkpoint_id: int, size: int | None = None) -> None:
        """Count a completion and release audit counts. `size` is the checkpoint's, in bytes."""
        checkpoint_id = checked_id(checkpoint_id)
        size = None if size is None else checks.amount(size, "size")
        if self._checkpoints.complete(checkpoint_id) and size is not None:
            self._publish.gauge("lastCheckpointSize").set(size)
        if self._audit is not None:
            self._audit.release(checkpoint_id)

    def notify_checkpoint_aborted(self, checkpoint_id: int) -> None:
        """Count an abort. Its audit counts go with the next checkpoint that completes."""
        self._checkpoints.abort(checked_id(checkpoint_id))

    def inc_num_snapshot_create(self) -> None:
        self._created.value += 1

    def inc_num_snapshot_error(self) -> None:
        self._snapshot_errors.value += 1

    def inc_num_snapshot_complete(self) -> None:
        self._completed.value += 1

    inc_num_completed_snapshots = inc_num_snapshot_complete

    def record_snapshot_to_checkpoint_delay(self, ms: float) -> None:
        self._checkpoints.timer.record(ms)

    def _barrier(self) -> None:
        if self._audit is not None and self._snapshot_in_progress is not None:
            self._audit.barrier(self._snapshot_in_progress)

    # Audit

    def commit_audit(self) -> None:
        """Release all audit counts so far. This is for connectors that have no checkpoints."""
        if self._audit is not None:
            self._audit.commit()

    def flush_audit(self, timeout: float | None = None) -> bool:
        """Wait up to `timeout` seconds for released counts to be delivered. Tell if they were."""
        return self._audit is None or self._audit.flush(timeout)

    # Reading, saving and closing

    def values(self) -> dict[str, float]:
        """Return counters, gauges and rates by name. A subgroup's names start with its path."""
        return totals.values(self.group)

    def state(self) -> MetricState:
        """Return what to save with a checkpoint."""
        if self.option is None:
            return MetricState()
        counts = totals.collect(self.group, self._publish.unregistered.values())
        if self._snapshot_in_progress is not None:
            # If this state is ever restored, its own checkpoint was created and did complete.
            own = counts.setdefault((), {})
            for name in ("numSnapshotCreate", "numCompletedSnapshots"):
                own[name] = own.get(name, 0) + 1
        self._barrier()
        packets = self._idle_packets if self._audit is None else self._audit.packets()
        return MetricState(counts, dict(self._phases), self._restarts, packets)

    def _restore(self, state: MetricState) -> None:
        for path, counts in state.totals.items():
            totals.restore(self._publisher_at(path, counts), counts)
        self._restarts = state.restarts + 1
        self._phases.update(state.phases)
        if self._audit is None:
            self._idle_packets = state.audit
        else:
            self._audit.restore(state.audit)

    def _publisher_at(self, path: Path, counts: Mapping[str, int]) -> Publisher:
        """Open the group at `path` again, for a restore."""
        return Publisher(self.group._descend(path)) if path else self._publish

    def close(self, timeout: float | None = None) -> None:
        """Deliver released audit counts, then remove the series and free the labels.

        Delivery is retried for `timeout` seconds, by default `metrics.audit.close.timeout` (10).
        `values()` and `state()` still work afterwards.
        """
        if not self._closed and not self._close_is_managed:
            self._closed = True
            if self._audit is not None:
                self._audit.close(timeout)
            self._release_group()

    def _release_group(self) -> None:
        self.group._registry._unfollow(self)
        self.group.close()


def _check_types(option: object, group: object, state: object) -> None:
    if option is not None and not isinstance(option, MetricOption):
        raise TypeError("option must be a MetricOption or None; see MetricOption.from_options")
    if not isinstance(group, MetricGroup):
        raise TypeError("group must be a MetricRegistry or one of its groups")
    if state is not None and not isinstance(state, MetricState):
        raise TypeError("state must be a MetricState or None; see MetricState.from_json")


def _open_group(option: MetricOption | None, parent: MetricGroup) -> MetricGroup:
    if option is None:
        return MetricGroup(parent._registry, status=Status.CLOSED)
    labels = option.labels
    if not labels:
        # Dirty records are still skipped and counted, in a registry that nothing reports.
        parent, labels = MetricRegistry(clock=parent._registry.clock), {"nodeId": ""}
    group = parent._open_node(labels)
    if group is None:
        raise MetricConfigError(
            f"{LABELS_KEY}: an open source or sink already has the labels {dict(labels)}; "
            "give each its own nodeId, or close the other first"
        )
    return group
