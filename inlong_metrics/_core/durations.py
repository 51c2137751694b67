"""Durations as Flink's configuration spells them."""

import re
from datetime import timedelta

from .errors import bad_option

Duration = float | timedelta | str

_UNIT_SECONDS = {
    label: seconds
    for seconds, labels in (
        (86400.0, "d day days"),
        (3600.0, "h hour hours"),
        (60.0, "m min minute minutes"),
        (1.0, "s sec secs second seconds"),
        (1e-3, "ms milli millis millisecond milliseconds"),
        (1e-6, "µs micro micros microsecond microseconds"),
        (1e-9, "ns nano nanos nanosecond nanoseconds"),
    )
    for label in labels.split()
}
_LONGEST = 365 * 86400.0


def to_seconds(duration: Duration, key: str) -> float:
    """Read seconds, a timedelta or Flink's text form, in which a bare number means ms."""
    seconds: float | None = None
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, str):
        seconds = _parse(duration.strip().lower())
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        seconds = duration
    if seconds is None or not 0 < seconds <= _LONGEST:
        raise bad_option(
            key, duration, "a duration above zero and up to a year, such as '60 SECONDS' or '500ms'"
        )
    return float(seconds)


def _parse(text: str) -> float | None:
    if plain := re.fullmatch(r"([0-9]{1,20})\s*([a-zµ]*)", text):
        unit = _UNIT_SECONDS.get(plain[2] or "ms")
        return None if unit is None else int(plain[1]) * unit
    if iso := re.fullmatch(r"p(?:(\d+)d)?(?:t(?:(\d+)h)?(?:(\d+)m)?(?:(\d+(?:\.\d+)?)s)?)?", text):
        parts = zip(iso.groups(), "dhms", strict=True)
        return sum(float(part or 0) * _UNIT_SECONDS[unit] for part, unit in parts)
    return None
