"""Reads a snapshot of a PostgreSQL database, then its logical replication, and survives a kill.

    python examples/postgres_cdc.py "host=localhost dbname=shop user=replicator" checkpoint.json

The server needs wal_level=logical. The metric state is saved in one file with the log position,
so the counts after a restart are those of exactly the changes before that position.
"""

import argparse
import itertools
import json
import os
import select
import struct
import time
from pathlib import Path

import psycopg2
from psycopg2 import sql
from psycopg2.extras import LogicalReplicationConnection

from inlong_metrics import CdcExactlyMetric, MetricOption, MetricRegistry, MetricState, RowKind
from inlong_metrics.reporters import PrometheusReporter

NAME = "inlong_example"  # Of the publication and of the replication slot.
KINDS = {b"I": RowKind.INSERT, b"U": RowKind.UPDATE_AFTER, b"D": RowKind.DELETE}
POSTGRES_EPOCH_MS = 946_684_800_000


class Reader:
    def __init__(self, dsn, path, registry):
        self.dsn, self.path = dsn, Path(path)
        saved = json.loads(self.path.read_text()) if self.path.exists() else None
        self.position = saved and saved["position"]
        option = MetricOption.parse("groupId=shop&streamId=changes&nodeId=postgres")
        self.cdc = CdcExactlyMetric(
            option, registry, saved and MetricState.from_json(saved["metrics"])
        )
        self.checkpoint_ids = itertools.count(1)
        self.log = psycopg2.connect(dsn, connection_factory=LogicalReplicationConnection).cursor()
        self.database = self.log.connection.info.dbname

    def checkpoint(self):
        checkpoint_id = next(self.checkpoint_ids)
        with self.cdc.snapshot(checkpoint_id):
            text = json.dumps({"position": self.position, "metrics": self.cdc.state().to_json()})
            with open(f"{self.path}.new", "w") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
        os.replace(file.name, self.path)
        self.cdc.notify_checkpoint_complete(checkpoint_id, size=len(text))

    def read_snapshot(self):
        """Start afresh: a snapshot that was cut short has left no checkpoint."""
        self.cdc.begin_snapshot()
        connection = psycopg2.connect(self.dsn)
        with connection, connection.cursor() as cursor:
            cursor.execute(f"DROP PUBLICATION IF EXISTS {NAME}")
            cursor.execute(f"CREATE PUBLICATION {NAME} FOR ALL TABLES")
            cursor.execute(
                "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots "
                "WHERE slot_name = %s",
                [NAME],
            )
        self.log.execute(f"CREATE_REPLICATION_SLOT {NAME} LOGICAL pgoutput EXPORT_SNAPSHOT")
        _, start, snapshot, _ = self.log.fetchone()
        connection.set_session("REPEATABLE READ", readonly=True)
        with connection, connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION SNAPSHOT %s", [snapshot])
            cursor.execute(
                "SELECT schemaname, tablename FROM pg_publication_tables WHERE pubname = %s", [NAME]
            )
            tables = {(s, t): self.cdc.table(self.database, t, s) for s, t in cursor.fetchall()}
            for table in tables.values():
                table.plan_splits(1)
            for name, table in tables.items():
                with table.split(), connection.cursor("rows") as rows:
                    rows.execute(sql.SQL("SELECT t::text FROM {} t").format(sql.Identifier(*name)))
                    for (row,) in rows:
                        table.output_snapshot(1, len(row.encode()))
        connection.close()
        high, low = start.split("/")
        self.position = int(high, 16) << 32 | int(low, 16)
        self.checkpoint()

    def read_log(self, checkpoint_seconds):
        self.cdc.begin_stream()
        options = {"proto_version": "1", "publication_names": NAME}
        self.log.start_replication(NAME, start_lsn=self.position, options=options)
        tables, commit_time, due = {}, None, 0.0
        while True:
            # Checkpoints fall between transactions, where the log can be resumed.
            if commit_time is None and time.monotonic() >= due:
                self.checkpoint()
                self.log.send_feedback(flush_lsn=self.position)
                due = time.monotonic() + checkpoint_seconds
            message = self.log.read_message()
            if message is None:
                select.select([self.log], [], [], 0.1)
                continue
            tag, body = message.payload[:1], message.payload[1:]
            if tag == b"B":
                commit_time = POSTGRES_EPOCH_MS + struct.unpack_from(">8xq", body)[0] // 1000
            elif tag == b"C":
                commit_time, self.position = None, struct.unpack_from(">9xQ", body)[0]
            elif tag == b"R":
                schema, table = (name.decode() for name in body[4:].split(b"\0")[:2])
                tables[body[:4]] = self.cdc.table(self.database, table, schema)
            elif tag in KINDS:
                fetch_time = int(time.time() * 1000)
                tables[body[:4]].output_metrics(1, len(body), commit_time, fetch_time, KINDS[tag])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dsn")
    parser.add_argument("checkpoint_file")
    parser.add_argument("--port", default="9249-9260")
    parser.add_argument("--checkpoint-seconds", type=float, default=1)
    arguments = parser.parse_args()
    registry = MetricRegistry()
    reader = Reader(arguments.dsn, arguments.checkpoint_file, registry)
    with PrometheusReporter(registry, arguments.port), reader.cdc:
        if reader.position is None:
            reader.read_snapshot()
        reader.read_log(arguments.checkpoint_seconds)


if __name__ == "__main__":
    main()
