"""PromQL for either naming, written so that a failover gives no spike and no double count."""

import re
from collections.abc import Sequence
from functools import partial

from .._connector import catalog
from .._core.messages import bad_option
from .._core.reading import Kind, Spec
from ..reporters._naming import FLINK_SCOPE, legal
from .model import unit_through_otlp
from .thresholds import Thresholds

FLINK_JOB = "job_name"
FLINK_OPERATOR = "_".join(["flink", *FLINK_SCOPE, ""])
LAST_SEEN = "inlong_subtask:last_seen:seconds"

_SUBTASK = "job_name, operator_name, subtask_index, subtask"
_NEVER_GONE = "1e12"


class Queries:
    def __init__(
        self, naming: str, keys: str, window: float | str = 300, matchers: str = ""
    ) -> None:
        """`keys` may be whole labels. `window` is in seconds, or is a variable of Grafana's."""
        parts = re.split("&" if "=" in keys else "[,&]", keys)
        self.keys = [legal(part.partition("=")[0].strip()) for part in parts]
        if keys.count("=") > len(parts) or not all(re.match("[a-zA-Z]", k) for k in self.keys):
            raise bad_option(
                "--labels", keys, "keys joined by ',', such as groupId,streamId,nodeId"
            )
        self.flink = naming == "flink"
        self.node = ", ".join(self.keys)
        self.window_seconds = 0 if isinstance(window, str) else window
        self.window = window if isinstance(window, str) else span(window)
        self.matchers = matchers

    def windows(self, count: int) -> str:
        return span(count * self.window_seconds)

    def series(self, spec: Spec, *matchers: str, suffix: str = "", scope: str = "") -> str:
        """Select a metric. `scope` has its groups' keys below the node, and may be a regex."""
        prefix = "inlong_"
        if self.flink:
            node = "_".join(self.keys) + "_"
            # Process metrics may be registered outside of any node.
            prefix = FLINK_OPERATOR + (f"({node})?" if scope == "process_" else node)
        elif unit := unit_through_otlp(spec):
            suffix = f"{suffix}({unit})?" if suffix == "_exact" else f"({unit})?{suffix}"
        name = prefix + scope + spec.name.replace("-", "_") + suffix
        if "(" in name:
            name, matchers = "", (f'__name__=~"{name}"', *matchers)
        inside = ", ".join(filter(None, [*matchers, self.matchers]))
        return f"{name}{{{inside}}}" if inside else name

    def latest(self, spec: Spec) -> str:
        is_total = spec.kind is Kind.COUNTER and not self.flink
        return self.series(spec, suffix="_total" * is_total)

    def sum_of_rates(self, specs: Sequence[Spec]) -> str:
        """Add rates of which a node may have only some."""
        if len(specs) == 1:
            return self.per_second(specs[0])
        tagged = (f'label_replace({self.per_second(s)}, "of", "{s.name}", "", "")' for s in specs)
        return f"sum without (of) ({' or '.join(tagged)})"

    def last_seen(self) -> str:
        """Return when each subtask last reported. For one that may end, that is the far future."""
        # In every mode, a source or sink has at least one of these two.
        counters = (catalog.CREATED, catalog.SNAPSHOT_ERRORS)
        seen = "(" + " or ".join(f"timestamp({self.latest(spec)})" for spec in counters) + ")"
        may_end = f"{self.series(catalog.HAS_ENDED)} > 0 or {self.series(catalog.IS_BOUNDED)} > 0"
        pushed = "on (job, instance) group_left () max by (job, instance) (push_time_seconds)"
        return f"({may_end}) * {_NEVER_GONE} or ({seen} * 0 + {pushed}) or {seen}"

    def gone(self, last_seen: str, limits: Thresholds) -> str:
        """Select the subtasks that have died. `last_seen` is a range of `last_seen()`."""
        last, remember = f"last_over_time({last_seen})", span(limits.remember)
        starts = f"max_over_time({self.series(catalog.START_TIME)}[{remember}])"
        replaced = f"{last} < on ({self.node}) group_left () max by ({self.node}) ({starts}) / 1000"
        # If others of its node go on, a subtask has died only if its process fails to answer.
        lives = f"time() - {last} <= {limits.gone:g}"
        removed_or_up = f"present_over_time(up[{remember}]) unless up == 0"
        retired = f"{last} and on ({self.node}) ({lives}) and on (job, instance) ({removed_or_up})"
        return f"time() - {last} > {limits.gone:g} unless ({replaced}) unless ({retired})"

    def per_second(self, spec: Spec, scope: str = "") -> str:
        """Return a counter's rate for each subtask."""
        if spec.kind is Kind.HISTOGRAM:
            return f"rate({self.series(spec, suffix='_count', scope=scope)}[{self.window}])"
        if not self.flink:
            return f"rate({self.series(spec, suffix='_total', scope=scope)}[{self.window}])"
        if (unrestored := catalog.without_restored(spec)) is not spec:
            return f"rate({self.series(unrestored, scope=scope)}[{self.window}])"
        # These jump to their restored value, which is no traffic.
        slope = f"clamp_min(deriv({self.series(spec, scope=scope)}[{self.window}]), 0)"
        restarted = f"changes({self.series(catalog.START_TIME)}[{self.window}]) > 0"
        return f"({slope} unless on ({self.node}, instance) {restarted})"

    def rate(self, spec: Spec, *by: str, scope: str = "") -> str:
        return f"sum by ({self._by(by)}) ({self.per_second(spec, scope)})"

    def total(self, spec: Spec, *by: str, scope: str = "") -> str:
        """Sum over subtasks. Two attempts of one, which can overlap for a scrape, count once."""
        select = partial(self.series, spec, suffix="" if self.flink else "_exact", scope=scope)
        numbered = " or ".join(select(f'{key}!=""') for key in ("subtask_index", "subtask"))
        others = select('subtask_index=""', 'subtask=""')
        each = f"max by ({self._by(by)}, {_SUBTASK}) ({numbered})"
        return f"sum by ({self._by(by)}) ({each} or {others})"

    def across(self, how: str, spec: Spec, *by: str, scope: str = "") -> str:
        return f"{how} by ({self._by(by)}) ({self.series(spec, scope=scope)})"

    def p99(self, spec: Spec, *by: str, scope: str = "") -> str:
        if self.flink:
            selected = self.series(spec, 'quantile="0.99"', scope=scope)
            return f"max by ({self._by(by)}) ({selected})"
        buckets = f"rate({self.series(spec, suffix='_bucket', scope=scope)}[{self.window}])"
        return f"histogram_quantile(0.99, sum by (le, {self._by(by)}) ({buckets}))"

    def _by(self, more: tuple[str, ...]) -> str:
        return ", ".join([*self.keys, *more])


def span(seconds: float) -> str:
    """Spell a duration as PromQL does."""
    ms = max(1, round(1000 * seconds))
    units = {"h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
    return next(f"{ms // size}{unit}" for unit, size in units.items() if ms % size == 0)
