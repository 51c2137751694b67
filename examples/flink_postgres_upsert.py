"""A PyFlink sink that upserts JSON orders into PostgreSQL, in batches and at each checkpoint.

    python examples/flink_postgres_upsert.py orders/ postgresql://localhost/shop

It needs psycopg2. Each order has an "id". After a failure Flink gives the sink some orders again:
the upsert keeps one row for each, and the restored numRecordsOut counts each once.
"""

import argparse
import json
from contextlib import closing

import psycopg2
from psycopg2.extras import Json, execute_values
from pyflink.common import WatermarkStrategy
from pyflink.datastream import MapFunction
from pyflink.datastream.connectors.file_system import FileSource, StreamFormat

from inlong_metrics import flink

SOURCE = {"inlong.metric.labels": "groupId=shop&streamId=orders&nodeId=in", "dirty.ignore": "true"}
SINK = {"inlong.metric.labels": "groupId=shop&streamId=orders&nodeId=postgres"}
BATCH_ROWS = 1000

CREATE = "CREATE TABLE IF NOT EXISTS orders (id bigint PRIMARY KEY, body jsonb)"
UPSERT = "INSERT INTO orders VALUES %s ON CONFLICT (id) DO UPDATE SET body = excluded.body"


class Upsert(MapFunction):
    def __init__(self, url, options):
        self.url, self.options = url, options

    def open(self, context):
        self.write = flink.sink_metric(context, self.options).wrap_write(self.upsert)
        self.batch = []

    def map(self, order):
        self.batch.append(order)
        if len(self.batch) >= BATCH_ROWS:
            self.snapshot_state(None)

    def snapshot_state(self, checkpoint_id):
        if self.batch:
            self.write(self.batch)
            self.batch = []

    def upsert(self, orders):
        # One statement cannot change a row twice, so the last version of each order is sent.
        rows = {order["id"]: Json(order) for order in orders}
        # Flink does not always call close(), so no connection is kept between batches.
        with closing(psycopg2.connect(self.url)) as database, database, database.cursor() as cursor:
            execute_values(cursor, UPSERT, sorted(rows.items()), page_size=BATCH_ROWS)


def create_table(url):
    with closing(psycopg2.connect(url)) as database, database, database.cursor() as cursor:
        cursor.execute(CREATE)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("input", help="a JSON Lines file, or a folder of them")
    parser.add_argument("url", help="of the database")
    parser.add_argument("--port", type=int, default=9249, help="of Flink's Prometheus reporter")
    arguments = parser.parse_args()
    create_table(arguments.url)

    env = flink.local_environment(arguments.port)
    env.enable_checkpointing(1000)
    files = FileSource.for_record_stream_format(StreamFormat.text_line_format(), arguments.input)
    lines = env.from_source(files.build(), WatermarkStrategy.no_watermarks(), "lines")
    orders = flink.deserialize(lines, json.loads, SOURCE)
    orders.key_by(lambda order: order["id"]).map(Upsert(arguments.url, SINK)).uid("upsert")

    totals = flink.totals(env.execute("orders"))
    print(f"{totals['numRecordsIn']} read, {totals['numRecordsOut']} written")


if __name__ == "__main__":
    main()
