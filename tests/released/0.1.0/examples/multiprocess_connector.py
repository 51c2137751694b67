"""A connector with worker processes. Each serves a port of one range, and Prometheus sums them.

python examples/multiprocess_connector.py orders.jsonl

sum(inlong_numRecordsIn_total)
"""

import argparse
import itertools
import json
import multiprocessing
import time

from inlong_metrics import SKIPPED, MetricOption, MetricRegistry, SourceExactlyMetric
from inlong_metrics.reporters import PrometheusReporter

OPTIONS = {"inlong.metric.labels": "groupId=shop&streamId=orders&nodeId=in", "dirty.ignore": "true"}


def work(worker, arguments):
    registry = MetricRegistry()
    group = registry.add_group("subtask", worker)
    source = SourceExactlyMetric(MetricOption.from_options(OPTIONS), group)
    decode = source.wrap_deserialize(json.loads)
    valid = source.wrap_transform(lambda order: order["amount"] >= 0)
    refunds = source.group.counter("refunds", help="Orders with a negative amount.")

    with (
        PrometheusReporter(registry, arguments.ports) as reporter,
        open(arguments.input, "rb") as file,
    ):
        print(f"worker {worker} serves port {reporter.port}", flush=True)
        for line in itertools.islice(file, worker, None, arguments.workers):
            order = decode(line)
            if order is not SKIPPED and valid(order) is False:
                refunds.inc()
        time.sleep(arguments.linger)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("input")
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--ports", default="9249-9260")
    parser.add_argument("--linger", type=float, default=30, help="seconds left for a last scrape")
    arguments = parser.parse_args()
    with multiprocessing.Pool(arguments.workers) as pool:
        pool.starmap(work, [(worker, arguments) for worker in range(arguments.workers)], 1)


if __name__ == "__main__":
    main()
