"""Exports over OTLP, by HTTP/protobuf or gRPC."""

import os
import uuid
from collections.abc import Mapping

from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.util.re import parse_env_headers

from .._core import settings
from .._core.groups import MetricRegistry
from .._core.messages import MetricConfigError, needs_extra
from .._core.reading import Reading
from .._core.settings import Duration, to_seconds
from ._credentials import muted, split_credentials
from ._otlp_transport import Transport
from ._scheduled import ScheduledReporter
from ._service import Keep

with needs_extra("otlp"):
    from ._otlp_encoding import Encoder, Sent

_PREFIXES = ("OTEL_EXPORTER_OTLP_METRICS_", "OTEL_EXPORTER_OTLP_")
_INSTANCE = "service.instance.id"
_PROTOCOLS = ("http/protobuf", "http", "grpc")
_TEMPORALITIES = ("cumulative", "delta", "lowmemory")


class OtlpReporter(ScheduledReporter):
    """Sends to an OpenTelemetry collector at each interval, and at `close`.

    with OtlpReporter(registry, endpoint="http://collector:4318/v1/metrics"):
        run_connector()

    Whatever is not given comes from the standard `OTEL_*` variables. As in the SDK, an `endpoint`
    for HTTP includes its path.
    """

    def __init__(
        self,
        registry: MetricRegistry,
        endpoint: str | None = None,
        interval: Duration | None = None,
        timeout: Duration | None = None,
        *,
        protocol: str | None = None,
        temporality: str | None = None,
        headers: Mapping[str, str] | None = None,
        compression: str | None = None,
        resource: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | None = None,
        keep: Keep = None,
        name: str = "otlp",
    ) -> None:
        grpc = _choice("protocol", protocol, "PROTOCOL", _PROTOCOLS) == "grpc"
        preference = _choice("temporality", temporality, "TEMPORALITY_PREFERENCE", _TEMPORALITIES)
        if interval is None:
            interval = _milliseconds("OTEL_METRIC_EXPORT_INTERVAL") or 60
        seconds = to_seconds(_timeout() if timeout is None else timeout, "timeout")
        endpoint, credentials = _endpoint(endpoint, grpc)
        compression = _choice(
            "compression", compression, "COMPRESSION", ("none", "gzip", "deflate")
        )
        transport = Transport(
            grpc, endpoint, _headers({**credentials, **(headers or {})}), seconds, compression
        )
        self._export = _Export(transport, resource or {}, labels or {}, preference != "cumulative")
        super().__init__(registry, self._export, interval, timeout=seconds, keep=keep, name=name)


class _Export:
    _sent: Sent
    _encoder: Encoder

    def __init__(
        self,
        transport: Transport,
        resource: Mapping[str, str],
        labels: Mapping[str, str],
        delta: bool,
    ) -> None:
        self._transport = transport
        self._resource = Resource.create(dict(resource)).attributes
        self._instance_given = _INSTANCE in {
            **OTELResourceDetector().detect().attributes,
            **resource,
        }
        self._labels = labels
        self._delta = delta
        self._disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
        self._start_in_process()

    def report(self, reading: Reading) -> None:
        if self._disabled:
            return
        if self._pid != os.getpid():
            self._transport.forget()
            self._start_in_process()
        for request, sent in self._encoder.requests(reading, self._sent):
            self._transport.send(request)
            self._sent.update(sent)
        if reading.closed and self._sent:
            self._sent = {k: entry for k, entry in self._sent.items() if k[0] not in reading.closed}

    def close(self) -> None:
        self._transport.close()

    def _start_in_process(self) -> None:
        self._pid = os.getpid()
        self._sent = {}
        # Without an instance id, two subtasks with equal labels would overwrite each other.
        instance = {} if self._instance_given else {_INSTANCE: str(uuid.uuid4())}
        self._encoder = Encoder({**self._resource, **instance}, self._labels, self._delta)


def _variable(suffix: str) -> str:
    """Return the name of the standard variable that is in force."""
    names = [prefix + suffix for prefix in _PREFIXES]
    return next((name for name in names if os.environ.get(name, "").strip()), names[0])


def _choice(argument: str, given: str | None, suffix: str, choices: tuple[str, ...]) -> str:
    if given is not None:
        return settings.choice({argument: given}, argument, choices, choices[0])
    return settings.choice(os.environ, _variable(suffix), choices, choices[0])


def _milliseconds(variable: str) -> float | None:
    text = os.environ.get(variable, "").strip()
    return to_seconds(text, variable) if text else None


def _timeout() -> float:
    variable = _variable("TIMEOUT")
    text = os.environ.get(variable, "").strip()
    if not text:
        return _milliseconds("OTEL_METRIC_EXPORT_TIMEOUT") or 10
    # The specification says ms, and Python's SDK reads seconds; no value is sensible as both.
    if text.replace(".", "", 1).isdecimal() and float(text) < 100:
        return to_seconds(float(text), variable)
    return to_seconds(text, variable)


def _endpoint(given: str | None, grpc: bool) -> tuple[str | None, dict[str, str]]:
    key, url = "endpoint", given
    if not url:
        key = _variable("ENDPOINT")
        url = os.environ.get(key, "").strip()
        if url and not grpc and key == "OTEL_EXPORTER_OTLP_ENDPOINT":
            url = url.removesuffix("/") + "/v1/metrics"
    if not url or (grpc and "://" not in url and "@" not in url):
        return url or None, {}
    return split_credentials(url, key)


def _headers(given: Mapping[str, str]) -> dict[str, str]:
    key = _variable("HEADERS")
    text = os.environ.get(key, "")
    with muted("opentelemetry.util.re"):
        headers = dict(parse_env_headers(text, liberal=True))
        if any(
            part.strip() and not parse_env_headers(part, liberal=True) for part in text.split(",")
        ):
            raise MetricConfigError(f"{key}: expected name=value pairs joined by ','")
    headers |= {name.lower(): value.strip() for name, value in given.items()}
    if not all((name + value).isascii() and value.isprintable() for name, value in headers.items()):
        raise MetricConfigError("headers: expected printable ASCII names and values")
    return headers
