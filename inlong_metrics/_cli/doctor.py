"""`inlong-metrics doctor`: what is wrong, on what evidence, and what to try."""

import json
import textwrap
from argparse import Namespace
from typing import Any

from .._core.messages import printable
from .diagnosis import UNKNOWN, diagnose
from .findings import EXPLANATIONS, Finding
from .model import UnusableInput, node_name
from .sources import Sources
from .thresholds import parse

_STATUS = {"healthy": 0, "faulty": 1, "unknown": 3}


def run(arguments: Namespace) -> int:
    limits = parse(arguments.set)
    sources = Sources(arguments.sources, arguments.interval, limits)
    for _ in sources.readings(arguments.readings):
        pass
    gone = sources.gone()
    if not sources.history.tracks and not gone:
        raise UnusableInput("found no InLong node, and no running Flink job")
    findings = diagnose(sources.history, limits, gone)
    if arguments.json:
        faults, notes = (list(map(_as_json, part)) for part in _faults_and_notes(findings))
        document = {"verdict": _verdict(findings), "findings": faults, "notes": notes}
        print(json.dumps(document, indent=2))
    else:
        print(as_text(findings))
    return _STATUS[_verdict(findings)]


def as_text(findings: list[Finding]) -> str:
    faults, notes = _faults_and_notes(findings)
    verdicts = {
        "healthy": "No fault found.",
        "faulty": f"{len(faults)} found.",
        "unknown": "Unknown: there is too little evidence to call it healthy.",
    }
    return "\n".join([*map(_as_text, faults + notes), verdicts[_verdict(findings)]])


def _faults_and_notes(findings: list[Finding]) -> tuple[list[Finding], list[Finding]]:
    faults = [finding for finding in findings if EXPLANATIONS[finding.code].fault]
    return faults, [finding for finding in findings if not EXPLANATIONS[finding.code].fault]


def _verdict(findings: list[Finding]) -> str:
    if _faults_and_notes(findings)[0]:
        return "faulty"
    return "unknown" if any(finding.code in UNKNOWN for finding in findings) else "healthy"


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
