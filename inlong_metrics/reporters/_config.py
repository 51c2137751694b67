"""Starts the reporters that Flink's configuration names, from a mapping or a file."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .._core import settings
from .._core.groups import MetricRegistry
from .._core.messages import MetricConfigError, logger, printable
from . import _factories as factories
from ._config_files import flatten, read_config
from ._service import Service, close_all

_PREFIX = "metrics.reporter."


class Reporters(dict[str, Service]):
    """Started reporters, by name. Closing it, or leaving its `with` block, closes them all."""

    def close(self) -> None:
        """Close them side by side, each within its own timeout."""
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

    What only the JVM can run is passed over. If one of ours is wrong or cannot start, none is left
    running.
    """
    options = flatten(config) if isinstance(config, Mapping) else read_config(config)
    reporters, passed_over = Reporters(), list[str]()
    for name, own in _sections(options).items():
        with _naming_keys_of(name):
            if (built := factories.build(registry, name, own, passed_over)) is not None:
                reporters[name] = built
    if passed_over:
        message = "Passed over under %s, as only Flink's JVM could use them: %s"
        logger.warning(message, _PREFIX[:-1], printable(", ".join(passed_over)))
    if not reporters:
        logger.warning("No reporter is started: no %s<name> is one of ours.", _PREFIX)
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
    for name in set(listed) - sections.keys():
        if meant := settings.nearest(name, sections.keys() - set(listed), 0.75):
            raise MetricConfigError(f"metrics.reporters: has {name!r}; did you mean {meant!r}?")
    return {name: sections.get(name, {}) for name in listed or sections}


@contextmanager
def _naming_keys_of(name: str) -> Iterator[None]:
    """Errors start with a setting's short name, and users know it by the long one."""
    try:
        yield
    except MetricConfigError as error:
        raise MetricConfigError(f"{_PREFIX}{name}.{error}") from None
    except OSError as error:
        raise OSError(error.errno, f"{_PREFIX}{name}: {error.strerror or error}") from None
