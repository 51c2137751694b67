"""An HTTP endpoint for Prometheus to scrape."""

import threading
from collections.abc import Iterable, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler
from prometheus_client.metrics_core import Metric

from .._core.durations import Duration
from .._core.registry import MetricRegistry
from ._http_server import Server, parse_ports
from ._lifecycle import Keep, Service
from ._prometheus_collector import PrometheusCollector

_POLL_SECONDS = 0.2


class PrometheusReporter(Service):
    """Serves /metrics on the first free port of a range.

    with PrometheusReporter(registry, port="9249-9260") as reporter:
        print(reporter.port)

    Give `host="0.0.0.0"` to be scraped from another machine. A connection that is silent for
    `timeout` is dropped.
    """

    def __init__(
        self,
        registry: MetricRegistry,
        port: int | str = 9249,
        host: str = "127.0.0.1",
        naming: str = "inlong",
        *,
        labels: Mapping[str, str] | None = None,
        timeout: Duration = 10,
        keep: Keep = None,
        name: str = "prometheus",
    ) -> None:
        super().__init__(registry, name, timeout, keep)
        self.host = host
        self._ports = parse_ports(port)
        self._collector = PrometheusCollector(registry, naming, labels=labels, keep=keep)
        self._port: int | None = None

    @property
    def port(self) -> int:
        """The port that was bound."""
        if self._port is None:
            raise RuntimeError("the reporter has no port until it is started")
        return self._port

    def _start(self) -> None:
        reporter = self

        class Guarded:
            def collect(self) -> Iterable[Metric]:
                with reporter._reporting():
                    return reporter._collector.collect()
                raise _Unreadable

        class Handler(MetricsHandler):
            registry = CollectorRegistry()
            timeout = reporter.timeout

            def do_GET(self) -> None:
                try:
                    super().do_GET()
                except _Unreadable:
                    self.send_error(500)

            def log_message(self, format: str, *args: Any) -> None:
                pass

        Handler.registry.register(Guarded())
        server = self._server = Server.bind_first_free(self.host, self._ports, Handler)
        self._port = server.server_address[1]
        name = f"inlong-metrics-{self.name}"
        threading.Thread(
            target=server.serve_forever, args=(_POLL_SECONDS,), name=name, daemon=True
        ).start()

    def _ask_to_stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _await_stop(self, seconds: float) -> None:
        """Nothing is left to send: Prometheus pulls."""

    def _leave_to_parent(self) -> None:
        self._server.leave_to_parent()


class _Unreadable(Exception):
    """An empty page would pass for a healthy target that has no series."""
