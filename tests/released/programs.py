from unittest import mock

from tests.released import RELEASE
from tests.support import pages

EXAMPLES = RELEASE / "examples"
_PAGES = sorted((RELEASE / "pages").glob("*.md"), key=lambda page: (page.stem != "README", page))


def page_programs(needing_flink):
    with mock.patch.object(pages, "PAGES", _PAGES):
        return pages.programs(needing_flink)


def run_page(code, folder):
    """The released pages also give the program its config.yaml."""
    with mock.patch.object(pages, "PAGES", _PAGES):
        return pages.run_program(code, folder)
