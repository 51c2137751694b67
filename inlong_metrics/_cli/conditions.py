"""What counts as a fault in one subtask or job. `doctor` and the alert rules both use these."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from .._connector import catalog
from .._core.reading import Spec
from . import expressions as e
from .expressions import Expression, Seen, amount, growth, level
from .model import count, duration
from .thresholds import Thresholds

_STEEP_MS_PER_SECOND = 100
_BUSY_IDLE_MS = 1000
_LITTLE_LOAD_MS_PER_SECOND = 200
_SKEW_FACTOR = 10
_FEWEST_BAD = 3

_ENDED = level(catalog.HAS_ENDED)
_CALLS_THAT_RETURNED = {
    catalog.DESERIALIZE_ERRORS: catalog.DESERIALIZED,
    catalog.SERIALIZE_ERRORS: catalog.SERIALIZED,
    catalog.TRANSFORM_ERRORS: catalog.TRANSFORM_TIME,
}

Figure = tuple[Callable[[float], str], Expression]


class Condition(NamedTuple):
    code: str
    holds: Expression
    """Its value says how bad the fault is."""
    evidence: str
    figures: tuple[Figure, ...] = ()
    """What goes into the braces of `evidence`, after the value of `holds`."""
    windows: int = 0
    """How long it has to hold for an alert. With 0, that is the threshold `wait`."""
    spell: Callable[[float], str] = duration
    of_job: bool = False

    def explain(self, seen: Seen) -> str:
        values = (
            (spell, of.value(seen)) for spell, of in ((self.spell, self.holds), *self.figures)
        )
        return self.evidence.format(*("unknown" if v is None else spell(v) for spell, v in values))


def conditions(limits: Thresholds) -> list[Condition]:
    while_running = [*_calls(limits), *_delays(limits), *_checkpoints(limits)]
    return [
        *(each._replace(holds=each.holds.unless(_ENDED)) for each in while_running),
        *_restarts(),
        *_bad_records(limits),
    ]


def _calls(limits: Thresholds) -> Iterator[Condition]:
    hung = level(catalog.OLDEST_CALL) >= 1000 * limits.hung
    yield Condition("hung", hung, "A call has been running for {}.")
    unwritten = level(catalog.UNWRITTEN_TIME) >= 1000 * limits.unwritten
    yield Condition("stuck_sink", unwritten, "Records have waited {}, and none was written.")
    # Java's InLong, which has no start time, does not say how long records have waited.
    never = ((level(catalog.RECORDS_OUT) <= 0) & (e.OPERATORS_INTAKE > 0)).unless(
        level(catalog.START_TIME)
    )
    evidence = "numRecordsIn is {1}, but numRecordsOut is {0}."
    yield Condition("stuck_sink", never, evidence, ((count, e.OPERATORS_INTAKE),), 2, count)


def _delays(limits: Thresholds) -> Iterator[Condition]:
    fetch, emit = level(catalog.FETCH_LAG), level(catalog.EMIT_LAG)
    idle, backlog = level(catalog.IDLE_TIME), level(catalog.PENDING_RECORDS)
    high_lag, reading = 1000 * limits.lag, e.rate(catalog.RECORDS_IN)
    long_idle, no_backlog = idle >= 1000 * limits.idle, backlog <= 0

    fetch_grows = (fetch >= high_lag) & (growth(catalog.FETCH_LAG) >= _STEEP_MS_PER_SECOND)
    emit_grows = (emit >= high_lag) & (growth(catalog.EMIT_LAG) >= _STEEP_MS_PER_SECOND)
    # A backlog is large only if it would take some time to read.
    large_backlog = (backlog >= limits.backlog).unless(backlog < reading * limits.lag)
    backlog_grows = large_backlog & (growth(catalog.PENDING_RECORDS) > reading * 0.02)
    catching_up = (growth(catalog.PENDING_RECORDS) < reading * -0.02) | (
        growth(catalog.FETCH_LAG) < -_STEEP_MS_PER_SECOND
    )
    both = ((duration, fetch), (duration, emit))
    lags = "The fetch lag is {1} and the emit lag {2}."

    held_back = limits.backpressure <= e.JOBS_BACKPRESSURE
    by_flink = (emit_grows.unless(catching_up) | backlog_grows) & held_back
    evidence = "Flink reports {1} ms/s of backpressure, and the lag or the backlog grows."
    yield Condition("backpressure", by_flink, evidence, ((count, e.JOBS_BACKPRESSURE),), 2)
    in_steps = emit_grows & fetch_grows & (e.peak(catalog.IDLE_TIME) >= _BUSY_IDLE_MS)
    in_steps = in_steps.unless(catching_up | no_backlog)
    evidence = f"{lags} Both grow, and the source pauses between reads."
    yield Condition("backpressure", in_steps, evidence, both, 2)

    gap = emit - fetch
    slow_processing = ((gap >= high_lag) & (gap >= fetch) & (fetch > 0)).unless(long_idle)
    yield Condition("slow_processing", slow_processing, lags, both, 2)
    explained = by_flink | in_steps | slow_processing
    slow_fetch = (fetch_grows | ((fetch >= high_lag) & large_backlog)) & (idle < _BUSY_IDLE_MS)
    slow_fetch = slow_fetch.unless(catching_up | no_backlog | explained)
    yield Condition("slow_fetch", slow_fetch, f"{lags} The source is never idle.", both, 2)

    evidence = "pendingRecords has grown to {}."
    yield Condition("falling_behind", backlog_grows, evidence, windows=2, spell=count)
    unexplained = emit_grows.unless(catching_up | no_backlog | explained | slow_fetch)
    yield Condition("falling_behind", unexplained, "The emit lag has grown to {}.", windows=2)

    least = e.least_of_node(catalog.IDLE_TIME)
    evidence = "No record came for {}, while another subtask's idle time is {}."
    skew = long_idle & (idle >= least * _SKEW_FACTOR)
    yield Condition("skew", skew, evidence, ((duration, least),), 2)
    evidence = "No record came for {}, though {} are pending."
    yield Condition("stalled", long_idle & (backlog > 0), evidence, ((count, backlog),))
    unpolled = level(catalog.POLL_OVERDUE) >= 1000 * limits.idle
    yield Condition("stalled", unpolled, "The Kafka consumer has not been polled for over {}.")

    busy = level(catalog.BUSY_TIME) >= _LITTLE_LOAD_MS_PER_SECOND
    old = ((emit >= high_lag) & no_backlog).unless(busy)
    yield Condition("old_data", old, "The emit lag is {}, with no backlog and little load.")
    yield Condition("catching_up", (emit >= high_lag) & catching_up, "The emit lag is {}.")
    yield Condition("quiet", long_idle & no_backlog, "No record came for {}, and none is pending.")
    evidence = "Flink reports {1} ms/s of backpressure, but no lag or backlog is seen to grow."
    at_its_limit = (idle & held_back).unless(by_flink)
    yield Condition("at_capacity", at_its_limit, evidence, ((count, e.JOBS_BACKPRESSURE),))


def _checkpoints(limits: Thresholds) -> Iterator[Condition]:
    overdue = level(catalog.CHECKPOINT_OVERDUE) >= 1000 * limits.checkpoint_overdue
    yield Condition("checkpoints_stopped", overdue, "The next checkpoint is {} overdue.")
    completed = amount(catalog.COMPLETED.aliases[0])  # The name that Java's InLong has too.
    pending = level(catalog.PENDING_CHECKPOINTS) | (amount(catalog.CREATED) - completed)
    piled_up = pending >= limits.pending_checkpoints
    evidence = "{} snapshots await their completion."
    yield Condition("checkpoints_pile_up", piled_up, evidence, windows=1, spell=count)
    failed = amount(*catalog.CHECKPOINT_FAILURES)
    failing = (failed > 0).unless(completed > failed * 9)
    evidence = "{} snapshots failed or were aborted."
    yield Condition("checkpoints_fail", failing, evidence, windows=2, spell=count)
    took, before = level(catalog.LAST_CHECKPOINT_TIME), e.earlier(catalog.LAST_CHECKPOINT_TIME)
    slow = (took >= 1000 * limits.checkpoint_slow) & (took >= before * 2)
    evidence = "A checkpoint took {}, up from {}."
    yield Condition("checkpoints_slow", slow, evidence, ((duration, before),), 2)


def _restarts() -> Iterator[Condition]:
    """A crash loop rolls counts back, and an attempt may be too short for any reading to see it."""
    starts = e.changes(catalog.START_TIME) | e.resets(catalog.RECORDS_IN)
    for restarts, of_job in (
        (e.rise_over_attempts(catalog.RESTARTS), False),
        (starts.unless(level(catalog.IS_BOUNDED)), False),
        (e.jobs_rise("numRestarts"), True),
    ):
        for code, holds in (("restarts", restarts >= 2), ("restarted", (restarts > 0) < 2)):
            yield Condition(code, holds, "Restarts: {}.", spell=count, of_job=of_job)
    failed = e.jobs_rise("numberOfFailedCheckpoints")
    failing = (failed >= 2).unless(e.jobs_rise("numberOfCompletedCheckpoints") > failed * 9)
    evidence = "Flink counts {} failed checkpoints."
    yield Condition("checkpoints_fail", failing, evidence, windows=2, spell=count, of_job=True)


def _bad_records(limits: Thresholds) -> Iterator[Condition]:
    def too_many(code: str, what: str, faults: Spec, good: Expression) -> Condition:
        bad = amount(faults)
        tried = bad + good
        common = (bad >= _FEWEST_BAD) & (bad >= tried * limits.bad_share)
        holds = common | ((bad > 0) & (bad >= good))
        share = Expression(str, lambda seen: (bad.value(seen) or 0) / (tried.value(seen) or 1))
        figures = ((count, tried), ("{:.1%}".format, share))
        return Condition(code, holds, f"{{}} of {{}} {what}: {{}}.", figures, 1, count)

    records = amount(catalog.RECORDS_IN, catalog.RECORDS_OUT)
    yield too_many("dirty", "records", catalog.DIRTY_RECORDS, records)
    yield too_many("errors", "records failed to be written", catalog.FAILED_RECORDS, records)
    for errors in catalog.call_errors():
        returned = _CALLS_THAT_RETURNED.get(errors)
        good = records if returned is None else (amount(returned) > 0) | records
        condition = too_many("errors", f"calls are in {errors.name}", errors, good)
        if errors is catalog.WRITE_ERRORS:  # Writes are judged by their records, where known.
            holds = condition.holds.unless(amount(catalog.FAILED_RECORDS) > 0)
            condition = condition._replace(holds=holds)
        yield condition
