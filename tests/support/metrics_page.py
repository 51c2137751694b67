"""Writes the catalog's tables into docs/metrics.md."""

import re

from inlong_metrics._connector.catalog import SECTIONS
from inlong_metrics.reporters import Kind
from tests.support.helpers import ROOT

PAGE = ROOT / "docs" / "metrics.md"


def current_page():
    lines = []
    for title, specs in SECTIONS.items():
        lines += ["", f"## {title}", "", "| Name | Kind | Unit | Meaning |", "|---|---|---|---|"]
        for name, kind, unit, meaning, exact, *_ in specs:
            described = kind.value + ", exact" * (kind is Kind.COUNTER and exact)
            plain_unit = re.sub(r"\{(\w+)\}", r"\1", unit).replace("By", "byte")
            lines.append(f"| `{name}` | {described} | {plain_unit} | {meaning} |")
    tables = "\n".join([*lines, "", ""])
    return re.sub(
        r"(?s)(?<=metrics_page -->\n).*(?=<!-- End)", lambda _: tables, PAGE.read_text("utf-8")
    )


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
