"""One source's or sink's audit: counts are tallied, sealed, released and then sent."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..._core.messages import WarnOnce, logger
from .. import catalog
from ..audit.ledger import MAX_BACKLOG_ROWS, AuditPacket, AuditRow, Ledger
from ..audit.tallies import MINUTE_MS, Channel
from ..options import AuditOption
from ..state import Draft, MetricState
from .metrics import Metrics, Part

_ROWS_PER_PACKET = 100
_PACKET_BYTES = 60_000  # A proxy's default limit is 64 KiB, and past it there is no reply.
_OLDEST_ACCEPTED_MS = 7 * 24 * 3600 * 1000

Amounts = tuple[int, int, int | None]
"""Rows, bytes and data time."""


class NoAudit(Part):
    """Audit when it is off. It only keeps saved packets, for a run in which it is on again."""

    _saved: tuple[AuditPacket, ...] = ()

    def channel(self, ids: tuple[int, ...]) -> Channel | None:
        """Return the tallies of these audit ids, or None if nothing is to be tallied."""
        return None

    def add(self, channel: Channel, minute: int, records: int, size: int, delay: int) -> None:
        """Add what was tallied elsewhere for one minute."""

    def packets_of(self, channel: Channel | None, amounts: Iterable[Amounts]) -> list[AuditPacket]:
        """Seal counts that may yet be rolled back. They count only once they are adopted."""
        return []

    def adopt(self, packets: list[AuditPacket], checkpoint_id: int | None) -> None:
        """Take packets that were sealed during this checkpoint's snapshot, or outside of any."""

    def barrier(self, checkpoint_id: int) -> None:
        """Tie all that is recorded so far to this checkpoint."""

    def release(self, checkpoint_id: int) -> None:
        """Send all that is tied to this checkpoint or an earlier one."""

    def commit(self) -> None:
        """Send everything so far, without a checkpoint."""

    def flush(self, timeout: float | None) -> bool:
        """Wait for what is being sent, and tell whether it all arrived."""
        return True

    def close(self, timeout: float | None) -> None:
        """Flush, and then stop sending."""

    def save(self, draft: Draft) -> None:
        draft.audit = self._saved

    def restore(self, state: MetricState) -> None:
        self._saved = state.audit

    def reset(self) -> None:
        self._saved = ()


class Audit(NoAudit):
    def __init__(self, metrics: Metrics, option: AuditOption) -> None:
        self._option = option
        self._clock = metrics.clock
        self._channels: dict[tuple[int, ...], Channel] = {}
        self.reset()
        self._sent = metrics.counter(catalog.AUDIT_SENT)
        self._errors = metrics.counter(catalog.AUDIT_ERRORS)
        self._dropped = metrics.counter(catalog.AUDIT_DROPPED)
        self._too_old = metrics.counter(catalog.AUDIT_TOO_OLD)
        metrics.gauge(catalog.AUDIT_BACKLOG, self._backlog)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_lock": None, "_ledger": None, "_sender": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._start_empty()  # The channels come out of a pickle empty.

    def channel(self, ids: tuple[int, ...]) -> Channel:
        return self._channels.setdefault(ids, Channel(ids, self._seal))

    def add(self, channel: Channel, minute: int, records: int, size: int, delay: int) -> None:
        with self._lock:  # So that the tally is not sealed meanwhile.
            tally = channel.open_minute(minute)
            tally.records += records
            tally.size += size
            tally.delay += delay

    def packets_of(self, channel: Channel | None, amounts: Iterable[Amounts]) -> list[AuditPacket]:
        now = int(self._clock.wall() * 1000)
        tallies = [
            (
                audit_id,
                (time or now) // MINUTE_MS * MINUTE_MS,
                (rows, size, rows * (now - (time or now))),
            )
            for rows, size, time in amounts
            for audit_id in (channel.ids if channel and rows else ())
        ]
        return list(self._pack(tallies))

    def adopt(self, packets: list[AuditPacket], checkpoint_id: int | None) -> None:
        with self._lock:
            self._add(packets)
            if packets and checkpoint_id is not None:
                self._ledger.barrier(checkpoint_id)

    def barrier(self, checkpoint_id: int) -> None:
        with self._lock:
            self._seal()
            self._ledger.barrier(checkpoint_id)

    def release(self, checkpoint_id: int) -> None:
        with self._lock:
            self._ledger.release(checkpoint_id)
            self._sender.wake()

    def commit(self) -> None:
        with self._lock:
            self._seal()
            self._release_all()

    def flush(self, timeout: float | None) -> bool:
        return self._sender.flush(timeout)

    def close(self, timeout: float | None) -> None:
        if not self.flush(timeout):
            logger.warning(
                "Audit closed with up to %d rows undelivered. Those in saved state are sent "
                "after a restore.",
                self._backlog(),
            )
        self._sender.stop()

    def save(self, draft: Draft) -> None:
        with self._lock:
            self._seal()  # Sealed before it is saved, a packet is the same in every resend.
            draft.audit = self._ledger.packets()

    def restore(self, state: MetricState) -> None:
        with self._lock:
            self._add(state.audit)
            self._release_all()  # State is only restored from a checkpoint that completed.

    def reset(self) -> None:
        for channel in self._channels.values():
            channel.reset()
        self._start_empty()

    def _start_empty(self) -> None:
        from ..audit.delivery import Sender  # It needs protobuf, which only audit asks for.

        self._warn = WarnOnce()
        self._lock = threading.Condition()
        self._ledger = Ledger()
        self._sender = Sender(
            self._option, self._ledger, self._lock, self._note_delivery, self._note_failure
        )

    def _backlog(self) -> int:
        return self._ledger.rows

    def _release_all(self) -> None:
        self._ledger.release_all()
        self._sender.wake()

    def _seal(self) -> None:
        with self._lock:
            now = self._clock.monotonic()
            tallies = [
                (audit_id, minute, amounts)
                for channel in self._channels.values()
                for minute, *amounts in channel.harvest(now)
                for audit_id in channel.ids
            ]
            self._add(self._pack(tallies))

    def _pack(self, tallies: Iterable[tuple[int, int, Sequence[int]]]) -> Iterator[AuditPacket]:
        """Each tally is an audit id, a minute, and its records, bytes and delay."""
        sums: dict[tuple[int, int], list[int]] = {}
        for audit_id, minute, amounts in tallies:
            before = sums.get((minute, audit_id), (0, 0, 0))
            sums[minute, audit_id] = [*map(sum, zip(before, amounts, strict=True))]
        rows = [AuditRow(*key, *sums[key]) for key in sorted(sums)]
        group_id, stream_id = self._option.group_id, self._option.stream_id
        longest_row = 80 + len((group_id + stream_id).encode("utf-8", "backslashreplace"))
        step = min(_ROWS_PER_PACKET, _PACKET_BYTES // longest_row)
        for start in range(0, len(rows), step):
            yield AuditPacket(
                # Random, because a store collapses packets whose header and row keys are equal.
                int.from_bytes(os.urandom(8), "big") >> 1,
                int(self._clock.wall() * 1000),
                self._sender.host_name,
                group_id,
                stream_id,
                tuple(rows[start : start + step]),
            )

    def _add(self, packets: Iterable[AuditPacket]) -> None:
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

    def _note_delivery(self, packet: AuditPacket) -> None:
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
                "counted in auditRowsTooOld.",
            )
