import pytest

from tests.support.helpers import ROOT, run_python

pytest.importorskip("mypy")

PROGRAM = """
from collections.abc import Coroutine
from typing import Any

from typing_extensions import assert_type

from inlong_metrics import MetricOption, MetricRegistry, SourceExactlyMetric
from inlong_metrics import SKIPPED, without_skipped
from inlong_metrics.reporters import PrometheusReporter, Reading, ScheduledReporter

registry = MetricRegistry()
source = SourceExactlyMetric(MetricOption.parse("a=1"), registry)


@source.wrap_deserialize
def parse(raw: bytes, strict: bool = False) -> int:
    return len(raw)


@source.wrap_deserialize
async def parse_later(raw: bytes) -> str:
    return ""


class Own:
    def report(self, reading: Reading) -> None: ...


assert_type(parse(b"", strict=True), int)
later = assert_type(parse_later(b""), Coroutine[Any, Any, str])
source.output_metrics(1, 2, data_time=3)
if (order := parse(b"")) is not SKIPPED:
    assert_type(order, int)
assert_type(list(without_skipped(map(parse, [b""]))), list[int])
assert_type(next(source.wrap_iter(["a"])), str)
with PrometheusReporter(registry) as reporter, ScheduledReporter(registry, Own()):
    assert_type(reporter.port, int)

parse("text")  # type: ignore[arg-type]
source.output_metrics("1", 2)  # type: ignore[arg-type]
ScheduledReporter(registry, object())  # type: ignore[arg-type]
"""


def test_the_public_api_keeps_its_types(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = run_python(
        "-m", "mypy", "--cache-dir", tmp_path, tmp_path / "program.py", cwd=ROOT, timeout=200
    )
    assert "no issues" in done.stdout
