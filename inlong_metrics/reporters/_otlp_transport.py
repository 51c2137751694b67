"""Sends OTLP requests over HTTP or gRPC, and reads the answer as the specification says."""

import gzip
import ssl
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as service

from .._core.messages import needs_extra
from .._core.version import VERSION
from ._credentials import ReportError
from ._http import Client

_AGENT = f"inlong-metrics/{VERSION}"
_METHOD = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export"
_RETRYABLE_CODES = "CANCELLED DEADLINE_EXCEEDED ABORTED OUT_OF_RANGE UNAVAILABLE DATA_LOSS"
_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
}


class Refused(Exception):
    """The receiver will not take a request, which must not be sent again."""


class Target(NamedTuple):
    url: str
    headers: dict[str, str]
    timeout: float | None
    compression: str
    trusted: str
    """This and the next two are the paths of PEM files, or empty."""
    client_key: str
    client_certificate: str


class OverHttp:
    def __init__(self, target: Target) -> None:
        self._target = target
        tls = None
        if target.trusted or target.client_certificate:
            tls = ssl.create_default_context(cafile=target.trusted or None)
            if target.client_certificate:
                tls.load_cert_chain(target.client_certificate, target.client_key or None)
        self._client = Client(target.timeout, tls)

    def send(self, body: bytes) -> Any:
        """Return the receiver's response."""
        target, headers = (
            self._target,
            {"Content-Type": "application/x-protobuf", "User-Agent": _AGENT},
        )
        if compress := _COMPRESSORS.get(target.compression):
            body, headers["Content-Encoding"] = compress(body), target.compression
        answer = self._client.send("POST", target.url, body, headers, target.headers)
        if answer.retry_after is not None:
            raise ReportError(
                f"the OTLP receiver answered HTTP {answer.status}", answer.retry_after
            )
        is_protobuf = "protobuf" in answer.headers.get("Content-Type", "")
        if answer.status >= 300:
            why = answer.body.decode(errors="replace") if answer.status == 400 else ""
            with suppress(DecodeError):
                why = status_pb2.Status.FromString(answer.body).message if is_protobuf else why
            raise Refused(f"HTTP {answer.status} {why[:300]}".strip())
        if "html" in answer.headers.get("Content-Type", ""):
            raise ReportError("the answer is a web page, so that is no OTLP endpoint")
        with suppress(DecodeError):
            return service.ExportMetricsServiceResponse.FromString(answer.body * is_protobuf)
        return service.ExportMetricsServiceResponse()

    def close(self) -> None:
        """Each request has a connection of its own."""

    def forget(self) -> None:
        """So a forked child has nothing to let go of."""


class OverGrpc:
    def __init__(self, target: Target) -> None:
        with needs_extra("otlp"):
            import grpc
        self._target = target
        self._credentials = None
        if urlsplit(target.url).scheme == "https":
            files = (target.trusted, target.client_key, target.client_certificate)
            pems = [Path(file).read_bytes() if file else None for file in files]
            self._credentials = grpc.ssl_channel_credentials(*pems)
        self._channel: Any = None

    def send(self, body: bytes) -> Any:
        import grpc

        target = self._target
        self._channel = self._channel or self._connect()
        parse = service.ExportMetricsServiceResponse.FromString
        export = self._channel.unary_unary(_METHOD, response_deserializer=parse)
        try:
            return export(body, target.timeout, tuple(target.headers.items()))
        except grpc.RpcError as error:
            code, delay = error.code().name, _retry_delay(error)
            why = error.details() if code == "INVALID_ARGUMENT" else ""
        if code not in _RETRYABLE_CODES.split() and (code != "RESOURCE_EXHAUSTED" or delay is None):
            raise Refused(f"{code} {why[:300]}".strip())
        self.close()  # The same channel would wait up to two minutes before it dials again.
        raise ReportError(f"the OTLP export failed with {code}", delay or 0.0)

    def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None:
            channel.close()

    def forget(self) -> None:
        """In a forked child: never use the parent's connection."""
        _inherited.append(self._channel)
        self._channel = None

    def _connect(self) -> Any:
        import grpc

        address, name = urlsplit(self._target.url).netloc, self._target.compression.title()
        compression = getattr(grpc.Compression, name, grpc.Compression.NoCompression)
        options = [("grpc.primary_user_agent", _AGENT), ("grpc.use_local_subchannel_pool", 1)]
        if self._credentials is None:
            return grpc.insecure_channel(address, options, compression)
        return grpc.secure_channel(address, self._credentials, options, compression)


# Kept so that no finaliser shuts down a connection that the parent still uses.
_inherited: list[Any] = []


def _retry_delay(error: Any) -> float | None:
    details = dict(error.trailing_metadata() or ()).get("grpc-status-details-bin", b"")
    with suppress(DecodeError):
        for detail in status_pb2.Status.FromString(details).details:
            if detail.Unpack(info := error_details_pb2.RetryInfo()):
                return float(info.retry_delay.ToTimedelta().total_seconds())
    return None
