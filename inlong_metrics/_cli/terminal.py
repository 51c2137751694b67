"""Draws the table of `top`, and progress, with rich."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from .._connector import catalog
from .._connector.catalog import Role
from .._core.messages import needs_extra, printable
from .._core.reading import Spec
from .model import History, Metric, Track, count, duration, node_name

with needs_extra("cli"):
    from rich import box
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress import Progress
    from rich.table import Table
    from rich.text import Text

_BARS = "▁▂▃▄▅▆▇"  # A full block would join the row above.


class _Column(NamedTuple):
    title: str
    cell: Callable[[Track], str]
    least_width: int = 0
    """The column shows on terminals at least this wide."""
    alarming: bool = False


def _value(
    metric: Callable[[Role], Metric], spell: Callable[[float], str]
) -> Callable[[Track], str]:
    def cell(track: Track) -> str:
        value = track.value(metric(track.role))
        return "-" if value is None else spell(value)

    return cell


def _time(spec: Spec, suffix: str = "") -> Callable[[Track], str]:
    return _value(lambda _: spec.name + suffix, duration)


def _rate(total: Callable[[Role], Spec]) -> Callable[[Track], str]:
    def cell(track: Track) -> str:
        rates = track.rates(total(track.role))
        return count(rates[-1]) if rates else "-"

    return cell


def _errors(track: Track) -> str:
    return count(track.total(*catalog.call_errors()))


def _checkpoints(track: Track) -> str:
    return f"{track.total(catalog.COMPLETED):.0f}/{track.total(*catalog.CHECKPOINT_FAILURES):.0f}"


_COLUMNS = (
    _Column("rec/s", _rate(lambda role: role.records)),
    _Column("records", _value(lambda role: role.records, count)),
    _Column("B/s", _rate(lambda role: role.size), 120),
    _Column("bytes", _value(lambda role: role.size, count), 140),
    _Column("err", _errors, alarming=True),
    _Column("dirty", _value(lambda _: catalog.DIRTY_RECORDS, count), alarming=True),
    _Column("fetch\nlag", _time(catalog.FETCH_LAG), 120),
    _Column("emit\nlag", _time(catalog.EMIT_LAG)),
    _Column("idle", _time(catalog.IDLE_TIME), 100),
    _Column("hook\nlast", _value(lambda role: role.last_time, duration), 140),
    _Column("hook\np99", _value(lambda role: f"{role.times.name}_p99", duration)),
    _Column("ckpt\nok/bad", _checkpoints),
    _Column("ckpt\nlast", _time(catalog.LAST_CHECKPOINT_TIME), 100),
    _Column("ckpt\np99", _time(catalog.CHECKPOINT_TIME, "_p99"), 140),
)


def table(history: History, width: int) -> Table:
    columns = [column for column in _COLUMNS if width >= column.least_width]
    bars = 6 if width < 120 else 20
    drawn = Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        padding=(0, int(width >= 150)),
        collapse_padding=True,
    )
    drawn.add_column("node", overflow="fold")
    for title in ("sub", *(column.title for column in columns)):
        drawn.add_column(title, justify="right", no_wrap=True)
    drawn.add_column("trend", no_wrap=True, style="cyan")
    for subtask, track in history.nodes():
        cells = [(column.cell(track), column.alarming) for column in columns]
        drawn.add_row(
            Text(printable(node_name(track.subject.labels)), "bold"),
            str(subtask),
            *(Text(text, "red" if bad and text not in "0-" else "") for text, bad in cells),
            _sparkline(track.rates(track.role.records)[-bars:]),
        )
    return drawn


def _sparkline(rates: list[float]) -> str:
    greatest = max(rates, default=0) or 1
    return "".join(_BARS[round(max(0, rate) / greatest * (len(_BARS) - 1))] for rate in rates)


def print_table(history: History) -> None:
    console = Console()
    console.print(table(history, console.width))


def show_live(history: History, refresh: Callable[[], Iterable[object]], seconds: float) -> None:
    """Redraw until interrupted. `refresh` returns remarks to show below the table."""
    remarks: Iterable[object] = ()
    with Live(auto_refresh=False) as live:
        while True:
            lines = (Text(printable(str(remark)), "yellow") for remark in remarks)
            live.update(Group(table(history, live.console.width), *lines), refresh=True)
            time.sleep(seconds)
            remarks = refresh()


def progress(chunks: Iterable[bytes], name: str, size: int) -> Iterator[bytes]:
    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(Text(printable(name)).markup, total=size or None)
        for chunk in chunks:
            yield chunk
            bar.advance(task, len(chunk))
