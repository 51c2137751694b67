"""Threads, scrapes, checkpoints and table churn for ten minutes: exact totals and flat memory."""

import argparse
import gc
import itertools
import json
import sys
import threading
import time
import urllib.request

import psutil
from prometheus_client.parser import text_string_to_metric_families

import inlong_metrics
from inlong_metrics import MetricState, RowKind
from inlong_metrics.reporters import PrometheusReporter, ScheduledReporter

from .lineup import node


class Finals:
    """Adds up the last values of closed tables."""

    rows = 0

    def report(self, reading):
        for sample in reading.samples:
            if sample.spec.name == "numRecordsIn" and sample.scope in reading.closed:
                self.rows += sample.value


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    seconds = parser.parse_args().seconds
    cdc, registry = node(inlong_metrics, "Cdc")
    finals, stop = Finals(), threading.Event()
    decode, tables = cdc.wrap_deserialize(json.loads), []

    def record(worker):
        for number in itertools.count():
            if stop.wait(0.01):
                return tables.append(number)
            table = cdc.table(f"db{worker}", f"table{number}")
            for _ in range(100):
                decode("[1, 2]")
                table.output_metrics(1, 4, kind=RowKind.INSERT)
            table.close()
        return None

    def scraped():
        page = urllib.request.urlopen(f"http://127.0.0.1:{server.port}/metrics").read().decode()
        values = {s.name: s.value for f in text_string_to_metric_families(page) for s in f.samples}
        return values["inlong_numRecordsIn_total"], values["inlong_numBytesIn_total"]

    threads = [threading.Thread(target=record, args=(worker,)) for worker in range(8)]
    memory, seen, start = [], 0, time.monotonic()
    with PrometheusReporter(registry, 0) as server, ScheduledReporter(registry, finals, 1):
        for thread in threads:
            thread.start()
        for checkpoint_id in itertools.count(1):
            if stop.is_set() or time.monotonic() > start + seconds:
                break
            with cdc.snapshot(checkpoint_id):
                MetricState.from_json(cdc.state().to_json())
            cdc.notify_checkpoint_complete(checkpoint_id)
            seen, before = scraped()[0], seen
            if seen < before:
                stop.set()
            if time.monotonic() > start + seconds * (len(memory) + 1) / 11:
                gc.collect()
                memory.append(round(psutil.Process().memory_info().rss / 1e6, 1))
            time.sleep(0.2)
        monotonic = not stop.is_set()
        stop.set()
        for thread in threads:
            thread.join()
        totals = scraped()
    rows = 100 * sum(tables)
    exact = monotonic and totals == (2 * rows, 10 * rows) and finals.rows == rows
    flat = max(memory[-3:]) <= 1.05 * max(memory[:3])
    print(f"{2 * rows:,} records, {sum(tables):,} tables, {checkpoint_id - 1:,} checkpoints")
    print(f"exact: {exact}; flat: {flat}; resident MB over time: {memory}")
    return int(not (exact and flat))


if __name__ == "__main__":
    sys.exit(main())
