"""Runs workers that end in every way, and prints how many records they really read."""

import json
import multiprocessing
import os
import random
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from inlong_metrics import MetricOption, MetricRegistry, SourceExactlyMetric, flush_on_sigterm
from inlong_metrics.reporters import OtlpReporter, PrometheusReporter, PushgatewayReporter


def source_of(registry, proxy, node, audit_id):
    keys = {
        "inlong.metric.labels": f"groupId=g&streamId=s&nodeId={node}",
        "metrics.audit.proxy.hosts": proxy,
        "metrics.audit.key": audit_id,
    }
    return SourceExactlyMetric(MetricOption.from_options(keys), registry)


def read(source, records):
    parse = source.wrap_deserialize(int)
    for _ in range(records):
        parse(b"1")
    source.commit_audit()


def task(registry, proxy, records):
    with source_of(registry, proxy, "whole", 7) as source:
        read(source, records)


def until_terminated(registry, proxy, records, ready):
    flush_on_sigterm()
    read(source := source_of(registry, proxy, "whole", 7), records)
    ready.send(None)
    time.sleep(60)
    source.close()


def until_killed(registry, proxy, records, ready):
    read(source := source_of(registry, proxy, "killed", 8), records)
    source.flush_audit()
    time.sleep(1)
    read(source, 10)
    ready.send(None)
    time.sleep(60)


def main(seed, port, gateway, otlp, proxy):
    flush_on_sigterm()
    chance, registry = random.Random(seed), MetricRegistry(shared=True)
    PrometheusReporter(registry, port).start()
    PushgatewayReporter(registry, gateway, interval=0.1).start()
    OtlpReporter(registry, otlp, interval=0.1).start()
    OtlpReporter(registry, otlp, interval=0.1, temporality="delta", labels={"delta": "yes"}).start()
    truth, signalled = {"whole": 0, "killed": 0, "killed in their last second": 0}, []
    for ending in chance.sample(["close", "with", "executor", "term", "kill"] * 2, 10):
        context = multiprocessing.get_context(chance.choice(["fork", "spawn", "forkserver"]))
        counts = [chance.randrange(1, 5000) for _ in range(1 if ending in ("term", "kill") else 4)]
        tasks = [(registry, proxy, count) for count in counts]
        truth["killed" if ending == "kill" else "whole"] += sum(counts)
        if ending == "executor":
            with ProcessPoolExecutor(2, context) as executor:
                list(executor.map(task, *zip(*tasks, strict=True)))
        elif ending in ("close", "with"):
            with context.Pool(2, maxtasksperchild=chance.choice([1, None])) as pool:
                pool.starmap(task, tasks)
                if ending == "close":
                    pool.close()
                    pool.join()
        else:
            ours, theirs = context.Pipe()
            work = until_killed if ending == "kill" else until_terminated
            (child := context.Process(target=work, args=(*tasks[0], theirs))).start()
            ours.recv()
            os.kill(child.pid, signal.SIGKILL if ending == "kill" else signal.SIGTERM)
            truth["killed in their last second"] += 10 * (ending == "kill")
            signalled.append(child)
    for child in signalled:
        child.join()
    print(json.dumps(truth), flush=True)
    input()
    read(source := source_of(registry, proxy, "whole", 7), 1)
    signal.raise_signal(signal.SIGTERM)
    source.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
