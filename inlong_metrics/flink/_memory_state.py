"""Keyed state and timers in memory, for `flink.testing.Harness`."""

from collections.abc import Callable, Iterable
from typing import Any

from pyflink.datastream import TimeDomain, TimerService
from pyflink.datastream import state as states

NO_KEY = object()
_NO_WATERMARK = -(2**63)


class Backend(TimerService):  # type: ignore[misc]
    """All that a checkpoint saves of a keyed function."""

    def __init__(self) -> None:
        self.key: Any = NO_KEY
        self.values: dict[tuple[str, Any], Any] = {}
        self.timers: dict[tuple[int, Any, Any], None] = {}
        self.time = _NO_WATERMARK

    def current_key(self) -> Any:
        if self.key is NO_KEY:
            raise RuntimeError(
                "keyed state and timers can be used only for a record or a timer, not in open(), "
                "snapshot_state() or close(), and only in a Harness that has key="
            )
        return self.key

    def current_watermark(self) -> int:
        return self.time

    def current_processing_time(self) -> int:
        return max(self.time, 0)

    def register_event_time_timer(self, timestamp: int) -> None:
        self.timers[timestamp, TimeDomain.EVENT_TIME, self.current_key()] = None

    def register_processing_time_timer(self, timestamp: int) -> None:
        self.timers[timestamp, TimeDomain.PROCESSING_TIME, self.current_key()] = None

    def delete_event_time_timer(self, timestamp: int) -> None:
        self.timers.pop((timestamp, TimeDomain.EVENT_TIME, self.current_key()), None)

    def delete_processing_time_timer(self, timestamp: int) -> None:
        self.timers.pop((timestamp, TimeDomain.PROCESSING_TIME, self.current_key()), None)

    def take_due_timer(self) -> tuple[int, Any, Any] | None:
        timer = min(self.timers, key=lambda timer: timer[0], default=None)
        if timer is None or timer[0] > self.time:
            return None
        del self.timers[timer]
        return timer


class _State:
    def __init__(self, backend: Backend, descriptor: Any) -> None:
        self._backend = backend
        self._descriptor = descriptor

    def clear(self) -> None:
        self._backend.values.pop(self._place(), None)

    def _place(self) -> tuple[str, Any]:
        return self._descriptor.get_name(), self._backend.current_key()

    def _read(self, make: Callable[[], Any] | None = None) -> Any:
        if make is not None and self._place() not in self._backend.values:
            self._write(make())
        return self._backend.values.get(self._place())

    def _write(self, value: Any) -> None:
        self._backend.values[self._place()] = value


class Value(_State, states.ValueState):  # type: ignore[misc]
    def value(self) -> Any:
        return self._read()

    def update(self, value: Any) -> None:
        self._write(value)


class List(_State, states.ListState):  # type: ignore[misc]
    def get(self) -> Iterable[Any]:
        return iter(list(self._read(list)))

    def add(self, value: Any) -> None:
        self._read(list).append(value)

    def add_all(self, values: Iterable[Any]) -> None:
        self._read(list).extend(values)

    def update(self, values: Iterable[Any]) -> None:
        self._write(list(values))


class Map(_State, states.MapState):  # type: ignore[misc]
    def get(self, key: Any) -> Any:
        return self._read(dict).get(key)

    def put(self, key: Any, value: Any) -> None:
        self._read(dict)[key] = value

    def put_all(self, dict_value: Any) -> None:
        self._read(dict).update(dict_value)

    def remove(self, key: Any) -> None:
        self._read(dict).pop(key, None)

    def contains(self, key: Any) -> bool:
        return key in self._read(dict)

    def items(self) -> Iterable[tuple[Any, Any]]:
        return iter(list(self._read(dict).items()))

    def keys(self) -> Iterable[Any]:
        return (key for key, _ in self.items())

    def values(self) -> Iterable[Any]:
        return (value for _, value in self.items())

    def is_empty(self) -> bool:
        return not self._read(dict)


class Reducing(_State, states.ReducingState):  # type: ignore[misc]
    def get(self) -> Any:
        return self._read()

    def add(self, value: Any) -> None:
        so_far, reduce = self._read(), self._descriptor.get_reduce_function().reduce
        self._write(value if so_far is None else reduce(so_far, value))


class Aggregating(_State, states.AggregatingState):  # type: ignore[misc]
    def get(self) -> Any:
        so_far = self._read()
        return None if so_far is None else self._descriptor.get_agg_function().get_result(so_far)

    def add(self, value: Any) -> None:
        function = self._descriptor.get_agg_function()
        self._write(function.add(value, self._read(function.create_accumulator)))
