"""One source's or sink's audit: counts are tallied, sealed, released and then sent."""

import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..._core import endings
from ..._core.interrupts import uninterrupted
from ..._core.messages import WarnOnce, logger, printable
from .. import catalog
from ..audit.ledger import MAX_BACKLOG_ROWS, OLDEST_ACCEPTED_MS, AuditPacket, AuditRow, Ledger
from ..audit.tallies import MINUTE_MS, Channel
from ..options import AuditOption
from ..state import Draft, MetricState
from .metrics import Metrics, Part

_ROWS_PER_PACKET = 100
_PACKET_BYTES = 60_000  # A proxy's default limit is 64 KiB, and past it there is no reply.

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

    def close(self, timeout: float | None, replayed: bool) -> None:
        """Flush, and then stop sending. If the rest will be `replayed`, it is no loss."""

    def save(self, draft: Draft) -> None:
        draft.audit = self._saved

    def restore(self, state: MetricState) -> None:
        self._saved = state.audit

    def reset(self) -> None:
        self._saved = ()


class Audit(NoAudit, endings.Ending):
    """Counts pass through several steps, and an interrupt between two would lose them.

    Nor may the main thread hold the lock, since SIGTERM's handler waits for threads that need it.
    """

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
        return {**self.__dict__, "_lock": None, "_ledger": None, "_sender": None, "_unsealed": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._start_empty()  # The channels come out of a pickle empty.

    def channel(self, ids: tuple[int, ...]) -> Channel:
        return self._channels.setdefault(ids, Channel(ids, self._harvest))

    def add(self, channel: Channel, minute: int, records: int, size: int, delay: int) -> None:
        with self._lock:  # So that the tally is not sealed meanwhile.
            tally = channel.open_minute(minute)
            tally.records += records
            tally.size += size
            tally.delay += delay

    def packets_of(self, channel: Channel | None, amounts: Iterable[Amounts]) -> list[AuditPacket]:
        now, sums = int(self._clock.wall() * 1000), _Sums()
        for rows, size, data_time in amounts:
            if channel is not None and rows:
                when = data_time or now
                _add(
                    sums, channel, when // MINUTE_MS * MINUTE_MS, (rows, size, rows * (now - when))
                )
        return list(self._pack(sums))

    @uninterrupted
    def adopt(self, packets: list[AuditPacket], checkpoint_id: int | None) -> None:
        with self._lock:
            self._keep(packets)
            if checkpoint_id is not None:
                self._ledger.barrier(checkpoint_id)

    @uninterrupted
    def barrier(self, checkpoint_id: int) -> None:
        self._sender.wait_for_room(MAX_BACKLOG_ROWS // 2)
        with self._lock:
            self._seal()
            self._ledger.barrier(checkpoint_id)

    @uninterrupted
    def release(self, checkpoint_id: int) -> None:
        with self._lock:
            self._ledger.release(checkpoint_id)
        self._sender.wake()

    @uninterrupted
    def commit(self) -> None:
        self._sender.wait_for_room(MAX_BACKLOG_ROWS // 2)
        with self._lock:
            self._seal()
            self._ledger.release_all()
        self._sender.wake()

    @uninterrupted
    def flush(self, timeout: float | None) -> bool:
        return self._sender.flush(self._option.close_timeout if timeout is None else timeout)

    @uninterrupted
    def close(self, timeout: float | None, replayed: bool) -> None:
        self.flush(timeout)
        self._sender.stop()
        endings.forget(self)
        self._log_losses(replayed)

    @uninterrupted
    def save(self, draft: Draft) -> None:
        with self._lock:
            self._seal()  # Sealed before it is saved, a packet is the same in every resend.
            draft.audit = self._ledger.packets()

    @uninterrupted
    def restore(self, state: MetricState) -> None:
        with self._lock:
            self._keep(state.audit)
            self._ledger.release_all()  # State is only restored from a checkpoint that completed.
        self._sender.wake()

    def reset(self) -> None:
        for channel in self._channels.values():
            channel.reset()
        self._start_empty()

    @uninterrupted
    def hurry(self, start: float, most_seconds: float, last: bool) -> None:
        self._sender.hurry()

    def wait(self, start: float, most_seconds: float, last: bool) -> None:
        seconds = min(most_seconds, self._option.close_timeout)
        self.flush(max(0.0, start + seconds - time.monotonic()))
        if last:
            endings.forget(self)
            self._log_losses(False)

    def _start_empty(self) -> None:
        from ..audit.delivery import Sender  # It needs protobuf, which only audit asks for.

        self._warn = WarnOnce()
        self._lock = threading.Condition()
        self._ledger = Ledger()
        self._unsealed = _Sums()
        self._sender = Sender(
            self._option, self._ledger, self._lock, self._note_delivery, self._note_failure
        )
        endings.watch(self)

    def _backlog(self) -> int:
        return self._ledger.rows

    @uninterrupted
    def _harvest(self) -> None:
        """Empty the channels. Until they are sealed, all counts of one minute are one row."""
        with self._lock:
            for channel in self._channels.values():
                for minute, *amounts in channel.harvest(self._clock.monotonic()):
                    _add(self._unsealed, channel, minute, amounts)
            if len(self._unsealed) > MAX_BACKLOG_ROWS // 2:
                useless = [key for key in self._unsealed if self._is_too_old(key[0])]
                for key in useless:
                    del self._unsealed[key]
                self._note_too_old(len(useless))

    def _seal(self) -> None:
        self._harvest()
        sums, self._unsealed = self._unsealed, _Sums()
        self._keep(self._pack(sums))

    def _is_too_old(self, minute: int) -> bool:
        return abs(self._clock.wall() * 1000 - minute) >= OLDEST_ACCEPTED_MS

    def _pack(self, sums: "_Sums") -> Iterator[AuditPacket]:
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

    def _keep(self, packets: Iterable[AuditPacket]) -> None:
        ledger = self._ledger
        was_nearly_empty = ledger.rows <= MAX_BACKLOG_ROWS // 2
        ledger.add(packets)
        self._note_too_old(ledger.drop_useless(self._clock.wall() * 1000))
        if was_nearly_empty and not self._sender.is_failing:
            return  # One seal may hold two weeks of minutes for each id. The proxy can take them.
        if dropped := ledger.drop_oldest():
            self._dropped.inc(dropped)
            self._warn(
                "full",
                "The audit backlog is at its cap of %d rows, so the oldest are dropped and counted "
                "in auditRowsDropped. Check the proxy, and that checkpoints complete.",
                MAX_BACKLOG_ROWS,
            )

    @uninterrupted
    def _log_losses(self, replayed: bool) -> None:
        self._harvest()
        with self._lock:
            undelivered, uncommitted = self._ledger.records()
            uncommitted += sum(amounts[0] for amounts in self._unsealed.values())
        name = f"{printable(self._option.group_id)}/{printable(self._option.stream_id)}"
        if undelivered:
            logger.warning(
                "Audit of %s: the counts of %d records are undelivered. They are lost, unless a "
                "state that holds them is restored.",
                name,
                undelivered,
            )
        if uncommitted and not replayed:
            logger.warning(
                "Audit of %s: the counts of %d records are lost, unless they are read again or "
                "restored. No checkpoint completed after them, and commit_audit() was not called.",
                name,
                uncommitted,
            )

    def _note_failure(self) -> None:
        self._errors.inc()

    def _note_delivery(self, packet: AuditPacket) -> None:
        self._sent.inc(len(packet.rows))
        self._note_too_old(packet.too_old(self._clock.wall() * 1000))

    def _note_too_old(self, rows: int) -> None:
        if rows:
            self._too_old.inc(rows)
            self._warn(
                "old",
                "Some audit rows are 7 or more days from now, and InLong drops those. They are "
                "counted in auditRowsTooOld.",
            )


_Sums = dict[tuple[int, int], list[int]]
"""The records, bytes and delay of each minute and audit id."""


def _add(sums: _Sums, channel: Channel, minute: int, amounts: Sequence[int]) -> None:
    for audit_id in channel.ids:
        before = sums.get((minute, audit_id), (0, 0, 0))
        sums[minute, audit_id] = [*map(sum, zip(before, amounts, strict=True))]
