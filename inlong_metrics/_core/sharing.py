"""A registry whose copies, in this process and in others, are read as one."""

import functools
import hashlib
import os
import tempfile
import threading
import time
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

from .. import _foreign
from . import endings
from .clock import in_forked_child
from .interrupts import start_thread, uninterrupted
from .merging import LATEST, Key, add_into, is_total, key_of
from .messages import MetricConfigError, WarnOnce
from .reading import HistogramValue, Kind, Path, Sample, Scope
from .series import TICK_SECONDS, WINDOW_TICKS, GaugeSeries
from .shared_folder import Contents, Folder, at_rest, checked_folder
from .tree import Subscription, Tree

WRITE_SECONDS = 0.5
_LISTEN_SECONDS, _ANSWER_SECONDS = 0.025, 1.0
_WINDOW_SECONDS = TICK_SECONDS * WINDOW_TICKS
_warn = WarnOnce()


class Share:
    """What ties one tree to its folder. It is pickled with the tree."""

    def __init__(self, shared: Any, place_in_code: str) -> None:
        self.temporary = shared is True
        self.path = (
            _temporary_folder(place_in_code)
            if self.temporary
            else checked_folder(shared, create=True)
        )
        self.id, self.start_time = "", 0.0
        self.counted_already: set[Path] = set()
        """The nodes that were restored from a state whose counts the folder has."""

    def join(self, tree: Tree) -> bool:
        """Tell whether the tree is shared. A copy on another host is not."""
        try:
            with _joining:
                if self.path not in _members:
                    checked_folder(self.path, create=not self.temporary)
                    _members[self.path] = _Member(self, tree.max_series)
                member = _members[self.path]
        except (OSError, MetricConfigError) as error:
            if not self.id:
                raise
            _warn(self.path, "A copy of a shared registry reports on its own: %s", error)
            return False
        self.id, self.start_time = member.folder.id, member.folder.start_time
        member.add(tree)
        return True

    def read(self, tree: Tree) -> list[Sample]:
        self.join(tree)  # Again, if this process has left the folder on its way out.
        return _members[self.path].read()

    def tree_is_gone(self, tree: Tree) -> None:
        """Called by the garbage collector, at any point of any thread, so it takes no lock."""
        if (member := _members.get(self.path)) is not None:
            member.gone.append(tree)


class _Copy:
    """One tree of this process. Its last samples stand in for it until its final ones are had."""

    def __init__(self, tree: Tree) -> None:
        self.tree = weakref.ref(tree)
        self.subscription = Subscription()
        self.samples: list[Sample] = []
        self.changed_at: dict[Key, float] = {}
        tree.subscribe(self.subscription)


class _Member(endings.Ending):
    """This process in one folder. It writes its trees' sums there twice a second."""

    order = 2  # After the reporters, which still read the folder.

    def __init__(self, share: Share, max_series: int) -> None:
        self.folder = Folder(share.path, max_series)
        self.gone: deque[Tree] = deque()
        self._share = share
        self._max_series = max_series
        self._lock = threading.RLock()
        self._copies: dict[int, _Copy] = {}
        self._closed: dict[Key, Sample] = {}
        self._history: deque[tuple[float, dict[Key, Sample]]] = deque()
        self._left = False
        endings.watch(self)
        start_thread(self._keep_writing, "share")
        _collect_from_terminated_children()

    def add(self, tree: Tree) -> None:
        if id(tree) not in self._copies:
            self._copies[id(tree)] = _Copy(tree)

    @uninterrupted
    def read(self) -> list[Sample]:
        """Only what has been written is shown, so that no other process can show less later."""
        with self._lock:
            self._write()
            merged = _merged(self.folder.read())
            before = self._a_minute_ago(merged)
        scopes: dict[tuple[Path, int | None], list[Sample]] = {}
        for key, sample in merged.items():
            scopes.setdefault(key[:2], []).append(_with_window(sample, key, *before))
        return [
            sample._replace(scope=scope)
            for place in sorted(scopes, key=repr)
            for scope in [Scope(*place, self.folder.start_time)]
            for sample in scopes[place]
        ]

    def hurry(self, start: float, most_seconds: float, last: bool) -> None:
        self._write_or_warn()

    def wait(self, start: float, most_seconds: float, last: bool) -> None:
        if last:
            self._write_or_warn()
            self._leave()

    def _leave(self) -> None:
        with self._lock:
            self._left = True
            endings.forget(self)
            self.folder.leave(remove_if_last=self._share.temporary)

    def _keep_writing(self) -> None:
        due = time.monotonic() + WRITE_SECONDS
        while not self._left:
            time.sleep(_LISTEN_SECONDS)
            with self._lock:
                asked = not self._left and self.folder.is_asked_to_write()
                if not asked and time.monotonic() < due:
                    continue
                cpu = time.thread_time()
                self._write_or_warn()
                if asked:
                    self.folder.answer()
            # With very many series, writing slows down before it takes a tenth of the time.
            due = time.monotonic() + max(WRITE_SECONDS, 9 * (time.thread_time() - cpu))
            with _joining:
                if not self._copies and not self._left:
                    del _members[self._share.path]
                    self._leave()

    def _write_or_warn(self) -> None:
        try:
            with self._lock:
                self._write()
        except OSError as error:
            _warn(error.errno, "This process's metrics cannot be shared: %s", error)

    def _write(self) -> None:
        if self._left:
            return
        while self.gone:
            tree = self.gone.popleft()
            if (copy := self._copies.pop(id(tree), None)) is not None:
                self._take(copy, tree)
                self._keep_totals(copy.samples)
        for copy in list(self._copies.values()):
            if (living := copy.tree()) is not None:
                self._take(copy, living)
        parts = [Contents(copy.samples, copy.changed_at) for copy in list(self._copies.values())]
        changed_at: dict[Key, float] = {}
        merged = _merged([Contents(list(self._closed.values()), {}), *parts], changed_at)
        self.folder.write(merged.values(), changed_at)

    def _take(self, copy: _Copy, tree: Tree) -> None:
        closed, samples = tree.read_for(copy.subscription)
        for last in closed:
            self._keep_totals(_counted_once(last, tree))
        tree.acknowledge(copy.subscription, len(closed))
        before = {key_of(s): s.value for s in copy.samples if s.spec.across == LATEST}
        copy.samples, now = _counted_once(samples, tree), time.time()
        gauges = {
            (*scope[:2], series.spec.name): series
            for scope, branch in tree.walk(tree.root)
            for series in branch.all_series()
            if type(series) is GaugeSeries and series.spec.across in ("", LATEST)
        }
        changed_at = {}
        for index, sample in enumerate(copy.samples):
            if not is_total(sample) and (gauge := gauges.get(key := key_of(sample))) is not None:
                across = sample.spec.across or gauge.usual_across
                copy.samples[index] = sample._replace(spec=sample.spec._replace(across=across))
                if across == LATEST and gauge.is_own(sample.value):
                    changed = key not in copy.changed_at or before.get(key) != sample.value
                    changed_at[key] = now if changed else copy.changed_at[key]
        copy.changed_at = changed_at

    def _keep_totals(self, samples: list[Sample]) -> None:
        totals = [at_rest(sample) for sample in samples if is_total(sample)]
        if len(self._closed) >= self._max_series:
            _warn("cap", "Closed groups have left over %d shared series.", self._max_series)
            totals = [sample for sample in totals if key_of(sample) in self._closed]
        add_into(self._closed, totals)

    def _a_minute_ago(self, merged: dict[Key, Sample]) -> tuple[float, dict[Key, Sample]]:
        """Return the age and the totals of the reading from which rates and quantiles count.

        They are worked out here, since a process that has ended can no longer give its own.
        """
        now, history = time.monotonic(), self._history
        while len(history) > 1 and now - history[1][0] >= _WINDOW_SECONDS:
            history.popleft()
        age, totals = (now - history[0][0], history[0][1]) if history else (0.0, {})
        if not history or now - history[-1][0] >= TICK_SECONDS:
            windowed = (Kind.METER, Kind.HISTOGRAM)
            history.append((now, {k: s for k, s in merged.items() if s.spec.kind in windowed}))
        return (age, totals) if age >= _WINDOW_SECONDS else (0.0, {})


def _counted_once(samples: list[Sample], tree: Tree) -> list[Sample]:
    """A worker that restores what another has counted here would count that again."""
    assert tree.share is not None
    if not (nodes := tree.share.counted_already):
        return samples
    return [
        sample._replace(value=sample.since_start)
        if sample.spec.kind is Kind.COUNTER
        and sample.scope.path[: sample.scope.node_depth] in nodes
        else sample
        for sample in samples
    ]


def _merged(parts: list[Contents], changed_at: dict[Key, float] | None = None) -> dict[Key, Sample]:
    merged: dict[Key, Sample] = {}
    newest = {} if changed_at is None else changed_at

    def counts(sample: Sample, times: dict[Key, float]) -> bool:
        if sample.spec.across != LATEST:
            return True
        if (when := times.get(key := key_of(sample), 0.0)) > newest.get(key, 0.0):
            newest[key] = when
            return True
        return key not in merged

    for samples, times in parts:
        add_into(merged, (sample for sample in samples if counts(sample, times)))
    return merged


def _with_window(sample: Sample, key: Key, age: float, before: dict[Key, Sample]) -> Sample:
    earlier = before.get(key)
    if sample.histogram is not None:
        lifetime = sample.histogram.lifetime
        since = earlier and earlier.histogram
        recent = lifetime.since(since.lifetime) if since else lifetime
        return sample._replace(histogram=HistogramValue(lifetime, recent))
    if sample.spec.kind is Kind.METER and age:
        added = sample.since_start - (earlier.since_start if earlier else 0)
        return sample._replace(value=added / age)
    return sample


def _temporary_folder(place_in_code: str) -> str:
    """A spawned child runs the line that made its parent's registry again, and gets the same."""
    variable = (
        "INLONG_METRICS_SHARED_" + hashlib.sha256(os.fsencode(place_in_code)).hexdigest()[:12]
    )
    inherited = os.environ.get(variable, "")
    if not (_foreign.is_child_of_multiprocessing() and os.path.isdir(inherited)):
        os.environ[variable] = tempfile.mkdtemp(prefix="inlong-metrics-")
    return checked_folder(os.environ[variable], create=False)


@functools.cache
def _collect_from_terminated_children() -> None:
    """`with Pool():` ends its workers by SIGTERM just after their last result, and its counts."""

    def collect(pid: int) -> None:
        for member in list(_members.values()):
            with suppress(OSError):
                member.folder.ask_to_write(pid, _ANSWER_SECONDS)

    _foreign.before_terminating_a_child(collect)


def leave_to_parent() -> None:
    global _joining
    _joining = threading.RLock()
    while _members:
        member = _members.popitem()[1]
        endings.forget(member)
        member.folder.let_go()


_joining = threading.RLock()
_members: dict[str, _Member] = {}
in_forked_child(leave_to_parent, first=True)
