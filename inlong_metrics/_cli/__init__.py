"""The `inlong-metrics` command."""

import argparse
import io
import math
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from .._core.messages import MetricConfigError, printable
from .._core.version import VERSION
from .model import UnusableInput
from .thresholds import Thresholds

_SOURCE_HELP = (
    "the address of a /metrics page, of Flink's REST API or of Prometheus; host:9249-9260; "
    "a log or a saved page, gzipped or not; or - for stdin"
)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = import_module(f"{__name__}.{arguments.command}").run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UnusableInput, MetricConfigError, ModuleNotFoundError, OSError) as error:
        cause = str(error)
        if isinstance(error, OSError) and error.strerror:
            cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        print(f"inlong-metrics: {printable(cause)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="inlong-metrics", description="See InLong's metrics.")
    parser.add_argument("--version", action="version", version=f"inlong-metrics {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    demo = command("demo", "run a small pipeline over a JSON Lines file, and serve its metrics")
    demo.add_argument("file", nargs="?", help="by default, generated orders with some bad lines")
    demo.add_argument("--port", default="9249-9260", help="a port or range (default: %(default)s)")
    demo.add_argument("--stay", action="store_true", help="keep going until Ctrl-C")
    demo.add_argument("--report", action="store_true", help="also print the log reporter's report")

    top = command("top", "show a live table of each node and subtask")
    top.add_argument("--once", action="store_true", help="print once, as for a file or a pipe")
    doctor = command("doctor", "say what is wrong; exit 0 if healthy, 1 on faults, 3 if unknown")
    doctor.add_argument("--readings", type=_count, default=4, help="to take (default: %(default)s)")
    reconcile = command(
        "reconcile", "say if records were lost; exit 0 if none, 1 on a difference, 3 if unknown"
    )
    reconcile.add_argument(
        "--readings", type=_count, default=10, help="to take at most (default: %(default)s)"
    )
    for reader in (top, doctor, reconcile):
        reader.add_argument("sources", nargs="+", metavar="SOURCE", help=_SOURCE_HELP)
        reader.add_argument("--json", action="store_true", help="print JSON")
        reader.add_argument(
            "--interval",
            type=_seconds,
            help="seconds between readings (default: 2; 10 for Flink's API; 60 for Prometheus)",
        )

    rules = command("rules", "print Prometheus rules")
    for judge in (doctor, rules):
        judge.add_argument(
            "--set",
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help=f"change a threshold, as in hung=10s; one of {', '.join(Thresholds._fields)}",
        )
    for printer in (rules, command("dashboard", "print a Grafana dashboard")):
        printer.add_argument(
            "--naming",
            choices=("inlong", "flink"),
            default="inlong",
            help="flink for Flink's own reporter, and so for PyFlink jobs (default: %(default)s)",
        )
        printer.add_argument(
            "--labels",
            default="groupId,streamId,nodeId",
            help="the keys of inlong.metric.labels, in order (default: %(default)s)",
        )
    return parser


def _seconds(text: str) -> float:
    seconds = float(text.removesuffix("s"))
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError("expected seconds above zero")
    return seconds


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("expected a whole number of 1 or more")
    return int(text)
