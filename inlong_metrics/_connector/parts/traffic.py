"""The records and bytes that pass a source or sink, and the times that they carry."""

from ..._core.cells import Amounts
from ..._core.series import Member, Timer
from ..audit.tallies import Channel
from ..catalog import Role
from ..records import END_OF_TIME_MS, Time, epoch_ms
from .metrics import Metrics

# Reading the clock would add half to the cost of counting. So only this many records a second
# note their time; a busier stream is simply taken to be active until the next tick or reading.
_STAMPS_PER_TICK = 256


class Traffic(Member):
    """Records are counted in one of two ways, and the totals are the sum of both.

    A wrapper whose every call is one untimed, unaudited record appends its size to `record_sizes`
    and its duration to the timer's `record_calls`. Everything else goes through `add`.
    """

    tick_seconds = 1

    __slots__ = (
        "records",
        "bytes",
        "record_sizes",
        "channel",
        "sums_suffice",
        "_data_time",
        "_fetch_lag",
        "_emitted_at",
        "_stamps_left",
        "_last_record",
        "_timer",
        "_monotonic",
        "_wall",
    )

    _stamps_left: int
    _data_time: int | None
    _fetch_lag: int | None

    def __init__(self, metrics: Metrics, role: Role, timer: Timer, channel: Channel | None) -> None:
        self._monotonic, self._wall = metrics.clock.monotonic, metrics.clock.wall
        self._timer = timer
        self.channel = channel
        self.record_sizes = Amounts()
        self.reset()
        self.records = metrics.counter(role.records, timer.record_calls.size).cell
        self.bytes = metrics.counter(role.size, self.record_sizes.total).cell

    def add(
        self,
        rows: int,
        size: int,
        data_time: Time = None,
        fetch_time: Time = None,
        channel: Channel | None = None,
    ) -> None:
        """Count checked amounts. A bad time raises and changes nothing.

        While `sums_suffice`, a caller without a data time may add to the two cells itself.
        """
        # Audit needs the minute anyway, and small numbers compare faster than large ones.
        if data_time is not None and (
            type(data_time) is not int or not 0 < (minute := data_time // 60_000) < 10**9
        ):
            data_time = epoch_ms(data_time, "data_time")
            minute = (data_time or 0) // 60_000
        if data_time is not None:
            if fetch_time is not None:
                if type(fetch_time) is not int or not 0 < fetch_time < END_OF_TIME_MS:
                    fetch_time = epoch_ms(fetch_time, "fetch_time")
                if fetch_time is not None:
                    self._fetch_lag = fetch_time - data_time
            self._emitted_at = now = self._wall()
            self._data_time = data_time
        if channel is None:
            channel = self.channel
        if channel is not None and rows > 0:
            if data_time is None:
                minute, delay = int(self._wall()) // 60, 0.0
            else:
                delay = now * 1000.0 - data_time
                if rows != 1:
                    delay *= rows
            while True:
                # Another thread may take the tally away to seal it. With the GIL it cannot do so
                # between the lookup and the additions, as long as no call or loop comes between.
                try:
                    tally = channel.minutes.value[minute]
                except KeyError:
                    channel.open_minute(minute)
                else:
                    tally.size += size
                    tally.delay += delay
                    tally.records += rows
                    break
        self.records.value += rows
        self.bytes.value += size
        if self._stamps_left > 0 and rows:
            self._stamps_left -= 1
            self._last_record = self._monotonic()
            self.sums_suffice = self._stamps_left <= 0 and self.channel is None

    def add_totals(self, rows: int, size: int) -> None:
        """Count records that have been audited by other means."""
        self.records.value += rows
        self.bytes.value += size
        if rows:
            self._last_record = self._monotonic()

    def data_time(self) -> int | None:
        return self._data_time

    def fetch_lag(self) -> float | None:
        return None if self._fetch_lag is None else float(self._fetch_lag)

    def emit_lag(self) -> float | None:
        return self._data_time and round(self._emitted_at * 1000 - self._data_time, 3)

    def idle_ms(self) -> float:
        self.tick()
        last = max(self._last_record, self._timer.record_calls.latest()[0])
        return max(0.0, (self._monotonic() - last) * 1000)

    def tick(self) -> None:
        if self._stamps_left <= 0 or self.sums_suffice:
            self._last_record = self._monotonic()
        self._stamps_left, self.sums_suffice = _STAMPS_PER_TICK, False
        self.record_sizes.drain()

    def reset(self) -> None:
        self.record_sizes.reset()
        self._stamps_left, self.sums_suffice = _STAMPS_PER_TICK, False
        self._last_record = self._monotonic()
        self._data_time = self._fetch_lag = None
        self._emitted_at = 0.0
