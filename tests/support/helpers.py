import os
import shutil
import socket
import subprocess
import sys
import textwrap
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from inlong_metrics import MetricOption

ROOT = Path(__file__).parents[2]
LABELS = "groupId=g&streamId=s&nodeId=n"
NODE = {"groupId": "g", "streamId": "s", "nodeId": "n"}
# Taken early, because PyFlink's in-process workers change the environment.
_ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
# Test jobs are short, and the JVM's optimising compiler would take half of their time.
QUICK_JVM = "-XX:TieredStopAtLevel=1"
_ENVIRONMENT["JVM_ARGS"] = QUICK_JVM
_first_port = 20_000 + 1000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
_ports = iter(range(_first_port, _first_port + 1000))


def option(node="n", mode="ALL", **keys):
    labels = f"groupId=g&streamId=s&nodeId={node}"
    return MetricOption.from_options({"inlong.metric.labels": labels, **keys}, mode)


def program(name, *folders):
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    return path or pytest.skip(f"{name} is not installed")


def jars(folder):
    """Return the jars that tests/pom.xml puts in one folder."""
    found = sorted((ROOT / "tests" / ".jars" / folder).glob("*.jar"))
    return found or pytest.skip("mvn has not fetched the jars; with Maven, `make test` does")


def free_port():
    """Return a port that is free, below those that the system hands to other sockets meanwhile."""
    for port in _ports:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


def eventually(check, timeout=20, pause=0.05):
    """Return the first true result of `check`, which may also assert or fail to connect."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            assert result is None or result, f"still {result!r}"
            return result
        except (AssertionError, OSError, LookupError):
            if time.monotonic() > deadline:
                raise
        time.sleep(pause)


def fetch(url, **headers):
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=10) as answer:
        return answer.read().decode()


def scrape(port):
    return fetch(f"http://127.0.0.1:{port}/metrics")


def series(text, name, **labels):
    return [
        sample
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]


def total(text, name, **labels):
    return sum(sample.value for sample in series(text, name, **labels))


def child_environment(python=sys.executable, **more):
    path = os.pathsep.join([str(Path(python).parent), _ENVIRONMENT["PATH"]])
    return {**_ENVIRONMENT, "PYTHONPATH": str(ROOT), "PATH": path, **more}


def run_python(*arguments, python=sys.executable, timeout=60, check=True, env=None, **more):
    done = subprocess.run(
        [python, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        env=child_environment(python, **(env or {})),
        **more,
    )
    assert not check or done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done


def run_script(source, *arguments, **more):
    return run_python("-c", textwrap.dedent(source), *arguments, **more)


@contextmanager
def process(*command, **more):
    more.setdefault("env", child_environment())
    running = subprocess.Popen(list(map(str, command)), **more)
    with running:
        try:
            yield running
        finally:
            running.terminate()
            try:
                running.wait(20)
            except subprocess.TimeoutExpired:
                running.kill()


def in_threads(count, work):
    threads = [threading.Thread(target=work) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


@contextmanager
def repeating(work):
    """Call `work` over and over on another thread, and pass on what it raises."""
    stop, errors = threading.Event(), []

    def loop():
        try:
            while not stop.is_set():
                work()
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    if errors:
        raise errors[0]
