"""The groups of one registry, and the one way to register, walk, close and subscribe.

Every change to the tree is made here, under its lock. Readers take no lock: they copy each
dictionary that they go through. Recording never comes here at all.

A signal handler or a GC callback may register a metric in the middle of a change, on the thread
that has the lock. So a new group or series goes in with one step, and the first to arrive stays.
"""

from __future__ import annotations

import math
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Container, Iterable
from enum import Enum, auto
from functools import lru_cache
from typing import Any, Protocol, TypeVar, cast

from . import callbacks, endings
from .clock import SYSTEM_CLOCK, Clock, in_forked_child
from .interrupts import raise_if_from_signal
from .messages import WarnOnce, encodable
from .reading import Kind, Path, Sample, Scope, Spec
from .series import Alias, CounterSeries, GaugeSeries, Member, MeterSeries, Series

MAX_DEPTH = 64
MAX_NAME_LENGTH = 4096
_TICKS_BETWEEN_YIELDS = 16

SeriesT = TypeVar("SeriesT", bound=Series)
MemberT = TypeVar("MemberT", bound=Member)

_trees: weakref.WeakSet[Tree] = weakref.WeakSet()
_warn_of_copies = WarnOnce()


class Status(Enum):
    OPEN = auto()
    IMPLIED = auto()
    """Exists only to lead to other groups, and goes with the last of them."""
    CLOSED = auto()


class Branch:
    """One group. Only its tree changes it."""

    __slots__ = ("tree", "parent", "key", "value", "status", "start_time", "children", "held")

    def __init__(
        self, tree: Tree, parent: Branch | None, key: str, value: str | None, status: Status
    ) -> None:
        self.tree = tree
        self.parent = parent
        self.key = key
        self.value = value
        self.status = status
        self.start_time = tree.new_start_time()
        self.children: dict[str, dict[str | None, Branch]] | None = None
        # A lone series is held bare: a dict would double the memory of a labelled counter.
        self.held: Series | dict[str, Series] | None = None

    @property
    def closed(self) -> bool:
        return self.status is Status.CLOSED

    def scope(self) -> Scope:
        if self.parent is None:
            return Scope((), None, self.start_time)
        path, node_depth, _ = self.parent.scope()
        return Scope((*path, (self.key, self.value)), node_depth, self.start_time)

    def find(self, path: Path) -> Branch | None:
        """Return the group at `path` below this one, if there is one."""
        found: Branch | None = self
        for key, value in path:
            siblings = found and found.children and found.children.get(key)
            found = siblings.get(value) if siblings else None
        return found

    def find_series(self, name: str) -> Series | None:
        held = self.held
        if isinstance(held, dict):
            return held.get(name)
        return held if held is not None and held.spec.name == name else None

    def hold(self, series: Series, replaced: Series | None) -> Series:
        """Take `series` in, unless its name has one other than `replaced`. Return that which is."""
        name = series.spec.name
        while not isinstance(held := self.held, dict):
            if held is None or held is replaced:
                wanted: Series | dict[str, Series] = series
            else:
                wanted = {held.spec.name: held}
            if self.held is held:
                self.held = wanted
                if wanted is series:
                    return series
        if replaced is not None:
            held[name] = series
        return held.setdefault(name, series)

    def all_series(self) -> Iterable[Series]:
        held = self.held
        if isinstance(held, dict):
            return held.copy().values()
        return () if held is None else (held,)


class NodeBranch(Branch):
    """The group of a source or sink, with all its labels.

    No path leads into it, so it shares nothing with a group or node that has some of its labels.
    """

    __slots__ = ("path",)

    def __init__(self, parent: Branch, labels: Path) -> None:
        super().__init__(parent.tree, parent, "", None, Status.OPEN)
        self.path: Path = (*parent.scope().path, *labels)

    def scope(self) -> Scope:
        return Scope(self.path, len(self.path), self.start_time)


Walk = list[tuple[Scope, Branch]]


class Subscription:
    """What a reporter needs to hear of between its readings."""

    def __init__(self, on_register: Callable[[Scope, Spec], None] | None = None) -> None:
        self.on_register = on_register
        """Told of each series. Without it, the last samples of closed groups are kept instead."""
        self.closed: deque[list[Sample]] = deque()
        self.kept = 0


class Sharing(Protocol):
    """See `sharing.Share`."""

    id: str
    start_time: float
    counted_already: set[Path]

    def join(self, tree: Tree) -> bool: ...

    def read(self, tree: Tree) -> list[Sample]: ...

    def tree_is_gone(self, tree: Tree) -> None: ...


class Tree(endings.Ending):
    _subscriptions: tuple[Subscription, ...]
    order = 3
    share: Sharing | None = None
    for_reporters = False
    is_unread_copy = False
    """Whether it came from a fork or a pickle, and nothing has looked at its counts since."""
    _closed_counts = False

    def __init__(self, clock: Clock, max_series: int) -> None:
        self.clock = clock
        self.max_series = max_series
        self._series_count = self._group_count = 0
        self._latest_start, self._start_must_rise = 0.0, True
        self._nodes: dict[Branch, dict[NodeBranch, None]] = {}
        self._node_labels: set[frozenset[tuple[str, str | None]]] = set()
        self._attached: dict[Branch, tuple[Member, ...]] = {}
        self._ticking: dict[int, dict[Member, None]] = {}
        self._provisional: set[Series] = set()
        self._warn = WarnOnce()
        self._whole: Walk | None = None
        self.root = Branch(self, None, "", None, Status.OPEN)
        self._join_process()

    @property
    def full(self) -> bool:
        return max(self._group_count, self._series_count) >= self.max_series

    # Registering

    def group(self, parent: Branch, path: Path) -> Branch:
        """Return the group at `path` below `parent`. Past the cap it is closed from the start."""
        found = parent.find(path)
        if found is not None and found.status is not Status.IMPLIED:
            return found
        path = _checked_path(parent, path)
        if self.full and parent.find(path) is None:
            self._refuse(parent)
            return self.nowhere()
        with self._lock:
            if parent.closed:
                return self.nowhere()
            branch = parent
            for step in path:
                branch = branch.find((step,)) or self._link(branch, *step)
            if branch.status is Status.IMPLIED:
                branch.status = Status.OPEN
            return branch

    def node(self, parent: Branch, labels: Path) -> Branch | None:
        """Return a group for one source or sink, or None if an open one has these labels."""
        labels = _checked_path(parent, labels)
        with self._lock:
            if parent.closed:
                return self.nowhere()
            branch = NodeBranch(parent, labels)
            if frozenset(branch.path) in self._node_labels:
                return None
            self._node_labels.add(frozenset(branch.path))
            self._nodes.setdefault(parent, {})[branch] = None
            self._group_count += 1
            self._whole = None
            return branch

    def nowhere(self) -> Branch:
        """Return a group whose instruments work, but which nothing reports."""
        return Branch(self, None, "", None, Status.CLOSED)

    def register(
        self,
        branch: Branch,
        spec: Spec,
        make: Callable[[Spec], SeriesT],
        *,
        capped: bool = True,
        provisional: bool = False,
    ) -> SeriesT:
        """Return the series that `spec` names. `make` makes a new one.

        A `provisional` one is a counter from saved state. It gives way to whatever the program
        registers under its name, and hands its total on if that is a counter too.
        """
        series = branch.find_series(spec.name)
        if series is None or (series in self._provisional and not provisional):
            with self._lock:
                series = branch.find_series(spec.name)
                if series is None or (series in self._provisional and not provisional):
                    earlier, series = series, make(spec)
                    if type(earlier) is CounterSeries and isinstance(series, CounterSeries):
                        series.restored = earlier.restored
                    if self._admits(branch, capped and earlier is None):
                        if provisional:
                            self._provisional.add(series)
                        series = self._add(branch, series, earlier)
        if type(series) is Alias:
            series = series.original
        if series.spec.kind is not spec.kind:
            raise ValueError(
                f"{spec.name!r} is a {series.spec.kind.value} here, not a {spec.kind.value}"
            )
        if spec.help and not series.spec.help:
            described = series.spec._replace(unit=spec.unit, help=spec.help)
            series.spec = described  # type: ignore[misc]
        return cast(SeriesT, series)

    def hide(self, branch: Branch, spec: Spec) -> None:
        """Leave a series and its aliases out of readings. It still counts, and is still saved."""
        for name in (spec.name, *(alias.name for alias in spec.aliases)):
            if (series := branch.find_series(name)) is not None:
                series.spec = series.spec._replace(reported=False)  # type: ignore[misc]

    def attach(self, branch: Branch, member: MemberT) -> MemberT:
        """Tick, reset and close `member` with a group. Return the one of its class that it has."""
        with self._lock:
            members = self._attached.get(branch, ())
            for other in members:
                if type(other) is type(member):
                    return other
            if not branch.closed:
                self._attached[branch] = (*members, member)
                self._start_ticking(member)
            return member

    def new_start_time(self) -> float:
        # Groups made within a second share one float, to save memory. But after a close the time
        # must rise, so that no reporter takes a reopened group for the one before it.
        now = self.clock.wall()
        if self._start_must_rise or now - self._latest_start >= 1:
            self._latest_start = max(now, math.nextafter(self._latest_start, math.inf))
            self._start_must_rise = False
        return self._latest_start

    def _link(self, parent: Branch, key: str, value: str | None) -> Branch:
        child, children = Branch(self, parent, key, value, Status.IMPLIED), dict[str, Any]()
        if parent.children is None:
            parent.children = children
        linked = parent.children.setdefault(key, {}).setdefault(value, child)
        self._group_count += linked is child
        self._whole = None
        return linked

    def _add(self, branch: Branch, series: Series, replaced: Series | None = None) -> Series:
        spec = series.spec
        if (held := branch.hold(series, replaced)) is not series:
            return held
        if replaced is not None:
            self._retire(replaced)
        self._series_count += 1
        self._start_ticking(series)
        if not spec.reported:
            return series
        for subscription in self._subscriptions:
            if subscription.on_register:
                subscription.on_register(branch.scope(), spec)
        for alias in spec.aliases:
            self._add(branch, Alias(alias, series))
        if spec.rate and type(series) is CounterSeries:
            self._add(branch, MeterSeries(spec.rate, series.since_start))
        return series

    def _admits(self, branch: Branch, capped: bool) -> bool:
        if branch.status is Status.CLOSED:
            return False
        if capped and self._series_count >= self.max_series:
            self._refuse(branch)
            return False
        return True

    def _refuse(self, branch: Branch) -> None:
        self._warn(
            "cap",
            "The registry is at its cap of %d series, so new ones are not reported, starting in "
            "group %r. Source and sink totals stay exact. Look for a label with unbounded values, "
            "close groups that are done, or raise MetricRegistry(max_series=).",
            self.max_series,
            branch.scope().path,
        )

    # Reading

    def walk(self, start: Branch, *, nodes: bool = True) -> Walk:
        """List `start` and the groups below it, parents first, with or without other nodes."""
        found = [(start.scope(), start)]
        for (path, node_depth, _), branch in found:
            if branch.children:
                for siblings in branch.children.copy().values():
                    for child in siblings.copy().values():
                        scope = ((*path, (child.key, child.value)), node_depth, child.start_time)
                        found.append((tuple.__new__(Scope, scope), child))
            if nodes and (below := self._nodes.get(branch)):
                found += [(node.scope(), node) for node in below.copy()]
        return found

    def whole(self) -> Walk:
        """Return `walk(root)`. The same scopes each time let a reporter reuse its own work."""
        if (groups := self._whole) is None:
            with self._lock:
                self._whole = groups = []  # A signal's handler may change the tree meanwhile.
                found = self.walk(self.root)
                self._whole = found if self._whole is groups else None
                return found
        return groups or self.walk(self.root)

    def sample(self, groups: Walk, kinds: Container[Kind] | None = None) -> list[Sample]:
        """Read each series. This waits for users' gauges, so the lock must not be held."""
        samples: list[Any] = []
        waiting = []
        for scope, branch in groups:
            for series in branch.all_series():
                if not series.spec.reported or (kinds and series.spec.kind not in kinds):
                    continue
                if series.may_block:
                    waiting.append((len(samples), scope, cast(GaugeSeries, series)))
                    samples.append(None)
                    continue
                try:
                    if (sample := series.sample(scope)) is not None:
                        samples.append(sample)
                except Exception as error:
                    raise_if_from_signal(error)
                    self._leave_out(series, error)
        if not waiting:
            return samples
        outcomes = callbacks.outcomes([gauge for _, _, gauge in waiting])
        for (index, scope, gauge), outcome in zip(waiting, outcomes, strict=True):
            if isinstance(outcome, BaseException):
                self._leave_out(gauge, outcome)
                continue
            try:
                samples[index] = gauge.sample_of(outcome, scope)
            except OverflowError as error:
                self._leave_out(gauge, error)
        return list(filter(None, samples))

    def read(self) -> list[Sample]:
        """Read all that is open or, if the tree is shared, all that its copies have."""
        self.is_unread_copy = False
        return self.sample(self.whole()) if self.share is None else self.share.read(self)

    def _leave_out(self, series: Series, error: BaseException) -> None:
        name = series.spec.name
        self._warn(("gauge", name), "Gauge %r is left out: %r", name, error)

    # Closing

    def close(self, branch: Branch) -> None:
        """Remove a group and all below it. Subscribers get their last samples."""
        wanted = any(not subscription.on_register for subscription in self._subscriptions)
        last = self.sample(self.walk(branch)) if wanted else []
        with self._lock:
            if branch.closed:
                return
            self._start_must_rise = True
            self._closed_counts |= self.is_unread_copy and self._has_counts(branch)
            for _, member in self.walk(branch):
                self._close_one(member)
            if branch is self.root:
                branch.children = branch.held = None
            else:
                self._unlink(branch)
            self._whole = None
            for subscription in self._subscriptions:
                if last and not subscription.on_register:
                    self._keep(subscription, last)

    def _close_one(self, branch: Branch) -> None:
        branch.status = Status.CLOSED
        self._group_count -= 1
        self._nodes.pop(branch, None)
        if isinstance(branch, NodeBranch):
            self._node_labels.remove(frozenset(branch.path))
        for series in branch.all_series():
            self._retire(series)
        for member in self._attached.pop(branch, ()):
            self._stop_ticking(member)
            member.group_closed()

    def _retire(self, series: Series) -> None:
        self._series_count -= 1
        self._provisional.discard(series)
        self._stop_ticking(series)

    def _unlink(self, branch: Branch) -> None:
        parent = branch.parent
        assert parent is not None
        if isinstance(branch, NodeBranch):
            _remove_from(self._nodes, parent, branch)
            return
        assert parent.children is not None
        _remove_from(parent.children, branch.key, branch.value)
        if parent.status is Status.IMPLIED and not parent.children:
            self._close_one(parent)
            self._unlink(parent)

    # Subscribing

    def subscribe(self, subscription: Subscription) -> None:
        """Start telling a reporter of changes, beginning with the series that there are."""
        with self._lock:
            self._subscriptions = (*self._subscriptions, subscription)
            for scope, branch in self.walk(self.root) if subscription.on_register else ():
                for series in branch.all_series():
                    if subscription.on_register and series.spec.reported:
                        subscription.on_register(scope, series.spec)

    def unsubscribe(self, subscription: Subscription) -> None:
        with self._lock:
            self._subscriptions = tuple(s for s in self._subscriptions if s is not subscription)

    def read_for(self, subscription: Subscription) -> tuple[list[list[Sample]], list[Sample]]:
        """Return the kept samples of each closed group, oldest first, and those of open groups."""
        with self._lock:  # So that each group is in exactly one of the two.
            closed, groups = list(subscription.closed), self.whole()
        self.is_unread_copy = False
        return closed, self.sample(groups)

    def acknowledge(self, subscription: Subscription, groups: int) -> None:
        """Forget the oldest closed groups, once they have been reported."""
        with self._lock:
            for _ in range(groups):
                subscription.kept -= len(subscription.closed.popleft())

    def _keep(self, subscription: Subscription, samples: list[Sample]) -> None:
        if subscription.kept + len(samples) > 2 * self.max_series:
            self._warn("behind", "A reporter is far behind; last values of closed groups are lost.")
        else:
            subscription.closed.append(samples)
            subscription.kept += len(samples)

    # Ticking

    def _start_ticking(self, member: Member) -> None:
        if member.tick_seconds:
            if not self._ticking:
                self.clock.subscribe(self._tick)
            self._ticking.setdefault(member.tick_seconds, {})[member] = None

    def _stop_ticking(self, member: Member) -> None:
        if member.tick_seconds:
            _remove_from(self._ticking, member.tick_seconds, member)
            if not self._ticking:
                self.clock.unsubscribe(self._tick)

    def _tick(self, second: int) -> None:
        for period, members in self._ticking.copy().items():
            if second % period == 0:
                for done, member in enumerate(members.copy(), 1):
                    try:
                        member.tick()
                    except Exception as error:  # It would end the thread that moves every rate.
                        self._warn("tick", "A metric missed a tick: %r", error)
                    if done % _TICKS_BETWEEN_YIELDS == 0 and self.clock is SYSTEM_CLOCK:
                        time.sleep(0)  # Lets a thread that records have the GIL.

    # Copies, by pickle or by fork

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_lock": None, "_subscriptions": None, "_whole": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._join_process()
        self._become_a_copy()

    def start_again(self) -> None:
        """Make this the forked child's own tree, with every count at zero."""
        self._join_process()
        self._start_must_rise = True
        start_time = self.new_start_time()
        for _, branch in self.walk(self.root):
            branch.start_time = start_time
            for member in (*branch.all_series(), *self._attached.get(branch, ())):
                member.reset()
        self._become_a_copy()

    def wait(self, start: float, most_seconds: float, last: bool) -> None:
        if last:
            self._say_if_unreported()

    def __del__(self) -> None:
        if self.share is not None:
            self.share.tree_is_gone(self)
        else:
            self._say_if_unreported()

    def _become_a_copy(self) -> None:
        self._whole, self._closed_counts = None, False
        if self.share is not None:
            self.share.counted_already = set()
            if not self.share.join(self):
                self.share = None
        self.is_unread_copy = self.for_reporters and self.share is None
        if self.is_unread_copy:
            endings.watch(self)

    def _say_if_unreported(self) -> None:
        if self.is_unread_copy and (self._closed_counts or self._has_counts(self.root)):
            self.is_unread_copy = False
            _warn_of_copies(
                "unreported",
                "A forked or unpickled copy of a registry has ended with counts that nothing "
                "reported. Make the registry with MetricRegistry(shared=True), or start a reporter "
                "in each process.",
            )

    def _has_counts(self, branch: Branch) -> bool:
        return any(
            series.since_start()
            for _, group in self.walk(branch)
            for series in group.all_series()
            if type(series) is CounterSeries and series.spec.merge
        )

    def _join_process(self) -> None:
        self._lock = threading.RLock()
        self._subscriptions = ()
        _trees.add(self)
        if self._ticking:
            self.clock.subscribe(self._tick)


def _remove_from(outer: dict[Any, dict[Any, Any]], key: object, inner_key: object) -> None:
    del outer[key][inner_key]
    if not outer[key]:
        del outer[key]


def _checked_text(text: Any, what: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be text, not {type(text).__name__}")
    if not 0 < len(text) <= MAX_NAME_LENGTH:
        raise ValueError(f"{what} must have 1 to {MAX_NAME_LENGTH} characters, not {len(text)}")
    return encodable(text)


def _checked_path(parent: Branch, path: Path) -> Path:
    if len(parent.scope().path) + len(path) > MAX_DEPTH:
        raise ValueError(f"groups nest at most {MAX_DEPTH} deep")
    return tuple(
        (_checked_text(key, "a group's key"), value and _checked_text(value, "a group's value"))
        for key, value in path
    )


@lru_cache(maxsize=1024)  # So that the series of one name share one spec.
def users_spec(name: str, kind: Kind, unit: str = "", help: str = "", across: str = "") -> Spec:
    return Spec(_checked_text(name, "a metric's name"), kind, unit, encodable(help), across=across)


def _after_fork() -> None:
    for tree in list(_trees):
        tree.start_again()


in_forked_child(_after_fork)
