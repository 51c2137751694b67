"""A user's `size=`, `rows=` and `event_time=`, made safe to call on every record."""

from collections.abc import Callable
from datetime import tzinfo
from typing import Any, NamedTuple

from ..._core import checks
from ..._core.interrupts import raise_if_from_signal
from ..._core.messages import WarnOnce
from ..times import EARLIEST_MS, END_OF_TIME_MS, TimeFormat

Extractor = Callable[[Any], Any]


class Extractors(NamedTuple):
    """A wrapper's arguments, as they were given."""

    size: Extractor | None = None
    rows: Extractor | None = None
    event_time: Extractor | None = None
    time_unit: str | None = None
    time_zone: str | tzinfo | None = None
    record: str | int | None = None

    def guarded(self) -> tuple["Guard | None", "Guard | None", "Guard | None"]:
        """Return guards for the first three. Raise for an argument that could never work."""
        for name, extract in zip(self._fields[:3], self, strict=False):
            if extract is not None and not callable(extract):
                given = type(extract).__name__
                raise TypeError(f"{name}= must be a function of the record, not {given}")
        times = TimeFormat(self.time_unit, self.time_zone)
        least = EARLIEST_MS if times.unit in (None, "ms") else END_OF_TIME_MS
        size, rows, time = self[:3]
        return (
            None if size is None else Guard("size", size, checks.amount, 0),
            None if rows is None else Guard("rows", rows, checks.amount, 0),
            None if time is None else Guard("event_time", time, times.epoch_ms, least),
        )


class Guard:
    """Gives None for a record that its extractor fails on, and logs the first such failure."""

    __slots__ = ("extract", "least", "_name", "_check", "_warn")

    def __init__(
        self, name: str, extract: Extractor, check: Callable[[Any, str], int | None], least: int
    ) -> None:
        self.extract = extract
        self.least = least
        """From here on, an int needs no check."""
        self._name = name
        self._check = check
        self._warn = WarnOnce()

    def read(self, record: Any) -> int | None:
        try:
            value = self.extract(record)
        except Exception as error:
            self.raised(error)
            return None
        if type(value) is int and self.least <= value < END_OF_TIME_MS:
            return value
        return self.checked(value)

    def checked(self, value: Any) -> int | None:
        try:
            return self._check(value, self._name)
        except Exception as error:
            raise_if_from_signal(error)
            self._log(type(error), f"gave a bad value ({error})")
            return None

    def raised(self, error: Exception) -> None:
        raise_if_from_signal(error)
        self._log(None, f"raised {type(error).__name__}")  # Its message may quote the record.

    def _log(self, topic: object, cause: str) -> None:
        message = "%s= %s. Such records are counted as if it had not been given."
        self._warn(topic, message, self._name, cause)
