"""Who takes part in a run: this checkout's package, another checkout's, and the peers."""

import logging
import socket
import sys
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from .harness import COPIES, Case, in_rotation

ROOT = Path(__file__).parents[1]
LABELS = {"groupId": "shop", "streamId": "orders", "nodeId": "in"}

# The audited sources commit nothing, and each would report that as a loss at exit.
logging.getLogger("inlong_metrics").addFilter(lambda record: "Audit of" not in record.msg)


class Lineup:
    def __init__(self, baseline=None, peers=True):
        self.checkouts = {"ours": ROOT} | ({"baseline": baseline} if baseline else {})
        self.peers = peers

    def case(self, name, ours, rivals=None, bare=None, turns=COPIES, **keywords):
        """Return a case from functions that each build one copy of a contender.

        `ours` is given the package to measure. So is the rival `other`, a variant of it.
        """
        rivals = dict(rivals or {}) if self.peers else {}
        of_package = {who: (ours, who) for who in self.checkouts}
        if "other" in rivals:
            of_package["other"] = (rivals.pop("other"), "ours")
        contenders = {
            column: in_rotation(lambda n, b=build, w=who: b(_load(self.checkouts[w], f"{w}{n}")))
            for column, (build, who) in of_package.items()
        }
        for column, build in (rivals | ({"bare": bare} if bare else {})).items():
            contenders[column] = in_rotation(lambda _, build=build: build())
        return Case(name, contenders, turns=turns, **keywords)


@cache
def _load(checkout, copy):
    """Import a checkout's package afresh, under a name of its own."""
    name = f"inlong_metrics_{copy}"
    spec = spec_from_file_location(name, checkout / "inlong_metrics" / "__init__.py")
    package = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(package)
    if not package.SourceExactlyMetric.__module__.startswith(name):
        sys.exit(f"{checkout}: the package has to import its own modules relatively")
    return package


def option(package, keys=None, **labels):
    text = "&".join(f"{key}={value}" for key, value in (LABELS | labels).items())
    return package.MetricOption.from_options({"inlong.metric.labels": text, **(keys or {})})


def node(package, kind, keys=None, **registry_keywords):
    """Return a source or sink, and the registry that it has to itself, on the real clock."""
    registry = package.MetricRegistry(**registry_keywords)
    return getattr(package, f"{kind}ExactlyMetric")(option(package, keys), registry), registry


def audited_source(package):
    """Return a source with audit on, and a function that finishes its deferred work."""
    keys = {"metrics.audit.proxy.hosts": f"127.0.0.1:{_idle_socket().getsockname()[1]}"}
    source, registry = node(package, "Source", keys)
    return source, lambda: (registry.read(), source.state())


@cache
def _idle_socket():
    """Nothing is committed, so nothing is sent. Holding the port keeps it nobody else's."""
    idle = socket.socket()
    idle.bind(("127.0.0.1", 0))
    return idle
