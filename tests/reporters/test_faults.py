"""Pools, kills, signals and flapping receivers together."""

import json
import random
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack

import pytest

from tests.support.audit_server import FAULTS, AuditServer
from tests.support.helpers import eventually, free_port, process, repeating, scrape, total
from tests.support.prometheus import prometheus, pushgateway
from tests.support.receivers import HttpReceiver, attributes


class BeforeGateway(HttpReceiver):
    """Passes on to the real Pushgateway what it does not refuse."""

    def __init__(self, port):
        super().__init__()
        self._gateway = f"http://127.0.0.1:{port}"

    def _take(self, body, headers):
        if (status := super()._take(body, headers)) == 200:
            push = urllib.request.Request(
                self._gateway + self.paths[-1],
                body,
                {"Content-Type": headers["content-type"]},
                method="PUT",
            )
            urllib.request.urlopen(push).close()
        return status


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 6))]
)
def test_every_receiver_ends_with_the_true_totals(tmp_path, seed):
    chance, port = random.Random(seed), free_port()
    with ExitStack() as stack:
        enter = stack.enter_context
        server, gateway = enter(prometheus(tmp_path, port)), enter(pushgateway())
        before_gateway, otlp, audit = (
            enter(BeforeGateway(gateway)),
            enter(HttpReceiver()),
            enter(AuditServer()),
        )

        def flap():
            before_gateway.status, otlp.status = chance.choices([200, 200, 429, 503], k=2)
            audit.behaviour = chance.choice([*FAULTS, *["ok"] * 9])
            time.sleep(0.1)

        enter(repeating(flap))
        command = [sys.executable, "-m", "tests.reporters.faulty_program", seed, port]
        addresses = [before_gateway.url, otlp.endpoint, audit.address]
        program = enter(
            process(*command, *addresses, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        truth = json.loads(program.stdout.readline())
        records = 'inlong_numRecordsIn_total{nodeId="%s"}'
        eventually(lambda: server.value(records % "whole") == truth["whole"], timeout=40)
        assert server.value("sum(resets(inlong_numRecordsIn_total[5m]))") == 0
        killed = [server.value(records % "killed")]
        program.communicate(b"\n")
        assert program.returncode == -signal.SIGTERM
        pushed = scrape(gateway)

    def everywhere(node, audit_id):
        points = [p for p in otlp.points("inlong.numRecordsIn") if attributes(p)["nodeId"] == node]
        cumulative = [p.as_int for p in points if "delta" not in attributes(p)]
        assert cumulative == sorted(cumulative)
        deltas = sum(p.as_int for p in points if "delta" in attributes(p))
        at_gateway = total(pushed, "inlong_numRecordsIn_total", nodeId=node)
        return [at_gateway, cumulative[-1], deltas, audit.count(audit_id)]

    assert everywhere("whole", 7) == [truth["whole"] + 1] * 4
    for count in killed + everywhere("killed", 8):
        assert 0 <= count - truth["killed"] <= truth["killed in their last second"]
