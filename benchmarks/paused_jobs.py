"""Flink jobs that take turns on the machine, each in its own JVM. This needs Linux.

A shared machine's speed drifts by a third within a minute, so whole runs cannot be compared to a
few percent. Here all jobs are stopped but one, which runs for half a second.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from .harness import Case
from .lineup import ROOT

FILE_BYTES = 150_000_000
SLICE_SECONDS = 0.5
SLICES_PER_ROUND = 4
ROUNDS_PER_JVM = 5
"""The same code is compiled a little differently in each JVM, so a job is started several times."""
_ENVIRONMENT = dict(os.environ)  # A job that runs in this process changes it.


@contextmanager
def orders(notes=0):
    """Yield a folder with more JSON lines than any job gets through: one file under many names.

    A line has 70 bytes, and about 30 more for each of `notes`.
    """
    more = {f"note{number}": "leave it at the door" for number in range(notes)}
    with tempfile.TemporaryDirectory() as name:
        first = Path(name, "in", "0")
        first.parent.mkdir()
        with first.open("w") as file:
            for number in range(FILE_BYTES // (70 + 30 * notes)):
                order = {"id": number, "customer": f"c{number % 997}", "items": [1, 2]}
                print(json.dumps({**order, "amount": 9.5, **more}), file=file)
        for number in range(1, 200):
            first.with_name(str(number)).hardlink_to(first)
        yield first.parent


class PausedJob:
    """A contender. It runs `module.function(folder, *arguments)`, which executes a job."""

    warm_up_seconds = 12

    def __init__(self, function, folder, *arguments):
        call = f"{function.__name__}(*{[str(folder), *arguments]!r})"
        self._code = f"from {function.__module__} import {function.__name__}; {call}"
        self._folder, self._size = folder, (folder / "0").stat().st_size
        self._line_bytes = self._size / (folder / "0").read_bytes().count(b"\n")
        self._process, self._slices = None, 0

    def __call__(self):
        """Return the ns for each record, from how far the JVM gets in its input."""
        if self._slices % (SLICES_PER_ROUND * ROUNDS_PER_JVM + 1) == 0:
            self.start()
        self._slices += 1
        while True:
            first, start = self._position(), time.perf_counter()
            self._run_for(SLICE_SECONDS)
            seconds, last = time.perf_counter() - start, self._position()
            if None not in (first, last):  # Or else it was between two files.
                return seconds * 1e9 / max(1, self._records_between(first, last))

    @property
    def started(self):
        return self._process is not None

    def start(self):
        self.close()
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        scratch = str(self._folder.parent)  # A killed job leaves its files.
        environment = {
            **_ENVIRONMENT,
            "PYTHONPATH": str(ROOT),
            "PATH": path,
            "TMPDIR": scratch,
            "JVM_ARGS": f"-Djava.io.tmpdir={scratch} -Xms1g -Xmx1g -XX:+AlwaysPreTouch",
            "_python_worker_execution_mode": "process",  # As on a cluster, and not in the client.
        }
        self._process = subprocess.Popen(
            [sys.executable, "-c", self._code],
            env=environment,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        while self._position() is None:
            time.sleep(0.2)
        self._run_for(self.warm_up_seconds)

    def processes(self):
        return psutil.Process(self._process.pid).children(recursive=True)

    def close(self):
        if self._process is not None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None

    def _run_for(self, seconds):
        os.killpg(self._process.pid, signal.SIGCONT)
        time.sleep(seconds)
        os.killpg(self._process.pid, signal.SIGSTOP)

    def _records_between(self, first, last):
        return (last - first) % self._size / self._line_bytes

    def _position(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"the job has ended: {self._code}")
        return self._read_position()

    def _read_position(self):
        with suppress(psutil.NoSuchProcess):
            for jvm in filter(lambda child: child.name() == "java", self.processes()):
                for file in jvm.open_files():
                    if Path(file.path).parent == self._folder:
                        return file.position
        return None


class CountingJob(PausedJob):
    """A job that counts its records into a file. A slow one reads too far ahead to go by that."""

    warm_up_seconds = 6

    def __init__(self, function, folder, *arguments):
        self._progress = folder.with_name(f"progress-{id(self)}")
        super().__init__(function, folder, str(self._progress), *arguments)

    def start(self):
        self.close()
        self._progress.write_bytes(bytes(8))
        super().start()

    def _records_between(self, first, last):
        return last - first

    def _read_position(self):
        return int.from_bytes(self._progress.read_bytes(), sys.byteorder) or None


@contextmanager
def throughput_case(name, target, jobs, other, turns=SLICES_PER_ROUND):
    with ExitStack() as stack:
        for job in jobs.values():
            stack.callback(job.close)
        name = f"{name}, for each record"
        yield Case(name, jobs, other=other, targets={"floor": target}, turns=turns)
