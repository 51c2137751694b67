"""Whatever users can reach is documented, and can be imported."""

import inspect
import re
import typing
from importlib import import_module

import pytest

from inlong_metrics import MetricRegistry, MetricState, RegisteredMetric, SinkExactlyMetric
from inlong_metrics._cli import dashboard, rules
from inlong_metrics._cli.diagnosis import diagnose
from inlong_metrics._cli.model import History, Reading, Subject
from inlong_metrics._cli.thresholds import Thresholds
from inlong_metrics._connector import catalog
from tests.support.helpers import option

pytest.importorskip("pyflink")

PACKAGES = [
    import_module(f"inlong_metrics{name}")
    for name in ("", ".reporters", ".flink", ".flink.testing")
]
ADAPTERS = {"kafka": "KafkaMetrics", "paimon": "PaimonMetrics", "process": "ProcessMetrics"}
PUBLIC = {name: getattr(package, name) for package in PACKAGES for name in package.__all__} | {
    name: getattr(import_module(f"inlong_metrics.integrations.{module}"), name)
    for module, name in ADAPTERS.items()
}


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("inlong_metrics")


def functions():
    for name, thing in PUBLIC.items():
        if inspect.isclass(thing):
            for member, value in inspect.getmembers(thing):
                value = value.fget if isinstance(value, property) else value
                if member[0] != "_" and inspect.isroutine(value) and is_ours(value):
                    yield f"{name}.{member}", value
        elif callable(thing):
            yield name, thing


def types_in(hint):
    yield hint
    for argument in typing.get_args(hint):
        yield from types_in(argument)


def test_every_public_name_has_a_docstring_of_its_own():
    classes = {name: thing for name, thing in PUBLIC.items() if inspect.isclass(thing)}
    assert [
        name
        for name, kind in classes.items()
        if not re.match(r"[^(]+ ", vars(kind)["__doc__"] or "")
    ] == []
    assert [name for name, function in functions() if not function.__doc__] == []


def test_no_signature_has_a_private_parameter():
    parameters = [(n, p) for n, f in functions() for p in inspect.signature(f).parameters]
    assert [entry for entry in parameters if entry[1].startswith("_")] == []


def test_every_type_that_users_are_handed_is_exported():
    hints = [typing.get_type_hints(function).get("return") for _, function in functions()]
    for thing in PUBLIC.values():
        if inspect.isclass(thing):
            hints += [hint for name, hint in typing.get_type_hints(thing).items() if name[0] != "_"]
    handed = {
        kind for hint in hints for kind in types_in(hint) if inspect.isclass(kind) and is_ours(kind)
    }
    assert len(handed) > 20
    assert handed - set(filter(inspect.isclass, PUBLIC.values())) == set()


def test_a_new_metric_is_one_declaration_and_the_line_that_counts(monkeypatch):
    monkeypatch.setattr(catalog, "SPECS", dict(catalog.SPECS))
    monkeypatch.setattr(catalog, "SECTIONS", {**catalog.SECTIONS, "New": []})
    timeouts = catalog.counter(
        "numTimeouts", "{call}", "Calls that timed out.", aliases=["late"], fault=True
    )

    sink = SinkExactlyMetric(option(mode=RegisteredMetric.DIRTY), MetricRegistry())
    sink.node.metrics.counter(timeouts).inc(5)

    assert (sink.values()["numTimeouts"], sink.values()["late"]) == (5, 5)
    assert MetricState.from_json(sink.state().to_json()).totals == {(): {"numTimeouts": 5}}
    for built in (
        rules.build("inlong", "nodeId", Thresholds()),
        dashboard.build("inlong", "nodeId"),
    ):
        assert "inlong_numTimeouts_total" in str(built)
    history = History()
    history.add(
        [
            Reading(
                0, {Subject("", "", 0, (("nodeId", "n"),)): {**sink.values(), "numRecordsOut": 5}}
            )
        ]
    )
    assert "5 of 10 calls are in numTimeouts" in str(diagnose(history, Thresholds()))
