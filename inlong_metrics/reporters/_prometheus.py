"""An HTTP endpoint for Prometheus to scrape, which slow or abandoned connections cannot block."""

import errno
import os
import re
import socket
import socketserver
import threading
import zlib
from collections.abc import Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs, urlsplit

from .._core.groups import MetricRegistry
from .._core.messages import bad_option
from .._core.settings import Duration
from ._families import Families
from ._page import CONTENT_TYPE, Page
from ._service import Keep, Service, select

_POLL_SECONDS = 0.2
_GZIP = 31
MAX_CONNECTIONS = 128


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
        self._page = Page(Families(naming, labels))
        self._port: int | None = None

    @property
    def port(self) -> int:
        """The port that was bound."""
        if self._port is None:
            raise RuntimeError("the reporter has no port until it is started")
        return self._port

    def _start(self) -> "Server":
        read_page, seconds = self._read_page, self.timeout

        class Handler(BaseHTTPRequestHandler):
            timeout = seconds

            def do_GET(self) -> None:
                names = parse_qs(urlsplit(self.path).query).get("name[]")
                if (page := read_page(names)) is None:
                    # An empty page would pass for a healthy target that has no series.
                    self.send_error(500)
                    return
                self.send_response(200)
                self.send_header("Content-Type", CONTENT_TYPE)
                if "gzip" in self.headers.get("Accept-Encoding", ""):
                    self.send_header("Content-Encoding", "gzip")
                    packer = zlib.compressobj(1, wbits=_GZIP)
                    page = packer.compress(page) + packer.flush()
                self.send_header("Content-Length", str(len(page)))
                self.end_headers()
                self.wfile.write(page)

            def log_message(self, format: str, *args: Any) -> None:
                pass

        server = Server.bind_first_free(self.host, self._ports, Handler)
        self._port = server.server_address[1]
        name = f"inlong-metrics-{self.name}"
        threading.Thread(
            target=server.serve_forever, args=(_POLL_SECONDS,), name=name, daemon=True
        ).start()
        return server

    def _read_page(self, names: list[str] | None) -> bytes | None:
        with self._health.reporting():
            return self._page.of(select(self._registry.read(), self._keep).samples, names)
        return None


def parse_ports(port: int | str) -> list[range]:
    """Read `9249`, `9249-9260` or `9250-9252,9300`. Port 0 asks for any free one."""
    ranges = []
    for part in str(port).split(","):
        found = re.fullmatch(r"\s*([0-9]{1,5})\s*(?:-\s*([0-9]{1,5})\s*)?", part)
        if not found or not int(found[1]) <= int(found[2] or found[1]) < 65536:
            raise bad_option(
                "port", port, "a port or rising ranges, such as 9249 or 9250-9260,9300"
            )
        ranges.append(range(int(found[1]), int(found[2] or found[1]) + 1))
    return ranges


class Server(socketserver.ThreadingTCPServer):
    """A thread for each connection. Past `MAX_CONNECTIONS`, the oldest is cut off."""

    daemon_threads = True
    block_on_close = False
    request_queue_size = MAX_CONNECTIONS
    allow_reuse_address = os.name != "nt"  # On Windows it would let two servers share a port.

    def __init__(self, host: str, port: int, handler: Any) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._connections: dict[socket.socket, None] = {}
        super().__init__((host, port), handler)

    @classmethod
    def bind_first_free(cls, host: str, ports: list[range], handler: Any) -> "Server":
        for port in (port for numbers in ports for port in numbers):
            try:
                return cls(host, port, handler)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    message = f"cannot listen on {host} port {port}: {error.strerror}"
                    raise OSError(error.errno, message) from None
        tried = ",".join(f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in ports)
        raise OSError(errno.EADDRINUSE, f"no free port in {tried} on {host}; give a wider range")

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections[request] = None
        self._cut_off(list(self._connections)[:-MAX_CONNECTIONS])
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        self._connections.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up is no reason for a traceback."""

    def server_close(self) -> None:
        super().server_close()
        self._cut_off(list(self._connections))

    def ask_to_send(self, deadline: float, last: bool) -> None:
        if last:
            self.shutdown()
            self.server_close()

    def await_sent(self, deadline: float, last: bool) -> None:
        """Nothing is left to send: Prometheus pulls."""

    def leave_to_parent(self) -> None:
        for inherited in [self.socket, *self._connections]:
            if (descriptor := inherited.detach()) >= 0:
                socket.close(descriptor)

    def _cut_off(self, connections: list[socket.socket]) -> None:
        for connection in connections:
            self._connections.pop(connection, None)
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
