"""Audit counts once they are sealed: which wait for a checkpoint, and which for the proxy."""

import math
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

MAX_BACKLOG_ROWS = 100_000
OLDEST_ACCEPTED_MS = 7 * 24 * 3600 * 1000


class AuditRow(NamedTuple):
    """The counts of one audit id in the `minute` of data time that starts at that epoch ms.

    `size` is in bytes. `delay` sums, over the records, the ms from data time to recording.
    """

    minute: int
    audit_id: int
    records: int
    size: int
    delay: int


class AuditPacket(NamedTuple):
    """Rows that were sealed together, at `sealed_at` in epoch ms, for one request to the proxy.

    A packet never changes, so that a store can tell a resend from new counts.
    """

    packet_id: int
    sealed_at: int
    ip: str
    group_id: str
    stream_id: str
    rows: tuple[AuditRow, ...]

    def too_old(self, now: float) -> int:
        """Return how many of its rows InLong would drop at `now`, in epoch ms."""
        ages = (max(abs(now - row.minute), now - self.sealed_at) for row in self.rows)
        return sum(age >= OLDEST_ACCEPTED_MS for age in ages)


class Ledger:
    """Packets in the order of sealing. The caller holds a lock for every access.

    A packet is first open, then behind the barrier of a checkpoint, then released once that
    checkpoint completes. It leaves when the proxy acknowledges it.
    """

    def __init__(self) -> None:
        self.rows = 0
        self._released: deque[AuditPacket] = deque()
        self._behind_barrier: deque[tuple[float, AuditPacket]] = deque()
        self._open: deque[AuditPacket] = deque()

    def add(self, packets: Iterable[AuditPacket]) -> None:
        """Take packets that no barrier covers yet."""
        for packet in packets:
            self._open.append(packet)
            self.rows += len(packet.rows)

    def drop_useless(self, now: float) -> int:
        """Past the cap, first let go of packets that InLong would drop. Return their rows."""
        before = self.rows

        def stays(packet: AuditPacket) -> bool:
            if self.rows <= MAX_BACKLOG_ROWS // 2 or packet.too_old(now) < len(packet.rows):
                return True
            self.rows -= len(packet.rows)
            return False

        if self.rows > MAX_BACKLOG_ROWS:
            self._open = deque(filter(stays, self._open))
            self._behind_barrier = deque(e for e in self._behind_barrier if stays(e[1]))
            self._released = deque(filter(stays, self._released))
        return before - self.rows

    def drop_oldest(self) -> int:
        """Get down to the cap, and return how many rows had to go."""
        before = self.rows
        while self.rows > MAX_BACKLOG_ROWS:
            self.rows -= len(self._pop_oldest().rows)
        return before - self.rows

    def records(self) -> tuple[int, int]:
        """Return the records that have been released, and those that have not."""
        counts = [sum(row.records for row in packet.rows) for packet in self.packets()]
        return sum(counts[: len(self._released)]), sum(counts[len(self._released) :])

    def barrier(self, checkpoint_id: float) -> None:
        self._behind_barrier.extend((checkpoint_id, packet) for packet in self._open)
        self._open.clear()

    def release(self, checkpoint_id: float) -> None:
        while self._behind_barrier and self._behind_barrier[0][0] <= checkpoint_id:
            self._released.append(self._behind_barrier.popleft()[1])

    def release_all(self) -> None:
        self.barrier(math.inf)
        self.release(math.inf)

    def next_released(self) -> AuditPacket | None:
        return self._released[0] if self._released else None

    def acknowledge(self, packet: AuditPacket) -> None:
        if self.next_released() is packet:
            self.rows -= len(self._released.popleft().rows)

    def packets(self) -> tuple[AuditPacket, ...]:
        return (*self._released, *(packet for _, packet in self._behind_barrier), *self._open)

    def _pop_oldest(self) -> AuditPacket:
        if self._released:
            return self._released.popleft()
        return self._behind_barrier.popleft()[1] if self._behind_barrier else self._open.popleft()
