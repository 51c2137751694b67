"""Shows a registry through a MeterProvider that the program already has."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation

from .._core.distribution import MAIN_QUANTILES
from .._core.groups import MetricRegistry
from .._core.reading import Kind, Sample, Scope, Spec
from .._core.tree import Subscription
from . import _naming as naming

_QUANTILES = {f".{name}": q for name, q in MAIN_QUANTILES.items()}
# A meter ignores a second instrument of the same name, so each attachment has its own.
_attachments = itertools.count(1)


def attach_meter_provider(registry: MetricRegistry, provider: MeterProvider) -> "Attachment":
    """Let `provider`'s readers collect every metric of `registry`, present and future.

    The SDK has no observable histogram, so a histogram appears as `.count`, `.sum` and quantiles.
    """
    return Attachment(registry, provider)


class Attachment:
    """The link between a registry and a MeterProvider. `attach_meter_provider` makes one."""

    def __init__(self, registry: MetricRegistry, provider: MeterProvider) -> None:
        self._registry = registry
        self._meter = provider.get_meter("inlong_metrics", f"attachment-{next(_attachments)}")
        self._names = naming.SeriesNames(lambda scope: naming.dotted(scope, {}), dict)
        self._created: dict[tuple[str, bool], None] = {}
        self._unread: dict[tuple[str, bool], list[Observation]] = {}
        self._closed = False
        self._subscription = Subscription(self._declare)
        registry.branch.tree.subscribe(self._subscription)

    def close(self) -> None:
        """Stop giving values. The SDK cannot remove an instrument."""
        self._registry.branch.tree.unsubscribe(self._subscription)
        self._closed = True

    def _declare(self, scope: Scope, spec: Spec) -> None:
        prefix = naming.dotted(scope, {})[0]
        for suffix, is_sum in _streams(spec, scope):
            key = (f"{prefix}.{spec.name}{suffix}", is_sum)
            if key not in self._created:
                self._created[key] = None
                self._create(key, "" if suffix == ".count" else spec.unit, spec.help)

    def _create(self, key: tuple[str, bool], unit: str, description: str) -> None:
        meter: Any = self._meter
        create = meter.create_observable_counter if key[1] else meter.create_observable_gauge
        name = re.sub(r"[^A-Za-z0-9_./-]", "_", key[0])[:255]
        unit = unit[:63] if unit.isascii() else ""
        instrument: Any = create(name, [partial(self._observe, key)], unit, description)
        instrument.name = name  # The SDK lower-cases names, but reads them again when it collects.

    def _observe(self, key: tuple[str, bool], _: CallbackOptions) -> Iterable[Observation]:
        if self._closed:
            return []
        # Every instrument is asked once in a collection, so a second request starts the next.
        if key not in self._unread:
            unread: dict[tuple[str, bool], list[Observation]] = {
                k: [] for k in self._created.copy()
            }
            for sample, prefix, labels in self._names.of(self._registry.read().samples):
                values = _values(sample)
                for suffix, is_sum in _streams(sample.spec, sample.scope):
                    if values[suffix] == values[suffix]:  # An empty window's quantile is NaN.
                        stream = (f"{prefix}.{sample.spec.name}{suffix}", is_sum)
                        unread.setdefault(stream, []).append(Observation(values[suffix], labels))
            self._unread = unread
        return self._unread.pop(key, [])


def _streams(spec: Spec, scope: Scope) -> Iterator[tuple[str, bool]]:
    """Yield the suffix of each instrument that a metric needs, and whether that is a sum."""
    if spec.kind is Kind.HISTOGRAM:
        yield from [(".count", True), (".sum", True), *((suffix, False) for suffix in _QUANTILES)]
        return
    yield "", spec.kind is Kind.COUNTER
    if spec.kind is Kind.COUNTER and naming.shows_exact(spec, scope):
        yield ".exact", False


def _values(sample: Sample) -> Mapping[str, float]:
    if sample.histogram is not None:
        lifetime, recent = sample.histogram
        quantiles = {suffix: recent.quantile(q) for suffix, q in _QUANTILES.items()}
        return {".count": lifetime.size, ".sum": lifetime.total, **quantiles}
    if sample.spec.kind is Kind.COUNTER:
        return {"": sample.since_start, ".exact": sample.value}
    return {"": +sample.value}
