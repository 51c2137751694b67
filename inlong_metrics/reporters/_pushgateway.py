"""Pushes to a Prometheus Pushgateway, for jobs that end before a scrape."""

import os
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from prometheus_client import delete_from_gateway, push_to_gateway
from prometheus_client.exposition import default_handler

from .._core.groups import MetricRegistry
from .._core.messages import bad_option
from .._core.reading import Reading, Sample
from .._core.settings import Duration, to_seconds
from ._credentials import basic_header, split_credentials
from ._prometheus_collector import PrometheusCollector
from ._scheduled import ScheduledReporter
from ._service import Keep

_CLOSED_GROUPS_STAY_SECONDS = 300


class PushgatewayReporter(ScheduledReporter):
    """Pushes at each interval and at `close`.

    with PushgatewayReporter(registry, "http://gateway:9091", job="nightly-load"):
        run_connector()

    A push replaces all that has its job and grouping key. So that processes do not erase each
    other's counts, the key is `instance=<host>:<pid>` unless you give one.
    """

    def __init__(
        self,
        registry: MetricRegistry,
        url: str = "http://127.0.0.1:9091",
        job: str = "inlong",
        interval: Duration = 10,
        *,
        grouping_key: Mapping[str, str] | None = None,
        delete_on_close: bool = False,
        auth: tuple[str, str] | None = None,
        naming: str = "inlong",
        labels: Mapping[str, str] | None = None,
        timeout: Duration = 10,
        keep: Keep = None,
        name: str = "pushgateway",
    ) -> None:
        if not job:
            raise bad_option("job", job, "a name")
        url, headers = split_credentials(url if "://" in url else f"http://{url}", "url")
        pusher = _Pusher(
            PrometheusCollector(registry, naming, labels=labels),
            {"gateway": url, "job": job, "timeout": to_seconds(timeout, "timeout")},
            grouping_key,
            basic_header(*auth) if auth else headers,
            delete_on_close,
            registry.max_series,
        )
        super().__init__(registry, pusher, interval, timeout=timeout, keep=keep, name=name)


def this_instance() -> dict[str, str]:
    return {"instance": f"{socket.gethostname()}:{os.getpid()}"}


class _Pusher:
    def __init__(
        self,
        collector: PrometheusCollector,
        target: dict[str, Any],
        grouping_key: Mapping[str, str] | None,
        headers: Mapping[str, str],
        delete_on_close: bool,
        max_series: int,
    ) -> None:
        self._collector = collector
        self._target = target
        self._grouping_key = grouping_key
        self._headers = headers
        self._delete_on_close = delete_on_close
        self._max_series = max_series
        self._closed: dict[tuple[object, str], tuple[float, Sample]] = {}
        self._pid = os.getpid()

    def report(self, reading: Reading) -> None:
        samples = self._with_recently_closed(reading)
        families = self._collector.families(reading._replace(samples=samples))
        source: Any = SimpleNamespace(collect=lambda: families)
        push_to_gateway(registry=source, **self._arguments())

    def close(self) -> None:
        if self._delete_on_close:
            delete_from_gateway(**self._arguments())

    def _with_recently_closed(self, reading: Reading) -> tuple[Sample, ...]:
        """Without this, the next push would erase last values before Prometheus had seen them."""
        if self._pid != os.getpid():
            self._closed, self._pid = {}, os.getpid()
        if not self._closed and not reading.closed:
            return reading.samples
        now = time.monotonic()
        present = {sample.scope[:2] for sample in reading.samples}
        kept = [
            (key, entry)
            for key, entry in self._closed.items()
            if key[0] not in present and now - entry[0] < _CLOSED_GROUPS_STAY_SECONDS
        ][-self._max_series :]
        self._closed = dict(kept)
        for sample in reading.samples:
            if sample.scope in reading.closed:
                self._closed[sample.scope[:2], sample.spec.name] = (now, sample)
        return (*(sample for _, (_, sample) in kept), *reading.samples)

    def _arguments(self) -> dict[str, Any]:
        key = this_instance() if self._grouping_key is None else dict(self._grouping_key)
        return {**self._target, "grouping_key": key, "handler": self._request}

    def _request(self, *, headers: Sequence[tuple[str, str]], **rest: Any) -> Callable[[], None]:
        return default_handler(headers=[*headers, *self._headers.items()], **rest)
