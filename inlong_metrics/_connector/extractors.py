"""A user's `size=`, `rows=` and `event_time=` functions, made safe to call on every record."""

from collections.abc import Callable
from typing import Any

from .._core import checks
from .._core.errors import WarnOnce
from .times import END_OF_TIME_MS, epoch_ms

Extractor = Callable[[Any], Any]


def guard_amount(name: str, read: Extractor, fallback: Callable[[Any], int]) -> Extractor:
    return _guard(name, read, 0, lambda value: checks.amount(value, name), fallback)


def guard_time(read: Extractor) -> Extractor:
    return _guard("event_time", read, 1, lambda value: epoch_ms(value, "event_time"), _absent)


def _absent(_: Any) -> None:
    return None


def _guard(
    name: str, read: Extractor, least: int, check: Extractor, fallback: Extractor
) -> Extractor:
    if not callable(read):
        raise TypeError(f"{name}= must be a function of the record, not {type(read).__name__}")
    warn = WarnOnce()

    def extract(record: Any) -> Any:
        try:
            value = read(record)
        except Exception as error:
            # The message of the user's exception may quote the record.
            cause = f"raised {type(error).__name__}"
        else:
            if type(value) is int and least <= value < END_OF_TIME_MS:
                return value
            try:
                return check(value)
            except Exception as error:
                cause = f"gave a bad value ({error})"
        warn(name, "%s= %s. Such records are counted as if it had not been given.", name, cause)
        return fallback(record)

    return extract
