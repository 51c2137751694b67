"""Dirty records: whether they are skipped, how many there were, and where they go."""

import re
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..._core.interrupts import is_from_signal
from ..._core.messages import MetricConfigError, WarnOnce, bad_option
from .. import catalog
from ..dirty_record import DirtyRecord, DirtySink, DirtyType
from ..options import SIDE_OUTPUT, DirtyOption
from ..records import Form, form_of, parts_of_message
from .metrics import Metrics

if TYPE_CHECKING:
    from ..dirty_s3 import S3DirtySink

_UNREAD = (
    DirtyType.DESERIALIZE_ERROR,
    DirtyType.KEY_DESERIALIZE_ERROR,
    DirtyType.VALUE_DESERIALIZE_ERROR,
)


class Dirty:
    """Dirty records with no side output: they are only counted."""

    def __init__(self, metrics: Metrics, option: DirtyOption | None) -> None:
        self._metrics = metrics
        self.skips = option is not None and option.ignore
        self.records = metrics.counter(catalog.DIRTY_RECORDS).cell
        self.bytes = metrics.counter(catalog.DIRTY_BYTES).cell

    def add(self, rows: int, size: int, kind: DirtyType) -> None:
        self.records.value += rows
        self.bytes.value += size
        if rows and kind in _UNREAD:
            self._metrics.counter(catalog.DIRTY_UNREAD).inc(rows)

    def keep(
        self, data: Any, kind: DirtyType, error: object, table: Mapping[str, str], emitted: int = 0
    ) -> None:
        """Give a record to the side output. `table` has the names for `${table}` and the like."""

    def flush(self) -> None:
        """The records before a checkpoint are not read again, so they must be stored by now."""

    def close(self, timeout: float | None) -> None:
        """Deliver the records that are still in memory."""


class KeptDirty(Dirty):
    """Dirty records that also go to sinks."""

    def __init__(self, metrics: Metrics, option: DirtyOption, own_sink: DirtySink | None) -> None:
        from ..dirty_sinks import JsonLinesDirtySink, LogDirtySink

        super().__init__(metrics, option)
        self._option = option
        self._clock = metrics.clock
        self._errors = metrics.counter(catalog.SIDE_OUTPUT_ERRORS)
        self._warn = WarnOnce()
        self._sinks = [] if own_sink is None else [own_sink]
        self._s3: S3DirtySink | None = None
        if option.connector == "s3":
            from .. import dirty_s3

            self._s3 = metrics.attach(dirty_s3.S3DirtySink(option, self._errors.inc))
            self._sinks.append(self._s3)
        elif option.connector == "log":
            self._sinks.append(LogDirtySink(option))
        elif option.connector == "file":
            try:
                self._sinks.append(JsonLinesDirtySink(option.path))
            except OSError as error:
                expected = f"a file that can be written ({error.strerror})"
                raise bad_option(SIDE_OUTPUT + "file.path", option.path, expected) from error

    def keep(
        self, data: Any, kind: DirtyType, error: object, table: Mapping[str, str], emitted: int = 0
    ) -> None:
        for sink in self._sinks:
            try:
                sink.write(self._record(data, kind, error, table, emitted))
            except Exception as failure:
                self._errors.inc()
                if not self._option.ignore_errors or is_from_signal(failure):
                    raise
                # The exception's own message may quote the record.
                cause = getattr(failure, "strerror", None) or type(failure).__name__
                self._warn(
                    cause, "Dirty side output failed (%s); see dirtySideOutputErrors.", cause
                )

    def flush(self) -> None:
        if self._s3 is not None:
            self._s3.flush()

    def close(self, timeout: float | None) -> None:
        if self._s3 is not None:
            self._s3.close(timeout)

    def _record(
        self, data: Any, kind: DirtyType, error: object, table: Mapping[str, str], emitted: int
    ) -> DirtyRecord:
        option, now = self._option, self._clock.wall()
        message = "" if error is None else str(error)
        variables = {
            **table,
            **{f"source.{name}": value for name, value in table.items()},
            "SYSTEM_TIME": time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(now)),
            "DIRTY_TYPE": kind.value,
            "DIRTY_MESSAGE": message,
        }
        origin = parts_of_message(data) if form_of(data) is Form.MESSAGE else {}
        return DirtyRecord(
            origin.pop("value", data),
            kind,
            message,
            now,
            {key: _fill(value, variables) for key, value in option.labels},
            _fill(option.tag, variables),
            _fill(option.identifier, variables),
            origin,
            emitted,
        )


def dirty_for(metrics: Metrics, option: DirtyOption | None, own_sink: DirtySink | None) -> Dirty:
    check_destination(option, own_sink is not None)
    if option is not None and option.side_output:
        return KeptDirty(metrics, option, own_sink)
    return Dirty(metrics, option)


def check_destination(option: DirtyOption | None, own_sink: bool) -> None:
    """Refuse options under which dirty records would be asked for, yet go nowhere."""
    enabled = option is not None and option.side_output
    if own_sink and not enabled:
        raise MetricConfigError(
            f"{SIDE_OUTPUT}enable: a dirty sink or tag was given, so this must be true"
        )
    if option is not None and enabled and option.ignore and not option.connector and not own_sink:
        raise bad_option(SIDE_OUTPUT + "connector", "", "log, file or s3, or a sink of your own")


def _fill(template: str, variables: Mapping[str, str]) -> str:
    """Replace each `${name}` in one pass. As in InLong, an unknown name stands for itself."""
    return re.sub(r"\$\{\s*([\w.-]+)\s*\}", lambda name: variables.get(name[1], name[1]), template)
