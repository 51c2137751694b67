"""Reads single options from a Flink-style mapping, and durations as Flink spells them."""

import re
from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Any

from .messages import bad_option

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


def text(options: Mapping[str, Any], key: str, default: str = "") -> str:
    """Return an option as text. YAML and dict literals give numbers where Flink has text."""
    value = options.get(key)
    if value is None:
        return default
    if not isinstance(value, str | int):
        raise bad_option(key, type(value), "text")
    return str(value)


def choice(options: Mapping[str, Any], key: str, choices: Collection[str], default: str) -> str:
    """Return one of the lower-case `choices`, however its letters were typed."""
    value = text(options, key).strip()
    if value and value.lower() not in choices:
        raise bad_option(key, value, "one of " + ", ".join(choices))
    return value.lower() or default


def flag(options: Mapping[str, Any], key: str, default: bool) -> bool:
    return choice(options, key, ("true", "false"), str(default).lower()) == "true"


def nearest(key: str, known: Collection[str], cutoff: float = 0.9) -> str | None:
    """Return the known key that `key` looks like a slip for, if there is one."""
    from difflib import get_close_matches

    def plain(name: str) -> str:
        return name.strip().lower().replace("_", ".").replace("-", ".")

    by_plain = {plain(name): name for name in known}
    matches = get_close_matches(plain(key), by_plain, n=1, cutoff=cutoff)
    return by_plain[matches[0]] if matches else None


def duration(options: Mapping[str, Any], key: str, default: float | None = None) -> float | None:
    """Return seconds. As in Flink, a bare number is milliseconds, however it was typed."""
    value = options.get(key)
    if value is None:
        return default
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return to_seconds(f"{value:.15g}" if is_number else value, key)


def is_zero(duration: object) -> bool:
    if isinstance(duration, str):
        return _parse_duration(duration.strip().lower()) == 0
    return duration in (0, timedelta(0))


def to_seconds(duration: Duration, key: str) -> float:
    """Read seconds, a timedelta or Flink's text form, in which a bare number means ms."""
    seconds: float | None = None
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, str):
        seconds = _parse_duration(duration.strip().lower())
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        seconds = duration
    if seconds is None or not 0 < seconds <= _LONGEST:
        raise bad_option(
            key, duration, "a duration above zero and up to a year, such as '60 SECONDS' or '500ms'"
        )
    return float(seconds)


def _parse_duration(text: str) -> float | None:
    if plain := re.fullmatch(r"([0-9]{1,20})\s*([a-zµ]*)", text):
        unit = _UNIT_SECONDS.get(plain[2] or "ms")
        return None if unit is None else int(plain[1]) * unit
    if iso := re.fullmatch(r"p(?:(\d+)d)?(?:t(?:(\d+)h)?(?:(\d+)m)?(?:(\d+(?:\.\d+)?)s)?)?", text):
        parts = zip(iso.groups(), "dhms", strict=True)
        return sum(float(part or 0) * _UNIT_SECONDS[unit] for part, unit in parts)
    return None
