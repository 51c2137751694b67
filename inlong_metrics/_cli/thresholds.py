"""The figures from which `doctor` and the alert rules call something a fault."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from .._core import settings
from .._core.messages import MetricConfigError, bad_option


class Thresholds(NamedTuple):
    """Times are in seconds. docs/operations.md says what each one means."""

    hung: float = 30
    lag: float = 5
    idle: float = 60
    unwritten: float = 90 * 60
    checkpoint_overdue: float = 2 * 60
    checkpoint_slow: float = 10
    gone: float = 3 * 60
    remember: float = 24 * 3600
    window: float = 5 * 60
    wait: float = 60
    backlog: float = 100
    pending_checkpoints: float = 3
    bad_share: float = 0.01
    backpressure: float = 300


_NUMBERS = ("backlog", "pending_checkpoints", "bad_share", "backpressure")


def parse(assignments: Iterable[str]) -> Thresholds:
    """Read the arguments of `--set`, such as `hung=10s` or `bad_share=5%`."""
    given = {}
    for assignment in assignments:
        name, _, text = (part.strip() for part in assignment.partition("="))
        if (name := name.replace("-", "_")) not in Thresholds._fields:
            raise bad_option("--set", name, "one of " + ", ".join(Thresholds._fields))
        if name in _NUMBERS:
            given[name] = _number(name, text)
        elif text.replace(".", "").isdecimal():
            raise MetricConfigError(f"--set {name}: give a unit, as in {name}={text}s")
        else:
            given[name] = settings.to_seconds(text, f"--set {name}")
    return Thresholds(**given)


def _number(name: str, text: str) -> float:
    is_share = name == "bad_share"
    try:
        number = float(text[:-1]) / 100 if is_share and text.endswith("%") else float(text)
    except ValueError:
        number = math.nan
    if not 0 < number <= (1 if is_share else 1e18):
        expected = "a share, such as 0.05 or 5%" if is_share else "a number above zero"
        raise bad_option(f"--set {name}", text, expected)
    return number
