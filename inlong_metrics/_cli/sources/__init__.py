"""Turns what the user names on the command line into readings."""

import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from ..._core.messages import printable
from ..findings import Finding
from ..model import History, Reading, Subject, UnusableInput
from ..thresholds import Thresholds
from .files import read_file
from .web import Endpoint, addresses_in

_AT_ONCE = 16


class Sources:
    """`interval` is the seconds between readings, and `limits` says how far a server looks back."""

    def __init__(
        self, names: Sequence[str], interval: float | None = None, limits: Thresholds | None = None
    ) -> None:
        self.history = History()
        self.endpoints: list[Endpoint] = []
        self._interval, self._limits = interval, limits or Thresholds()
        self._ranges: dict[str, list[Endpoint]] = {}
        self._subjects: dict[Endpoint, set[Subject]] = {}
        self._failures: dict[Endpoint, str] = {}
        saved: list[Reading] = []
        for number, name in enumerate(dict.fromkeys(names)):
            if addresses := addresses_in(name):
                own = [Endpoint(url, f"{number:04}.{n:04}") for n, url in enumerate(addresses)]
                self.endpoints += own
                self._ranges[name] = own
            else:
                saved += read_file(name, f"{number:04}")
        # A subtask that moved is in two TaskManagers' logs, and its newest reading must come last.
        if all(reading.time for reading in saved):
            saved.sort(key=lambda reading: reading.time or 0)
        self.history.add(saved)

    @property
    def interval(self) -> float:
        return self._interval or max(endpoint.usual_interval for endpoint in self.endpoints)

    @property
    def failures(self) -> list[str]:
        """Why addresses could not be read last time. A range need not use all of its ports."""
        causes = []
        for name, endpoints in self._ranges.items():
            answered = [endpoint for endpoint in endpoints if endpoint in self._subjects]
            if len(endpoints) > 1 and not answered:
                causes.append(f"no port of {name.rpartition('@')[2]} answers with metrics")
            else:
                causes += filter(None, map(self._failures.get, answered or endpoints))
        return causes

    def readings(self, most: int) -> Iterator[None]:
        """Take readings, and yield after each. Files and servers have all of theirs at once."""
        self.poll(most)
        yield
        if all(endpoint.has_history for endpoint in self._subjects):
            return
        if most > 1 and sys.stderr.isatty():
            print(f"Taking up to {most} readings, {self.interval:g} s apart...", file=sys.stderr)
        for _ in range(most - 1):
            time.sleep(self.interval)
            self.poll(most)
            yield

    def poll(self, from_servers: int = 2) -> None:
        """Read each address. It is an error only if nothing at all has ever been read."""
        spacing = self._interval or self._limits.window / 5
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            calls = {e: pool.submit(e.read, from_servers, spacing) for e in self.endpoints}
        taken: dict[Endpoint, list[Reading]] = {}
        self._failures = {}
        for endpoint, call in calls.items():
            try:
                taken[endpoint] = call.result()
            except UnusableInput as failure:
                self._failures[endpoint] = str(failure)
        before = set().union(*self._subjects.values())
        for endpoint in self._subjects:
            if endpoint.has_history:
                self.history.forget(self._subjects[endpoint])
            self._subjects[endpoint] = set()
        for endpoint, readings in taken.items():
            self._subjects[endpoint] = set(readings[-1].metrics)
            before = before.union(*(reading.metrics for reading in readings))
            self.history.add(readings)
        self.history.forget(before.difference(*self._subjects.values()))
        if self._failures and not self._subjects and not self.history.tracks:
            raise UnusableInput(self.failures[0])

    def gone(self) -> list[Finding]:
        """Return the addresses that do not answer, and the dead nodes that a server remembers."""
        remembered = (each for endpoint in self._subjects for each in endpoint.gone(self._limits))
        return [*remembered, *(Finding("unreachable", cause) for cause in self.failures)]

    def warn(self) -> None:
        for cause in self.failures:
            print(f"inlong-metrics: {printable(cause)}", file=sys.stderr)
