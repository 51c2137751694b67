import re
import subprocess
import sys
import time

import pytest

from inlong_metrics._cli import demo
from tests.support.helpers import eventually, process, scrape, total


def test_the_generated_demo_serves_reports_and_ends():
    start = time.monotonic()
    with process(
        sys.executable,
        "-m",
        "inlong_metrics",
        "demo",
        "--port",
        0,
        stdout=subprocess.PIPE,
        text=True,
    ) as running:
        port = re.search(r":(\d+)/metrics", running.stdout.readline())[1]
        eventually(lambda: total(scrape(port), "inlong_numCompletedSnapshots_total") > 0)
        output = running.stdout.read()
        assert running.wait() == 0
    assert time.monotonic() - start < 20
    assert "nodeId.in.numRecordsIn: 4980\n" in output
    assert "skipped 20 dirty, wrote 4,980." in output


@pytest.mark.parametrize(
    ("content", "summary"),
    [
        (b'{"a": 1}\n[2]\n', "Read 2 records (11 bytes), skipped 0 dirty, wrote 2.\n"),
        (
            b'\xef\xbb\xbf{"a": 1}\r\n\r\n  \n[2]',
            "Read 2 records (11 bytes), skipped 0 dirty, wrote 2.\n",
        ),
        (b"", "Read 0 records (0 bytes), skipped 0 dirty, wrote 0.\n"),
        (
            b"null\n{\n" + b"[" * 100_000,
            "skipped 2 dirty, wrote 1.\nThe first dirty line is line 2: Expecting",
        ),
        ("{}".encode("utf-16"), "line 1: not UTF-8 text."),
    ],
    ids=["plain", "windows", "empty", "bad lines", "utf-16"],
)
def test_a_users_file(command, tmp_path, monkeypatch, content, summary):
    monkeypatch.setattr(demo, "_SERVE_SECONDS", 0)
    (tmp_path / "file").write_bytes(content)
    status, output, _ = command("demo", tmp_path / "file", "--port", 0)
    assert status == 0
    assert summary in output


def test_a_missing_file(command):
    assert command("demo", "nowhere.jsonl") == (
        2,
        "",
        "inlong-metrics: nowhere.jsonl: No such file or directory\n",
    )
