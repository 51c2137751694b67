"""Writes docs/api.md from the docstrings."""

import inspect
from importlib import import_module

from tests.support.helpers import ROOT

PAGE = ROOT / "docs" / "api.md"
PACKAGES = ["", ".reporters", ".flink", ".flink.testing"]
ADAPTERS = {"kafka": "KafkaMetrics", "paimon": "PaimonMetrics", "process": "ProcessMetrics"}
HANDED_OUT = ("Attachment", "CdcTable", "MetricGroup", "Service", "SinkTable", "Stopwatch")
HEAD = """# API reference

<!-- Written from the docstrings by: python -m tests.support.api_page -->

Each entry has the start of its docstring. `help(name)` has the rest, and often an example.
"""


def summary(thing):
    return " ".join(inspect.getdoc(thing).split("\n\n")[0].split())


def signature(function):
    def short(parameter):
        plain = (
            isinstance(parameter.default, str | int | float | None)
            or parameter.default is parameter.empty
        )
        default = parameter.default if plain and len(repr(parameter.default)) < 40 else ...
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = [
        short(p) for p in inspect.signature(function).parameters.values() if p.name != "self"
    ]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def members(kind, public):
    """Leave out what a public base class has."""
    for base in kind.__mro__:
        if base is kind or (base not in public and base.__module__.startswith("inlong_metrics")):
            if any(base in other.__mro__ for other in kind.__mro__[1:] if other in public):
                continue
            for name, value in vars(base).items():
                if name[0] != "_" and isinstance(value, property):
                    yield f"- `{name}`: {summary(value)}"
                elif name[0] != "_" and (
                    inspect.isfunction(value) or isinstance(value, classmethod)
                ):
                    yield f"- `{name}{signature(getattr(kind, name))}`: {summary(getattr(kind, name))}"


def current_page():
    modules = {m: m.__all__ for m in (import_module(f"inlong_metrics{name}") for name in PACKAGES)}
    for module, name in ADAPTERS.items():
        modules[import_module(f"inlong_metrics.integrations.{module}")] = [name]
    public = [getattr(module, name) for module, names in modules.items() for name in names]
    lines = [HEAD]
    for module, names in modules.items():
        lines.append(f"## {module.__name__}\n")
        for name in names:
            thing = getattr(module, name)
            if inspect.isclass(thing):
                is_made = inspect.isfunction(thing.__init__)
                own = (
                    is_made
                    and thing.__init__.__module__.startswith("inlong_metrics")
                    and name not in HANDED_OUT
                )
                lines.append(
                    f"**`{name}{signature(thing.__init__) if own else ''}`**: {summary(thing)}\n"
                )
                if listed := list(members(thing, public)):
                    lines.append("\n".join(listed) + "\n")
            elif callable(thing):
                lines.append(f"**`{name}{signature(thing)}`**: {summary(thing)}\n")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
