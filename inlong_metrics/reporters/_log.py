"""Reports in the layout of Flink's Slf4jReporter."""

import logging
import math
from decimal import Decimal

from .._core.distribution import QUANTILES, Distribution
from .._core.groups import MetricRegistry
from .._core.messages import printable
from .._core.reading import Kind, Reading, Sample, flatten
from .._core.settings import Duration
from ._scheduled import ScheduledReporter
from ._service import Keep


class LogReporter(ScheduledReporter):
    """Logs every metric at each interval, and at `close`.

    with LogReporter(registry, interval="60 SECONDS"):
        run_connector()

    A report is one INFO record of the logger `inlong_metrics.report`. It goes to your logging
    handlers whatever the root level is, or to standard error if there are none.
    """

    def __init__(
        self,
        registry: MetricRegistry,
        interval: Duration = 10,
        *,
        logger: logging.Logger | None = None,
        delimiter: str = ".",
        timeout: Duration = 10,
        keep: Keep = None,
        name: str = "log",
    ) -> None:
        log = _Log(logger or logging.getLogger("inlong_metrics.report"), delimiter)
        super().__init__(registry, log, interval, timeout=timeout, keep=keep, name=name)


class _Log:
    def __init__(self, logger: logging.Logger, delimiter: str) -> None:
        self._logger = logger
        self._delimiter = delimiter
        if logger.level == logging.NOTSET:
            logger.setLevel(logging.INFO)

    def report(self, reading: Reading) -> None:
        if self._logger.isEnabledFor(logging.INFO):
            text = format_report(reading, self._delimiter)
            if self._logger.hasHandlers():
                self._logger.info("%s", text)
            else:
                # Adding a handler instead would double every report once the user sets one up.
                logging.StreamHandler().handle(logging.makeLogRecord({"msg": text}))


def format_report(reading: Reading, delimiter: str = ".") -> str:
    if not reading.samples:
        return "Skipping metrics report because there are no metrics."
    sections: dict[Kind, list[str]] = {kind: [] for kind in Kind}
    scope, prefix = None, ""
    for sample in reading.samples:
        if sample.scope is not scope:
            scope = sample.scope
            parts = (part.replace(delimiter, "_") + delimiter for part in flatten(scope.path))
            prefix = "".join(parts)
        line = f"{prefix}{sample.spec.name}: {_value(sample)}"
        sections[sample.spec.kind].append(printable(line))
    lines = ["", f"{'=' * 27} Starting metrics report {'=' * 27}"]
    for kind, section in sections.items():
        if section:
            lines += ["", f"-- {kind.value.title()}s {'-' * 69}", *section]
    return "\n".join([*lines, "", f"{'=' * 27} Finished metrics report {'=' * 27}", ""])


def _value(sample: Sample) -> str:
    if sample.histogram is not None:
        return _statistics(sample.histogram.recent)
    value = sample.value
    return java_double(value) if isinstance(value, float) else str(value).lower()


def _statistics(recent: Distribution) -> str:
    least, greatest = (int(recent.quantile(q)) if recent.size else 0 for q in (0, 1))
    figures = {"mean": recent.mean, "stddev": recent.stddev}
    figures |= {name: recent.quantile(q) for name, q in QUANTILES.items()}
    doubles = ", ".join(f"{name}={java_double(value)}" for name, value in figures.items())
    return f"count={recent.size}, min={least}, max={greatest}, {doubles}"


def java_double(value: float) -> str:
    """Spell a float as Java's Double.toString does."""
    if value == 0 or 1e-3 <= abs(value) < 1e7:
        return repr(value)
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    mantissa, exponent = f"{Decimal(repr(value)).normalize():e}".split("e")
    return f"{mantissa if '.' in mantissa else mantissa + '.0'}E{int(exponent)}"
