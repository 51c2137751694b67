"""Loopback receivers for push reporters, which can be told to misbehave."""

import gzip
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver:
    def __init__(self):
        self.status = 200
        self.stalled = False
        self.next_statuses = deque()
        """Answers to give before `status`."""
        self.answer, self.answer_headers, self.retry_delay = b"", {}, None
        self.asked_at = []
        self.bodies, self.headers, self.paths = [], [], []
        self._closing = threading.Event()

    def __enter__(self):
        return self

    def _take(self, body, headers):
        self.asked_at.append(time.monotonic())
        if self.stalled:
            self._closing.wait(30)
            return 503
        status = self.next_statuses.popleft() if self.next_statuses else self.status
        if status == 200:
            self.headers.append(headers)
            self.bodies.append(body)
        return status

    def requests(self):
        from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as service

        return [service.ExportMetricsServiceRequest.FromString(body) for body in self.bodies[:]]

    def metrics(self, name):
        return [
            metric
            for request in self.requests()
            for metric in request.resource_metrics[0].scope_metrics[0].metrics
            if metric.name == name
        ]

    def points(self, name):
        return [
            point
            for metric in self.metrics(name)
            for point in getattr(metric, metric.WhichOneof("data")).data_points
        ]


class HttpReceiver(Receiver):
    protocol = "http/protobuf"

    def __init__(self, port=0):
        super().__init__()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if self.headers.get("Content-Encoding") == "gzip":
                    body = gzip.decompress(body)
                receiver.paths.append(self.path)
                headers = {name.lower(): value for name, value in self.headers.items()}
                self.send_response(receiver._take(body, headers))
                self.send_header("Content-Length", str(len(receiver.answer)))
                self.send_header("Content-Type", "application/x-protobuf")
                for name, value in receiver.answer_headers.items():
                    self.send_header(name, value)
                if receiver.retry_delay:
                    self.send_header("Retry-After", str(receiver.retry_delay))
                self.end_headers()
                self.wfile.write(receiver.answer)

            do_PUT = do_DELETE = do_POST

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self._server.handle_error = lambda *_: None
        self.port = self._server.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.endpoint = f"{self.url}/v1/metrics"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()


class GrpcReceiver(Receiver):
    protocol = "grpc"

    def __init__(self, port=0):
        import grpc
        from google.rpc import error_details_pb2, status_pb2

        super().__init__()
        codes = {429: grpc.StatusCode.RESOURCE_EXHAUSTED, 400: grpc.StatusCode.INVALID_ARGUMENT}

        def export(body, context):
            status = self._take(body, dict(context.invocation_metadata()))
            if status != 200:
                if self.retry_delay is not None:
                    details = status_pb2.Status()
                    info = error_details_pb2.RetryInfo(retry_delay={"seconds": self.retry_delay})
                    details.details.add().Pack(info)
                    context.set_trailing_metadata(
                        [("grpc-status-details-bin", details.SerializeToString())]
                    )
                context.abort(codes.get(status, grpc.StatusCode.UNAVAILABLE), "no")
            return self.answer

        service = grpc.method_handlers_generic_handler(
            "opentelemetry.proto.collector.metrics.v1.MetricsService",
            {"Export": grpc.unary_unary_rpc_method_handler(export)},
        )
        self._server = grpc.server(ThreadPoolExecutor(32), [service])
        self.port = self._server.add_insecure_port(f"127.0.0.1:{port}")
        self.url = self.endpoint = f"http://127.0.0.1:{self.port}"
        self._server.start()

    def __exit__(self, *_):
        self._closing.set()
        self._server.stop(0).wait()


def attributes(message):
    return {pair.key: pair.value.string_value for pair in message.attributes}
