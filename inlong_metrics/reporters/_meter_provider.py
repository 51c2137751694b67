"""Shows a registry through a MeterProvider that the program already has."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation

from .._core.group import MetricGroup
from .._core.registry import MetricRegistry
from .._core.samples import Kind, Sample, Scope, Spec
from . import _naming as naming

_QUANTILES = {".p50": 0.5, ".p95": 0.95, ".p99": 0.99}
# A meter ignores a second instrument of the same name, so each attachment has its own.
_attachments = itertools.count(1)


def attach_meter_provider(registry: MetricRegistry, provider: MeterProvider) -> "Attachment":
    """Let `provider`'s readers collect every metric of `registry`, present and future.

    The SDK has no observable histogram, so a histogram appears as `.count`, `.sum` and quantiles.
    """
    return Attachment(registry, provider)


class Attachment:
    def __init__(self, registry: MetricRegistry, provider: MeterProvider) -> None:
        self._registry = registry
        self._meter = provider.get_meter("inlong_metrics", f"attachment-{next(_attachments)}")
        self._places = naming.Places(lambda scope: naming.dotted(scope, {}), dict)
        self._created: dict[tuple[str, bool], None] = {}
        self._unread: dict[tuple[str, bool], list[Observation]] = {}
        self._closed = False
        with registry._lock:
            registry._watchers.append(self._declare)
            for _, group in registry._walk():
                for instrument in group._instruments():
                    self._declare(group, instrument.spec)

    def close(self) -> None:
        """Stop giving values. The SDK cannot remove an instrument."""
        with self._registry._lock:
            if self._declare in self._registry._watchers:
                self._registry._watchers.remove(self._declare)
        self._closed = True

    def _declare(self, group: MetricGroup, spec: Spec) -> None:
        scope = group._scope()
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
            for sample, prefix, labels in self._places.of(self._registry.read().samples):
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
