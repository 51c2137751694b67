"""A connector with worker processes, which are all scraped at one address.

python examples/multiprocess_connector.py orders.jsonl
"""

import argparse
import itertools
import json
import multiprocessing
import time

from inlong_metrics import (
    SKIPPED,
    MetricOption,
    MetricRegistry,
    SourceExactlyMetric,
    flush_on_sigterm,
)
from inlong_metrics.reporters import PrometheusReporter

OPTIONS = {"inlong.metric.labels": "groupId=shop&streamId=orders&nodeId=in", "dirty.ignore": "true"}


def work(registry, path, worker, workers):
    with (
        SourceExactlyMetric(MetricOption.from_options(OPTIONS), registry) as source,
        open(path, "rb") as file,
    ):
        decode = source.wrap_deserialize(json.loads)
        valid = source.wrap_transform(lambda order: order["amount"] >= 0)
        refunds = source.group.counter("refunds", help="Orders with a negative amount.")
        for line in itertools.islice(file, worker, None, workers):
            order = decode(line)
            if order is not SKIPPED and valid(order) is False:
                refunds.inc()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("input")
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--port", default="9249")
    parser.add_argument("--linger", type=float, default=30, help="seconds left for a last scrape")
    arguments = parser.parse_args()
    flush_on_sigterm()
    registry, workers = MetricRegistry(shared=True), arguments.workers
    with PrometheusReporter(registry, arguments.port):
        with multiprocessing.Pool(workers) as pool:
            pool.starmap(work, [(registry, arguments.input, n, workers) for n in range(workers)])
        time.sleep(arguments.linger)


if __name__ == "__main__":
    main()
