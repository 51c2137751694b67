"""`inlong-metrics top`: each node and subtask, live or once."""

import json
import sys
import time
from argparse import Namespace
from contextlib import suppress

from .model import UnusableInput
from .sources import Sources

_GONE_AFTER_READINGS = 3


def run(arguments: Namespace) -> int:
    sources = Sources(arguments.sources)
    if failures := sources.poll():
        raise failures[0]
    history = sources.history
    live = sources.endpoints and sys.stdout.isatty() and not (arguments.once or arguments.json)
    if not live and not any(history.nodes()):
        raise UnusableInput(
            "found no InLong node; is inlong.metric.labels set? doctor may say more"
        )
    if arguments.json:
        rows = [
            {"labels": dict(track.subject.labels), "subtask": subtask, "metrics": track.latest}
            for subtask, track in history.nodes()
        ]
        print(json.dumps(rows, indent=2))
        return 0

    from . import terminal

    if not live:
        terminal.print_table(history)
        return 0
    interval = arguments.interval or sources.default_interval

    def refresh() -> list[UnusableInput]:
        start = time.time()
        failures = sources.poll()
        if len(sources.endpoints) == len(arguments.sources):
            history.forget_before(start - _GONE_AFTER_READINGS * interval)
        return failures

    with suppress(KeyboardInterrupt):
        terminal.show_live(history, refresh, interval)
    return 0
