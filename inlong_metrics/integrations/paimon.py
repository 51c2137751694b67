"""What pypaimon shows of writing and committing a table."""

from collections.abc import Sequence
from typing import Any

from .._connector import catalog
from .._connector.node import ExactlyMetric
from .._connector.publisher import Publisher


class PaimonMetrics:
    """The metrics of one table, under Paimon's own scope `paimon.table.<name>`.

    paimon = PaimonMetrics(sink, "orders")
    write = paimon.watch(builder.new_write())
    write.write_arrow(rows)
    paimon.commit(builder.new_commit(), write.prepare_commit())
    """

    def __init__(self, metric: ExactlyMetric, table: str) -> None:
        self.group = metric.group.add_group("paimon").add_group("table", table)
        self._monotonic = metric._monotonic
        self._write: Any = None

    def watch(self, write: Any) -> Any:
        """Report the writers and buffer of this TableWrite, in place of any earlier one."""
        self._write = write
        group = self.group.add_group("writeBuffer")
        catalog.gauge(group, "numWriters", lambda: len(self._writers()))
        catalog.gauge(group, "usedWriteBufferSizeByte", self._buffered_bytes)
        return write

    def commit(self, commit: Any, messages: Sequence[Any], *arguments: Any, **keywords: Any) -> Any:
        """Call `commit.commit(messages, ...)`, and report it if it succeeds."""
        start = self._monotonic()
        result = commit.commit(messages, *arguments, **keywords)
        milliseconds = (self._monotonic() - start) * 1000

        publish = Publisher(self.group.add_group("commit"))
        publish.timer("commitDuration").record(milliseconds)
        written = [message for message in messages if message.new_files]
        files = [file for message in written for file in message.new_files]
        figures = {
            "lastCommitDuration": milliseconds,
            "lastPartitionsWritten": len({tuple(message.partition) for message in written}),
            "lastBucketsWritten": len(
                {(*message.partition, message.bucket) for message in written}
            ),
            "lastTableFilesAdded": len(files),
            "lastLevel0FilesAdded": sum(file.level == 0 for file in files),
        }
        for name, value in figures.items():
            publish.gauge(name).set(value)
        return result

    def _writers(self) -> list[Any]:
        return list(self._write.file_store_write.data_writers.copy().values())

    def _buffered_bytes(self) -> int:
        # Writers of blob and vector tables keep their ordinary columns in a buffer of their own.
        return sum(getattr(w, "_normal_buffer", w._buffer).nbytes for w in self._writers())
