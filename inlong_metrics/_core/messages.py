"""What users are told: option errors, missing extras and warnings, with their own text escaped."""

import logging
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("inlong_metrics")


class MetricConfigError(ValueError):
    """An option is wrong. The message names the key, the bad part and the expected form."""


def bad_option(key: str, part: object, expected: str) -> MetricConfigError:
    shown = repr(part)
    if len(shown) > 120:
        shown = shown[:120] + "..."
    return MetricConfigError(f"{key}: cannot use {shown}; expected {expected}")


@contextmanager
def needs_extra(extra: str, condition: str = "") -> Iterator[None]:
    """Turn a failed import of an optional package into one that names the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error}. Install inlong-metrics with its '{extra}' extra{condition}: "
            f"inlong-metrics[{extra}]",
            name=error.name,
        ) from error


class WarnOnce:
    """Logs one warning for each topic, so that a fault on every record fills no disk."""

    __slots__ = ("_seen",)
    _MAX_TOPICS = 1000

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()

    def __call__(self, topic: Hashable, message: str, *args: object) -> None:
        if topic not in self._seen and len(self._seen) < self._MAX_TOPICS:
            self._seen.add(topic)
            logger.warning(message, *args)


def escape_character(character: str) -> str:
    """Spell one character as a Python escape."""
    code = ord(character)
    if code < 0x100:
        return f"\\x{code:02x}"
    return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"


def printable(text: str) -> str:
    """Write line breaks, terminal controls and other invisible characters as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else escape_character(c) for c in text)


def encodable(text: str) -> str:
    """Escape lone surrogates, one of which would fail a whole scrape or export."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()
