import gc
import re
import socket
import sys
import time
from pathlib import Path

import pytest

from inlong_metrics import SourceExactlyMetric
from inlong_metrics.integrations.process import ProcessMetrics
from tests.support.helpers import option


def test_figures_agree_with_proc(registry, clock):
    if not Path("/proc/self/status").exists():
        pytest.skip("/proc is missing")
    callbacks = gc.callbacks[:]
    source = SourceExactlyMetric(option(), registry)
    earliest = time.process_time()
    ProcessMetrics(source.group)
    ProcessMetrics(source.group)
    before = source.values()
    assert "process.cpuLoad" not in before
    start = time.process_time()
    while time.process_time() - start < 0.3:
        gc.collect()
    with socket.socket(type=socket.SOCK_DGRAM) as loopback:
        loopback.bind(("127.0.0.1", 0))
        loopback.sendto(bytes(50_000), loopback.getsockname())
    end = time.process_time()
    clock.advance(5)
    latest = time.process_time()

    def received():
        lines = Path("/proc/net/dev").read_text().splitlines()[2:]
        return sum(int(line.partition(":")[2].split()[0]) for line in lines)

    least_received = received()
    now = {name.removeprefix("process."): value for name, value in source.values().items()}
    status = dict(re.findall(r"(\w+):\s+(\d+)", Path("/proc/self/status").read_text()))
    ticks = Path("/proc/self/stat").read_text().rpartition(")")[2].split()[11:13]
    assert now["residentMemory"] == pytest.approx(1024 * int(status["VmRSS"]), rel=0.05)
    assert now["threadCount"] == pytest.approx(int(status["Threads"]), abs=2)
    assert now["cpuTime"] == pytest.approx(10 * sum(map(int, ticks)), abs=100)
    assert least_received <= now["networkBytesReceived"] <= received()
    assert now["networkBytesSent"] - before["process.networkBytesSent"] >= 50_000
    assert end - start <= 5 * now["cpuLoad"] <= latest - earliest
    assert now["gcCount"] > before["process.gcCount"]
    assert now["gcTime"] > 200
    assert now["modulesLoaded"] == len(sys.modules)
    assert source.state().totals == {}
    source.close()
    assert gc.callbacks == callbacks
