"""One subtask of a source or sink, put together from its parts."""

from typing import TypeVar

from .._core.messages import MetricConfigError
from .._core.reading import Spec
from .._core.series import TICK_SECONDS, Timer
from .._core.tree import Branch, Tree
from . import catalog
from .audit.tallies import Channel
from .catalog import Role
from .dirty_record import DirtySink
from .options import LABELS_KEY, MetricOption, RegisteredMetric
from .parts.audit import Audit, NoAudit
from .parts.calls import Calls
from .parts.checkpoints import Checkpoints
from .parts.dirty import dirty_for
from .parts.metrics import Metrics, Part, Totals
from .parts.phases import Phases
from .parts.traffic import Traffic
from .records import RowKind
from .state import Draft, MetricState

PartT = TypeVar("PartT", bound=Part)


class Node:
    """What is behind a source or sink. Probes and the public methods record on its parts."""

    measures = True

    def __init__(
        self, role: Role, option: MetricOption | None, branch: Branch, dirty_sink: DirtySink | None
    ) -> None:
        self.role = role
        is_sink = role is catalog.SINK
        mode = option.registered_metric if option and is_sink else RegisteredMetric.ALL
        metrics = self.metrics = Metrics(branch, mode)
        self.closed_by_flink = False
        """A PyFlink function closes before its last checkpoint, so its session closes the node."""
        self._closed = False

        self.dirty = dirty_for(metrics, option.dirty if option else None, dirty_sink)
        self.calls = metrics.attach(Calls(metrics))
        self._busy_timers: dict[Timer, None] = {}
        self.timer = self.busy_timer(role.times)
        self.successes = metrics.counter(role.successes, self.timer.wrapped_calls).cell
        self.errors = metrics.counter(role.errors).cell
        metrics.gauge(role.last_time, self.timer.last)
        metrics.gauge(catalog.BUSY_TIME, self._busy_ms)
        metrics.gauge(catalog.START_TIME, self._start_ms)
        if option is not None and option.bounded:
            self.flag(catalog.IS_BOUNDED)
        if option is not None and option.reconcile is not None:
            self.flag(catalog.IS_RECONCILED, int(option.reconcile))

        audit_option = self._audit_option = option.audit if option else None
        self.audit = Audit(metrics, audit_option) if audit_option else NoAudit()
        channel = self.audit.channel((audit_option and audit_option.ids) or (role.audit_id,))
        self.traffic = metrics.attach(Traffic(metrics, role, self.timer, channel))
        self.checkpoints = Checkpoints(metrics, role, self.audit, self._flush)
        self.phases = Phases(metrics)
        self.totals = Totals(metrics)
        # The order matters: checkpoints add to the totals, and tie audit's counts to the barrier.
        self._parts: list[Part] = [
            metrics.attach(part)
            for part in (self.totals, self.phases, self.checkpoints, self.audit)
        ]

    def add(self, part: PartT) -> PartT:
        """Add a part that only some nodes have. It is restored before the totals."""
        self._parts.insert(0, self.metrics.attach(part))
        return part

    def add_last(self, part: PartT) -> PartT:
        """Add a part that adds to what the others save."""
        self._parts.append(self.metrics.attach(part))
        return part

    def flag(self, spec: Spec, value: int = 1) -> None:
        self.metrics.gauge(spec).set(value)

    def settle(self) -> None:
        for part in self._parts:
            part.settle()

    def busy_timer(self, spec: Spec, metrics: Metrics | None = None) -> Timer:
        """Return a timer whose calls count as busy time."""
        timer = (metrics or self.metrics).timer(spec)
        self._busy_timers[timer] = None
        return timer

    def channels_by_kind(self) -> dict[RowKind, Channel | None]:
        """Return where each kind of row is audited, or nothing if all go to the same ids."""
        ids = dict(self._audit_option.changelog_ids) if self._audit_option else {}
        # As in InLong, a row goes to its kind's id alone, and to none if the kind has none.
        return {
            kind: self.audit.channel((ids[kind],) if kind in ids else ()) for kind in RowKind if ids
        }

    def save(self) -> MetricState:
        self.settle()
        draft = Draft()
        for part in self._parts:
            part.save(draft)
        return MetricState(draft.totals, draft.phases, draft.restarts, draft.audit, draft.shared_in)

    def restore(self, state: MetricState) -> None:
        for part in self._parts:
            part.restore(state)

    def close(self, timeout: float | None) -> None:
        if not self._closed:
            self._closed = True
            self.settle()
            self.dirty.close(timeout)
            self.audit.close(timeout, self.closed_by_flink)
            self.metrics.close()

    def _flush(self) -> None:
        self.settle()
        self.dirty.flush()

    def _busy_ms(self) -> float:
        finished = sum(timer.busy_ms_per_second() for timer in self._busy_timers.copy())
        return min(1000.0, finished + self.calls.oldest_ms() / TICK_SECONDS)

    def _start_ms(self) -> int:
        """Workers that come and go in a shared registry are one run."""
        branch = self.metrics.branch
        return int((branch.tree.share or branch).start_time * 1000)


class OffNode(Node):
    """A node with no option. Nothing is wrapped for it, and it hands saved state on as it came."""

    measures = False
    _saved = MetricState()

    def save(self) -> MetricState:
        return self._saved

    def restore(self, state: MetricState) -> None:
        self._saved = state


def open_node(
    role: Role, option: MetricOption | None, parent: Branch, dirty_sink: DirtySink | None
) -> Node:
    if option is None:
        return OffNode(role, None, parent.tree.nowhere(), dirty_sink)
    if not option.labels:
        # Dirty records are still skipped and counted, in a tree that nothing reports.
        parent = Tree(parent.tree.clock, parent.tree.max_series).root
    branch = parent.tree.node(parent, option.label_pairs)
    if branch is None:
        raise MetricConfigError(
            f"{LABELS_KEY}: an open source or sink already has the labels {dict(option.labels)}; "
            "give each its own nodeId, or close the other first"
        )
    try:
        return Node(role, option, branch, dirty_sink)
    except BaseException:
        parent.tree.close(branch)
        raise
