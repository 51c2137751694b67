"""Numbers in few characters."""


def count(value: float) -> str:
    for limit, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M")):
        if abs(value) >= limit:
            return f"{value / limit:.1f}{suffix}"
    return f"{value:,.0f}" if abs(value) >= 10 or value % 1 == 0 else f"{value:.1f}"


def duration(ms: float) -> str:
    for limit, unit in (
        (86_400_000, "d"),
        (3_600_000, "h"),
        (60_000, "min"),
        (1000, "s"),
        (1, "ms"),
    ):
        if abs(ms) >= limit:
            return f"{ms / limit:.{int(abs(ms) < 10 * limit)}f}{unit}"
    return "0" if not ms else "<1µs" if abs(ms) < 0.001 else f"{ms * 1000:.0f}µs"
