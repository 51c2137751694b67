"""Fills in InLong's templates and hands dirty records to their sinks."""

import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from ..._core.errors import MetricConfigError, WarnOnce, bad_option
from ..sizes import payload
from .options import SIDE_OUTPUT, DirtyOption
from .record import DirtyRecord, DirtySink, DirtyType


def fill(template: str, variables: Mapping[str, str]) -> str:
    """Replace each `${name}` in one pass. As in InLong, an unknown name stands for itself."""
    return re.sub(r"\$\{\s*([\w.-]+)\s*\}", lambda name: variables.get(name[1], name[1]), template)


def check_destination(option: DirtyOption | None, own_sink: bool) -> None:
    """Refuse options under which dirty records would be asked for, yet go nowhere."""
    enabled = option is not None and option.side_output
    if own_sink and not enabled:
        raise MetricConfigError(
            f"{SIDE_OUTPUT}enable: a dirty sink or tag was given, so this and dirty.ignore "
            "must both be true"
        )
    if option is not None and enabled and not option.connector and not own_sink:
        raise bad_option(SIDE_OUTPUT + "connector", "", "log or file, or a sink of your own")


class SideOutput:
    def __init__(
        self,
        option: DirtyOption,
        own_sink: DirtySink | None,
        wall: Callable[[], float],
    ) -> None:
        from .sinks import JsonLinesDirtySink, LogDirtySink

        self._option = option
        self._wall = wall
        self._warn = WarnOnce()
        self._sinks = [] if own_sink is None else [own_sink]
        if option.connector == "log":
            self._sinks.append(LogDirtySink(option))
        elif option.connector == "file":
            try:
                self._sinks.append(JsonLinesDirtySink(option.path))
            except OSError as error:
                expected = f"a file that can be written ({error.strerror})"
                raise bad_option(SIDE_OUTPUT + "file.path", option.path, expected) from error

    def write(
        self,
        data: Any,
        kind: DirtyType,
        error: object,
        table: Mapping[str, str],
        failed: Callable[[], None],
    ) -> None:
        for sink in self._sinks:
            try:
                sink.write(self._record(data, kind, error, table))
            except Exception as failure:
                failed()
                if not self._option.ignore_errors:
                    raise
                # The exception's own message may quote the record.
                cause = getattr(failure, "strerror", None) or type(failure).__name__
                self._warn(
                    cause, "Dirty side output failed (%s); see dirtySideOutputErrors.", cause
                )

    def _record(
        self, data: Any, kind: DirtyType, error: object, table: Mapping[str, str]
    ) -> DirtyRecord:
        option, now = self._option, self._wall()
        message = "" if error is None else str(error)
        variables = {
            **table,
            **{f"source.{name}": value for name, value in table.items()},
            "SYSTEM_TIME": time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(now)),
            "DIRTY_TYPE": kind.value,
            "DIRTY_MESSAGE": message,
        }
        return DirtyRecord(
            payload(data),
            kind,
            message,
            now,
            {key: fill(value, variables) for key, value in option.labels},
            fill(option.tag, variables),
            fill(option.identifier, variables),
        )
