"""Paired, interleaved rounds, and the table that they make."""

import gc
import random
import statistics
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field

COPIES = 16
"""Identical code runs at different speeds in different places, so a contender has many copies."""
SLICE_SECONDS = 0.003
SLOWEST = 1.05
"""The most that ours may take, as a multiple of the baseline."""
PRECISION = 0.015
MORE_SECONDS_PER_ROUND = 4

Measure = Callable[[], float]


@dataclass
class Case:
    """Each contender is a function that measures once. `bare` is taken off every other."""

    name: str
    contenders: dict[str, Measure]
    unit: str = "ns"
    targets: dict[str, float] = field(default_factory=dict)
    """The least that each peer's figure should be, as a multiple of ours."""
    other: str = ""
    """What the contender `other` is."""
    turns: int = 1
    """How often each contender is measured in a round."""
    repeatable: bool = False
    """Whether the figures are counts that do not vary, so that one round is enough."""


def in_rotation(build):
    """Return a contender that measures `build(0)`, `build(1)` and so on in turn."""
    copies, turn = {}, -1

    def measure():
        nonlocal turn
        turn = (turn + 1) % COPIES
        if turn not in copies:
            copies[turn] = build(turn)
        return copies[turn]()

    return measure


def repeater(statement, names, asynchronous=False):
    """Return a function that runs `statement` a given number of times."""
    source = f"def run(calls):\n for _ in repeat(None, calls):\n  {statement}"
    namespace = dict(names)
    exec(f"from itertools import repeat\n{'async ' * asynchronous}{source}", namespace)
    run = namespace["run"]
    return (lambda calls: next(run(calls).__await__(), None)) if asynchronous else run


def per_call(run, finish=int, seconds=SLICE_SECONDS, scale=1):
    """Return a contender that gives the ns of each call, in a slice of about `seconds`.

    It takes the CPU time of all threads, and `finish` is inside, so deferred work counts. What
    `finish` takes when nothing is left to do is a report's cost, and is taken off.
    """
    clock, calls = time.process_time_ns, 1
    while True:  # This is the warm-up too.
        start = clock()
        run(calls)
        if (taken := (clock() - start) / 1e9) > seconds / 4:
            break
        calls *= 2
    start = clock()
    run(calls)
    calls = max(1, round(calls * seconds / min(taken, (clock() - start) / 1e9)))

    def measure():
        # A collection in the slice would otherwise walk every other copy's objects too.
        gc.collect()
        gc.freeze()
        finish()
        start = clock()
        run(calls)
        finish()
        end = clock()
        finish()
        return (end - start - (clock() - end)) / calls * scale

    return measure


def loop(statement, names, finish=int, **keywords):
    return per_call(repeater(statement, names), finish, **keywords)


def once(work, scale=1e3, prepare=int):
    """Return a contender that gives the wall time of `work`, in ms."""

    def measure():
        prepare()
        start = time.perf_counter()
        work()
        return (time.perf_counter() - start) * scale

    return measure


def peak_megabytes(work, prepare=int):
    def measure():
        prepare()
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak / 1e6

    return measure


def run(case, rounds):
    """Return each contender's figure in every turn."""
    gc.collect()
    names, chance = list(case.contenders), random.Random(1)
    figures = {name: [] for name in names}

    def take(turns):
        for _ in range(turns):
            chance.shuffle(names)
            taken = {name: case.contenders[name]() for name in names}
            for name in names:
                figures[name].append(taken[name] - taken.get("bare", 0))

    take(1)  # The warm-up.
    figures = {name: [] for name in names}
    take(1 if case.repeatable else rounds * case.turns)
    # A noisy comparison gets more rounds. Only its error decides that, never its result.
    deadline = time.monotonic() + rounds * MORE_SECONDS_PER_ROUND
    while "baseline" in names and _error(figures) > PRECISION and time.monotonic() < deadline:
        take(case.turns)
    gc.unfreeze()
    return figures


def header(columns):
    return f"| {' | '.join(['case', *columns])} |\n|{' --- |' * (len(columns) + 1)}"


def row(case, figures, columns):
    cells = [_cell(case, figures, name) if name in figures else "" for name in columns]
    return f"| {' | '.join([f'{case.name}, {case.unit}', *cells])} |"


def against_baseline(figures):
    """Return ours as a multiple of the baseline."""
    return statistics.median(_ratios(figures["ours"], figures["baseline"]))


def multiple(case, figures, name):
    """Return our own figure, or another's as a multiple of ours, with its spread."""
    values = figures[name] if name == "ours" else _ratios(figures[name], figures["ours"])
    return _short(statistics.median(values)) + "x" * (name != "ours") + _spread(values, case.turns)


def _cell(case, figures, name):
    values = figures[name]
    cell = _short(statistics.median(values))
    if name == "ours":
        cell += _spread(values, case.turns)
    elif name == "baseline":
        cell += _verdict(figures, case.unit)
    elif name != "floor" or name in case.targets:
        ratios = _ratios(values, figures["ours"])
        ratio = statistics.median(ratios)
        cell += f": **{_short(ratio)}x**{_spread(ratios, case.turns)}"
        if name == "floor" and len(ratios) > case.turns:
            rounds = _by_round(ratios, case.turns)
            cell += f" ±{2 * statistics.stdev(rounds) / len(rounds) ** 0.5:.3f}"
        if name in case.targets:
            verdict = "meets" if ratio >= case.targets[name] else "MISSES"
            cell += f" {verdict} {case.targets[name]:g}x"
    return f"{case.other} {cell}" if name == "other" else cell


def _verdict(figures, unit):
    ours, baseline = figures["ours"], figures["baseline"]
    ratio, error = against_baseline(figures), _error(figures)
    more = statistics.median(a - b for a, b in zip(ours, baseline, strict=True))
    verdict = "meets" if ratio <= SLOWEST else "MISSES"
    verdict += f" {SLOWEST:g}x" + " (UNSURE)" * (abs(ratio - SLOWEST) < error)
    return f": ours **{ratio:.3f}x** ±{error:.3f}, {more:+,.1f} {unit}, {verdict}"


def _error(figures):
    """Return two standard errors. Turns of one copy share its placement, so they count as one."""
    ratios = _ratios(figures["ours"], figures["baseline"])
    copies = [statistics.median(ratios[n::COPIES]) for n in range(min(COPIES, len(ratios)))]
    return 2 * statistics.stdev(copies) / len(copies) ** 0.5


def _ratios(above, below):
    return [a / max(b, 1e-9) for a, b in zip(above, below, strict=True)]


def _by_round(values, turns):
    return [statistics.median(values[n : n + turns]) for n in range(0, len(values), turns)]


def _spread(values, turns):
    rounds = _by_round(values, turns)
    return f" ({_short(min(rounds))} to {_short(max(rounds))})" if len(rounds) > 1 else ""


def _short(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
