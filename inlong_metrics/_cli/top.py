"""`inlong-metrics top`: each node and subtask, live or once."""

import json
import shutil
import sys
from argparse import Namespace
from contextlib import suppress

from .model import UnusableInput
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
