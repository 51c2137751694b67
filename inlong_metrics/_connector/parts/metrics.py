"""The built-in metrics of one group, and the counts that a node saves from its groups."""

from collections.abc import Callable, Container
from functools import cache, partial

from ..._core.messages import logger
from ..._core.reading import Kind, Path, Spec, flatten
from ..._core.series import Count, CounterSeries, GaugeSeries, Member, MeterSeries, Timer
from ..._core.tree import Branch, MemberT, SeriesT, users_spec
from .. import catalog
from ..options import RegisteredMetric
from ..state import Draft, MetricState

_SINGLE_VALUED = (Kind.COUNTER, Kind.GAUGE, Kind.METER)


class Part(Member):
    """A part of a node that has something to save besides its counters."""

    __slots__ = ()

    def settle(self) -> None:
        """Count whatever is over but not yet counted."""

    def save(self, draft: Draft) -> None:
        """Add this part's share."""

    def restore(self, state: MetricState) -> None:
        """Take this part's share of `state`."""


class Metrics:
    """Registers the catalog's metrics in a group. Asking twice gives the same one.

    metrics.counter(catalog.ABORTED).inc()

    They are exempt from the registry's cap. Those that `mode` leaves out still count, unreported.
    """

    __slots__ = ("branch", "mode", "clock")

    def __init__(self, branch: Branch, mode: RegisteredMetric = RegisteredMetric.ALL) -> None:
        self.branch = branch
        self.mode = mode
        self.clock = branch.tree.clock

    def below(self, path: Path) -> "Metrics":
        """Return the metrics of a subgroup."""
        return Metrics(self.branch.tree.group(self.branch, path), self.mode) if path else self

    def counter(self, spec: Spec, also: Count | None = None) -> CounterSeries:
        return self._register(
            spec, CounterSeries if also is None else partial(CounterSeries, also=also)
        )

    def gauge(
        self, spec: Spec, read: Callable[[], float | None] | None = None, *, may_block: bool = False
    ) -> GaugeSeries:
        gauge = self._register(spec, partial(GaugeSeries, read=read, may_block=may_block))
        gauge.may_block, gauge.read = may_block, read
        return gauge

    def meter(self, spec: Spec, count: Count) -> MeterSeries:
        return self._register(spec, partial(MeterSeries, also=count))

    def timer(self, spec: Spec) -> Timer:
        timer = self._register(spec, partial(Timer, clock=self.clock.monotonic))
        if not isinstance(timer, Timer):
            raise ValueError(f"the group already has its own {spec.name!r}; rename it")
        return timer

    def leave_out(self, *specs: Spec) -> None:
        """Stop reporting metrics that this node turns out to have no way of knowing."""
        for spec in specs:
            self.branch.tree.hide(self.branch, spec)

    def attach(self, member: MemberT) -> MemberT:
        return self.branch.tree.attach(self.branch, member)

    def close(self) -> None:
        self.branch.tree.close(self.branch)

    def restore_counter(self, name: str, count: int) -> None:
        """Add a saved count, whether or not the program has registered its counter yet."""
        if type(known := self.branch.find_series(name)) is CounterSeries:
            known.restored += count
            return
        spec = catalog.SPECS.get(name)
        if spec is not None and spec.kind is Kind.COUNTER:
            # A user's counter may have this name too, so it gets no aliases and is always saved.
            spec = _in_mode(spec, self.mode)._replace(aliases=(), rate=None, merge=sum)
        else:
            spec = users_spec(name, Kind.COUNTER)
        try:
            counter = self.branch.tree.register(
                self.branch, spec, CounterSeries, capped=False, provisional=True
            )
        except ValueError as error:
            logger.warning("The saved total of %d is not restored: %s", count, error)
        else:
            counter.restored += count

    def _register(self, spec: Spec, make: Callable[[Spec], SeriesT]) -> SeriesT:
        if self.mode is not RegisteredMetric.ALL:
            spec = _in_mode(spec, self.mode)
        return self.branch.tree.register(self.branch, spec, make, capped=False)


@cache
def _in_mode(spec: Spec, mode: RegisteredMetric) -> Spec:
    left_out = RegisteredMetric.NORMAL if spec.fault else RegisteredMetric.DIRTY
    return spec._replace(reported=False) if mode is left_out else spec


class Totals(Part):
    """Reads and saves all that is in a node's group and its subgroups, users' metrics too."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics

    def values(self, kinds: Container[Kind] = _SINGLE_VALUED) -> dict[str, float]:
        node = self._metrics.branch
        depth, node.tree.is_unread_copy = len(node.scope().path), False
        return {
            ".".join([*flatten(sample.scope.path[depth:]), sample.spec.name]): sample.value
            for sample in node.tree.sample(node.tree.walk(node, nodes=False), kinds)
        }

    def save(self, draft: Draft) -> None:
        node = self._metrics.branch
        depth, node.tree.is_unread_copy = len(node.scope().path), False
        draft.shared_in = node.tree.share.id if node.tree.share else ""
        for scope, branch in node.tree.walk(node, nodes=False):
            counts = {
                series.spec.name: count
                for series in branch.all_series()
                if type(series) is CounterSeries and series.spec.merge and (count := series.count)
            }
            if counts:
                draft.totals[scope.path[depth:]] = counts

    def restore(self, state: MetricState) -> None:
        node = self._metrics.branch
        if (share := node.tree.share) is not None and state.shared_in == share.id:
            share.counted_already.add(node.scope().path)
        for path, counts in state.totals.items():
            metrics = self._metrics.below(path)
            for name, count in counts.items():
                metrics.restore_counter(name, count)
