"""`inlong-metrics top`: each node and subtask, live or once."""

import json
import shutil
import sys
import time
from argparse import Namespace
from contextlib import suppress

from .._connector import catalog
from .model import History, UnusableInput
from .sources import Sources
from .table import table


def run(arguments: Namespace) -> int:
    sources = Sources(arguments.sources, arguments.interval)
    sources.poll()
    history = sources.history
    if sources.endpoints and sys.stdout.isatty() and not (arguments.once or arguments.json):
        from .terminal import show_live

        with suppress(KeyboardInterrupt):
            show_live(sources)
        return 0
    if not arguments.json and sources.endpoints and _has_young_meter(history):
        time.sleep(sources.interval)
        sources.poll()
    sources.warn()
    if not any(history.nodes()):
        raise UnusableInput(
            "found no InLong node; is inlong.metric.labels set? doctor may say more"
        )
    if arguments.json:
        rows = [
            {"labels": dict(track.subject.labels), "subtask": subtask, "metrics": track.latest}
            for subtask, track in history.nodes()
        ]
        print(json.dumps(rows, indent=2))
    else:
        print(*table(history, shutil.get_terminal_size().columns), sep="\n")
    return 0


def _has_young_meter(history: History) -> bool:
    """A lone reading has only the meter for a rate, and that reads low in its first minute."""
    starts = (t.total(catalog.START_TIME) for _, t in history.nodes() if len(t.readings) < 2)
    return time.time() - max(starts, default=0) / 1000 < 65
