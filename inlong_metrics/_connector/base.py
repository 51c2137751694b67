"""The methods that sources and sinks have in common, as users see them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar, TypeVar

from .._core import checks
from .._core.groups import MetricGroup, group_of
from . import catalog
from .dirty_record import DirtySink, DirtyType
from .hooks.probes import SnapshotProbe, TransformProbe
from .hooks.wrappers import F, wrap
from .node import open_node
from .options import MetricOption
from .parts.checkpoints import checked_id
from .parts.metrics import Metrics
from .sizes import estimate_size
from .state import MetricState

MetricT = TypeVar("MetricT", bound="ExactlyMetric")


class ExactlyMetric:
    """What sources and sinks have in common. Make one of its subclasses.

    `group` is the registry, or a group of it. `state` is what `state()` gave before a restart.
    `dirty_sink` receives dirty records. With `option=None` every method works, nothing is
    reported, and `state()` returns what was given.
    """

    _ROLE: ClassVar[catalog.Role]

    # A recording method has time for few attribute lookups, so it keeps what it needs in a slot.
    __slots__ = {
        "option": "The options that it was made with.",
        "group": "For metrics of your own. Its counters are part of `state()`.",
        "node": "For the library's own use.",
        **dict.fromkeys(
            [
                "_traffic",
                "_dirty_records",
                "_dirty_bytes",
                "_timer",
                "_successes",
                "_errors",
                "__dict__",
            ]
        ),
    }

    def __init__(
        self,
        option: MetricOption | None,
        group: MetricGroup,
        state: MetricState | None = None,
        *,
        dirty_sink: DirtySink | None = None,
    ) -> None:
        _check_types(option, group, state)
        node = self.node = open_node(self._ROLE, option, group.branch, dirty_sink)
        self.option = option
        self.group = group_of(node.metrics.branch)
        self._traffic, self._timer = node.traffic, node.timer
        self._dirty_records, self._dirty_bytes = node.dirty.records, node.dirty.bytes
        self._successes, self._errors = node.successes, node.errors
        try:
            self._add_metrics(node.metrics)
            if state is not None:
                node.restore(state)
        except BaseException:
            node.close(timeout=0)
            raise

    def _add_metrics(self, metrics: Metrics) -> None:
        """Register what only this kind of node has."""

    def __enter__(self: MetricT) -> MetricT:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wrap_transform(self, fn: F, *, name: str | None = None) -> F:
        """Time each call of `fn` as processingLatency, and count those that raise.

        With a `name`, the step has its own timer and errors, under the label `transform=name`.
        """
        return wrap(fn, TransformProbe(self.node, name))

    def filtered(self, rows: int = 1) -> None:
        """Count records that you leave out on purpose, so that they are not taken for lost."""
        self.node.metrics.counter(catalog.FILTERED).inc(rows)

    # Dirty data

    def invoke_dirty(self, rows: int, size: int) -> None:
        """Count `rows` dirty records of `size` bytes in all."""
        if type(rows) is not int or type(size) is not int or rows < 0 or size < 0:
            rows, size = checks.amounts(rows, size)
        self._dirty_records.value += rows
        self._dirty_bytes.value += size

    def invoke_dirty_with_estimate(self, obj: object) -> None:
        """Count one dirty record, of the size that `estimate_size` gives."""
        self.invoke_dirty(1, estimate_size(obj))

    def report_dirty(
        self, record: object, error: object = None, type: DirtyType = DirtyType.UNDEFINED
    ) -> None:
        """Count a record that you set aside yourself, and give it to the side output, if any."""
        kind = DirtyType(type)
        self.node.dirty.add(1, estimate_size(record), kind)
        self.node.dirty.keep(record, kind, error, {})

    # Checkpoints

    @contextmanager
    def snapshot(self, checkpoint_id: int) -> Iterator[None]:
        """Enclose the taking of a snapshot. Call `state()` inside, to save it with your own.

        with source.snapshot(checkpoint_id):
            store(offsets, source.state().to_json())
        """
        checkpoints, checkpoint_id = self.node.checkpoints, checked_id(checkpoint_id)
        checkpoints.begin(checkpoint_id)
        try:
            yield
        except BaseException:
            checkpoints.fail(checkpoint_id)
            raise
        checkpoints.end(checkpoint_id)

    def wrap_snapshot(self, fn: F) -> F:
        """Run each call of `fn` as if inside `snapshot`. Its first argument is the id."""
        return wrap(fn, SnapshotProbe(self.node))

    def notify_checkpoint_complete(self, checkpoint_id: int, size: int | None = None) -> None:
        """Count a completion and release audit counts. `size` is the checkpoint's, in bytes."""
        size = None if size is None else checks.amount(size, "size")
        self.node.checkpoints.complete(checked_id(checkpoint_id), size)

    def notify_checkpoint_aborted(self, checkpoint_id: int) -> None:
        """Count an abort. Its audit counts go with the next checkpoint that completes."""
        self.node.checkpoints.abort(checked_id(checkpoint_id))

    def inc_num_snapshot_create(self) -> None:
        """Count a snapshot that was taken without `snapshot`."""
        self.node.checkpoints.created.inc()

    def inc_num_snapshot_error(self) -> None:
        """Count a snapshot that failed without `snapshot`."""
        self.node.checkpoints.errors.inc()

    def inc_num_snapshot_complete(self) -> None:
        """Count a completed checkpoint, in place of `notify_checkpoint_complete`."""
        self.node.checkpoints.count_completion()

    inc_num_completed_snapshots = inc_num_snapshot_complete

    def record_snapshot_to_checkpoint_delay(self, ms: float) -> None:
        """Note the milliseconds from a snapshot to its completion, if you measure them yourself."""
        self.node.checkpoints.timer.record(ms)

    # Audit

    def commit_audit(self) -> None:
        """Release all audit counts so far. This is for connectors that have no checkpoints."""
        self.node.settle()
        self.node.audit.commit()

    def flush_audit(self, timeout: float | None = None) -> bool:
        """Wait up to `timeout` seconds for released counts to be delivered. Tell if they were."""
        return self.node.audit.flush(timeout)

    # Reading, saving and closing

    def values(self) -> dict[str, float]:
        """Return counters, gauges and rates by name. A subgroup's names start with its path."""
        self.node.settle()
        return self.node.totals.values()

    def state(self) -> MetricState:
        """Return what to save with a checkpoint."""
        return self.node.save()

    def close(self, timeout: float | None = None) -> None:
        """Deliver released audit counts, then remove the series and free the labels.

        Delivery is retried for `timeout` seconds, by default `metrics.audit.close.timeout` (10).
        `values()` and `state()` still work afterwards.
        """
        if not self.node.closed_by_flink:
            if not isinstance(sys.exc_info()[1], Exception):  # A crash is no orderly end.
                self.node.flag(catalog.HAS_ENDED)
            self.node.close(timeout)


class Table:
    """A table or topic. What is counted here is counted for its source or sink too."""

    __slots__ = ("_metrics", "_traffic", "_records", "_bytes")

    def __init__(self, owner: ExactlyMetric, role: catalog.Role, metrics: Metrics) -> None:
        self._metrics = metrics
        self._traffic = owner.node.traffic
        self._records = metrics.counter(role.records).cell
        self._bytes = metrics.counter(role.size).cell

    @property
    def group(self) -> MetricGroup:
        """For metrics of your own, with this table's labels."""
        return group_of(self._metrics.branch)

    def close(self) -> None:
        """Remove the series of a table that is gone. The source's or sink's totals stay."""
        self._metrics.close()


def _check_types(option: object, group: object, state: object) -> None:
    if option is not None and not isinstance(option, MetricOption):
        raise TypeError("option must be a MetricOption or None; see MetricOption.from_options")
    if not isinstance(group, MetricGroup):
        raise TypeError("group must be a MetricRegistry or one of its groups")
    if state is not None and not isinstance(state, MetricState):
        raise TypeError("state must be a MetricState or None; see MetricState.from_json")
