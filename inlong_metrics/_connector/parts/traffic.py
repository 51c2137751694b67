"""The records and bytes that pass a source or sink, and the times that they carry."""

import math

from ..._core.cells import Amounts
from ..._core.messages import WarnOnce
from ..._core.series import TICK_SECONDS, WINDOW_TICKS, Member, Timer
from ..audit.tallies import Channel
from ..catalog import Role
from ..times import EARLIEST_MS, END_OF_TIME_MS, MaybeSeconds, Time, epoch_ms
from .metrics import Metrics

# Reading the clock would add half to the cost of counting. So only this many records a second
# note their time; a busier stream is simply taken to be active until the next tick or reading.
_STAMPS_PER_TICK = 256


class Traffic(Member):
    """Records are counted in one of two ways, and the totals are the sum of both.

    A wrapper whose every call is one unaudited record appends its size to `record_sizes`
    and its duration to the timer's `record_calls`. Everything else goes through `add`.
    """

    tick_seconds = 1

    __slots__ = (
        "records",
        "bytes",
        "record_sizes",
        "channel",
        "sums_suffice",
        "last_data_time",
        "last_lag",
        "worst_lag",
        "_earlier_worst",
        "_ticks",
        "_warn",
        "_fetch_lag",
        "_stamps_left",
        "last_record",
        "_timer",
        "_monotonic",
        "_wall",
    )

    _stamps_left: int
    last_data_time: int | None
    worst_lag: float
    _earlier_worst: tuple[float, ...]
    _fetch_lag: int | None

    def __init__(self, metrics: Metrics, role: Role, timer: Timer, channel: Channel | None) -> None:
        self._monotonic, self._wall = metrics.clock.monotonic, metrics.clock.wall
        self._timer = timer
        self.channel = channel
        self._warn = WarnOnce()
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
            type(data_time) is not int or not 1_666_666 < (minute := data_time // 60_000) < 10**9
        ):
            data_time = self.checked_time(data_time, "data_time")
            minute = (data_time or 0) // 60_000
        if data_time is not None:
            if fetch_time is not None:
                if type(fetch_time) is not int or not EARLIEST_MS <= fetch_time < END_OF_TIME_MS:
                    fetch_time = self.checked_time(fetch_time, "fetch_time")
                if fetch_time is not None:
                    self._fetch_lag = fetch_time - data_time
            self.last_data_time = data_time  # As `note_time`, which would cost a call.
            self.last_lag = delay = self._wall() * 1000.0 - data_time
            if delay > self.worst_lag:
                self.worst_lag = delay
        if channel is None:
            channel = self.channel
        if channel is not None and rows > 0:
            if data_time is None:
                minute, delay = int(self._wall()) // 60, 0.0
            elif rows != 1:
                delay *= rows
            while True:
                # Another thread may take the tally away to seal it. With the GIL it cannot do so
                # within one line that makes no call, even while a debugger traces lines.
                try:
                    t = channel.minutes.value[minute]; t.size += size; t.delay += delay; t.records += rows  # fmt: skip  # noqa: E501, E702
                    break
                except KeyError:
                    channel.open_minute(minute)
        self.records.value += rows
        self.bytes.value += size
        if self._stamps_left > 0 and rows:
            self._stamps_left -= 1
            self.last_record = self._monotonic()
            self.sums_suffice = self._stamps_left <= 0 and self.channel is None

    def add_totals(self, rows: int, size: int) -> None:
        """Count records that have been audited by other means."""
        self.records.value += rows
        self.bytes.value += size
        if rows:
            self.last_record = self._monotonic()

    def checked_time(self, time: Time, what: str) -> int | None:
        """One that may be in seconds is left out with a warning, since its record is still good."""
        try:
            return epoch_ms(time, what)
        except MaybeSeconds as error:
            if self._wall() * 1000 < EARLIEST_MS:  # A test's clock, which is that early too.
                return int(time)  # type: ignore[arg-type]
            self._warn(what, "%s. Such records are counted without it.", error)
            return None

    def note_time(self, data_time: int) -> None:
        self.last_data_time = data_time
        self.last_lag = self._wall() * 1000.0 - data_time
        self.note_lag(self.last_lag)

    def note_lag(self, lag: float) -> None:
        self.worst_lag = max(self.worst_lag, lag)

    def data_time(self) -> int | None:
        return self.last_data_time

    def fetch_lag(self) -> float | None:
        return None if self._fetch_lag is None else float(self._fetch_lag)

    def emit_lag(self) -> float | None:
        return self.last_data_time and round(float(self.last_lag), 3)

    def lag_of(self, time: int | None) -> float | None:
        return time and round(self._wall() * 1000 - time, 3)

    def worst_recent_lag(self) -> float | None:
        worst = max(self.worst_lag, *self._earlier_worst)
        return None if worst == -math.inf else round(float(worst), 3)

    def idle_ms(self) -> float:
        self._renew_stamps()
        last = max(self.last_record, self._timer.record_calls.latest()[0])
        return max(0.0, (self._monotonic() - last) * 1000)

    def tick(self) -> None:
        self._renew_stamps()
        self._ticks += 1
        if self._ticks % TICK_SECONDS == 0:
            worst, self.worst_lag = self.worst_lag, -math.inf
            self._earlier_worst = (*self._earlier_worst[1 - WINDOW_TICKS :], worst)

    def _renew_stamps(self) -> None:
        if self._stamps_left <= 0 or self.sums_suffice:
            self.last_record = self._monotonic()
        self._stamps_left, self.sums_suffice = _STAMPS_PER_TICK, False
        self.record_sizes.drain()

    def reset(self) -> None:
        self.record_sizes.reset()
        self._stamps_left, self.sums_suffice = _STAMPS_PER_TICK, False
        self.last_record = self._monotonic()
        self.last_data_time = self._fetch_lag = None
        self.last_lag, self.worst_lag, self._earlier_worst = 0.0, -math.inf, (-math.inf,)
        self._ticks = 0
