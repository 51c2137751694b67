"""Runs a PyFlink function with its metrics and checkpoints, in milliseconds and with no JVM."""

import asyncio
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import cloudpickle
from pyflink.datastream import functions
from pyflink.table.udf import ScalarFunction, TableFunction

from .._connector.dirty_record import DirtySink
from . import _functions
from . import _memory_state as memory
from ._connection import Message
from ._opening import OPENED, Options
from ._session import Session
from ._stages import make_plan, stage_for

__all__ = ["Harness"]


class Harness:
    """One subtask of a function or UDF that takes the metric which `options` and `role` describe.

    with Harness(Archive(), options, role="sink") as harness:
        harness.process(order)
        harness.checkpoint()
        harness.restore()
        assert harness.values()["numRecordsOut"] == 1

    As in Flink, it runs a pickled copy of the function: `harness.function`. A keyed function needs
    `key`, which gives a record's key.
    """

    def __init__(
        self,
        function: Any,
        options: Options,
        *,
        role: str,
        key: Callable[[Any], Any] | None = None,
        dirty_sink: DirtySink | None = None,
    ) -> None:
        self._plan = make_plan(role, options, None, dirty_sink, None)
        if isinstance(function, functions.KeyedProcessFunction) and key is None:
            raise TypeError("a KeyedProcessFunction needs key=, a function of the record")
        self._pickled = cloudpickle.dumps(function)
        self._key = key
        self._checkpoint_id = self._attempt = 0
        self._saved = cloudpickle.dumps(([], memory.Backend()))
        self._open()

    @property
    def function(self) -> Any:
        """The running copy of the function. A restore replaces it."""
        return self._stage.function

    def process(self, *records: Any, timestamp: int | None = None) -> list[Any]:
        """Give the function these records, and return all that it emits.

        A UDF is given a tuple as its arguments. For a function of two inputs, a window or an
        aggregate, call the methods of `function` yourself.
        """
        emitted = []
        for record in records:
            key = memory.NO_KEY if self._key is None else self._key(record)
            emitted += self._call(key, partial(self._results_of, record, timestamp))
        return emitted

    def advance(self, time: int) -> list[Any]:
        """Move the watermark and processing time to these epoch ms, and return what timers emit."""
        self._backend.time, emitted = max(time, self._backend.time), []
        while timer := self._backend.take_due_timer():
            timestamp, domain, key = timer
            context = self._context(timestamp, domain)
            emitted += self._call(key, partial(self.function.on_timer, timestamp, context))
        return emitted

    def checkpoint(self, complete: bool = True) -> int:
        """Take a checkpoint, which then completes or is aborted, and return its id."""
        self._checkpoint_id += 1
        states = self._send(Message("snapshot", {"id": self._checkpoint_id})).states
        self._send(Message("complete" if complete else "abort", {"id": self._checkpoint_id}))
        if complete:
            self._saved = cloudpickle.dumps((states, self._backend))
        return self._checkpoint_id

    def restore(self) -> None:
        """Crash, with no call of `close()`, and start again from the last complete checkpoint."""
        self._session.close()
        self._attempt += 1
        self._open()

    def values(self, **labels: str) -> dict[str, Any]:
        """Return the counters and gauges of the source or sink, by name.

        With labels, return those of the function's other metric that has them.
        """
        values = self._last_values or self._read_values()
        for name, metric in self._session.metrics.items():
            own = metric.option.labels if metric.option else {}
            if labels.items() <= own.items():
                return dict(values[name])
        raise LookupError(f"the function has taken no metric with the labels {labels}")

    def close(self) -> None:
        """End the input, which runs `snapshot_state` once more, and close the function."""
        if self._last_values is None:
            try:
                self._send(Message("finish", {"checkpointFollows": False}))
                self._stage.close()
            finally:
                self._stop()

    def __enter__(self) -> "Harness":
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._stop()

    def _open(self) -> None:
        errors = self._session.snapshot_errors() if self._attempt else {}
        states, self._backend = cloudpickle.loads(self._saved)
        self._last_values: dict[str, Any] | None = None
        function = cloudpickle.loads(self._pickled)
        if isinstance(function, OPENED):
            self._stage = _functions.Stage(self._plan, function)
        else:
            self._stage = function = stage_for(self._plan, function)[0]
        self._process_element = getattr(function, "process_element", None)
        self._session: Session = self._stage.session
        self._stage.open_function(_runtime_context(self._backend, self._attempt))
        settings = {"checkpointing": True, "checkpointTimeout": 0, "reporters": {}}
        opening = {"attempt": self._attempt, "snapshotErrors": errors, **settings}
        self._send(Message("open", opening, states))

    def _results_of(self, record: Any, timestamp: int | None) -> Any:
        function = self.function
        if isinstance(function, ScalarFunction | TableFunction):
            result = function.eval(*(record if type(record) is tuple else [record]))
            return [result] if isinstance(function, ScalarFunction) else result
        if isinstance(function, functions.MapFunction):
            return [function.map(record)]
        if isinstance(function, functions.FlatMapFunction):
            return function.flat_map(record)
        if isinstance(function, functions.FilterFunction):
            return [record] if function.filter(record) else []
        if hasattr(function, "async_invoke"):  # Flink 1.20 has no such class.
            return asyncio.run(function.async_invoke(record))
        if self._process_element is None:
            name = type(function).__name__
            raise TypeError(f"{name} takes no single record; call harness.function's own methods")
        return self._process_element(record, self._context(timestamp, None))

    def _read_values(self) -> dict[str, Any]:
        return {name: metric.values() for name, metric in self._session.metrics.items()}

    def _stop(self) -> None:
        self._last_values = self._read_values()
        self._session.close()

    def _send(self, event: Message) -> Message:
        self._check_open()
        return self._session.handle(event)

    def _call(self, key: Any, call: Callable[..., Any]) -> list[Any]:
        self._check_open()
        self._backend.key = key
        try:
            return list(call() or ())
        finally:
            self._backend.key = memory.NO_KEY

    def _check_open(self) -> None:
        if self._last_values is not None:
            raise RuntimeError("this Harness is closed")

    def _context(self, timestamp: int | None, domain: Any) -> Any:
        return SimpleNamespace(
            timestamp=lambda: timestamp,
            time_domain=lambda: domain,
            timer_service=lambda: self._backend,
            get_current_key=self._backend.current_key,
        )


def _runtime_context(backend: memory.Backend, attempt: int) -> Any:
    return SimpleNamespace(
        get_task_name=lambda: "Harness",
        get_task_name_with_subtasks=lambda: "Harness (1/1)",
        get_index_of_this_subtask=lambda: 0,
        get_number_of_parallel_subtasks=lambda: 1,
        get_max_number_of_parallel_subtasks=lambda: 128,
        get_attempt_number=lambda: attempt,
        get_job_parameter=lambda key, default_value: default_value,
        get_state=partial(memory.Value, backend),
        get_list_state=partial(memory.List, backend),
        get_map_state=partial(memory.Map, backend),
        get_reducing_state=partial(memory.Reducing, backend),
        get_aggregating_state=partial(memory.Aggregating, backend),
    )
