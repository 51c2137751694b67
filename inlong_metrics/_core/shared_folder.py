"""The files through which processes add up their metrics. They hold JSON, never a pickle.

Each process rewrites a file of its own, and holds a lock on another for as long as it lives.
Whoever finds that lock free moves the totals into the one file of all ended processes.
A byte in the locked file asks its process to write at once.
"""

import json
import os
import re
import stat
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from .distribution import EMPTY, Distribution
from .merging import Key, add_into, is_total
from .messages import MetricConfigError, WarnOnce, bad_option
from .reading import HistogramValue, Kind, Sample, Scope, Spec

_LOCK_SECONDS = 5
_VERSION = 1
_warn = WarnOnce()


class Contents(NamedTuple):
    """What one process has written."""

    samples: list[Sample]
    changed_at: dict[Key, float]
    """When each gauge of which the latest value counts last changed, in epoch seconds."""


class Folder:
    """One process's use of a folder. Its methods are called by one thread at a time."""

    def __init__(self, path: str, max_series: int) -> None:
        self._path = Path(path)
        self._max_series = max_series
        self._name = f"inlong-{os.getpid():08x}{os.urandom(12).hex()}"
        self._descriptors: set[int] = set()
        self._parsed: dict[str, tuple[bytes, dict[str, Any], Contents]] = {}
        with self._locked():
            self._alive = self._open(f"{self._name}.alive")
            _try_lock(self._alive)
            if not (self._path / "inlong-ended.json").exists():
                self._write(
                    "inlong-ended", [], {}, id=uuid.uuid4().hex, start=time.time(), moved=[]
                )
            head, _ = self._move_ended()
        self.id: str = head["id"]
        self.start_time: float = head["start"]

    def write(self, samples: Iterable[Sample], changed_at: dict[Key, float]) -> None:
        self._write(self._name, samples, changed_at)

    def is_asked_to_write(self) -> bool:
        return os.fstat(self._alive).st_size > 0

    def answer(self) -> None:
        os.ftruncate(self._alive, 0)

    def ask_to_write(self, pid: int, seconds: float) -> None:
        """Wait until another process has written what it has now, or has ended."""
        deadline = time.monotonic() + seconds
        for name in self._names():
            if name.startswith(f"inlong-{pid:08x}"):
                with self._opened(f"{name}.alive") as descriptor:
                    os.ftruncate(descriptor, 1)
                    while os.fstat(descriptor).st_size and time.monotonic() < deadline:
                        if _try_lock(descriptor):
                            break
                        time.sleep(0.001)

    def read(self) -> list[Contents]:
        """Return what the ended processes have left, and then what each living one has."""
        with self._locked():
            _, ended = self._move_ended()
            names = self._names()
            found = [ended, *(own[1] for name in names if (own := self._read(name)))]
        self._parsed = {n: p for n, p in self._parsed.items() if n in names or n == "inlong-ended"}
        return found

    def leave(self, *, remove_if_last: bool) -> None:
        self.let_go()
        with self._locked():
            self._move_ended()
            if remove_if_last and not self._names():
                for file in self._path.glob("inlong-*"):
                    file.unlink()
                self._path.rmdir()

    def let_go(self) -> None:
        """A forked child does this too, or its parent's locks would outlive the parent."""
        while self._descriptors:
            os.close(self._descriptors.pop())

    def _open(self, name: str) -> int:
        descriptor = os.open(self._path / name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        self._descriptors.add(descriptor)
        return descriptor

    @contextmanager
    def _opened(self, name: str) -> Iterator[int]:
        descriptor = self._open(name)
        try:
            yield descriptor
        finally:
            self._descriptors.discard(descriptor)
            os.close(descriptor)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        deadline = time.monotonic() + _LOCK_SECONDS
        with self._opened("inlong-lock") as descriptor:
            while not _try_lock(descriptor):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"another process keeps {self._path} locked")
                time.sleep(0.001)
            yield

    def _names(self) -> list[str]:
        found = (re.fullmatch(r"(inlong-[0-9a-f]{32})\.alive", n) for n in os.listdir(self._path))
        return sorted(name[1] for name in found if name)

    def _has_ended(self, name: str) -> bool:
        with self._opened(f"{name}.alive") as descriptor:
            return _try_lock(descriptor)

    def _move_ended(self) -> tuple[dict[str, Any], Contents]:
        """The names that were last moved are noted, so that a kill here counts none twice."""
        if (before := self._read("inlong-ended")) is None:
            raise OSError(f"{self._path} has lost the totals of its ended processes")
        head, contents = before
        if not (ended := [name for name in self._names() if self._has_ended(name)]):
            return before
        totals: dict[Key, Sample] = {}
        add_into(totals, contents.samples)
        for name in set(ended) - set(head["moved"]):
            if (own := self._read(name)) is not None:
                add_into(totals, map(at_rest, filter(is_total, own[1].samples)))
        if len(totals) > self._max_series:
            _warn("cap", "Ended processes have left over %d series.", self._max_series)
        kept = list(totals.values())[: self._max_series]
        self._write("inlong-ended", kept, {}, id=head["id"], start=head["start"], moved=ended)
        for name in ended:
            for suffix in ("json", "new", "alive"):
                (self._path / f"{name}.{suffix}").unlink(missing_ok=True)
        return head, Contents(kept, {})

    def _write(
        self, name: str, samples: Iterable[Sample], changed_at: dict[Key, float], **head: object
    ) -> None:
        text = json.dumps({"version": _VERSION, **head, **_encode(samples, changed_at)})
        new = self._path / f"{name}.new"
        with open(new, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(text)
        new.replace(new.with_suffix(".json"))

    def _read(self, name: str) -> tuple[dict[str, Any], Contents] | None:
        with suppress(FileNotFoundError):  # It has written nothing yet.
            data = (self._path / f"{name}.json").read_bytes()
            try:
                if name not in self._parsed or self._parsed[name][0] != data:
                    document = json.loads(data)
                    if document["version"] != _VERSION:
                        raise ValueError("it is of another release")
                    self._parsed[name] = (data, document, _decode(document))
                return self._parsed[name][1:]
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                _warn("damaged", "A file in %s is left out: %r", self._path, error)
        return None


def checked_folder(path: str | os.PathLike[str], *, create: bool) -> str:
    """Whoever can write to the folder can add to the metrics, so only its owner may."""
    if not hasattr(os, "getuid"):
        raise MetricConfigError("shared: needs Linux or macOS")
    real = os.path.realpath(os.path.expanduser(path))
    try:
        if create:
            os.makedirs(real, 0o700, exist_ok=True)
        status = os.stat(real)
    except OSError as error:
        raise bad_option("shared", os.fspath(path), f"a folder ({error.strerror})") from None
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise bad_option("shared", os.fspath(path), "a folder that only this user can write to")
    return real


def at_rest(total: Sample) -> Sample:
    """Return the total of a series that will count no more, without its rate."""
    return total._replace(value=0.0) if total.spec.kind is Kind.METER else total


def _try_lock(descriptor: int) -> bool:
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _encode(samples: Iterable[Sample], changed_at: dict[Key, float]) -> dict[str, Any]:
    specs: dict[tuple[Any, ...], int] = {}
    places: dict[tuple[Any, ...], int] = {}
    rows = []
    for spec, scope, value, count, histogram in samples:
        more: Any = changed_at.get((*scope[:2], spec.name)) if spec.kind is Kind.GAUGE else None
        if histogram is not None:
            more = histogram.lifetime._replace(buckets=list(histogram.lifetime.buckets.items()))  # type: ignore[arg-type]
        described = specs.setdefault((*spec[:6], spec.across), len(specs))
        rows.append((described, places.setdefault(scope[:2], len(places)), value, count, more))
    return {"specs": list(specs), "places": list(places), "rows": rows}


def _decode(document: dict[str, Any]) -> Contents:
    specs = [
        Spec(name, Kind(kind), unit, help, exact, fault, across=across)
        for name, kind, unit, help, exact, fault, across in document["specs"]
    ]
    scopes = [Scope(tuple(map(tuple, path)), depth, 0.0) for path, depth in document["places"]]
    contents = Contents([], {})
    for described, place, value, count, more in document["rows"]:
        spec, scope, histogram = specs[described], scopes[place], None
        if spec.kind is Kind.HISTOGRAM:
            lifetime = Distribution(*more)._replace(buckets=dict(more[2]))
            histogram = HistogramValue(lifetime, EMPTY)
        elif more:
            contents.changed_at[scope.path, scope.node_depth, spec.name] = more
        contents.samples.append(Sample(spec, scope, value + 0, count + 0, histogram))
    return contents
