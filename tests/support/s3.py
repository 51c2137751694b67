"""A real S3 server, SeaweedFS, on loopback."""

import json
import signal
import subprocess
from contextlib import contextmanager

import pytest

from .helpers import ROOT, eventually, free_port, process, program

KEY_ID, SECRET = "test-key", "test-secret"


class S3:
    def __init__(self, server, port):
        from botocore.config import Config

        self.server, self.endpoint = server, f"http://127.0.0.1:{port}"
        self.client = pytest.importorskip("boto3").client(
            "s3",
            endpoint_url=self.endpoint,
            region_name="us-east-1",
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=SECRET,
            config=Config(retries={"total_max_attempts": 1}),
        )

    def is_ready(self):
        try:
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket="dirty")
            self.client.put_object(Bucket="dirty", Key="ready", Body=b"yes")
        except Exception as error:
            raise OSError from error

    def objects(self, prefix):
        listed = self.client.list_objects_v2(Bucket="dirty", Prefix=prefix).get("Contents", [])
        return {
            entry["Key"]: self.client.get_object(Bucket="dirty", Key=entry["Key"])["Body"].read()
            for entry in listed
        }

    @contextmanager
    def frozen(self):
        """Requests time out meanwhile, and are carried out afterwards all the same."""
        self.server.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.server.send_signal(signal.SIGCONT)


@contextmanager
def s3(folder):
    pytest.importorskip("boto3")
    keys = [{"accessKey": KEY_ID, "secretKey": SECRET}]
    users = {"identities": [{"name": "test", "credentials": keys, "actions": ["Admin"]}]}
    (folder / "s3.json").write_text(json.dumps(users))
    ports = {
        f"{part}.port{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    flags = {
        **ports,
        **dict.fromkeys(["ip", "ip.bind", "s3.ip.bind"], "127.0.0.1"),
        "dir": folder,
        "s3.config": folder / "s3.json",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 8,
        "volume.minFreeSpace": 0,
    }
    command = [program("weed", ROOT / ".venv-seaweedfs" / "bin"), "server", "-s3"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": folder}
    with process(
        *command, *(f"-{name}={value}" for name, value in flags.items()), **quiet
    ) as server:
        try:
            store = S3(server, ports["s3.port"])
            eventually(store.is_ready, timeout=90, pause=0.3)
            yield store
        finally:
            server.kill()
