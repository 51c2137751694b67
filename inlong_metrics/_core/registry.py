"""The root group: it keeps the tree's books and takes readings."""

import math
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .clock import SYSTEM_CLOCK, Clock, in_forked_child
from .errors import WarnOnce, bad_option
from .feed import Feed
from .group import MetricGroup, Status
from .instruments import Instrument, StartsAgain
from .samples import Reading, Sample, Scope, Spec

MAX_SERIES = 200_000
_TICKS_BETWEEN_YIELDS = 16

_registries: "weakref.WeakSet[MetricRegistry]" = weakref.WeakSet()


class MetricRegistry(MetricGroup):
    """The root group. Make one for each process, and give it to sources, sinks and reporters.

    registry = MetricRegistry()

    Past `max_series` metrics (or as many groups), new ones work but are not reported. The metrics
    of sources and sinks themselves are always reported.
    """

    def __init__(self, *, max_series: int = MAX_SERIES, clock: Clock = SYSTEM_CLOCK) -> None:
        if not isinstance(max_series, int) or max_series < 1:
            raise bad_option("max_series", max_series, "a whole number of 1 or more")
        self.clock = clock
        self.max_series = max_series
        self._series = self._groups = 0
        self._latest_start, self._start_must_rise = 0.0, True
        self._nodes: dict[frozenset[tuple[str, str | None]], MetricGroup] = {}
        self._followers: dict[int, dict[StartsAgain, None]] = {}
        self._warn = WarnOnce()
        super().__init__(self)
        self._join_process()

    def __getstate__(self) -> dict[str, Any]:
        slots = {name: getattr(self, name) for name in MetricGroup.__slots__[:-1]}
        return {**self.__dict__, **slots, "_lock": None, "_feeds": None, "_watchers": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)
        self._join_process()

    def read(self) -> Reading:
        """Take a reading of every open metric. Recording goes on meanwhile."""
        return Reading(self.clock.wall(), tuple(self._sample(self._walk())))

    def _sample(self, groups: Iterable[tuple[Scope, MetricGroup]]) -> list[Sample]:
        samples = []
        for scope, group in groups:
            for instrument in group._instruments():
                try:
                    sample = instrument._sample(scope)
                except Exception as error:
                    name = instrument.spec.name
                    self._warn(("gauge", name), "Gauge %r is left out: %r", name, error)
                else:
                    if sample is not None:
                        samples.append(sample)
        return samples

    def _join_process(self) -> None:
        self._lock = threading.RLock()
        self._feeds: list[Feed] = []
        self._watchers: list[Callable[[MetricGroup, Spec], None]] = []
        _registries.add(self)
        if self._followers:
            self.clock.subscribe(self)

    def _start_again(self) -> None:
        self._join_process()
        self._start_must_rise = True
        start_time = self._new_start_time()
        for _, group in self._walk():
            group._start_time = start_time
            for instrument in group._instruments():
                instrument._reset()
        for followers in self._followers.values():
            for follower in followers:
                follower._after_fork()

    def _new_start_time(self) -> float:
        # Groups made together share one float. But after a close the time must rise, so that a
        # reopened group is never taken for the one before it.
        now = self.clock.wall()
        if self._start_must_rise or now - self._latest_start >= 1:
            self._latest_start = max(now, math.nextafter(self._latest_start, math.inf))
            self._start_must_rise = False
        return self._latest_start

    def _follow(self, follower: StartsAgain) -> None:
        """Tick `follower`, and reset it after a fork."""
        with self._lock:
            if not self._followers:
                self.clock.subscribe(self)
            self._followers.setdefault(follower.tick_seconds, {})[follower] = None

    def _unfollow(self, follower: StartsAgain) -> None:
        with self._lock:
            peers = self._followers.get(follower.tick_seconds, {})
            peers.pop(follower, None)
            if not peers:
                self._followers.pop(follower.tick_seconds, None)
            if not self._followers:
                self.clock.unsubscribe(self)

    def _tick(self, second: int) -> None:
        for period, followers in self._followers.copy().items():
            if second % period == 0:
                for done, follower in enumerate(followers.copy(), 1):
                    try:
                        follower._tick()
                    except Exception as error:  # It would end the thread that moves every rate.
                        self._warn("tick", "A metric missed a tick: %r", error)
                    if done % _TICKS_BETWEEN_YIELDS == 0 and self.clock is SYSTEM_CLOCK:
                        time.sleep(0)  # Hands the GIL back to a waiting record.

    def _admit_series(self, group: MetricGroup, instrument: Instrument, capped: bool) -> bool:
        if capped and self._series >= self.max_series:
            return self._refuse(group)
        self._series += 1
        if instrument.tick_seconds:
            self._follow(instrument)
        for watcher in self._watchers:
            watcher(group, instrument.spec)
        return True

    def _admit_group(self, group: MetricGroup) -> bool:
        if group._status is Status.OPEN and max(self._groups, self._series) >= self.max_series:
            return self._refuse(group)
        self._groups += 1
        return True

    def _refuse(self, group: MetricGroup) -> bool:
        self._warn(
            "cap",
            "The registry is at its cap of %d series, so new ones are not reported, starting in "
            "group %r. Source and sink totals stay exact. Look for a label with unbounded values, "
            "close groups that are done, or raise MetricRegistry(max_series=).",
            self.max_series,
            group._path(),
        )
        return False

    def _open_node_under(self, group: MetricGroup, labels: Mapping[str, str]) -> MetricGroup | None:
        with self._lock:
            for key, value in labels.items():
                group = group._child(key, value, Status.IMPLIED)
            if group.closed:
                return group
            identity = frozenset(group._path())
            if identity in self._nodes:
                self._prune(group)
                return None
            self._nodes[identity] = group
            group._status = Status.NODE
            return group

    def _close_group(self, group: MetricGroup) -> None:
        # A node's labels may be the start of another's, which has to outlive it.
        other_nodes = group._status is not Status.NODE
        last = self._sample(group._walk(other_nodes=other_nodes)) if self._feeds else []
        with self._lock:
            if group.closed:
                return
            self._start_must_rise = True
            members = group._walk(other_nodes=other_nodes)
            survivors = [
                (child._path(), child)
                for _, member in ([] if other_nodes else members)
                for child in member._subgroups()
                if child._status is Status.NODE
            ]
            for scope, member in members:
                self._retire(scope, member)
            if group._parent is None:
                self._children = self._metrics = None
            else:
                group._parent._unlink(group)
                for path, survivor in survivors:
                    self._replant(path, survivor)
                self._prune(group._parent)
            for feed in self._feeds:
                feed.keep(last)

    def _retire(self, scope: Scope, group: MetricGroup) -> None:
        if group._status is Status.NODE:
            del self._nodes[frozenset(scope.path)]
        group._status = Status.CLOSED
        self._groups -= 1
        for instrument in group._instruments():
            self._series -= 1
            instrument._close()
            if instrument.tick_seconds:
                self._unfollow(instrument)

    def _replant(self, path: tuple[tuple[str, str | None], ...], node: MetricGroup) -> None:
        assert node._parent is not None
        node._parent._unlink(node)
        parent: MetricGroup = self
        for key, value in path[:-1]:
            parent = parent._child(key, value, Status.IMPLIED)
        parent._link(node)

    def _prune(self, group: MetricGroup) -> None:
        while group._status is Status.IMPLIED and not group._children and group._parent:
            group._parent._unlink(group)
            group._status = Status.CLOSED
            self._groups -= 1
            group = group._parent


def _after_fork() -> None:
    for registry in list(_registries):
        registry._start_again()


in_forked_child(_after_fork)
