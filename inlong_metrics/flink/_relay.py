"""Gives meaning to what a companion has seen in the JVM: rows, calls of a format, and times."""

import base64
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from .._connector import catalog
from .._connector.dirty_record import DirtyType
from .._connector.node import Node
from .._connector.records import RowKind
from .._core.distribution import of_counts
from .._core.reading import Spec

Fields = Mapping[str, Any]

_FIGURES = {
    catalog.SOURCE: (catalog.FETCH_LAG, catalog.PENDING_RECORDS, catalog.PENDING_BYTES),
    catalog.SINK: (catalog.LAST_WRITE,),
}


class Abilities(NamedTuple):
    """What can be known of a Java connector."""

    has_format: bool
    sees_errors: bool
    has_kinds: bool


class Times:
    """Lags and backlog, from records' timestamps, watermarks and a connector's own gauges.

    What a Python function gives for one of these comes first. With neither, it is absent.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self._known: dict[Spec, float | None] = {}
        self._watermark: int | None = None
        self._passed_at: tuple[int | None, int | None] = (None, None)
        traffic = node.traffic
        self._own = {catalog.END_TO_END_LAG: traffic.emit_lag}
        if node.role is catalog.SOURCE:
            self._own = {
                catalog.EMIT_LAG: traffic.emit_lag,
                catalog.FETCH_LAG: traffic.fetch_lag,
                catalog.DATA_TIME: traffic.data_time,
            }
        for spec in self._own:
            node.metrics.gauge(spec, partial(self._read, spec))

    def update(self, report: Fields) -> None:
        is_source = self._node.role is catalog.SOURCE
        self._watermark = report.get("watermark") or None
        if self._watermark is not None:
            self._offer(catalog.WATERMARK_LAG, self._watermark_lag)
        if data_time := report.get("dataTime"):
            lag = catalog.EMIT_LAG if is_source else catalog.END_TO_END_LAG
            self._known[lag] = float(report["passedAt"] - data_time)
            self._known[catalog.DATA_TIME] = data_time
            if "worstLag" in report and self._own[lag]() is None:
                self._node.traffic.note_lag(report["worstLag"])
        elif not is_source:
            self._lag_by_watermark(report.get("passedAt"))
        for spec in _FIGURES[self._node.role]:
            figure = report.get(spec.name, -1)  # Flink's own gauges give -1 until they know.
            self._known[spec] = figure if figure >= 0 else None
            if figure >= 0:
                self._offer(spec, partial(self._known.get, spec))

    def _lag_by_watermark(self, passed_at: int | None) -> None:
        """SQL drops rows' timestamps. Their watermark follows them, at most one report later."""
        before_last, last = self._passed_at
        if passed_at is not None and passed_at != before_last and self._watermark is not None:
            lag = self._known[catalog.END_TO_END_LAG] = max(0.0, passed_at - self._watermark)
            self._node.traffic.note_lag(lag)
        self._passed_at = (last, passed_at)

    def _offer(self, spec: Spec, read: Any) -> None:
        if self._node.metrics.branch.find_series(spec.name) is None:
            self._node.metrics.gauge(spec, read)

    def _read(self, spec: Spec) -> float | None:
        own = self._own[spec]()
        return self._known.get(spec) if own is None else own

    def _watermark_lag(self) -> float | None:
        return self._node.traffic.lag_of(self._watermark)


class Counts:
    """The counts of a Java source or sink."""

    def __init__(self, node: Node, abilities: Abilities) -> None:
        self._node = node
        metrics, role = node.metrics, node.role
        self._channels = node.channels_by_kind()
        self._kinds = {}
        if abilities.has_kinds:
            specs = catalog.ROWS_IN if role is catalog.SOURCE else catalog.ROWS_OUT
            self._kinds = {kind: metrics.counter(specs[kind]) for kind in RowKind}
        if role is catalog.SINK:
            node.calls.watch()
        if not abilities.has_format:
            metrics.leave_out(role.successes, role.last_time, role.times, catalog.BUSY_TIME)
        if not abilities.sees_errors:
            metrics.leave_out(role.errors, catalog.DIRTY_RECORDS, catalog.DIRTY_BYTES)

    def add(self, report: Fields) -> None:
        node = self._node
        node.traffic.add_totals(report["records"], report["bytes"])
        for kind, rows in zip(RowKind, report["kinds"], strict=True):
            if rows and self._kinds:
                self._kinds[kind].inc(rows)
        if timings := [(nanos / 1e6, int(count)) for nanos, count in report["timings"]]:
            node.timer.add_calls(
                of_counts(timings, report["nanos"] / 1e6, report["lastNanos"] / 1e6)
            )
        node.errors.value += report["errors"]
        is_source = node.role is catalog.SOURCE
        cause = DirtyType.DESERIALIZE_ERROR if is_source else DirtyType.SERIALIZE_ERROR
        node.dirty.add(report["dirtyRecords"], report["dirtyBytes"], cause)
        if report["writeErrors"]:
            node.metrics.counter(catalog.WRITE_ERRORS).inc(report["writeErrors"])
        for minute, amounts in report["minutes"].items():
            for index, kind in enumerate(RowKind):
                records, size, delay = amounts[3 * index : 3 * index + 3]
                if records and (channel := self._channels.get(kind, node.traffic.channel)):
                    node.audit.add(channel, int(minute), records, size, delay)

    def keep(self, dirty: Fields) -> None:
        """Give the side output a record. It is counted with the rows around it."""
        data = base64.b64decode(dirty["bytes"]) if dirty.get("bytes") else dirty.get("row", b"")
        self._node.dirty.keep(data, DirtyType(dirty["kind"]), dirty["reason"], {})
