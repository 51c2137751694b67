import re
import shlex

import pytest

from inlong_metrics import _cli as cli
from inlong_metrics._cli.findings import EXPLANATIONS
from inlong_metrics._cli.thresholds import Thresholds
from inlong_metrics._connector.options import KEYS
from tests.support import api_page, metrics_page, pages
from tests.support.helpers import ROOT


@pytest.mark.parametrize("name", pages.programs(needing_flink=False))
def test_python_blocks_run(tmp_path, name):
    assert "failed" not in pages.run_program(pages.programs(False)[name], tmp_path).stderr


def test_commands_exist():
    makefile = (ROOT / "Makefile").read_text()
    for block in (block for page in pages.PAGES for block in pages.blocks(page, "sh")):
        for line in block.splitlines():
            program, *arguments = shlex.split(line.partition(" > ")[0], comments=True)
            if program == "inlong-metrics":
                assert cli._parser().parse_args(arguments).command == arguments[0]
            elif program == "make":
                assert f"\n{arguments[0]}:" in makefile
            else:
                assert program in ("pip", "flink")


def test_links_lead_somewhere():
    for page in pages.PAGES:
        for path, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / path
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_every_metric_option_and_finding_is_listed():
    assert metrics_page.PAGE.read_text("utf-8") == metrics_page.current_page()
    for page, names in (("options", KEYS), ("operations", [*EXPLANATIONS, *Thresholds._fields])):
        text = (ROOT / "docs" / f"{page}.md").read_text("utf-8")
        assert [name for name in names if f"`{name}`" not in text] == []


def test_the_api_reference_is_current():
    pytest.importorskip("pyflink")
    assert api_page.PAGE.read_text("utf-8") == api_page.current_page()
