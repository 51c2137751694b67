"""Whole reports of sources in use, over loopback where a reporter uses the network."""

import logging
import multiprocessing
import os
import threading
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import prometheus_client

import inlong_metrics
from inlong_metrics import reporters

from . import mirrors, peers
from .harness import Case, once, peak_megabytes, per_call, repeater
from .lineup import node, option
from .workloads import Sources, Tables

COLUMNS = ("prometheus_client", "promrs", "OpenTelemetry SDK", "other")
TABLES = 1667  # Of six series each.
NEVER = 3600


class Report(NamedTuple):
    work: Callable
    prepare: Callable = int
    """Runs before each report, and is not measured."""
    target: float = 0


class Keep(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_PUT = do_POST

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Keep)
        self.url, self.bodies = f"http://127.0.0.1:{self.server_address[1]}", []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def requests_of(self, report):
        report.prepare()
        self.bodies.clear()
        report.work()
        assert self.bodies, "the report did not arrive"
        return list(self.bodies)


def _scraper(port):
    return lambda: urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read()


def _pushed(reporter, workload):
    """`close` sends one report, and the reporter keeps its caches for the next `start`."""

    def work():
        reporter.close()
        assert not reporter.failures

    return Report(work, lambda: (workload.run(), reporter.start()))


def _same_page(page, module=prometheus_client):
    registry = mirrors.prometheus(page.decode(), module)
    assert mirrors.lines(module.generate_latest(registry).decode()) == mirrors.lines(page.decode())
    return registry


# Each of these yields ours first, so that the peers are built only if they are asked for.


def _log(workload, receiver, stack):
    logger, file = logging.Logger("benchmark"), stack.enter_context(open(os.devnull, "w"))  # noqa: SIM115
    logger.addHandler(logging.StreamHandler(file))
    yield "ours", _pushed(reporters.LogReporter(workload.registry, NEVER, logger=logger), workload)


def _scrape(naming, workload, receiver, stack):
    reporter = reporters.PrometheusReporter(workload.registry, 0, naming=naming)
    scrape = _scraper(stack.enter_context(reporter).port)
    yield "ours", Report(scrape, workload.run)
    page = scrape()
    server, _ = prometheus_client.start_http_server(0, "127.0.0.1", _same_page(page))
    stack.callback(server.server_close)
    stack.callback(server.shutdown)
    yield (
        "prometheus_client",
        Report(_scraper(server.server_port), target=5 if naming == "inlong" else 1),
    )
    if "promrs" in peers.PEERS:
        native = _same_page(page, peers.promrs)
        yield "promrs", Report(partial(peers.promrs.generate_latest, native))


def _pushgateway(workload, receiver, stack):
    reporter = reporters.PushgatewayReporter(workload.registry, receiver.url, interval=NEVER)
    yield "ours", (ours := _pushed(reporter, workload))
    theirs = _same_page(receiver.requests_of(ours)[-1])
    push = partial(prometheus_client.push_to_gateway, receiver.url, "job", theirs)
    yield "prometheus_client", Report(push)


def _otlp(temporality, workload, receiver, stack):
    url = receiver.url
    reporter = reporters.OtlpReporter(workload.registry, url, NEVER, temporality=temporality)
    yield "ours", (ours := _pushed(reporter, workload))
    sent = receiver.requests_of(ours)
    sdk = mirrors.Sdk(sent, url, temporality)
    theirs = Report(sdk.export, sdk.use, 2)
    counts = [
        sum(map(len, mirrors.points(b).values())) for b in (sent, receiver.requests_of(theirs))
    ]
    assert counts[0] == counts[1], counts
    yield "OpenTelemetry SDK", theirs


REPORTS = {
    "log": _log,
    "scrape": partial(_scrape, "inlong"),
    "scrape with flink naming": partial(_scrape, "flink"),
    "Pushgateway": _pushgateway,
    "OTLP": partial(_otlp, "cumulative"),
    "OTLP delta": partial(_otlp, "delta"),
}


def cases():
    yield from _beside_peers("100 sources", Sources(100).settled())
    tables = Tables(TABLES).settled()
    yield from _beside_peers("10,000 per-table series", tables)
    ticks = once(partial(tables.clock.advance, 60), prepare=tables.use)
    yield Case("a minute's ticks, 10,000 per-table series", {"ours": ticks}, "ms")
    yield from _at_scale(tables)
    yield from _after_churn()
    contenders = {"ours": partial(_call_ns, True), "other": partial(_call_ns, False)}
    yield Case("a wrapped call in a shared registry", contenders, other="unshared:", turns=2)


def _beside_peers(subject, workload):
    for name, build in REPORTS.items():
        with Receiver() as receiver, ExitStack() as stack:
            reports = dict(build(workload, receiver, stack))
            times = {who: once(r.work, prepare=r.prepare) for who, r in reports.items()}
            targets = {who: r.target for who, r in reports.items() if r.target}
            yield Case(f"{name}, {subject}", times, "ms", targets, turns=3)
            reports.pop("promrs", None)  # tracemalloc does not see Rust's memory.
            peaks = {who: peak_megabytes(r.work, r.prepare) for who, r in reports.items()}
            yield Case(f"{name}, {subject}, peak memory", peaks, "MB", repeatable=True)


def _at_scale(tables):
    workloads = {"ours": Tables(10 * TABLES).settled(), "other": tables}
    for name in ("log", "scrape", "OTLP"):
        with Receiver() as receiver, ExitStack() as stack:
            times = {}
            for who, workload in workloads.items():
                _, report = next(REPORTS[name](workload, receiver, stack))
                times[who] = once(report.work, 1e6 / (6 * len(workload.tables)), report.prepare)
            yield Case(f"{name}, each of 100,000 per-table series", times, "µs", other="of 10,000:")


def _call_ns(shared):
    """Long enough to include the writing of the folder, in CPU time of all threads."""
    source, _registry = node(inlong_metrics, "Source", shared=shared)
    run = repeater("decode(b'record')", {"decode": source.wrap_deserialize(len)})
    return per_call(run, seconds=1)()


def _work(registry):
    with inlong_metrics.SourceExactlyMetric(option(inlong_metrics), registry) as source:
        source.wrap_deserialize(len)(b"record")


def _after_churn():
    def scrape_after(workers, stack):
        @cache
        def scraper():
            registry = inlong_metrics.MetricRegistry(shared=True)
            for _ in range(workers):
                worker = multiprocessing.get_context("fork").Process(target=_work, args=[registry])
                worker.start()
                worker.join()
            return _scraper(stack.enter_context(reporters.PrometheusReporter(registry, 0)).port)

        return once(lambda: scraper()(), prepare=scraper)

    with ExitStack() as stack:
        times = {"ours": scrape_after(1000, stack), "other": scrape_after(4, stack)}
        yield Case("scrape after 1,000 workers have ended", times, "ms", other="after 4:", turns=20)
