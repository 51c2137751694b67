"""PromQL for either naming, written so that a failover gives no spike and no double count."""

import re

from .._core.errors import bad_option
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

    def series(self, name: str, *matchers: str) -> str:
        """Select a gauge. `name` may start with its groups' keys, and may be a regex."""
        prefix = "inlong_"
        if self.flink:
            node = "_".join(self.keys) + "_"
            # Process metrics may be registered outside of any node.
            prefix = "_".join(["flink", *FLINK_SCOPE, f"({node})?" if "process_" in name else node])
        name = prefix + name.replace("-", "_")
        if "(" in name:
            name, matchers = "", (f'__name__=~"{name}"', *matchers)
        inside = ", ".join(filter(None, [*matchers, self.matchers]))
        return f"{name}{{{inside}}}" if inside else name

    def per_second(self, name: str) -> str:
        """Return a counter's rate for each subtask."""
        if not self.flink:
            return f"rate({self.series(name + '_total')}[{self.window}])"
        if re.search(r"num(Records|Bytes)(In|Out)$", name):
            return f"rate({self.series(name + 'ForMeter')}[{self.window}])"
        # These jump to their restored value, which is no traffic.
        slope = f"clamp_min(deriv({self.series(name)}[{self.window}]), 0)"
        restarted = f"changes({self.series('startTimestampMs')}[{self.window}]) > 0"
        return f"({slope} unless on ({self.node}, instance) {restarted})"

    def rate(self, name: str, *by: str) -> str:
        return f"sum by ({self._by(by)}) ({self.per_second(name)})"

    def total(self, name: str, *by: str) -> str:
        """Sum over subtasks. Two attempts of one, which can overlap for a scrape, count once."""
        name += "" if self.flink else "_exact"
        numbered = " or ".join(self.series(name, f'{k}!=""') for k in ("subtask_index", "subtask"))
        others = self.series(name, 'subtask_index=""', 'subtask=""')
        each = f"max by ({self._by(by)}, {_SUBTASK}) ({numbered})"
        return f"sum by ({self._by(by)}) ({each} or {others})"

    def across(self, how: str, name: str, *by: str) -> str:
        return f"{how} by ({self._by(by)}) ({self.series(name)})"

    def p99(self, name: str, *by: str) -> str:
        if self.flink:
            selected = self.series(name, 'quantile="0.99"')
            return f"max by ({self._by(by)}) ({selected})"
        buckets = f"rate({self.series(name + '_bucket')}[{self.window}])"
        return f"histogram_quantile(0.99, sum by (le, {self._by(by)}) ({buckets}))"

    def _by(self, more: tuple[str, ...]) -> str:
        return ", ".join([*self.keys, *more])
