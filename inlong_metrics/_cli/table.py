"""Lays out the table of `top` as lines of text."""

import sys
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from .._connector import catalog
from .._connector.catalog import Role
from .._core.messages import printable
from .._core.reading import Spec
from .model import History, Metric, Track, count, duration, node_name

HEAD_LINES = 3
_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇", "_.-~=+#"  # A full block would join the row above.
_NARROWEST_NAME = 12


class _Column(NamedTuple):
    title: str
    cell: Callable[[Track], str]
    least_width: int = 0
    """The column shows on terminals at least this wide."""


def _value(
    metric: Callable[[Role], Metric], spell: Callable[[float], str]
) -> Callable[[Track], str]:
    def cell(track: Track) -> str:
        value = track.value(metric(track.role))
        return "-" if value is None else spell(value)

    return cell


def _rate(total: Callable[[Role], Spec]) -> Callable[[Track], str]:
    def cell(track: Track) -> str:
        rates = track.rates(total(track.role))
        return count(rates[-1]) if rates else "-"

    return cell


def _errors(track: Track) -> str:
    return count(track.total(*catalog.call_errors()))


def _checkpoints(track: Track) -> str:
    return f"{track.total(catalog.COMPLETED):.0f}/{track.total(*catalog.CHECKPOINT_FAILURES):.0f}"


def _first_known(*names: str) -> Callable[[Track], str]:
    def cell(track: Track) -> str:
        values = (track.latest.get(name) for name in names)
        return next((duration(value) for value in values if value is not None), "-")

    return cell


# A sink's time is that of its write, if that is wrapped.
_LAST = (catalog.LAST_WRITE, catalog.LAST_SERIALIZE, catalog.LAST_DESERIALIZE)
_TIMES = (catalog.WRITE_TIME, catalog.SERIALIZE_TIME, catalog.DESERIALIZE_TIME)
_COLUMNS = (
    _Column("rec/s", _rate(lambda role: role.records)),
    _Column("records", _value(lambda role: role.records, count)),
    _Column("B/s", _rate(lambda role: role.size), 120),
    _Column("bytes", _value(lambda role: role.size, count), 140),
    _Column("err", _errors),
    _Column("dirty", _value(lambda _: catalog.DIRTY_RECORDS, count)),
    _Column("fetch lag", _first_known(catalog.FETCH_LAG.name), 120),
    _Column("lag", _first_known(catalog.EMIT_LAG.name, catalog.END_TO_END_LAG.name)),
    _Column("idle", _first_known(catalog.IDLE_TIME.name, catalog.LAST_WRITE_AGE.name), 100),
    _Column("call last", _first_known(*(spec.name for spec in _LAST)), 140),
    _Column("call p99", _first_known(*(f"{spec.name}_p99" for spec in _TIMES))),
    _Column("call now", _first_known(catalog.OLDEST_CALL.name)),
    _Column("ckpt ok/bad", _checkpoints),
    _Column("ckpt last", _first_known(catalog.LAST_CHECKPOINT_TIME.name), 100),
    _Column("ckpt p99", _first_known(f"{catalog.CHECKPOINT_TIME.name}_p99"), 140),
)


def table(history: History, width: int) -> list[str]:
    """Return `HEAD_LINES` lines, and then one for each subtask."""
    columns = [column for column in _COLUMNS if width >= column.least_width]
    titles = [title.rpartition(" ") for title in ("node", "sub", *(c.title for c in columns))]
    rows = [[title[0] for title in titles], [title[2] for title in titles]]
    trends = ["", "trend"]
    is_unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    for subtask, track in history.nodes():
        name = printable(node_name(track.subject.labels))
        cells = [column.cell(track).replace("µ", "µ" if is_unicode else "u") for column in columns]
        rows.append([name, str(subtask), *cells])
        rates = track.rates(track.role.records)[-(6 if width < 120 else 20) :]
        trends.append(_sparkline(rates, _BARS if is_unicode else _ASCII_BARS))
    _, *widths = (max(map(len, cells)) for cells in zip(*rows, strict=True))
    gap = " " * (1 + (width >= 150))
    rest = [
        gap.join(["", *map(str.rjust, row[1:], widths), trend])
        for row, trend in zip(rows, trends, strict=True)
    ]
    room = min(
        max(_width(row[0]) for row in rows), max(_NARROWEST_NAME, width - max(map(len, rest)))
    )
    lines = [
        (_fitted(row[0], room) + cells).rstrip() for row, cells in zip(rows, rest, strict=True)
    ]
    return [*lines[:2], "-" * (room + max(map(len, rest))), *lines[2:]]


def _fitted(name: str, room: int) -> str:
    """A name that is too long keeps its end, where nodes differ."""
    if _width(name) > room:
        name = name[-room:]
        while _width(name) > room - 2:
            name = name[1:]
        name = f"..{name}"
    return name + " " * (room - _width(name))


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def _sparkline(rates: list[float], bars: str) -> str:
    greatest = max(rates, default=0) or 1
    return "".join(bars[round(max(0, rate) / greatest * (len(bars) - 1))] for rate in rates)
