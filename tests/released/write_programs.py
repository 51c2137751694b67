"""Copies the examples, and the pages' Python and YAML blocks, into the given release's folder."""

import shutil
import sys
from pathlib import Path

from tests.support import pages
from tests.support.helpers import ROOT

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    shutil.copytree(
        ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("__pycache__")
    )
    (folder / "pages").mkdir()
    for page in pages.PAGES:
        fenced = [
            f"```{language}\n{block}```\n"
            for language in ("python", "yaml")
            for block in pages.blocks(page, language)
        ]
        if fenced:
            (folder / "pages" / page.name).write_text("\n".join(fenced), "utf-8")
