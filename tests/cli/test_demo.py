import re
import subprocess
import sys
import time

import pytest

from inlong_metrics import __version__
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
    assert "skipped 20 dirty, wrote 4,975." in output
    assert "demo/orders/out: 5 LOST." in output
    assert "FAULT: records are lost (demo/orders/out)" in output
    assert re.search(r"orders/in +0 +[\d,]+ +4,980 ", output)
    assert len(output.splitlines()) < 24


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


def test_the_raw_report_and_the_version_are_behind_flags(command, capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "_SERVE_SECONDS", 0)
    (tmp_path / "file").write_text("1\n2\n")
    assert (
        "nodeId.in.numRecordsIn: 2\n"
        in command("demo", tmp_path / "file", "--port", 0, "--report")[1]
    )
    with pytest.raises(SystemExit):
        command("--version")
    assert capsys.readouterr().out == f"inlong-metrics {__version__}\n"


def test_a_missing_file(command):
    assert command("demo", "nowhere.jsonl") == (
        2,
        "",
        "inlong-metrics: nowhere.jsonl: No such file or directory\n",
    )
