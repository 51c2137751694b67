"""When a sink's records count as written: at once, when a future is done, or with a transaction."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from ..._core.cells import Sum
from ..._core.reading import Path
from .. import catalog
from ..audit.ledger import AuditPacket
from ..audit.tallies import MINUTE_MS
from ..state import Draft
from ..times import Early, Time
from .audit import NoAudit
from .checkpoints import Checkpoints
from .metrics import Metrics, Part
from .traffic import Traffic


class TableCounts(NamedTuple):
    """A table's own totals, and its path below the sink, which is empty if it is not reported."""

    records: Sum
    bytes: Sum
    path: Path


class _Held:
    """The writes of one table and one minute of data time."""

    __slots__ = ("rows", "size", "sum_of_times", "oldest")

    def __init__(self, oldest: int | None) -> None:
        self.rows = self.size = self.sum_of_times = 0
        self.oldest = oldest

    def mean_time(self) -> int | None:
        return Early(self.sum_of_times // self.rows) if self.oldest and self.rows else None


_Key = tuple[TableCounts | None, int | None, bool]
"""A table, a minute, and whether the writes are in `Transaction.packets` already."""


class Transaction:
    def __init__(self, writes: "Writes", outer: "Transaction | None") -> None:
        self.writes = writes
        self.outer = outer
        self.committed: bool | None = None
        self.had_error = False
        self.held: dict[_Key, _Held] = {}
        self.packets: list[AuditPacket] = []
        """Audit counts that a state has been given. They must stay the same, to be told apart."""
        self.checkpoint_id: int | None = None

    def hold(self, key: _Key, rows: int, size: int, sum_of_times: int, oldest: int | None) -> None:
        if (held := self.held.get(key)) is None:
            held = self.held[key] = _Held(oldest)
        held.rows += rows
        held.size += size
        held.sum_of_times += sum_of_times
        held.oldest = oldest and min(oldest, held.oldest or oldest)


_open: ContextVar[tuple[Transaction, ...]] = ContextVar("inlong_transactions", default=())


class Writes(Part):
    """The lock is only for transactions and futures. Other writes never take it."""

    def __init__(
        self, metrics: Metrics, traffic: Traffic, audit: NoAudit, checkpoints: Checkpoints
    ) -> None:
        self._metrics = metrics
        self._traffic = traffic
        self._audit = audit
        self._checkpoints = checkpoints
        checkpoints.totals.held_records = self._held_records
        self._errors = metrics.counter(catalog.WRITE_ERRORS).cell
        self._failed: Sum | None = None
        self.transacts = False
        """Whether a transaction has ever been opened. Until then, none has to be looked for."""
        self.reset()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None, "_futures": None}

    def reset(self) -> None:
        self._lock = threading.RLock()
        self._futures: dict[Callable[[], None], Any] = {}

    def failed_records(self) -> Sum:
        """Registered only for a sink that can know of failed records."""
        if self._failed is None:
            self._failed = self._metrics.counter(catalog.FAILED_RECORDS).cell
        return self._failed

    def current(self) -> Transaction | None:
        """Return the innermost open transaction of the calling thread or task."""
        for transaction in reversed(_open.get()):
            if transaction.writes is self and transaction.committed is None:
                return transaction
        return None

    def succeeded(
        self,
        rows: int,
        size: int,
        data_time: Time,
        table: TableCounts | None,
        transaction: Transaction | None,
    ) -> None:
        if transaction is None or not self._hold(transaction, rows, size, data_time, table):
            self._traffic.add(rows, size, data_time)
            if table is not None:
                table.records.value += rows
                table.bytes.value += size

    def failed(self, rows: int, transaction: Transaction | None) -> None:
        failed = self.failed_records()
        self._errors.value += 1
        failed.value += rows
        if transaction is not None:
            transaction.had_error = True

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.failed_records()
        self.transacts = True
        transaction = Transaction(self, self.current())
        _open.set((*_open.get(), transaction))
        try:
            yield
        except BaseException:
            self._end(transaction, committed=False)
            raise
        self._end(transaction, committed=True)

    def follow(self, future: Any, count: Callable[[], None]) -> None:
        """Call `count` once, when the future is done."""
        self._futures[count] = future
        future.add_done_callback(lambda _: self._count_once(count))

    def settle(self) -> None:
        """A future wakes whoever waits for it before it runs its callbacks, so they may be late."""
        with self._lock:
            for count, future in self._futures.copy().items():
                if future.done():
                    self._count_once(count)

    def save(self, draft: Draft) -> None:
        """A state that is taken inside a transaction is stored by it, and so has its writes."""
        with self._lock:
            transaction = self.current()
            while transaction is not None:
                self._seal(transaction)
                draft.audit += tuple(transaction.packets)
                for (table, _, _), held in transaction.held.items():
                    for path in [(), *([table.path] if table and table.path else [])]:
                        counts = draft.totals.setdefault(path, {})
                        for spec, amount in zip(_TOTALS, (held.rows, held.size), strict=True):
                            counts[spec.name] = counts.get(spec.name, 0) + amount
                transaction = transaction.outer

    def _held_records(self) -> int:
        rows, transaction = 0, self.current()
        while transaction is not None:
            rows += sum(held.rows for held in transaction.held.copy().values())
            transaction = transaction.outer
        return rows

    def _count_once(self, count: Callable[[], None]) -> None:
        with self._lock:
            if self._futures.pop(count, None) is not None:
                count()

    def _hold(
        self,
        transaction: Transaction | None,
        rows: int,
        size: int,
        data_time: Time,
        table: TableCounts | None,
    ) -> bool:
        """Tell whether a transaction has taken the write. One that is awaited may outlast it."""
        time = self._traffic.checked_time(data_time, "data_time")
        with self._lock:
            while transaction is not None and transaction.committed:
                transaction = transaction.outer
            if transaction is None:
                return False
            if transaction.committed is None:
                key = (table, time and time // MINUTE_MS, False)
                transaction.hold(key, rows, size, rows * (time or 0), time)
            else:
                failed = self.failed_records()
                failed.value += rows
        return True

    def _seal(self, transaction: Transaction) -> None:
        unsealed = [key for key in transaction.held if not key[2]]
        amounts = []
        for key in unsealed:
            held = transaction.held.pop(key)
            amounts.append((held.rows, held.size, held.mean_time()))
            sealed = (key[0], key[1], True)
            transaction.hold(sealed, held.rows, held.size, held.sum_of_times, held.oldest)
        transaction.packets += self._audit.packets_of(self._traffic.channel, amounts)
        transaction.checkpoint_id = self._checkpoints.in_progress

    def _end(self, transaction: Transaction, *, committed: bool) -> None:
        _open.set(tuple(other for other in _open.get() if other is not transaction))
        with self._lock:
            self.settle()
            transaction.committed = committed
            outer = transaction.outer
            while outer is not None and outer.committed:
                outer = outer.outer
            if not committed or (outer is not None and outer.committed is False):
                self._roll_back(transaction)
            elif outer is None:
                self._commit(transaction)
            else:
                for key, held in transaction.held.items():
                    outer.hold(key, held.rows, held.size, held.sum_of_times, held.oldest)
                outer.packets += transaction.packets
                outer.checkpoint_id = transaction.checkpoint_id or outer.checkpoint_id
            transaction.held, transaction.packets = {}, []

    def _roll_back(self, transaction: Transaction) -> None:
        rows, failed = sum(held.rows for held in transaction.held.values()), self.failed_records()
        failed.value += rows
        if rows and not transaction.had_error:
            self._errors.value += 1
        if transaction.outer is not None:
            transaction.outer.had_error = True

    def _commit(self, transaction: Transaction) -> None:
        for (table, _, sealed), held in transaction.held.items():
            if held.oldest:
                self._traffic.note_time(held.oldest)
            if sealed:
                self._traffic.add_totals(held.rows, held.size)
            else:
                self._traffic.add(held.rows, held.size, held.mean_time())
            if table is not None:
                table.records.value += held.rows
                table.bytes.value += held.size
        if transaction.packets:
            self._audit.adopt(transaction.packets, transaction.checkpoint_id)


_TOTALS = (catalog.RECORDS_OUT, catalog.BYTES_OUT)
