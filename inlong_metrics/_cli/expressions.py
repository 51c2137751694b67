"""Expressions that `doctor` works out from its readings, and that the rules have as PromQL.

They behave as PromQL's do. A value may be absent, and so is whatever is worked out from it. A
comparison gives its left side if it holds, and is otherwise absent.
"""

import operator
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from .._connector import catalog
from .._core.reading import Kind, Spec
from .model import Track
from .promql import FLINK_JOB, FLINK_OPERATOR, Queries

_REPORT_SECONDS = 10  # Flink's default, for a log that has no times.
_BACKPRESSURE = "backPressuredTimeMsPerSecond"
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


class Seen(NamedTuple):
    """What `doctor` has seen of one subtask."""

    track: Track
    siblings: list[Track]
    """All subtasks of its node."""
    flink: list[Track]
    """Flink's own metrics of its job."""

    def operator(self) -> Track | None:
        return next((p for p in self.flink if p.subject[:3] == self.track.subject[:3]), None)

    def series(self, spec: Spec) -> list[float]:
        """Java's InLong leaves lags at 0 or lacks them, but Flink's operator may have them."""
        own = self.track.series(spec) if self.track.value(spec) is not None else []
        if any(own) or spec not in _FLINK_HAS_TOO or (flinks := self.operator()) is None:
            return own
        return flinks.series(spec) or own

    def seconds(self) -> float:
        return self.track.seconds or _REPORT_SECONDS * (len(self.track.readings) - 1)


_FLINK_HAS_TOO = (catalog.FETCH_LAG, catalog.EMIT_LAG, catalog.IDLE_TIME, catalog.PENDING_RECORDS)


class Expression:
    def __init__(
        self,
        promql: Callable[[Queries], str],
        value: Callable[[Seen], float | None],
        on: Callable[[Queries], str] | None = None,
    ) -> None:
        """`on` gives the labels to match, if it is not of one subtask and stands on the right."""
        self.promql = promql
        self.value = value
        self.on = on

    def __add__(self, other: "Operand") -> "Expression":
        return self._with("+", other)

    def __sub__(self, other: "Operand") -> "Expression":
        return self._with("-", other)

    def __mul__(self, other: "Operand") -> "Expression":
        return self._with("*", other)

    def __gt__(self, other: "Operand") -> "Expression":
        return self._with(">", other)

    def __ge__(self, other: "Operand") -> "Expression":
        return self._with(">=", other)

    def __lt__(self, other: "Operand") -> "Expression":
        return self._with("<", other)

    def __le__(self, other: "Operand") -> "Expression":
        return self._with("<=", other)

    def __and__(self, other: "Expression") -> "Expression":
        return self._with("and", other)

    def __or__(self, other: "Expression") -> "Expression":
        return self._with("or", other)

    def unless(self, other: "Expression") -> "Expression":
        return self._with("unless", other)

    def _with(self, sign: str, operand: "Operand") -> "Expression":
        other = operand if isinstance(operand, Expression) else _constant(operand)

        def promql(q: Queries) -> str:
            matching = ""
            if other.on is not None and sign != "or":
                matching = f"on ({other.on(q)}) " + ("" if sign.isalpha() else "group_left () ")
            return f"({self.promql(q)} {sign} {matching}{other.promql(q)})"

        def value(seen: Seen) -> float | None:
            if (left := self.value(seen)) is None:
                return other.value(seen) if sign == "or" else None
            if sign == "or":
                return left
            if (right := other.value(seen)) is None:
                return left if sign == "unless" else None
            if sign in _ARITHMETIC:
                return float(_ARITHMETIC[sign](left, right))
            return (
                left
                if sign == "and" or (sign != "unless" and _COMPARISONS[sign](left, right))
                else None
            )

        return Expression(promql, value, self.on)


Operand = Expression | float


def _constant(number: float) -> Expression:
    return Expression(lambda _: f"{number:.12g}", lambda _: number)


def _of_series(
    spec: Spec, promql: Callable[[Queries, str], str], value: Callable[[list[float]], float | None]
) -> Expression:
    return Expression(
        lambda q: promql(q, q.series(spec)),
        lambda seen: value(series) if (series := seen.series(spec)) else None,
    )


def level(spec: Spec) -> Expression:
    """A gauge's latest value, or a counter's total."""
    return Expression(
        lambda q: q.latest(spec), lambda seen: series[-1] if (series := seen.series(spec)) else None
    )


def peak(spec: Spec) -> Expression:
    return _of_series(spec, lambda q, s: f"max_over_time({s}[{q.window}])", max)


def earlier(spec: Spec) -> Expression:
    """A value above zero from some time ago."""
    return _of_series(
        spec,
        lambda q, s: f"({s} offset {q.windows(4)} > 0)",
        lambda series: next(filter(None, series), None),
    )


def changes(spec: Spec) -> Expression:
    return _of_series(
        spec,
        lambda q, s: f"changes({s}[{q.windows(2)}])",
        lambda series: sum(a != b for a, b in pairwise(series)),
    )


def resets(total: Spec) -> Expression:
    """How often a total has started again from zero."""
    spec = catalog.without_restored(total)
    return Expression(
        lambda q: f"resets({q.series(spec, suffix='' if q.flink else '_total')}[{q.windows(2)}])",
        lambda seen: sum(b < a for a, b in pairwise(seen.series(spec))),
    )


def rise_over_attempts(spec: Spec) -> Expression:
    """In Flink, each attempt of a subtask has series of its own."""

    def promql(q: Queries, selected: str) -> str:
        by = f" by ({q.node}, {FLINK_JOB}, subtask_index)"
        ends = [f"{end}_over_time({selected}[{q.windows(2)}])" for end in ("max", "min")]
        return (
            f"(max{by} ({ends[0]}) - min{by} ({ends[1]}))" if q.flink else f"({' - '.join(ends)})"
        )

    return _of_series(spec, promql, lambda series: max(series) - min(series))


def growth(spec: Spec) -> Expression:
    """The change in each second. Among few readings, only a steady rise counts as one."""

    def value(seen: Seen) -> float | None:
        if len(series := seen.series(spec)) < 3:
            return None
        rises = sum(after > before for before, after in pairwise(series))
        is_steady = rises >= max(2, (len(series) - 1) / 2) and series[-1] >= 0.9 * max(series)
        change = (series[-1] - series[0]) / seen.seconds()
        return change if is_steady or change < 0 else 0

    return Expression(lambda q: f"deriv({q.series(spec)}[{q.window}])", value)


def amount(*specs: Spec) -> Expression:
    """How much those of the counters that exist have risen. In a lone reading, their totals."""

    def value(seen: Seen) -> float | None:
        track = seen.track
        counts = [f"{s.name}_count" if s.kind is Kind.HISTOGRAM else s for s in specs]
        if all(track.value(count) is None for count in counts):
            return None
        return track.gain(*counts) if len(track.readings) > 1 else track.total(*counts)

    return Expression(lambda q: f"({q.sum_of_rates(specs)} * {q.window_seconds:g})", value)


def rate(spec: Spec) -> Expression:
    return Expression(
        lambda q: q.per_second(spec),
        lambda seen: seen.track.gain(spec) / seconds if (seconds := seen.seconds()) else None,
    )


def least_of_node(spec: Spec) -> Expression:
    def value(seen: Seen) -> float | None:
        each = (seen._replace(track=sibling).series(spec) for sibling in seen.siblings)
        return min((series[-1] for series in each if series), default=None)

    return Expression(
        lambda q: f"min by ({q.node}, {FLINK_JOB}) ({q.series(spec)})",
        value,
        lambda q: f"{q.node}, {FLINK_JOB}",
    )


OPERATORS_INTAKE = Expression(
    lambda _: f"{FLINK_OPERATOR}{catalog.RECORDS_IN.name}",
    lambda seen: flinks.value(catalog.RECORDS_IN) if (flinks := seen.operator()) else None,
    lambda _: "job_id, operator_id, subtask_index",
)


def _backpressure(seen: Seen) -> float | None:
    each = (
        part.value(_BACKPRESSURE) or 1000 * part.total("isBackPressured") for part in seen.flink
    )
    return max(each, default=None)


JOBS_BACKPRESSURE = Expression(
    lambda _: f"max by ({FLINK_JOB}) (flink_taskmanager_job_task_{_BACKPRESSURE})",
    _backpressure,
    lambda _: FLINK_JOB,
)


def jobs_rise(name: str) -> Expression:
    """How much one of the JobManager's counts of a job has risen."""

    def promql(q: Queries) -> str:
        over_time = f"_over_time(flink_jobmanager_job_{name}[{q.windows(2)}])"
        return f"max by ({FLINK_JOB}) (max{over_time} - min{over_time})"

    return Expression(
        promql, lambda seen: None if seen.track.value(name) is None else seen.track.gain(name)
    )
