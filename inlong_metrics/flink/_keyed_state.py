"""Times a function's access to keyed state, as Python sees it."""

from typing import Any, TypeVar, cast

from pyflink.datastream import state as pyflink_state

from .._connector import hooks
from .._connector.catalog import STATE_ACCESSES
from .._connector.node import ExactlyMetric
from .._connector.publisher import Publisher

StateT = TypeVar("StateT")

# PyFlink's method for each of Flink's names, where it is not just that name in snake case.
_METHODS = {
    "AddAll": "add_all",
    "PutAll": "put_all",
    "IsEmpty": "is_empty",
    "EntriesInit": "items",
    "KeysInit": "keys",
    "ValuesInit": "values",
}


def timed_state(state: StateT, metric: ExactlyMetric, name: str) -> StateT:
    """Return a stand-in for `state` that times each access, under the label `state_name=name`.

    self.total = flink.timed_state(context.get_state(descriptor), metric, "total")
    """
    for kind in STATE_ACCESSES:
        base = getattr(pyflink_state, kind[0].upper() + kind[1:])
        if isinstance(state, base):
            break
    else:
        raise TypeError(
            f"{type(state).__name__} is not value, list, map, reducing or aggregating state"
        )
    if metric.option is None:
        return state
    timers = {_METHODS.get(a, a.lower()): f"{kind}{a}Latency" for a in STATE_ACCESSES[kind].split()}
    if kind == "valueState":
        timers["value"] = timers.pop("get")
    publish = Publisher(metric.group.add_group("state_name", name))
    methods = {
        method: staticmethod(
            hooks.timed(
                getattr(state, method), metric._monotonic, publish.timer(timer).lanes[1], _never
            )
        )
        for method, timer in {**timers, "clear": "stateClearLatency"}.items()
    }
    # The base class's own `[]`, `in` and iteration go through the methods above.
    return cast(StateT, type(f"Timed{base.__name__}", (base,), methods)())


def _never(record: Any, error: Exception) -> bool:
    return False
