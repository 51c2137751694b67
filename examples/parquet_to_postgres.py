"""Loads the paid orders of a Parquet file into PostgreSQL, a frame at a time.

    python examples/parquet_to_postgres.py orders.parquet postgresql://localhost/shop

It needs pyarrow, pandas and psycopg2. The file has the columns id, customer and amount.
"""

import argparse
import io
from contextlib import closing

import psycopg2
from pyarrow import parquet

from inlong_metrics import MetricOption, MetricRegistry, SinkExactlyMetric, SourceExactlyMetric

CREATE = "CREATE TABLE IF NOT EXISTS orders (id bigint PRIMARY KEY, customer text, amount float8)"


def load(path, connection, source, sink):
    @sink.table("shop", "orders").wrap_write
    def copy(frame):
        rows = io.StringIO(frame.to_csv(header=False, index=False))
        connection.cursor().copy_expert("COPY orders FROM STDIN WITH CSV", rows)

    batches = parquet.ParquetFile(path).iter_batches(10_000, columns=["id", "customer", "amount"])
    # If a row is refused, the database takes none, and so none counts as written.
    with sink.transaction(), connection:
        connection.cursor().execute(CREATE)
        for batch in source.wrap_iter(batches):
            frame = batch.to_pandas()
            paid = frame[frame["amount"] > 0]
            source.filtered(len(frame) - len(paid))
            copy(paid)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("url", help="of the database")
    arguments = parser.parse_args()
    registry, labels = MetricRegistry(), "groupId=shop&streamId=orders&nodeId="
    source = SourceExactlyMetric(MetricOption.parse(labels + "parquet"), registry)
    sink = SinkExactlyMetric(MetricOption.parse(labels + "postgres"), registry)
    try:
        with closing(psycopg2.connect(arguments.url)) as connection:
            load(arguments.file, connection, source, sink)
    finally:
        read, written = source.values(), sink.values()
        print(
            f"{read['numRecordsIn']} read, {read.get('numRecordsFiltered', 0)} filtered, "
            f"{written['numRecordsOut']} written, {written['numRecordsOutFailed']} failed"
        )


if __name__ == "__main__":
    main()
