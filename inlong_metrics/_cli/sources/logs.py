"""Finds Slf4jReporter's reports in a log of any size, and reads the last of them."""

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from functools import lru_cache
from typing import NamedTuple

from ..model import KEPT_READINGS, Reading, UnusableInput
from .identifiers import ONLY_NODES_HAVE, Scope, number, split_scope, subjects

MAX_REPORT_BYTES = 64 * 2**20
_KEPT_BYTES = 8 * 2**20
_LEAD_BYTES = 600
_START, _END = b"= Starting metrics report =", b"= Finished metrics report ="


class _Report(NamedTuple):
    lead: bytes
    """What comes just before the opening banner: the log's timestamp and each line's prefix."""
    body: bytes
    complete: bool


def read_log(chunks: Iterable[bytes], name: str, origin: str) -> list[Reading]:
    reports = _last_reports(_reports(chunks, name))
    if not reports:
        raise UnusableInput(
            f"{name}: found no 'Starting metrics report'; expected a UTF-8 log of Slf4jReporter, "
            "or a /metrics page"
        )
    readings, twins = list[Reading](), list[str]()
    for report in reports:
        scopes, repeated = _scopes(report)
        # For a moment after a failover, Flink may report two attempts under one name.
        twins = [*twins, repeated] if repeated else []
        if not repeated:
            readings.append(Reading(_time(report.lead), subjects(scopes, origin)))
    if len(twins) > 1 or not readings:
        raise UnusableInput(
            f"{name}: several nodes are logged as {twins[-1][:200]}. Give metrics.scope.operator "
            "a <subtask_index>, and labels that differ in more than '.' and '_'"
        )
    return readings


def _reports(chunks: Iterable[bytes], name: str) -> Iterator[_Report]:
    """Search whole chunks for the banners: going line by line would take many times as long."""
    text, searched = bytearray(), 0
    start: int | None = None
    for chunk in chunks:
        text += chunk
        while True:
            following = text.find(_START, searched)
            if start is not None:
                end = text.find(_END, searched, len(text) if following < 0 else following)
                if end >= 0 or following >= 0:
                    yield _cut(text, start, end if end >= 0 else following, end >= 0)
                    start = None
            if following < 0:
                break
            start, searched = following, following + len(_START)
        searched = max(searched, len(text) - len(_START))
        done = max(0, (searched if start is None else start) - _LEAD_BYTES)
        del text[:done]
        searched, start = searched - done, None if start is None else start - done
        if len(text) > MAX_REPORT_BYTES:
            raise UnusableInput(f"{name}: a report is over the limit of 64 MiB")
    if start is not None:
        yield _cut(text, start, len(text), False)


def _cut(text: bytearray, start: int, end: int, complete: bool) -> _Report:
    with memoryview(text) as view:
        return _Report(
            bytes(view[max(0, start - _LEAD_BYTES) : start]), bytes(view[start:end]), complete
        )


def _last_reports(reports: Iterable[_Report]) -> list[_Report]:
    """Keep the last few of each TaskManager. One that is cut off counts only if no other does."""
    kept: dict[bytes, deque[tuple[int, _Report]]] = {}
    size, cut_off = 0, []
    for position, report in enumerate(reports):
        if not report.complete:
            cut_off = [report]
            continue
        found = re.search(rb"\.taskmanager\.[^\s:]*(:[\w-]+)?|\.jobmanager\.", report.body[:1000])
        origin = (found[1] or found[0].split(b".")[2]) if found else b""
        own = kept[origin] = kept.pop(origin, deque())
        own.append((position, report))
        size += len(report.body)
        while len(own) > KEPT_READINGS or (size > _KEPT_BYTES and len(own) > 4):
            size -= len(own.popleft()[1].body)
        while size > 8 * _KEPT_BYTES and len(kept) > 1:
            size -= sum(len(old.body) for _, old in kept.pop(next(iter(kept))))
    return [report for _, report in sorted(e for own in kept.values() for e in own)] or cut_off


def _time(lead: bytes) -> float | None:
    stamps = re.findall(rb"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:[.,](\d+))?", lead)
    try:
        day, clock, fraction = (part.decode() for part in stamps[-1])
        moment = datetime.fromisoformat(f"{day}T{clock}").replace(tzinfo=timezone.utc)
    except (IndexError, ValueError):
        return None
    return moment.timestamp() + float(f"0.{fraction}0")


def _lines(report: _Report) -> list[str]:
    prefix = re.split(rb"[\r\n]", report.lead)[-1].rstrip(b"=").decode(errors="replace")
    text = report.body.decode(errors="replace")
    if "\\n" in text.partition("\n")[0]:
        # JSON logs: Docker has an object for each line, and Log4j one for the whole report.
        strings = re.findall(r'(?:^|"log":\s*")((?:[^"\\\n]|\\.)*)', text)
        whole = (re.sub(r"\\(u\w{0,3})?$", "", string) for string in strings)
        text, prefix = "".join(json.loads(f'"{string}"', strict=False) for string in whole), ""
    # The last line is the closing banner's start, or one that was cut, perhaps inside a number.
    lines = re.split(r"\r\n?|\n", text)[1:-1]
    if not prefix:
        return lines
    like_prefix = re.compile(re.sub(r"\d+", r"\\d+", re.escape(prefix)))
    return [line[found.end() :] if (found := like_prefix.match(line)) else line for line in lines]


def _scopes(report: _Report) -> tuple[dict[Scope, dict[str, float]], str]:
    """Also return the name of a node that is in the report twice, if there is one."""
    scopes: dict[Scope, dict[str, float]] = {}
    is_flinks = b"slf4j.Slf4jReporter" in report.lead or b".Status.JVM." in report.body
    is_flinks &= b"reporterFailures" not in report.body
    repeated = ""
    for line in _lines(report):
        identifier, _, value = line.rstrip().rpartition(": ")
        text, _, name = identifier.rpartition(".")
        if scope := _cached_scope(text, is_flinks):
            if name in ONLY_NODES_HAVE and name in scopes.get(scope, ()):
                repeated = text
            figures = {name: value}
            if value.startswith("count="):
                pairs = (pair.partition("=") for pair in value.split(", "))
                figures = {f"{name}_{statistic}": figure for statistic, _, figure in pairs}
            for key, figure in figures.items():
                if (parsed := number(figure)) is not None:
                    scopes.setdefault(scope, {})[key] = parsed
    return scopes, repeated


_cached_scope = lru_cache(maxsize=16384)(split_scope)
