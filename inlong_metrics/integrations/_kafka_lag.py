"""A consumer's lag in each partition: its end less the consumer's position, if both are current.

librdkafka learns a partition's end only by fetching from it. It does not fetch from one that is
paused, or while its queue is full, and its statistics do not say so. So the broker is asked.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

from ._kafka_statistics import Offsets, Partition

_DOCUMENTS_BETWEEN_CHECKS = 6
_CHECK_SECONDS = 0.7  # It may have to wait for an empty fetch, which takes 0.5 s.
_STALE_AFTER_INTERVALS, _SLACK_SECONDS = 2, 1.0
_MOST_SHARE_OF_TIME = 0.02  # It is asked inside the program's `poll`.
_LATEST = -1


class Lags:
    def __init__(self, now: Callable[[], float]) -> None:
        self.consumer: Any = None
        self.interval = 5.0
        self._now = now
        self._lags: dict[Partition, int | None] | None = None
        self._before: Mapping[Partition, Offsets] = {}
        self._asked_ends: dict[Partition, int] = {}
        self._fetched_at: dict[Partition, float] = {}
        self._until_check = 0
        self._may_ask_at = -math.inf
        self._made_at = self._clocks_differ_by = math.inf

    def update(self, partitions: Mapping[Partition, Offsets], seconds: float, gap: float) -> None:
        """`seconds` is when the document was made, on librdkafka's clock, `gap` after the last."""
        # Documents wait for `poll`, so the one that came soonest shows how the clocks relate.
        soonest = self._clocks_differ_by if gap > 0 else math.inf
        self._clocks_differ_by = min(soonest, self._now() - seconds)
        self._made_at = seconds + self._clocks_differ_by
        self.interval = gap if gap > 0 else self.interval
        still = {
            p
            for p, now in partitions.items()
            if p in self._before and self._before[p].end == now.end
        }
        self._asked_ends = {p: end for p, end in self._asked_ends.items() if p in still}
        self._fetched_at = {
            p: seconds if offsets.is_fetched else self._fetched_at.get(p, -math.inf)
            for p, offsets in partitions.items()
        }
        unfetched = {p for p, when in self._fetched_at.items() if seconds - when > _SLACK_SECONDS}
        self._until_check -= 1
        asked = {}
        if not self.overdue_ms() and self._now() >= self._may_ask_at:
            # A question waits behind a fetch that finds nothing, so it is seldom asked then.
            if is_due := self._until_check <= 0 and len(partitions) > 1:
                self._until_check = _DOCUMENTS_BETWEEN_CHECKS
            asked = self._ask(unfetched | still if is_due else unfetched)
        self._asked_ends |= asked
        self._lags = {
            p: self._lag(p, offsets) if p not in unfetched or p in asked else None
            for p, offsets in partitions.items()
        }
        self._before = partitions

    def forget(self, partition: Partition) -> None:
        if self._lags is not None:
            self._lags.pop(partition, None)

    def of(self, partition: Partition) -> int | None:
        return None if self.overdue_ms() else (self._lags or {}).get(partition)

    def total(self) -> int | None:
        lags = [None] if self._lags is None else list(self._lags.copy().values())
        return None if None in lags or self.overdue_ms() else sum(filter(None, lags))

    def overdue_ms(self) -> float | None:
        if not self._lags:  # A consumer with no partition need not poll.
            return None
        allowed = _STALE_AFTER_INTERVALS * self.interval + _SLACK_SECONDS
        return max(0.0, 1000 * (self._now() - self._made_at - allowed))

    def _lag(self, partition: Partition, offsets: Offsets) -> int | None:
        end = max(self._asked_ends.get(partition, -1), -1 if offsets.end is None else offsets.end)
        return None if end < 0 or offsets.position is None else max(0, end - offsets.position)

    def _ask(self, partitions: set[Partition]) -> dict[Partition, int]:
        if not partitions or self.consumer is None:
            return {}
        from confluent_kafka import KafkaException, TopicPartition

        wanted = [TopicPartition(*partition, _LATEST) for partition in partitions]
        start = self._now()
        try:
            ends = self.consumer.offsets_for_times(wanted, timeout=_CHECK_SECONDS)
        except (KafkaException, RuntimeError):  # The second, if it is being closed.
            ends = []
        self._may_ask_at = start + (self._now() - start) / _MOST_SHARE_OF_TIME
        return {(e.topic, e.partition): e.offset for e in ends if not e.error and e.offset >= 0}
