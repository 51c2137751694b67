"""The records and bytes that pass a source or sink, and the times that they carry."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from .._core import checks
from .._core.cells import Amounts
from .._core.instruments import StartsAgain
from .publisher import Publisher
from .times import END_OF_TIME_MS, Time, epoch_ms

if TYPE_CHECKING:
    from .audit.audit import Audit
    from .audit.minutes import Minutes

# Reading the clock would add half to the cost of counting. So only this many records a second
# note their time; a busier stream is simply taken to be active until the next tick or reading.
_STAMPS_PER_TICK = 256


class Flow(StartsAgain):
    """The base of sources and sinks: it holds the one method that counts records."""

    tick_seconds: ClassVar[int] = 1

    __slots__ = (
        "_monotonic",
        "_wall",
        "_timer",
        "_sizes",
        "_records",
        "_bytes",
        "_audit",
        "_minutes",
        "_stamps_left",
        "_last_record",
        "_data_time",
        "_emit_lag",
        "_fetch_lag",
    )

    _stamps_left: int
    _data_time: int
    _fetch_lag: float

    def __init__(self, publish: Publisher, way: str, timer_name: str) -> None:
        clock = publish.group._registry.clock
        self._monotonic, self._wall = clock.monotonic, clock.wall
        # In the first lane each call is one record, so that wrappers need not count it again.
        self._timer = publish.timer(timer_name)
        self._sizes = Amounts()
        records = publish.fed_counter(f"numRecords{way}", self._timer.lanes[0].size)
        self._records = publish.rated(records)._cell
        self._bytes = publish.rated(publish.fed_counter(f"numBytes{way}", self._sizes.total))._cell
        self._audit: Audit | None = None
        self._minutes: Minutes | None = None
        self._start_flow()

    def _count(
        self,
        rows: int,
        size: int,
        data_time: Time = None,
        fetch_time: Time = None,
        _minutes: Minutes | None = None,
    ) -> None:
        """Count `rows` records of `size` bytes in all.

        Times are epoch ms or aware datetimes; zero or less means absent. A bad argument raises
        ValueError or TypeError and changes nothing.
        """
        if type(rows) is not int or type(size) is not int or rows < 0 or size < 0:
            rows, size = checks.amount(rows, "rows"), checks.amount(size, "size")
        if data_time is not None or self._minutes is not None:
            if data_time is not None and (
                type(data_time) is not int or not 0 < data_time < END_OF_TIME_MS
            ):
                data_time = epoch_ms(data_time, "data_time")
            now = self._wall() * 1000.0
            if data_time:
                if fetch_time is not None:
                    if type(fetch_time) is not int or not 0 < fetch_time < END_OF_TIME_MS:
                        fetch_time = epoch_ms(fetch_time, "fetch_time")
                    if fetch_time:
                        self._fetch_lag = fetch_time - data_time
                self._data_time = data_time
                self._emit_lag = lag = now - data_time
            else:
                data_time, lag = int(now), 0.0
            if (minutes := _minutes or self._minutes) is not None and rows:
                if rows != 1:
                    lag *= rows
                while True:
                    # No call or branch may come between lookup and additions; see Channel.harvest.
                    try:
                        tally = minutes.value[data_time // 60_000]
                    except KeyError:
                        assert self._audit is not None
                        self._audit.open_minute(minutes.value, data_time // 60_000)
                    else:
                        tally.size += size
                        tally.delay += lag
                        tally.records += rows
                        break
        self._records.value += rows
        self._bytes.value += size
        if self._stamps_left > 0 and rows:
            self._stamps_left -= 1
            self._last_record = self._monotonic()

    def _idle_ms(self) -> float:
        self._tick()
        last = max(self._last_record, self._timer.lanes[0].latest()[0])
        return max(0.0, (self._monotonic() - last) * 1000)

    def _tick(self) -> None:
        if self._stamps_left <= 0:
            self._last_record = self._monotonic()
        self._stamps_left = _STAMPS_PER_TICK
        self._sizes.drain()

    def _reset(self) -> None:
        self._sizes.reset()
        self._start_flow()

    def _start_flow(self) -> None:
        self._stamps_left = _STAMPS_PER_TICK
        self._last_record = self._monotonic()
        self._data_time = 0
        self._emit_lag = self._fetch_lag = 0.0
