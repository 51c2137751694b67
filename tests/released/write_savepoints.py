"""Writes savepoints of job.py, for the installed Flink, into the given release's folder."""

import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

from pyflink.version import __version__ as flink_version

from tests.flink import jobs
from tests.released import HOST, job
from tests.support.audit_server import AuditServer
from tests.support.helpers import eventually


def write(target, uids):
    with tempfile.TemporaryDirectory() as scratch, AuditServer() as audit:
        audit.behaviour = "refuse"
        output = Path(scratch, "output")
        # With all state inline, a savepoint is one file.
        values = jobs.settings("process", **{"execution.checkpointing.data-inline-threshold": "1m"})
        env = jobs.environment(values)
        job.build(env, uids, audit.address, output)
        with jobs.running(values, env.execute_async) as running:
            eventually(lambda: len(job.results(output)) == job.RECORDS_PER_RUN, timeout=90)
            request = {"target-directory": scratch, "formatType": "CANONICAL"}
            location = running.perform("savepoints", request)["location"]
            assert len(job.results(output)) == job.RECORDS_PER_RUN
        shutil.copytree(location.removeprefix("file:"), target)


if __name__ == "__main__":
    folder = Path(sys.argv[1], "savepoints", "flink-" + flink_version.rpartition(".")[0])
    # This reaches the functions because the mini-cluster's Python workers run in this process.
    with mock.patch("socket.gethostname", return_value=HOST):
        write(folder / "uids", uids=True)
        write(folder / "no-uids", uids=False)
