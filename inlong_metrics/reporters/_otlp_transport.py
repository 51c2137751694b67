"""Sends ready-made requests through the OpenTelemetry SDK's exporters.

The exporters read the standard variables and set up TLS, headers and compression. Their public
`export` takes only the SDK's own objects, and in old versions retries for a minute, so requests
enter one step further in.
"""

from importlib import import_module
from typing import Any

from .. import _foreign
from .._core.messages import needs_extra
from ._credentials import ReportError, muted

_PACKAGE = "opentelemetry.exporter.otlp.proto"


class Transport:
    def __init__(
        self,
        grpc: bool,
        endpoint: str | None,
        headers: dict[str, str],
        timeout: float,
        compression: str,
    ) -> None:
        name = f"{_PACKAGE}.{'grpc' if grpc else 'http'}.metric_exporter"
        with needs_extra("otlp"):
            self._exporter_class = import_module(name).OTLPMetricExporter
            compressions = import_module("grpc" if grpc else f"{_PACKAGE}.http").Compression
        self._grpc = grpc
        self._arguments = {
            "endpoint": endpoint,
            "headers": headers or None,
            "timeout": timeout,
            "compression": compressions[
                "NoCompression" if compression == "none" else compression.title()
            ],
        }
        self._loggers = (
            name,
            f"{_PACKAGE}.grpc.exporter",
            "opentelemetry.util.re",
            "urllib3.connectionpool",
        )
        self._exporter: Any = None

    def send(self, request: Any) -> None:
        """Return once the receiver has accepted `request`; otherwise raise ReportError."""
        with muted(*self._loggers):
            exporter = self._exporter or self._connect()
            try:
                refusal = (
                    self._over_grpc(exporter, request)
                    if self._grpc
                    else _over_http(exporter, request)
                )
            except Exception as error:
                # Messages of HTTP libraries quote URLs and header values.
                refusal = type(error).__name__
        if refusal:
            # A new connection next time: gRPC would wait up to two minutes before it redials.
            self.close()
            raise ReportError(f"the OTLP export was not accepted ({refusal})")

    def close(self) -> None:
        exporter, self._exporter = self._exporter, None
        if exporter is not None:
            exporter.shutdown()

    def forget(self) -> None:
        """In a forked child: never use the parent's connection."""
        _inherited.append(self._exporter)
        self._exporter = None

    def _connect(self) -> Any:
        with muted(*self._loggers):
            self._exporter = self._exporter_class(**self._arguments)
        return self._exporter

    def _over_grpc(self, exporter: Any, request: Any) -> str | None:
        import grpc

        try:
            _foreign.export_over_grpc(exporter, request, self._arguments["timeout"])
        except grpc.RpcError as error:
            return str(error.code().name)
        return None


# Kept so that no finaliser shuts down a connection that the parent still uses.
_inherited: list[Any] = []


def _over_http(exporter: Any, request: Any) -> str | None:
    accepted, status = _foreign.export_over_http(exporter, request.SerializeToString())
    return None if accepted else f"HTTP {status}" if status else "no answer"
