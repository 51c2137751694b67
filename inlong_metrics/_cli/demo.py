"""`inlong-metrics demo`: source, transform and sink over JSON Lines, with checkpoints."""

import itertools
import json
import logging
import os
import random
import shutil
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO

from .. import (
    SKIPPED,
    MetricOption,
    MetricRegistry,
    SinkExactlyMetric,
    SourceExactlyMetric,
    flush_on_sigterm,
)
from .._core.messages import printable
from ..reporters import LogReporter, PrometheusReporter
from . import doctor, reconcile
from .balances import balances
from .diagnosis import diagnose
from .model import History, UnusableInput
from .sources import Sources
from .table import table
from .thresholds import Thresholds

_GENERATED_LINES = 5000
_SERVE_SECONDS = 6  # Time to try the page.
_READ_SECONDS = 9
_CHECKPOINT_SECONDS = 0.5
_BATCH = 100
_MAX_LINE_BYTES = 16 * 2**20


def run(arguments: Namespace) -> int:
    flush_on_sigterm()
    registry = MetricRegistry()
    with ExitStack() as stack:
        is_generated = arguments.file is None
        lines = (
            _generated()
            if is_generated
            else _lines(stack.enter_context(open(arguments.file, "rb")))
        )
        server = stack.enter_context(PrometheusReporter(registry, arguments.port))
        if arguments.report:
            to_stdout = logging.Logger("demo")
            to_stdout.addHandler(logging.StreamHandler(sys.stdout))
            stack.enter_context(LogReporter(registry, interval=60, logger=to_stdout))
        sources = Sources([address := f"127.0.0.1:{server.port}"])
        output = stack.enter_context(open(os.devnull, "wb"))
        pipeline = _Pipeline(registry, output, sources.poll, has_bug=is_generated)
        print(f"Serving http://{address}/metrics", flush=True)
        start = time.monotonic()
        with suppress(KeyboardInterrupt):
            first = itertools.islice(lines, _GENERATED_LINES if is_generated else None)
            pipeline.consume(first, None if arguments.stay else start + _READ_SECONDS)
        print(pipeline.summary(), _view(sources.history), sep="\n", flush=True)
        with suppress(KeyboardInterrupt):
            if arguments.stay:
                pipeline.consume(lines, None)
            while arguments.stay or time.monotonic() < start + _SERVE_SECONDS:
                time.sleep(0.1)
    return 0


def _view(history: History) -> str:
    shown = {
        "top": table(history, shutil.get_terminal_size().columns),
        "reconcile": list(map(reconcile.as_text, balances(history))),
        "doctor": [doctor.as_text(diagnose(history, Thresholds()))],
    }
    return "\n".join(f"\n$ inlong-metrics {name}\n" + "\n".join(shown[name]) for name in shown)


class _Pipeline:
    def __init__(
        self,
        registry: MetricRegistry,
        output: BinaryIO,
        take_reading: Callable[[], None],
        has_bug: bool,
    ) -> None:
        def option(node: str) -> MetricOption | None:
            labels = f"groupId=demo&streamId=orders&nodeId={node}"
            return MetricOption.from_options(
                {
                    "inlong.metric.labels": labels,
                    "dirty.ignore": True,
                    "inlong.metric.reconcile": True,
                }
            )

        self._source = SourceExactlyMetric(option("in"), registry)
        self._sink = SinkExactlyMetric(option("out"), registry)
        self._decode = self._source.wrap_deserialize(self._parse, event_time=_data_time)
        self._enrich = self._sink.wrap_transform(_enrich)
        self._encode = self._sink.wrap_serialize(_encode)
        self._write = self._sink.wrap_write(output.writelines)
        self._batch: list[bytes] = []
        self._checkpoint_ids = itertools.count(1)
        self._line_number = 0
        self._take_reading = take_reading
        self._has_bug = has_bug
        self._notes = (
            {"bug": "A planted bug drops one order in a thousand, uncounted."} if has_bug else {}
        )
        take_reading()

    def consume(self, lines: Iterable[bytes], deadline: float | None) -> None:
        due = time.monotonic() + _CHECKPOINT_SECONDS
        for self._line_number, line in enumerate(lines, 1):
            if line.strip() and (record := self._decode(line)) is not SKIPPED:
                if self._has_bug and record["id"] % 1000 == 1:
                    continue
                if (encoded := self._encode(self._enrich(record))) is not SKIPPED:
                    self._batch.append(encoded)
                if len(self._batch) >= _BATCH:
                    self._flush()
            if (now := time.monotonic()) >= due:
                if deadline is not None and now >= deadline:
                    self._notes["cut"] = f"Stopped at line {self._line_number:,}; --stay reads on."
                    break
                self._checkpoint()
                due = now + _CHECKPOINT_SECONDS
        self._checkpoint()

    def summary(self) -> str:
        read, written = self._source.values(), self._sink.values()
        counts = (
            f"Read {read['numRecordsIn']:,} records ({read['numBytesIn']:,} bytes), "
            f"skipped {read['dirtyRecordsOut']:,} dirty, wrote {written['numRecordsOut']:,}."
        )
        return "\n".join([counts, *self._notes.values()])

    def _parse(self, line: bytes) -> Any:
        try:
            return json.loads(line.decode())
        except ValueError as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else "not UTF-8 text"
            first = f"The first dirty line is line {self._line_number:,}: {printable(cause)}."
            self._notes.setdefault("dirty", first)
            raise

    def _flush(self) -> None:
        self._write(self._batch)
        self._batch = []

    def _checkpoint(self) -> None:
        checkpoint_id = next(self._checkpoint_ids)
        with self._source.snapshot(checkpoint_id), self._sink.snapshot(checkpoint_id):
            self._flush()
            sizes = {node: len(node.state().to_json()) for node in (self._source, self._sink)}
        for node, size in sizes.items():
            node.notify_checkpoint_complete(checkpoint_id, size)
        self._take_reading()


def _enrich(record: Any) -> dict[str, Any]:
    return {"record": record, "checked": True}


def _encode(record: Any) -> Any:
    return json.dumps(record).encode()


def _data_time(record: Any) -> int | None:
    value = record.get("createdAtMs") if isinstance(record, dict) else None
    return value if isinstance(value, int) else None


def _lines(file: BinaryIO) -> Iterator[bytes]:
    for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), 1):
        if len(line) == _MAX_LINE_BYTES:
            raise UnusableInput(f"{file.name}: line {number} is over the limit of 16 MiB")
        yield line.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")


def _generated() -> Iterator[bytes]:
    chance = random.Random(1)
    for number in itertools.count(1):
        created = int(time.time() * 1000) - chance.randrange(20, 200)
        order = {"id": number, "amount": chance.randrange(1, 500), "createdAtMs": created}
        yield json.dumps(order).encode()[: -9 if number % 250 == 0 else None]
        if number % 50 == 0:
            time.sleep(0.045)
