"""Reading single options from a Flink-style mapping."""

from collections.abc import Collection, Mapping
from typing import Any

from .errors import bad_option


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
