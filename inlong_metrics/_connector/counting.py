"""Wrappers that count records and bytes, as well as timing the hook."""

from collections.abc import Callable
from typing import Any

from .._core.histograms import Seconds
from . import hooks
from .extractors import Extractor, guard_amount, guard_time
from .flow import Flow
from .hooks import F
from .sizes import batch_size, estimate_size

RECORD, RESULT = "{record}", "_result"


class Counting:
    """Counts the size of `sized`, and the rows and data time of `described`.

    Each is RECORD or RESULT. Whatever comes from the record is read before the call, which may
    empty or reuse it. With `batches`, a list is that many records.
    """

    def __init__(
        self,
        flow: Flow,
        sized: str,
        described: str,
        size: Extractor | None,
        rows: Extractor | None,
        event_time: Extractor | None,
        *,
        batches: bool = False,
    ) -> None:
        self._flow = flow
        self._described, self._sized = described, sized
        self.measure: Extractor = batch_size if batches else estimate_size
        self._steps: dict[str, list[str]] = {RECORD: [], RESULT: []}
        if size is None:
            self._steps[sized].append(hooks.SIZE.format(subject=sized))
        else:
            self.measure = guard_amount("size", size, self.measure)
            self._steps[sized].append(f"_size = _measure({sized})")
        self._names: dict[str, Any] = {"_measure": self.measure, "_count": flow._count}
        rows_value, time_value = "1", "None"
        if rows is not None or batches:
            usual = _length if batches else _one
            self._names["_rows_of"] = usual if rows is None else guard_amount("rows", rows, usual)
            self._steps[described].append(f"_rows = _rows_of({described})")
            rows_value = "_rows"
        if event_time is not None:
            self._names["_time_of"] = guard_time(event_time)
            self._steps[described].append(f"_time = _time_of({described})")
            time_value = "_time"
        self._count = f"_count({rows_value}, _size, {time_value})"
        self._plain = (rows_value, time_value) == ("1", "None") and flow._minutes is None

    def wrap(
        self, fn: F, failed: Callable[[Any, Exception], bool], durations: Seconds | None = None
    ) -> F:
        """Wrap `fn`, timing it into `durations` or else the flow's own timer."""
        flow, lanes = self._flow, self._flow._timer.lanes
        before = "\n".join(self._steps[RECORD])
        each, after = "", "\n".join([*self._steps[RESULT], self._count])
        sizes = None
        if hooks.is_generator(fn) and RESULT in (self._sized, self._described):
            each, after = after, ""
            if self._sized == RECORD:
                # The input's bytes go with its first row, or alone if it has none.
                each, after = f"{each}\n_size = 0", "if _size: _count(0, _size)"
        elif self._plain and durations is None:
            durations, sizes = lanes[0], flow._sizes
            after = "\n".join([*self._steps[RESULT], "{sizes}.append(_size)"])
        return hooks.timed(
            fn,
            flow._monotonic,
            durations or lanes[1],
            failed,
            before=before,
            each=each,
            after=after,
            sizes=sizes,
            names=self._names,
        )


def _one(_: Any) -> int:
    return 1


def _length(records: Any) -> int:
    return len(records) if isinstance(records, list) else 1
