"""Which sealed counts wait for a checkpoint, and which wait for the proxy."""

import math
from collections import deque
from collections.abc import Iterable

from .packets import Packet

MAX_BACKLOG_ROWS = 100_000


class Ledger:
    """Packets in the order of sealing. The caller serialises all access."""

    def __init__(self) -> None:
        self.rows = 0
        self._released: deque[Packet] = deque()
        self._behind_barrier: deque[tuple[float, Packet]] = deque()
        self._open: deque[Packet] = deque()

    def add(self, packets: Iterable[Packet]) -> int:
        """Take packets that no barrier covers yet. Return how many old rows had to go."""
        for packet in packets:
            self._open.append(packet)
            self.rows += len(packet.rows)
        before = self.rows
        while self.rows > MAX_BACKLOG_ROWS:
            self.rows -= len(self._pop_oldest().rows)
        return before - self.rows

    def barrier(self, checkpoint_id: float) -> None:
        self._behind_barrier.extend((checkpoint_id, packet) for packet in self._open)
        self._open.clear()

    def release(self, checkpoint_id: float) -> None:
        while self._behind_barrier and self._behind_barrier[0][0] <= checkpoint_id:
            self._released.append(self._behind_barrier.popleft()[1])

    def release_all(self) -> None:
        self.barrier(math.inf)
        self.release(math.inf)

    def next_released(self) -> Packet | None:
        return self._released[0] if self._released else None

    def acknowledge(self, packet: Packet) -> None:
        if self.next_released() is packet:
            self.rows -= len(self._released.popleft().rows)

    def packets(self) -> tuple[Packet, ...]:
        return (*self._released, *(packet for _, packet in self._behind_barrier), *self._open)

    def _pop_oldest(self) -> Packet:
        if self._released:
            return self._released.popleft()
        return self._behind_barrier.popleft()[1] if self._behind_barrier else self._open.popleft()
