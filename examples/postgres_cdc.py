"""Reads a snapshot of a PostgreSQL database, then its logical replication, and survives a kill.

    python examples/postgres_cdc.py "host=localhost dbname=shop user=replicator" checkpoint.json

The server needs wal_level=logical, and the role needs REPLICATION and SELECT. The metric state is
saved in one file with the log position, so the counts after a kill are those of exactly the
changes before that position.

All that it makes in the database is a replication slot. Ctrl-C or SIGTERM removes the slot and the
file. After a kill the slot holds the log back, until you run the reader again.
"""

import argparse
import itertools
import json
import os
import re
import select
import signal
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import psycopg2
from psycopg2 import sql
from psycopg2.extras import LogicalReplicationConnection

from inlong_metrics import (
    CdcExactlyMetric,
    MetricOption,
    MetricRegistry,
    MetricState,
    RowKind,
    flush_on_sigterm,
)
from inlong_metrics.reporters import PrometheusReporter

SLOT = "inlong_example"
KINDS = {"INSERT": RowKind.INSERT, "UPDATE": RowKind.UPDATE_AFTER, "DELETE": RowKind.DELETE}
NAME = r'("(?:[^"]|"")+"|[^".]+?)'
CHANGE = re.compile(rf"table {NAME}\.{NAME}: (INSERT|UPDATE|DELETE):")
TABLES = """SELECT nspname, relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind = 'r' AND relpersistence = 'p' AND has_table_privilege(pg_class.oid, 'SELECT')
    AND nspname NOT IN ('pg_catalog', 'information_schema')"""


def unquoted(name):
    return name[1:-1].replace('""', '"') if name.startswith('"') else name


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
        self.log = self.connect_to_log()
        self.database = self.log.connection.info.dbname

    def connect_to_log(self):
        settings = {
            "connection_factory": LogicalReplicationConnection,
            "options": "-c DateStyle=ISO",
        }
        return psycopg2.connect(self.dsn, **settings).cursor()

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

    def start_afresh(self):
        """Remove the checkpoint, and the slot that belongs to it."""
        self.log.connection.close()
        self.path.unlink(missing_ok=True)
        self.log = self.connect_to_log()
        with suppress(psycopg2.errors.UndefinedObject):
            self.log.execute(f"DROP_REPLICATION_SLOT {SLOT} WAIT")

    def read_snapshot(self):
        self.cdc.begin_snapshot()
        self.start_afresh()  # A snapshot that was cut short has left a slot.
        # This plugin needs no publication, which only a table's owner may make.
        self.log.execute(f"CREATE_REPLICATION_SLOT {SLOT} LOGICAL test_decoding EXPORT_SNAPSHOT")
        _, start, snapshot, _ = self.log.fetchone()
        with closing(psycopg2.connect(self.dsn)) as connection:
            connection.set_session("REPEATABLE READ", readonly=True)
            cursor = connection.cursor()
            cursor.execute("SET TRANSACTION SNAPSHOT %s", [snapshot])
            cursor.execute(TABLES)
            tables = {(s, t): self.cdc.table(self.database, t, s) for s, t in cursor.fetchall()}
            for table in tables.values():
                table.plan_splits(1)
            for name, table in tables.items():
                with table.split(), connection.cursor("rows") as rows:
                    query = sql.SQL("SELECT ROW(t.*)::text FROM ONLY {} t")
                    rows.execute(query.format(sql.Identifier(*name)))
                    for (row,) in rows:
                        table.output_snapshot(1, len(row.encode()))
        high, low = start.split("/")
        self.position = int(high, 16) << 32 | int(low, 16)
        self.checkpoint()

    def read_log(self, checkpoint_seconds):
        self.cdc.begin_stream()
        options = {"include-timestamp": "on"}
        self.log.start_replication(SLOT, start_lsn=self.position, options=options, decode=True)
        rows, sizes, due = Counter(), Counter(), 0.0
        while True:
            if time.monotonic() >= due:
                self.checkpoint()
                self.log.send_feedback(flush_lsn=self.position)
                due = time.monotonic() + checkpoint_seconds
            message = self.log.read_message()
            if message is None:
                select.select([self.log], [], [], 0.1)
            elif change := CHANGE.match(message.payload):
                rows[change.groups()] += 1
                sizes[change.groups()] += message.data_size
            elif commit := re.fullmatch(r"COMMIT \d+ \(at (.+)\)", message.payload):
                # Changes count when their transaction ends, where the log can be resumed.
                fetch_time = int(time.time() * 1000)
                for key, count in rows.items():
                    table = self.cdc.table(self.database, unquoted(key[1]), unquoted(key[0]))
                    table.output_metrics(count, sizes[key], commit[1], fetch_time, KINDS[key[2]])
                rows, sizes, self.position = Counter(), Counter(), message.data_start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dsn")
    parser.add_argument("checkpoint_file")
    parser.add_argument("--port", default="9249-9260")
    parser.add_argument("--checkpoint-seconds", type=float, default=1)
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    flush_on_sigterm()
    registry = MetricRegistry()
    reader = Reader(arguments.dsn, arguments.checkpoint_file, registry)
    try:
        with PrometheusReporter(registry, arguments.port), reader.cdc:
            if reader.position is None:
                reader.read_snapshot()
            reader.read_log(arguments.checkpoint_seconds)
    except KeyboardInterrupt:
        reader.start_afresh()


if __name__ == "__main__":
    main()
