"""One source's or sink's audit: counts are tallied, sealed, released and then sent."""

import os
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..._core.clock import Clock
from ..._core.errors import WarnOnce, logger
from ..._core.instruments import Counter, StartsAgain
from .ledger import MAX_BACKLOG_ROWS, Ledger
from .minutes import Channel, Tally
from .options import AuditOption
from .packets import Packet, Row
from .sender import Sender

_MAX_OPEN_MINUTES = 20_000
_ROWS_PER_PACKET = 100
_PACKET_BYTES = 60_000  # A proxy's default limit is 64 KiB, and past it there is no reply.
_OLDEST_ACCEPTED_MS = 7 * 24 * 3600 * 1000


class Audit(StartsAgain):
    def __init__(
        self, option: AuditOption, clock: Clock, counter: Callable[[str], Counter]
    ) -> None:
        self._option = option
        self._clock = clock
        self._channels: dict[tuple[int, ...], Channel] = {}
        self._sent = counter("auditRowsSent")
        self._errors = counter("auditSendErrors")
        self._dropped = counter("auditRowsDropped")
        self._too_old = counter("auditRowsTooOld")
        self._reset()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_lock": None, "_ledger": None, "_sender": None}

    def _reset(self) -> None:
        for channel in self._channels.values():
            channel.reset()
        self._warn = WarnOnce()
        self._lock = threading.Condition()
        self._ledger = Ledger()
        self._sender = Sender(
            self._option, self._ledger, self._lock, self._note_delivery, self._note_failure
        )

    def channel(self, ids: tuple[int, ...]) -> Channel:
        return self._channels.setdefault(ids, Channel(ids))

    def open_minute(self, minutes: dict[Any, Tally], minute: int) -> None:
        """Give a thread's tallies one for `minute`."""
        if len(minutes) >= _MAX_OPEN_MINUTES:
            self._seal()
        minutes.setdefault(minute, Tally(minute))

    def backlog(self) -> int:
        return self._ledger.rows

    def barrier(self, checkpoint_id: int) -> None:
        """Tie all that is recorded so far to this checkpoint."""
        with self._lock:
            self._seal()
            self._ledger.barrier(checkpoint_id)

    def release(self, checkpoint_id: int) -> None:
        with self._lock:
            self._ledger.release(checkpoint_id)
            self._sender.wake()

    def commit(self) -> None:
        """Release everything, without a checkpoint."""
        with self._lock:
            self._seal()
            self.restore(())

    def restore(self, packets: Iterable[Packet]) -> None:
        """Release saved packets: state is only restored from a checkpoint that completed."""
        with self._lock:
            self._add(packets)
            self._ledger.release_all()
            self._sender.wake()

    def packets(self) -> tuple[Packet, ...]:
        """Return all that is not acknowledged. Sealing it first gives it a lasting identity."""
        with self._lock:
            self._seal()
            return self._ledger.packets()

    def flush(self, timeout: float | None) -> bool:
        return self._sender.flush(timeout)

    def close(self, timeout: float | None) -> None:
        if not self.flush(timeout):
            logger.warning(
                "Audit closed with up to %d rows undelivered. Those in saved state are sent "
                "after a restore.",
                self.backlog(),
            )
        self._sender.stop()

    def _seal(self) -> None:
        with self._lock:
            sums: dict[tuple[int, int], list[int]] = {}
            for channel in self._channels.values():
                for minute, *amounts in channel.harvest(self._clock.monotonic()):
                    for audit_id in channel.ids:
                        before = sums.get((minute, audit_id), (0, 0, 0))
                        sums[minute, audit_id] = [*map(sum, zip(before, amounts, strict=True))]
            self._add(self._pack([Row(*key, *sums[key]) for key in sorted(sums)]))

    def _pack(self, rows: list[Row]) -> Iterator[Packet]:
        group_id, stream_id = self._option.group_id, self._option.stream_id
        longest_row = 80 + len((group_id + stream_id).encode("utf-8", "backslashreplace"))
        step = min(_ROWS_PER_PACKET, _PACKET_BYTES // longest_row)
        for start in range(0, len(rows), step):
            yield Packet(
                # Random, because a store collapses packets whose header and row keys are equal.
                int.from_bytes(os.urandom(8), "big") >> 1,
                int(self._clock.wall() * 1000),
                socket.gethostname()[:32],
                group_id,
                stream_id,
                tuple(rows[start : start + step]),
            )

    def _add(self, packets: Iterable[Packet]) -> None:
        if dropped := self._ledger.add(packets):
            self._dropped.inc(dropped)
            self._warn(
                "full",
                "The audit backlog is at its cap of %d rows, so the oldest are dropped and counted "
                "in auditRowsDropped. Check the proxy, and that checkpoints complete.",
                MAX_BACKLOG_ROWS,
            )

    def _note_failure(self) -> None:
        self._errors.inc()

    def _note_delivery(self, packet: Packet) -> None:
        self._sent.inc(len(packet.rows))
        now = self._clock.wall() * 1000
        too_old = sum(
            max(abs(now - row.minute), now - packet.sealed_at) >= _OLDEST_ACCEPTED_MS
            for row in packet.rows
        )
        if too_old:
            self._too_old.inc(too_old)
            self._warn(
                "old",
                "Audit rows 7 or more days from now were sent, which InLong drops. They are "
                "counted in auditRowsTooOld. Are data times in epoch milliseconds?",
            )
