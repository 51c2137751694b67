"""Pushes to a Prometheus Pushgateway, for jobs that end before a scrape."""

import base64
import os
import socket
import time
from collections.abc import Mapping
from urllib.parse import quote, urlsplit

from .._core.groups import MetricRegistry
from .._core.merging import Key, added, is_total, key_of
from .._core.messages import bad_option
from .._core.reading import Kind, Reading, Sample
from .._core.settings import Duration, to_seconds
from ._credentials import ReportError, basic_header, split_credentials
from ._families import Families, label_name
from ._http import Client
from ._page import CONTENT_TYPE, Page
from ._scheduled import ScheduledReporter
from ._service import Keep, instance_of

THIS_PROCESS = "<this process>"
"""As a value of the grouping key, it is replaced at each push. A forked child has its own."""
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
        given = {"instance": THIS_PROCESS} if grouping_key is None else grouping_key
        key = {label_name(label): str(value) for label, value in sorted(given.items())}
        if "job" in key or len(key) < len(given):
            raise bad_option("grouping_key", list(given), "distinct label names other than 'job'")
        pusher = _Pusher(
            registry,
            # The gateway sets these labels itself, and refuses series that then look alike.
            Page(Families(naming, labels, ["job", *key])),
            Client(to_seconds(timeout, "timeout")),
            url,
            {"job": job, **key},
            basic_header(*auth) if auth else headers,
            delete_on_close,
        )
        super().__init__(registry, pusher, interval, timeout=timeout, keep=keep, name=name)


class _Pusher:
    takes_all_lives = True

    def __init__(
        self,
        registry: MetricRegistry,
        page: Page,
        client: Client,
        url: str,
        key: Mapping[str, str],
        secrets: Mapping[str, str],
        delete_on_close: bool,
    ) -> None:
        self._registry = registry
        self._page = page
        self._client = client
        self._url = urlsplit(url)
        self._key = key
        self._secrets = secrets
        self._delete_on_close = delete_on_close
        self._closed: dict[Key, tuple[float, Sample]] = {}
        self._pid = os.getpid()

    def report(self, reading: Reading) -> None:
        """Closed groups stay a while, or the next push would erase them before any scrape.

        A group that is opened again goes on from them, as Prometheus may never have seen it at 0.
        """
        if self._pid != os.getpid():
            self._closed, self._pid = {}, os.getpid()
        if not self._closed and not reading.closed:
            self._send("PUT", self._page.of(reading.samples))
            return
        now, closed, live = time.monotonic(), dict(self._closed), {}
        for sample in reading.samples:
            earlier = closed.get(key := key_of(sample))
            total = sample if earlier is None else _continued(earlier[1], sample)
            if sample.scope in reading.closed:
                closed[key] = (now, total)
            else:
                live[key] = total
                if earlier is not None:
                    closed[key] = (now, earlier[1])
        reopened = {key[:2] for key in live}
        kept = [
            (key, (when, sample))
            for key, (when, sample) in closed.items()
            if now - when < _CLOSED_GROUPS_STAY_SECONDS
            if is_total(sample) or key[:2] not in reopened
        ]
        closed = dict(kept[-self._registry.max_series :])
        samples = {key: sample for key, (_, sample) in closed.items()} | live
        self._send("PUT", self._page.of(_one_scope_for_each_group(samples)))
        self._closed = closed

    def close(self) -> None:
        if self._delete_on_close:
            self._send("DELETE", b"")

    def _send(self, method: str, body: bytes) -> None:
        process = f"{socket.gethostname()}:{instance_of(self._registry) or os.getpid()}"
        steps = [_step(k, process if v == THIS_PROCESS else v) for k, v in self._key.items()]
        path = "/".join([self._url.path.rstrip("/"), "metrics", *steps])
        url, headers = self._url._replace(path=path).geturl(), {"Content-Type": CONTENT_TYPE}
        answer = self._client.send(method, url, body, headers, self._secrets)
        if answer.status >= 300:
            why = answer.body.decode(errors="replace").strip()[:300] * (answer.status == 400)
            message = f"the Pushgateway answered HTTP {answer.status} {why}"
            # A push replaces the one before, so to repeat it is always safe.
            raise ReportError(
                message.strip(), answer.retry_after or (0.0 if answer.status >= 429 else None)
            )


def _continued(earlier: Sample, later: Sample) -> Sample:
    if not is_total(later):
        return later
    total = added(earlier, later)
    # Restored state has the earlier counts in it already.
    is_own_total = later.spec.kind is Kind.METER or later.value != later.since_start
    return total._replace(value=later.value) if is_own_total else total


def _one_scope_for_each_group(samples: dict[Key, Sample]) -> list[Sample]:
    groups: dict[object, list[Sample]] = {}
    for key, sample in samples.items():
        group = groups.setdefault(key[:2], [])
        group.append(sample._replace(scope=group[0].scope) if group else sample)
    return [sample for group in groups.values() for sample in group]


def _step(label: str, value: str) -> str:
    if value and "/" not in value and value.strip("."):
        return f"{label}/{quote(value, safe='')}"
    return f"{label}@base64/{base64.urlsafe_b64encode(value.encode()).decode() or '='}"
