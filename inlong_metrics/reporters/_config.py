"""Starts the reporters that Flink's own configuration keys name."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .._core import settings
from .._core.errors import MetricConfigError, logger
from .._core.registry import MetricRegistry
from . import _factories as factories
from ._config_file import flatten, read_config
from ._lifecycle import Service, close_all

_PREFIX = "metrics.reporter."


class Reporters(dict[str, Service]):
    """Started reporters, by name. Closing it, or leaving its `with` block, closes them all."""

    def close(self) -> None:
        close_all(list(self.values()))

    def __enter__(self) -> "Reporters":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def start_reporters(
    registry: MetricRegistry, config: Mapping[str, Any] | str | os.PathLike[str]
) -> Reporters:
    """Start each `metrics.reporter.<name>` of a mapping, a Flink config file or a `conf` folder.

    with start_reporters(registry, "conf/config.yaml"):
        run_connector()

    If one is wrong or cannot start, none is left running.
    """
    options = flatten(config) if isinstance(config, Mapping) else read_config(config)
    reporters = Reporters()
    for name, own in _sections(options).items():
        with _naming_keys_of(name):
            reporters[name] = factories.build(registry, name, own)
    if not reporters:
        logger.warning("No reporter is started: the configuration has no %s<name> key.", _PREFIX)
    try:
        # Only binding a port can still fail, so those go first and no push reporter sends early.
        for name, reporter in sorted(reporters.items(), key=lambda r: hasattr(r[1], "interval")):
            with _naming_keys_of(name):
                reporter.start()
    except BaseException:
        reporters.close()
        raise
    return reporters


def _sections(options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    sections: dict[str, dict[str, Any]] = {}
    for key, value in options.items():
        if key.startswith(_PREFIX):
            name, _, setting = key.removeprefix(_PREFIX).partition(".")
            if not name or not setting:
                raise MetricConfigError(f"{key}: expected {_PREFIX}<name>.<setting>")
            sections.setdefault(name, {})[setting] = value
        elif re.match(r"metrics\.report\w*\.", key):
            raise MetricConfigError(f"{key}: expected {_PREFIX}<name>.<setting>")
    listed = options.get("metrics.reporters")
    if not isinstance(listed, list):
        listed = re.findall(r"[^\s,;]+", settings.text(options, "metrics.reporters"))
    for name in listed:
        if name not in sections:
            raise MetricConfigError(f"metrics.reporters: there is no {_PREFIX}{name}.factory.class")
    return {name: sections[name] for name in listed or sections}


@contextmanager
def _naming_keys_of(name: str) -> Iterator[None]:
    """Errors start with a setting's short name, and users know it by the long one."""
    try:
        yield
    except MetricConfigError as error:
        raise MetricConfigError(f"{_PREFIX}{name}.{error}") from None
    except OSError as error:
        raise OSError(error.errno, f"{_PREFIX}{name}: {error.strerror or error}") from None
