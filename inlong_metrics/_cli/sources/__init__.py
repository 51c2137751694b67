"""Turns what the user names on the command line into readings."""

import os
import re
import sys
from collections.abc import Sequence

from ..model import History, Reading, UnusableInput
from .logs import read_log
from .web import Endpoint


class Sources:
    def __init__(self, names: Sequence[str]) -> None:
        self.history = History()
        self.endpoints: list[Endpoint] = []
        logged: list[Reading] = []
        for number, name in enumerate(dict.fromkeys(names)):
            if name == "-":
                logged += read_log(sys.stdin.buffer, "standard input", number)
            elif _is_address(name):
                self.endpoints.append(Endpoint(name, number))
            else:
                with open(name, "rb") as file:
                    logged += read_log(file, name, number)
        # A subtask that moved is in two TaskManagers' logs, and its newest reading must come last.
        if all(reading.time for reading in logged):
            logged.sort(key=lambda reading: reading.time or 0)
        self.history.add(logged)

    @property
    def default_interval(self) -> float:
        """Flink's REST API refreshes its values every 10 s."""
        return 11 if any(endpoint.is_rest for endpoint in self.endpoints) else 2

    def poll(self) -> list[UnusableInput]:
        """Take a reading of each endpoint, and return the failures."""
        failures = []
        for endpoint in self.endpoints:
            try:
                self.history.add([endpoint.read()])
            except UnusableInput as failure:
                failures.append(failure)
        return failures


def _is_address(name: str) -> bool:
    looks_like_one = re.match(r"https?://|(\[[0-9a-f:]+\]|[\w.-]*):[0-9]+(/|$)", name)
    return bool(looks_like_one) and not os.path.exists(name)
