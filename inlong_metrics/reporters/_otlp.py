"""Exports over OTLP, by HTTP/protobuf or gRPC."""

import math
import os
import uuid
from collections.abc import Callable, Mapping

from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.util.re import parse_env_headers

from .._core import settings
from .._core.groups import MetricRegistry
from .._core.messages import MetricConfigError, WarnOnce, bad_option, logger, needs_extra, printable
from .._core.reading import Reading
from .._core.settings import Duration, to_seconds
from ._credentials import Dropped, muted, split_credentials
from ._scheduled import ScheduledReporter
from ._service import Keep, instance_of

with needs_extra("otlp"):
    from ._otlp_encoding import Encoder, Sent
    from ._otlp_transport import OverGrpc, OverHttp, Refused, Target

_PREFIXES = ("OTEL_EXPORTER_OTLP_METRICS_", "OTEL_EXPORTER_OTLP_")
_INSTANCE = "service.instance.id"
_PROTOCOLS = ("http/protobuf", "http", "grpc")
_TEMPORALITIES = ("cumulative", "delta", "lowmemory")
_HISTOGRAMS = ("explicit_bucket_histogram", "base2_exponential_bucket_histogram")
_CLOSE_SECONDS = 10


class OtlpReporter(ScheduledReporter):
    """Sends to an OpenTelemetry collector at each interval, and at `close`.

    with OtlpReporter(registry, endpoint="http://collector:4318/v1/metrics"):
        run_connector()

    Whatever is not given comes from the standard `OTEL_*` variables. As in the SDK, an `endpoint`
    for HTTP includes its path. `batch_size` is the most points in one request.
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
        histograms: str | None = None,
        batch_size: int | None = None,
        headers: Mapping[str, str] | None = None,
        compression: str | None = None,
        resource: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | None = None,
        keep: Keep = None,
        name: str = "otlp",
    ) -> None:
        grpc = _choice("protocol", protocol, "PROTOCOL", _PROTOCOLS) == "grpc"
        preference = _choice("temporality", temporality, "TEMPORALITY_PREFERENCE", _TEMPORALITIES)
        aggregation = _choice(
            "histograms", histograms, "DEFAULT_HISTOGRAM_AGGREGATION", _HISTOGRAMS
        )
        if batch_size is not None and (type(batch_size) is not int or batch_size < 1):
            raise bad_option("batch_size", batch_size, "a whole number of 1 or more")
        if interval is None:
            interval = _seconds("OTEL_METRIC_EXPORT_INTERVAL") or 60
        seconds = _timeout() if timeout is None else _or_no_limit(timeout, "timeout")
        url, credentials = _endpoint(endpoint, grpc)
        target = Target(
            url,
            _headers({**credentials, **(headers or {})}),
            seconds or None,
            _choice("compression", compression, "COMPRESSION", ("none", "gzip", "deflate")),
            *map(_file, ("CERTIFICATE", "CLIENT_KEY", "CLIENT_CERTIFICATE")),
        )
        given = {**OTELResourceDetector().detect().attributes, **(resource or {})}
        attributes = Resource.create(dict(resource or {})).attributes

        def make_encoder() -> Encoder:
            # Without an instance id, two subtasks with equal labels would overwrite each other.
            instance = given.get(_INSTANCE) or instance_of(registry) or str(uuid.uuid4())
            delta, exponential = preference != "cumulative", aggregation != _HISTOGRAMS[0]
            own = {**attributes, _INSTANCE: instance}
            return Encoder(own, labels or {}, delta, exponential, batch_size or math.inf)

        self._export = _Export(OverGrpc(target) if grpc else OverHttp(target), make_encoder)
        super().__init__(
            registry,
            self._export,
            interval,
            timeout=seconds or _CLOSE_SECONDS,
            keep=keep,
            name=name,
        )


class _Export:
    def __init__(self, transport: OverGrpc | OverHttp, make_encoder: Callable[[], Encoder]) -> None:
        self._transport = transport
        self._make_encoder = make_encoder
        self._disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
        self._warn = WarnOnce()
        self._pid = os.getpid()
        self._encoder = make_encoder()
        self._sent: Sent = {}

    def report(self, reading: Reading) -> None:
        if self._disabled:
            return
        if self._pid != os.getpid():
            self._transport.forget()
            self._pid, self._encoder, self._sent = os.getpid(), self._make_encoder(), {}
        lost, why = 0, ""
        for batch in self._encoder.batches(reading, self._sent):
            try:
                outcome = self._transport.send(batch.request.SerializeToString()).partial_success
            except Refused as refusal:
                lost, why = lost + batch.points_added, str(refusal)
            else:
                if outcome.rejected_data_points:
                    lost, why = lost + outcome.rejected_data_points, outcome.error_message[:300]
                elif outcome.error_message:
                    self._warn(
                        "note", "The OTLP receiver says: %s", printable(outcome.error_message)
                    )
            self._sent.update(batch.sent)
        if reading.closed and self._sent:
            self._sent = {k: entry for k, entry in self._sent.items() if k[0] not in reading.closed}
        if lost:
            raise Dropped(f"the OTLP receiver rejected points: {lost} are lost ({why})")

    def close(self) -> None:
        self._transport.close()


def _variable(suffix: str) -> str:
    """Return the name of the standard variable that is in force."""
    names = [prefix + suffix for prefix in _PREFIXES]
    return next((name for name in names if os.environ.get(name, "").strip()), names[0])


def _choice(argument: str, given: str | None, suffix: str, choices: tuple[str, ...]) -> str:
    if given is not None:
        return settings.choice({argument: given}, argument, choices, choices[0])
    try:
        return settings.choice(os.environ, _variable(suffix), choices, choices[0])
    except MetricConfigError as error:
        _ignore(error)
        return choices[0]


def _ignore(error: MetricConfigError) -> None:
    """The specification asks for this, since other programs read the same variables."""
    logger.warning("%s. It is ignored.", printable(str(error)))


def _or_no_limit(duration: Duration, key: str) -> float:
    """Return seconds, or 0 for no limit."""
    return 0 if settings.is_zero(duration) else to_seconds(duration, key)


def _seconds(variable: str, *, small_is_seconds: bool = False) -> float | None:
    text = os.environ.get(variable, "").strip()
    is_small = small_is_seconds and text.replace(".", "", 1).isdecimal() and float(text) < 100
    try:
        return _or_no_limit(float(text) if is_small else text, variable) if text else None
    except MetricConfigError as error:
        _ignore(error)
        return None


def _timeout() -> float:
    # The specification says ms, and Python's SDK reads seconds; no value is sensible as both.
    given = [_seconds(_variable("TIMEOUT"), small_is_seconds=True)]
    given.append(_seconds("OTEL_METRIC_EXPORT_TIMEOUT"))
    return next((seconds for seconds in given if seconds is not None), 10)


def _file(suffix: str) -> str:
    path = os.environ.get(variable := _variable(suffix), "").strip()
    if path and not os.path.isfile(path):
        raise bad_option(variable, path, "the path of a PEM file")
    return path


def _endpoint(given: str | None, grpc: bool) -> tuple[str, dict[str, str]]:
    key, url = "endpoint", given
    if not url:
        key = _variable("ENDPOINT")
        url = os.environ.get(key, "").strip()
        if url and not grpc and key == "OTEL_EXPORTER_OTLP_ENDPOINT":
            url = url.removesuffix("/") + "/v1/metrics"
    if not url:
        url = "http://localhost:4317" if grpc else "http://localhost:4318/v1/metrics"
    elif grpc and "://" not in url and "@" not in url:
        insecure = os.environ.get(_variable("INSECURE"), "").strip().lower() == "true"
        url = f"{'http' if insecure else 'https'}://{url}"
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
