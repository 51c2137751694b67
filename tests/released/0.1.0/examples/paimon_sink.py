"""Writes orders to a local Paimon table, with a commit at each checkpoint.

python examples/paimon_sink.py warehouse/
"""

import sys
from pathlib import Path

import pyarrow
from pypaimon import CatalogFactory, Schema

from inlong_metrics import MetricOption, MetricRegistry, SinkExactlyMetric
from inlong_metrics.integrations.paimon import PaimonMetrics
from inlong_metrics.reporters import LogReporter

COLUMNS = pyarrow.schema(
    [
        pyarrow.field("id", pyarrow.int64(), nullable=False),
        pyarrow.field("country", pyarrow.string(), nullable=False),
        pyarrow.field("amount", pyarrow.int64()),
    ]
)


def open_table(warehouse):
    catalog = CatalogFactory.create({"warehouse": str(Path(warehouse).absolute())})
    catalog.create_database("shop", True)
    schema = Schema.from_pyarrow_schema(
        COLUMNS, partition_keys=["country"], primary_keys=["id", "country"], options={"bucket": "2"}
    )
    catalog.create_table("shop.orders", schema, True)
    return catalog.get_table("shop.orders")


def orders(first, count):
    countries = ("NZ", "DE", "CN")
    rows = [
        {"id": n, "country": countries[n % 3], "amount": n} for n in range(first, first + count)
    ]
    return pyarrow.Table.from_pylist(rows, COLUMNS)


def load(table, sink, batches):
    paimon = PaimonMetrics(sink, "orders")
    for checkpoint_id, batch in enumerate(batches, 1):
        builder = table.new_batch_write_builder()
        write, commit = paimon.watch(builder.new_write()), builder.new_commit()
        write.write_arrow(batch)
        with sink.snapshot(checkpoint_id):
            messages = write.prepare_commit()
            sink.table("shop", "orders").invoke(batch.num_rows, batch.nbytes)
        paimon.commit(commit, messages)
        size = sum(file.file_size for message in messages for file in message.new_files)
        sink.notify_checkpoint_complete(checkpoint_id, size)
        write.close()
        commit.close()


if __name__ == "__main__":
    registry = MetricRegistry()
    sink = SinkExactlyMetric(
        MetricOption.parse("groupId=shop&streamId=orders&nodeId=lake"), registry
    )
    with LogReporter(registry):
        load(open_table(sys.argv[1]), sink, [orders(first, 1000) for first in (0, 1000, 2000)])
