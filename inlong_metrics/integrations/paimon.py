"""What pypaimon shows of writing and committing a table."""

from collections.abc import Sequence
from typing import Any

from .. import _foreign
from .._connector import catalog
from .._connector.base import ExactlyMetric
from .._connector.parts.metrics import Metrics


class PaimonMetrics:
    """The metrics of one table, under Paimon's own scope `paimon.table.<name>`.

    paimon = PaimonMetrics(sink, "orders")
    write = paimon.watch(builder.new_write())
    write.write_arrow(rows)
    paimon.commit(builder.new_commit(), write.prepare_commit())
    """

    def __init__(self, metric: ExactlyMetric, table: str) -> None:
        self.group = metric.group.add_group("paimon").add_group("table", table)
        self._metrics = Metrics(self.group.branch)
        self._write: Any = None

    def watch(self, write: Any) -> Any:
        """Report the writers and buffer of this TableWrite, in place of any earlier one."""
        self._write = write
        metrics = self._metrics.below((("writeBuffer", None),))
        metrics.gauge(catalog.WRITERS, self._writers, may_block=True)
        metrics.gauge(catalog.WRITE_BUFFER, self._buffered_bytes, may_block=True)
        return write

    def commit(self, commit: Any, messages: Sequence[Any], *arguments: Any, **keywords: Any) -> Any:
        """Call `commit.commit(messages, ...)`, and report it if it succeeds."""
        start = self._metrics.clock.monotonic()
        result = commit.commit(messages, *arguments, **keywords)
        milliseconds = (self._metrics.clock.monotonic() - start) * 1000

        metrics = self._metrics.below((("commit", None),))
        metrics.timer(catalog.COMMIT_TIME).record(milliseconds)
        written = [message for message in messages if message.new_files]
        files = [file for message in written for file in message.new_files]
        figures = {
            catalog.LAST_COMMIT_TIME: milliseconds,
            catalog.PARTITIONS_WRITTEN: len({tuple(message.partition) for message in written}),
            catalog.BUCKETS_WRITTEN: len(
                {(*message.partition, message.bucket) for message in written}
            ),
            catalog.FILES_ADDED: len(files),
            catalog.LEVEL_0_FILES_ADDED: sum(file.level == 0 for file in files),
        }
        for spec, value in figures.items():
            metrics.gauge(spec).set(value)
        return result

    def _writers(self) -> int | None:
        writers = _foreign.paimon_writers(self._write)
        return None if writers is None else len(writers)

    def _buffered_bytes(self) -> int | None:
        writers = _foreign.paimon_writers(self._write)
        return None if writers is None else sum(map(_foreign.paimon_buffer_bytes, writers))
