"""Gives each Python operator of a finished graph a host, which tells it of checkpoints."""

import sys
from importlib.resources import files
from string import Template
from typing import Any

from .._core.version import VERSION
from ._java import as_list, library
from ._opening import cdc_metric, sink_metric, source_metric

_PACKAGE = "inlong_metrics"
_END_INPUT = """public void endInput() {
        host.finishUnchecked();
        super.endInput();
    }"""
_PROCESS = """public void processElement(StreamRecord record) throws Exception {
        host.passed(record);
        super.processElement(record);
    }"""


def give_hosts(stream_graph: Any, enabled: bool) -> bool:
    """Tell whether it has any."""
    operators = list(library().new("Functions$Finder").findIn(stream_graph))
    modules = as_list(_modules_that_take_metrics() if operators else [])
    for functions in operators:
        name, source = _subclass_of(functions)
        host = library().new("Host", VERSION, enabled, functions.mention(modules))
        functions.giveHost(library().compile_more(name, source), host)
    return bool(operators)


def _modules_that_take_metrics() -> list[str]:
    """A pickle has the code of `__main__` in it, but only names any other module."""
    ours = [sys.modules[_PACKAGE], sys.modules[f"{_PACKAGE}.flink"]]
    signs = set(map(id, [*ours, source_metric, sink_metric, cdc_metric]))
    return [_PACKAGE] + [
        name
        for name, module in sys.modules.copy().items()
        if name != "__main__" and not name.startswith(f"{_PACKAGE}.") and type(module) is type(sys)
        if not signs.isdisjoint(map(id, vars(module).copy().values()))
    ]


def _subclass_of(functions: Any) -> tuple[str, str]:
    operator = functions.operatorClass()
    name = f"Hosted{operator.getSimpleName()}"
    constructors = [list(each.getParameterTypes()) for each in operator.getDeclaredConstructors()]
    types = [kind.getCanonicalName() for kind in min(constructors, key=len)]
    zeros = {"boolean": "false", **dict.fromkeys(["byte", "int", "long"], "0")}
    source = Template(files(__package__).joinpath("java/Hosted.java.in").read_text("utf-8"))
    return name, source.substitute(
        name=name,
        operator=operator.getName(),
        arguments=", ".join(f"({kind}) {zeros.get(kind, 'null')}" for kind in types),
        more=_END_INPUT * functions.closesAtEndOfInput() + _PROCESS * functions.mayRunStages(),
    )
