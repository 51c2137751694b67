"""The rows that docs/performance.md shows, and how they are written there."""

import re

from . import harness, peers
from .lineup import ROOT

PAGE = ROOT / "docs" / "performance.md"
_COLUMNS = ("ours", "prometheus_client", "promrs")
_OTHERS = {peers.LEAN: "lean:", "OpenTelemetry SDK": "OpenTelemetry SDK:"}


def _row_of(case):
    return re.compile(rf"(?m)^\| {re.escape(f'{case.name}, {case.unit}')} \|.*$")


def shows(case):
    """The page itself says which rows it has."""
    return bool(_row_of(case).search(PAGE.read_text("utf-8")))


def write(case, figures):
    labels = {"floor": "bare job:"} if "floor" in case.targets else {"other": case.other, **_OTHERS}
    other = next(
        (f"{labels[n]} {harness.multiple(case, figures, n)}" for n in labels if n in figures), ""
    )
    cells = [harness.multiple(case, figures, n) if n in figures else "" for n in _COLUMNS]
    row = f"| {' | '.join([f'{case.name}, {case.unit}', *cells, other])} |"
    PAGE.write_text(_row_of(case).sub(lambda _: row, PAGE.read_text("utf-8")), "utf-8")
