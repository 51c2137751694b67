import os
import signal
import subprocess
import sys

import pytest

from tests.support.helpers import ROOT, eventually, fetch, free_port, process, total
from tests.support.prometheus import prometheus


def test_prometheus_gets_all_workers_from_one_address(tmp_path):
    lines = [f'{{"amount": {number - 10}}}\n' for number in range(1000)]
    (tmp_path / "orders.jsonl").write_text("".join([*lines, "{\n", "{}\n"]))
    port, script = free_port(), ROOT / "examples" / "multiprocess_connector.py"
    with (
        prometheus(tmp_path, port) as server,
        process(sys.executable, script, tmp_path / "orders.jsonl", "--port", port),
    ):
        eventually(lambda: server.value("inlong_numRecordsIn_total") == 1001, timeout=30)
        assert server.value("inlong_dirtyRecordsOut_total") == 2
        assert server.value("inlong_numBytesIn_total") == sum(map(len, lines)) + 3
        assert server.value("inlong_refunds_total") == 10
        assert server.value("inlong_numTransformError_total") == 1
        assert server.value("inlong_processingLatency_count") == 1000


@pytest.mark.parametrize("more", [[], ["--preload", "--max-requests=20"]])
def test_each_gunicorn_worker_serves_the_total_of_all(tmp_path, more):
    pytest.importorskip("gunicorn")
    (tmp_path / "app.py").write_text(f"""
import os, prometheus_client
from inlong_metrics import MetricRegistry
from inlong_metrics.reporters import PrometheusCollector
registry = MetricRegistry(shared={str(tmp_path / "metrics")!r})
handled = registry.counter("handled")
metrics = prometheus_client.make_wsgi_app(PrometheusCollector(registry))

def app(request, respond):
    if request["PATH_INFO"] == "/metrics":
        return metrics(request, respond)
    handled.inc(int(request["PATH_INFO"] == "/work"))
    respond("200 OK", [])
    return [str(os.getpid()).encode()]
""")
    address = f"127.0.0.1:{free_port()}"
    command = [sys.executable, "-m", "gunicorn", "-w3", "-b", address, *more, "app:app"]
    with process(*command, cwd=tmp_path, stderr=subprocess.DEVNULL):
        eventually(lambda: fetch(f"http://{address}/"))
        workers = {fetch(f"http://{address}/work") for _ in range(100)}
        os.kill(int(fetch(f"http://{address}/")), signal.SIGTERM)
        workers |= {fetch(f"http://{address}/work") for _ in range(50)}
        assert len(workers) > 1

        def scraped():
            return total(fetch(f"http://{address}/metrics"), "inlong_handled_total")

        eventually(lambda: scraped() == 150)
        assert [scraped() for _ in range(30)] == [150] * 30
