"""The slow half of argument checks. Hot paths come here only with unusual values."""

import operator
from contextlib import suppress
from typing import Any

LARGEST_OBSERVATION = 1e100


def amount(value: Any, what: str = "amount") -> int:
    """Return a count as a Python int, so that NumPy integers cannot overflow."""
    if hasattr(value, "as_integer_ratio"):  # A float, a Decimal or a Fraction may be whole.
        with suppress(ArithmeticError):
            value = int(value) if -1e100 < value < 1e100 and value == int(value) else value
    try:
        whole = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be a whole number, not {_describe(value)}") from None
    if whole < 0:
        raise ValueError(f"{what} must not be negative, got {whole}")
    return int(whole)


def amounts(rows: Any, size: Any) -> tuple[int, int]:
    return amount(rows, "rows"), amount(size, "size")


def number(value: Any, what: str = "value") -> float:
    """Return a plain bool, int or float."""
    if isinstance(value, bool):
        return value
    if isinstance(value, str | bytes) or not hasattr(value, "__float__"):
        raise TypeError(f"{what} must be a number, not {_describe(value)}")
    return operator.index(value) if hasattr(value, "__index__") else float(value)


def observation(value: Any, what: str = "value") -> float:
    """Return a value that a histogram can hold."""
    checked = number(value, what)
    if not 0 <= checked <= LARGEST_OBSERVATION:
        raise ValueError(f"{what} must be finite and not negative, got {checked}")
    return float(checked)


def _describe(value: object) -> str:
    # Anything but a number may be part of a record, which stays out of messages.
    return repr(value) if isinstance(value, float) else type(value).__name__
