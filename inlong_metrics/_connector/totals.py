"""Reads, saves and restores the metrics of a source or sink and of its subgroups."""

from collections.abc import Iterable, Mapping

from .._core.errors import logger
from .._core.group import MetricGroup
from .._core.instruments import Counter, Instrument, SavedCounter
from .._core.samples import Kind, Path, Spec, flatten
from .catalog import SPECS
from .publisher import Publisher


def values(node: MetricGroup) -> dict[str, float]:
    depth = len(node._path())
    return {
        ".".join([*flatten(sample.scope.path[depth:]), sample.spec.name]): sample.value
        for sample in node._registry._sample(node._walk(other_nodes=False))
        if sample.spec.kind is not Kind.HISTOGRAM
    }


def collect(node: MetricGroup, unregistered: Iterable[Instrument]) -> dict[Path, dict[str, int]]:
    depth = len(node._path())
    totals = {}
    for scope, group in node._walk(other_nodes=False):
        instruments = [*group._instruments(), *(unregistered if group is node else ())]
        counts = {
            instrument.spec.name: count
            for instrument in instruments
            if isinstance(instrument, Counter) and instrument._saved and (count := instrument.count)
        }
        if counts:
            totals[scope.path[depth:]] = counts
    return totals


def restore(publish: Publisher, counts: Mapping[str, int]) -> None:
    for name, count in counts.items():
        try:
            if name in SPECS and SPECS[name].kind is Kind.COUNTER:
                counter: Counter = publish.add(name, SavedCounter)
            else:
                counter = publish.group._obtain(Spec(name, Kind.COUNTER), SavedCounter)
        except ValueError as error:
            logger.warning("The saved total of %d is not restored: %s", count, error)
        else:
            counter._restored += count
