"""Times a function's access to keyed state, as Python sees it."""

from typing import TypeVar, cast

from pyflink.datastream import state as pyflink_state

from .._connector import catalog
from .._connector.base import ExactlyMetric
from .._connector.hooks.probes import Probe
from .._connector.hooks.wrappers import wrap
from .._connector.parts.metrics import Metrics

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
    for kind in catalog.STATE_ACCESS_TIMES:
        base = getattr(pyflink_state, kind[0].upper() + kind[1:])
        if isinstance(state, base):
            break
    else:
        raise TypeError(
            f"{type(state).__name__} is not value, list, map, reducing or aggregating state"
        )
    if metric.option is None:
        return state
    specs = {_METHODS.get(a, a.lower()): s for a, s in catalog.STATE_ACCESS_TIMES[kind].items()}
    if kind == "valueState":
        specs["value"] = specs.pop("get")
    metrics = Metrics(metric.group.add_group("state_name", name).branch)
    methods = {
        method: staticmethod(wrap(getattr(state, method), Probe(metric.node, metrics.timer(spec))))
        for method, spec in {**specs, "clear": catalog.STATE_CLEAR_TIME}.items()
    }
    # The base class's own `[]`, `in` and iteration go through the methods above.
    return cast(StateT, type(f"Timed{base.__name__}", (base,), methods)())
