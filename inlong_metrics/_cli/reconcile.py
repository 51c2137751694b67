"""`inlong-metrics reconcile`: has every record that was read been written?"""

import json
from argparse import Namespace
from typing import Any

from .._core.messages import printable
from .balances import Balance, balances
from .model import UnusableInput, node_name
from .sources import Sources


def run(arguments: Namespace) -> int:
    sources = Sources(arguments.sources, arguments.interval)
    for _ in sources.readings(arguments.readings):
        found = list(balances(sources.history, sources.gone()))
        if not any(balance.unknown for balance in found):
            break
    sources.warn()
    if not found:
        raise UnusableInput("found no InLong node; is inlong.metric.labels set?")
    if arguments.json:
        print(json.dumps([*map(_as_json, found)], indent=2))
    else:
        print(*map(as_text, found), sep="\n")
    verdicts = set(map(_verdict, found))
    return 1 if verdicts & {"lost", "surplus"} else 3 if "unknown" in verdicts else 0


def as_text(balance: Balance) -> str:
    name = printable(node_name(balance.sink or balance.stream))
    if balance.unknown:
        return f"{name}: unknown, since {balance.unknown}."
    outcome = {
        "balanced": "nothing is lost",
        "lost": f"{balance.lost:,} LOST",
        "surplus": f"{-balance.lost:,} MORE OUT THAN IN",
    }
    return f"{name}: {outcome[_verdict(balance)]}.\n  {figures(balance)}"


def figures(balance: Balance) -> str:
    return (
        f"At checkpoint {balance.checkpoint}: {balance.read:,} in, {balance.written:,} out, "
        f"{balance.filtered:,} filtered, {balance.set_aside:,} set aside."
    )


def _verdict(balance: Balance) -> str:
    if balance.unknown:
        return "unknown"
    return "balanced" if not balance.lost else "lost" if balance.lost > 0 else "surplus"


def _as_json(balance: Balance) -> dict[str, Any]:
    about = {
        "stream": dict(balance.stream),
        "sink": dict(balance.sink),
        "verdict": _verdict(balance),
    }
    if balance.unknown:
        return {**about, "reason": balance.unknown}
    return {
        **about,
        "checkpoint": balance.checkpoint,
        "in": balance.read,
        "out": balance.written,
        "filtered": balance.filtered,
        "setAside": balance.set_aside,
        "lost": balance.lost,
    }
