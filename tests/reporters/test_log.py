import pytest

from inlong_metrics import MetricOption, SourceExactlyMetric
from inlong_metrics.reporters._log import format_report, java_double
from tests.support.helpers import run_script

DASHES = "-" * 69


def test_layout(registry):
    registry.counter("c").inc(7)
    registry.gauge("g").set(True)
    registry.meter("m").mark(1_200_000_000)
    registry.histogram("empty")
    for _ in range(3):
        registry.histogram("h").update(15)
    registry.clock.advance(5)
    quantiles = ("p50", "p75", "p95", "p98", "p99", "p999")
    assert format_report(registry.read()).split("\n") == [
        "",
        "=========================== Starting metrics report ===========================",
        *("", f"-- Counters {DASHES}", "c: 7"),
        *("", f"-- Gauges {DASHES}", "g: true"),
        *("", f"-- Meters {DASHES}", "m: 2.0E7"),
        *("", f"-- Histograms {DASHES}"),
        "empty: count=0, min=0, max=0, mean=NaN, stddev=NaN, "
        + ", ".join(f"{q}=NaN" for q in quantiles),
        "h: count=3, min=15, max=15, mean=15.0, stddev=0.0, "
        + ", ".join(f"{q}=15.0" for q in quantiles),
        "",
        "=========================== Finished metrics report ===========================",
        "",
    ]


def test_identifiers_are_flinks_and_stay_on_one_line(registry):
    SourceExactlyMetric(MetricOption.parse("groupId=a.b-c d&my-key=订单&x=1\n\x1b[2J%s"), registry)
    line = r"groupId.a_b-c d.my-key.订单.x.1\x0a\x1b[2J%s.numRecordsIn: 0"
    assert line in format_report(registry.read()).split("\n")


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.0, "0.0"), (0.001, "0.001"), (0.00012, "1.2E-4"), (9999999.0, "9999999.0"), (1e7, "1.0E7"),
     (-12345678.9, "-1.23456789E7"), (float("-inf"), "-Infinity")],
)  # fmt: skip
def test_javas_spelling(value, text):
    assert java_double(value) == text


@pytest.mark.parametrize("set_up", ["", "logging.basicConfig()"])
def test_visible_once_without_set_up_and_at_interpreter_exit(set_up):
    done = run_script(f"""
        import logging
        from inlong_metrics import MetricRegistry
        from inlong_metrics.reporters import LogReporter
        registry = MetricRegistry()
        LogReporter(registry, interval="1 h").start()
        {set_up}
        registry.counter("late").inc(4)
    """)
    assert done.stderr.count("late: 4") == 1
