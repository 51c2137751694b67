import argparse
import platform
import sys
from importlib import import_module
from pathlib import Path

from . import harness, page
from .lineup import Lineup

PARTS = ("wrappers", "recording", "reporting", "footprint", "flink_job", "sql_job")
PAIRED_PARTS = PARTS[:2]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    add = parser.add_argument
    add("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all but the jobs")
    add("--rounds", type=int, default=5)
    add("--match", default="", help="run only the cases whose name has this")
    add("--baseline", type=Path, metavar="PATH", help="another checkout, to compare calls with")
    add("--no-peers", action="store_true", help="measure only ours and the baseline")
    add("--write", action="store_true", help="run the rows of docs/performance.md, and renew them")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if given.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if given.baseline and not (given.baseline / "inlong_metrics" / "__init__.py").is_file():
        parser.error(f"{given.baseline} has no inlong_metrics package")
    if given.no_peers and not (given.baseline and set(given.parts) <= set(PAIRED_PARTS)):
        parser.error(f"--no-peers needs --baseline, and is for {' and '.join(PAIRED_PARTS)}")
    if given.write and given.baseline:
        parser.error("--write does not go with --baseline")
    given.parts = given.parts or (PAIRED_PARTS if given.baseline else PARTS[:-2])
    return given


def main():
    arguments = parse_arguments()
    lineup = Lineup(arguments.baseline, peers=not arguments.no_peers)
    ratios = {}
    for part in arguments.parts:
        module = import_module(f"{__package__}.{part}")
        columns = list(lineup.checkouts) if part in PAIRED_PARTS else ["ours"]
        columns += module.COLUMNS if lineup.peers else ()
        caption = f"CPython {platform.python_version()}, {arguments.rounds} rounds."
        print(f"\n{caption}\n\n{harness.header(columns)}")
        for case in module.cases(lineup) if part in PAIRED_PARTS else module.cases():
            if arguments.match in case.name and (not arguments.write or page.shows(case)):
                figures = harness.run(case, arguments.rounds)
                print(harness.row(case, figures, columns), flush=True)
                if arguments.write:
                    page.write(case, figures)
                if "baseline" in figures:
                    ratios[case.name] = harness.against_baseline(figures)
    slower = [name for name, ratio in ratios.items() if ratio > harness.SLOWEST]
    if ratios:
        print(
            f"\nOurs takes {min(ratios.values()):.3f}x to {max(ratios.values()):.3f}x of the "
            f"baseline; {len(slower)} of {len(ratios)} rows miss {harness.SLOWEST:g}x.",
            *slower,
            sep="\n  ",
        )
    return int(bool(slower))


sys.exit(main())
