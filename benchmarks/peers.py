"""The same series in each peer, with labels bound beforehand as an expert would."""

from functools import partial
from importlib.util import find_spec
from itertools import count

import prometheus_client
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from .lineup import LABELS

BOUNDS = [2.0**power for power in range(-10, 21)]
LEAN = "lean prometheus_client"
"""The column of a peer that keeps only what PromQL cannot work out from the rest."""

prometheus_client.disable_created_metrics()
_numbers = count()


class Prometheus:
    """Each method returns the bound function that records. promrs has the same interface."""

    extra = ""

    def __init__(self, module):
        self.module = module
        self.registry = module.CollectorRegistry()

    def family(self, kind, labels=LABELS, **more):
        name = f"metric{next(_numbers)}"
        return getattr(self.module, kind)(
            name, "help", list(labels), registry=self.registry, **more
        )

    def counter(self):
        return self.family("Counter").labels(*LABELS.values()).inc

    def gauge(self):
        return self.family("Gauge").labels(*LABELS.values()).set

    def histogram(self):
        return self.family("Histogram", buckets=BOUNDS).labels(*LABELS.values()).observe


def sdk_provider(reader):
    """Without exemplars, which ours does not keep either."""
    return MeterProvider(
        [reader], exemplar_filter=AlwaysOffExemplarFilter(), shutdown_on_exit=False
    )


class OpenTelemetry:
    extra = ", LABELS"
    """Its instruments take the labels with each call."""

    def __init__(self):
        self.provider = sdk_provider(InMemoryMetricReader())
        self.meter = self.provider.get_meter("benchmark")

    def counter(self):
        return self.meter.create_counter(f"metric{next(_numbers)}").add

    def gauge(self):
        return self.meter.create_gauge(f"metric{next(_numbers)}").set

    def histogram(self):
        name = f"metric{next(_numbers)}"
        return self.meter.create_histogram(name, explicit_bucket_boundaries_advisory=BOUNDS).record


PEERS = {
    "prometheus_client": partial(Prometheus, prometheus_client),
    "OpenTelemetry SDK": OpenTelemetry,
}
if find_spec("promrs"):
    import promrs

    PEERS["promrs"] = partial(Prometheus, promrs)


def instruments(peer):
    """Return the names that a peer's statements use. `{one}` and `{labels}` end their calls."""
    names = {name: peer.counter() for name in ("successes", "errors", "records", "size")}
    names |= {name: peer.gauge() for name in ("last", "emit_lag", "fetch_lag")}
    return {**names, "durations": peer.histogram(), "LABELS": LABELS}


def spelled(statement, peer):
    return statement.format(labels=peer.extra, one="1" + peer.extra if peer.extra else "")
