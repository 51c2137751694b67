"""`inlong-metrics doctor`: what is wrong, on what evidence, and what to try."""

import json
import sys
import textwrap
import time
from argparse import Namespace
from typing import Any

from .._core.messages import printable
from .diagnosis import diagnose
from .findings import EXPLANATIONS, Finding
from .model import UnusableInput, node_name
from .sources import Sources


def run(arguments: Namespace) -> int:
    sources = Sources(arguments.sources)
    interval = arguments.interval or sources.default_interval
    readings = arguments.readings if sources.endpoints else 1
    failures: list[UnusableInput] = []
    for reading in range(readings):
        if reading:
            if reading == 1 and sys.stderr.isatty():
                print(f"Taking {readings} readings, {interval:g} s apart...", file=sys.stderr)
            time.sleep(interval)
        failures += sources.poll()
        if failures and not reading:
            raise failures[0]
    if not sources.history.tracks:
        raise UnusableInput("found neither InLong's metrics nor a running Flink job's")

    findings = diagnose(sources.history)
    findings += [Finding("unreachable", cause) for cause in dict.fromkeys(map(str, failures))]
    faults = [finding for finding in findings if EXPLANATIONS[finding.code].fault]
    notes = [finding for finding in findings if finding not in faults]
    if arguments.json:
        document = {"findings": [*map(_as_json, faults)], "notes": [*map(_as_json, notes)]}
        print(json.dumps(document, indent=2))
    else:
        for finding in faults + notes:
            print(_as_text(finding))
        print(f"{len(faults)} found." if faults else "No fault found.")
    return int(bool(faults))


def _as_json(finding: Finding) -> dict[str, Any]:
    _, title, advice = EXPLANATIONS[finding.code]
    where = {"labels": dict(finding.labels), "subtask": finding.subtask}
    return {
        "code": finding.code,
        "title": title,
        **where,
        "evidence": finding.evidence,
        "advice": advice,
    }


def _as_text(finding: Finding) -> str:
    fault, title, advice = EXPLANATIONS[finding.code]
    where = node_name(finding.labels)
    if finding.subtask is not None:
        where += f", subtask {finding.subtask}"
    heading = f"{'FAULT' if fault else 'Note'}: {title}" + (f" ({where})" if where else "")
    details = [
        textwrap.fill(printable(text), 80, initial_indent=lead, subsequent_indent=" " * len(lead))
        for lead, text in (("  Evidence: ", finding.evidence), ("  Try:      ", advice))
        if text
    ]
    return "\n".join([printable(heading), *details, ""])
