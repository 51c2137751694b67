"""A standalone Flink cluster on loopback, and its command line."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

from tests.flink import jobs
from tests.support.helpers import (
    QUICK_JVM,
    ROOT,
    child_environment,
    eventually,
    fetch,
    free_port,
    scrape,
)


class Cluster:
    def __init__(self, run, folder, rest, port):
        self.run, self.folder, self.port = run, folder, port
        self.values = {"rest.bind-port": rest, "metrics.reporter.prom.port": port}

    @contextmanager
    def running(self, flags, script, *arguments):
        shipping = ["-pyfs", self.folder / "libraries", "-pyclientexec", sys.executable]
        submitted = self.run("flink", "run", "-d", *flags, *shipping, "-py", script, *arguments)
        job = jobs.Job(self.values, re.search(r"JobID (\w+)", submitted)[1])
        try:
            yield job
        finally:
            job.send("?mode=cancel", {}, "PATCH")
            eventually(lambda: job.get()["state"] == "CANCELED", timeout=60)


@contextmanager
def standalone(flink_home, folder):
    conf, rest, ports = folder / "conf", free_port(), [free_port(), free_port()]
    shutil.copytree(flink_home / "conf", conf)
    shipped = (conf / "config.yaml").read_text()
    opens = " ".join(re.findall(r"--add-(?:opens|exports)=\S+", shipped))
    config = {
        "env.java.opts.all": f"{opens} {QUICK_JVM}",
        "env.pid.dir": folder,
        "io.tmp.dirs": folder,
        **dict.fromkeys(
            [
                "jobmanager.rpc.address",
                "jobmanager.bind-host",
                "taskmanager.host",
                "taskmanager.bind-host",
                "rest.address",
                "rest.bind-address",
            ],
            "127.0.0.1",
        ),
        "jobmanager.rpc.port": free_port(),
        "rest.port": rest,
        "jobmanager.memory.process.size": "1g",
        "taskmanager.memory.process.size": "1728m",
        "taskmanager.numberOfTaskSlots": 2,
        "metrics.reporter.prom.factory.class": "org.apache.flink.metrics.prometheus.PrometheusReporterFactory",
        "metrics.reporter.prom.port": ",".join(map(str, ports)),
    }
    (conf / "config.yaml").write_text("".join(f"{key}: {value}\n" for key, value in config.items()))
    env = child_environment(
        FLINK_CONF_DIR=str(conf), FLINK_LOG_DIR=str(folder), FLINK_HOME=str(flink_home)
    )
    # The library travels with the job, and the reporter comes from the plugins folder.
    del env["PYTHONPATH"], env["JVM_ARGS"]
    shutil.copytree(ROOT / "inlong_metrics", folder / "libraries" / "inlong_metrics")

    def run(script, *arguments):
        command = [flink_home / "bin" / script, *arguments]
        done = subprocess.run(
            command, env=env, cwd=folder, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("start-cluster.sh")
    try:
        overview = f"http://127.0.0.1:{rest}/overview"
        eventually(lambda: json.loads(fetch(overview))["slots-total"] == 2, 60)
        (port,) = [port for port in ports if "flink_taskmanager" in scrape(port)]
        yield Cluster(run, folder, rest, port)
    finally:
        run("stop-cluster.sh")
