"""A real Prometheus server and Pushgateway, on loopback."""

import json
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

from .helpers import ROOT, eventually, fetch, free_port, process, program


class Prometheus:
    def __init__(self, url):
        self.url = url

    def query(self, expression):
        answer = json.loads(fetch(f"{self.url}/api/v1/query?{urlencode({'query': expression})}"))
        return [(row["metric"], float(row["value"][1])) for row in answer["data"]["result"]]

    def value(self, expression):
        rows = self.query(expression)
        assert len(rows) == 1, f"{expression} gave {rows}"
        return rows[0][1]


@contextmanager
def prometheus(folder, *ports, rules=None, version_3=False, every="200ms"):
    config = {
        "global": {
            "scrape_interval": every,
            "scrape_timeout": every,
            "evaluation_interval": "1s",
        },
        "rule_files": [str(rules)] if rules else [],
        "scrape_configs": [
            {
                "job_name": "test",
                "honor_labels": True,
                "static_configs": [{"targets": [f"127.0.0.1:{p}" for p in ports]}],
            }
        ],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    with process(
        *(
            [program("prometheus3", ROOT / "tests" / ".go"), "--web.enable-otlp-receiver"]
            if version_3
            else [program("prometheus")]
        ),
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'tsdb'}",
        f"--web.listen-address={address}",
        stderr=subprocess.DEVNULL,
    ):
        eventually(lambda: fetch(f"http://{address}/-/ready"))
        yield Prometheus(f"http://{address}")


@contextmanager
def pushgateway():
    port = free_port()
    with process(
        program("prometheus-pushgateway"),
        f"--web.listen-address=127.0.0.1:{port}",
        "--persistence.file=",
        stderr=subprocess.DEVNULL,
    ):
        eventually(lambda: fetch(f"http://127.0.0.1:{port}/-/ready"))
        yield port
