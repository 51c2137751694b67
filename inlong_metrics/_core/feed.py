"""Readings for one push reporter, which include the last values of closed groups."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from .errors import WarnOnce
from .samples import Path, Reading, Sample

if TYPE_CHECKING:
    from .registry import MetricRegistry


class Feed:
    """Keeps each closed group's last values until a report of them has succeeded."""

    def __init__(self, registry: MetricRegistry) -> None:
        self._registry = registry
        self._closed: deque[list[Sample]] = deque()
        self._kept = 0
        self._warn = WarnOnce()
        with registry._lock:
            registry._feeds.append(self)

    def close(self) -> None:
        with self._registry._lock:
            if self in self._registry._feeds:
                self._registry._feeds.remove(self)

    def keep(self, samples: list[Sample]) -> None:
        """Take a closing group's samples. The caller holds the registry's lock."""
        if self._kept + len(samples) > 2 * self._registry.max_series:
            self._warn("full", "A reporter is far behind; last values of closed groups are lost.")
        elif samples:
            self._closed.append(samples)
            self._kept += len(samples)

    def deliver(self, report: Callable[[Reading], object]) -> None:
        """Call `report` with all there is: once, or more if labels were closed and reopened."""
        registry = self._registry
        # Under the lock every group is either open or kept, never both or neither.
        with registry._lock:
            closed, groups = list(self._closed), registry._walk()
        live = registry._sample(groups)

        waiting: list[list[Sample]] = []
        paths: set[Path] = set()
        for samples in [*closed, live] if closed else []:
            own_paths = {sample.scope.path for sample in samples}
            if not paths.isdisjoint(own_paths):
                self._send(report, waiting, [])
                waiting, paths = [], set()
            if samples is not live:
                waiting.append(samples)
                paths |= own_paths
        self._send(report, waiting, live)

    def _send(
        self, report: Callable[[Reading], object], closed: list[list[Sample]], live: list[Sample]
    ) -> None:
        last = [sample for samples in closed for sample in samples]
        scopes = frozenset(sample.scope for sample in last)
        report(Reading(self._registry.clock.wall(), (*last, *live), scopes))
        with self._registry._lock:
            for _ in closed:
                self._kept -= len(self._closed.popleft())
