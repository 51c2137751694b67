"""PromQL for either naming, written so that a failover gives no spike and no double count."""

import re
from functools import partial

from .._connector import catalog
from .._core.messages import bad_option
from .._core.reading import Spec
from ..reporters._naming import FLINK_SCOPE, legal

_SUBTASK = "job_name, operator_name, subtask_index, subtask"


class Queries:
    def __init__(self, naming: str, keys: str, window: str, matchers: str = "") -> None:
        self.keys = [legal(key.strip()) for key in keys.split(",")]
        if not all(re.match(r"[a-zA-Z]", key) for key in self.keys):
            raise bad_option(
                "--labels", keys, "keys joined by ',', such as groupId,streamId,nodeId"
            )
        self.flink = naming == "flink"
        self.node = ", ".join(self.keys)
        self.window = window
        self.matchers = matchers

    def series(self, spec: Spec, *matchers: str, suffix: str = "", scope: str = "") -> str:
        """Select a metric. `scope` has its groups' keys below the node, and may be a regex."""
        prefix = "inlong_"
        if self.flink:
            node = "_".join(self.keys) + "_"
            # Process metrics may be registered outside of any node.
            prefix = "_".join(
                ["flink", *FLINK_SCOPE, f"({node})?" if scope == "process_" else node]
            )
        name = prefix + scope + spec.name.replace("-", "_") + suffix
        if "(" in name:
            name, matchers = "", (f'__name__=~"{name}"', *matchers)
        inside = ", ".join(filter(None, [*matchers, self.matchers]))
        return f"{name}{{{inside}}}" if inside else name

    def per_second(self, spec: Spec, scope: str = "") -> str:
        """Return a counter's rate for each subtask."""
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
