"""Data times as they arrive. What could mean two times is refused, with the way to settle it."""

import re
from datetime import datetime, timezone, tzinfo
from typing import Any, Protocol, SupportsFloat

from .._core import checks
from .._core.messages import bad_option


class _Scalar(Protocol):
    def as_py(self) -> Any: ...


Time = SupportsFloat | datetime | str | _Scalar | None
"""Epoch milliseconds, or a time with its zone. None, zero or less means absent."""

EARLIEST_MS = 100_000_000_000  # In 1973. As seconds, every date until the year 5138 is less.
END_OF_TIME_MS = 253_402_300_800_000  # The year 10000.
_MS_IN = {"s": 1000, "ms": 1, "us": 1e-3, "ns": 1e-6}


class MaybeSeconds(ValueError):
    """A number is too small to be taken for milliseconds."""


class Early(int):
    """Milliseconds before `EARLIEST_MS` that are known to be milliseconds."""


class TimeFormat:
    """The `time_unit=` of numbers, and the `time_zone=` of times that have none."""

    def __init__(self, unit: str | None = None, zone: str | tzinfo | None = None) -> None:
        if unit is not None and unit not in _MS_IN:
            raise bad_option("time_unit", unit, "'s', 'ms', 'us' or 'ns'")
        self.unit = unit
        self._zone = zone if zone is None or isinstance(zone, tzinfo) else _zone_named(zone)

    def epoch_ms(self, time: Any, what: str) -> int | None:
        """Return a time that a user gave as epoch ms, or None if it is absent."""
        if hasattr(time, "as_py"):  # An Arrow scalar.
            time = time.as_py()
        if isinstance(time, str):
            time = _parse(time.strip(), what)
        if time is None:
            return None
        if type(time) is Early:
            return time
        if isinstance(time, datetime):
            ms = None if time != time else self._of_datetime(time, what)  # NaT equals nothing.
        elif type(time).__name__ == "datetime64":
            # NumPy keeps no zone, and by its convention a time is in UTC.
            moment = time.astype("datetime64[ms]").item()
            ms = moment and self._of_datetime(
                moment.replace(tzinfo=self._zone or timezone.utc), what
            )
        elif hasattr(time, "to_epoch_milli"):  # PyFlink's Instant.
            ms = time.to_epoch_milli()
        elif hasattr(time, "ToMilliseconds"):  # protobuf's Timestamp.
            ms = time.ToMilliseconds()
        else:
            ms = self._of_number(checks.number(time, what), what)
        if ms is None or ms < 1:
            return None
        return ms if ms >= EARLIEST_MS else Early(ms)

    def _of_datetime(self, time: datetime, what: str) -> int:
        if time.utcoffset() is None:
            if self._zone is None:
                raise ValueError(
                    f"{what} has no time zone; give it one, or give the wrapper time_zone=, "
                    "such as 'UTC'"
                )
            time = time.replace(tzinfo=self._zone)
        return round(time.timestamp() * 1_000_000) // 1000

    def _of_number(self, number: float, what: str) -> int | None:
        ms = number * _MS_IN[self.unit or "ms"]
        if not ms < END_OF_TIME_MS:
            raise ValueError(
                f"{what} must be epoch milliseconds, not micro- or nanoseconds or NaN; convert "
                "it, or give the wrapper time_unit='us' or 'ns'"
                if self.unit is None
                else f"{what} is past the year 9999 with time_unit={self.unit!r}"
            )
        if self.unit is None and 1 <= ms < EARLIEST_MS:
            raise MaybeSeconds(
                f"{what} looks like epoch seconds, since as milliseconds it is before 1974; "
                "multiply it by 1000, or give the wrapper time_unit='s' (or 'ms', if it is right)"
            )
        return int(ms + 0.001) if ms >= 1 else None


epoch_ms = TimeFormat().epoch_ms


def _parse(text: str, what: str) -> datetime | float | None:
    if not text or re.fullmatch(r"[0-9]{1,20}(\.[0-9]+)?", text):
        return float(text) if text else None
    # Python 3.10 reads only the very form that it writes.
    text = re.sub(r"(?i) ?(z|utc)$", "+00:00", text[:64])
    text = re.sub(r"(:\d\d)[.,](\d+)", lambda found: f"{found[1]}.{found[2]:0<6.6}", text)
    text = re.sub(
        r"(:[\d.]+) ?([+-]\d\d):?(\d\d)?$", lambda f: f"{f[1]}{f[2]}:{f[3] or '00'}", text
    )
    try:
        return datetime.fromisoformat(text)
    except ValueError:  # Its message quotes the text, which may be a record's.
        raise ValueError(f"{what} is not ISO 8601 text, such as 2024-05-01T12:00:00Z") from None


def _zone_named(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        if re.fullmatch(r"(?i)utc|z|[+-]\d\d(:?\d\d)?", name):
            return _parse(f"2000-01-01T00:00:00{name}", "").tzinfo  # type: ignore[union-attr, return-value]
        return ZoneInfo(name)
    except (KeyError, ValueError, TypeError, OSError):
        raise bad_option("time_zone", name, "a zone such as 'UTC' or 'Asia/Shanghai'") from None
