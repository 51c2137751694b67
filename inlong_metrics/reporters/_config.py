"""Starts the reporters that Flink's configuration names, from a mapping or a file."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .._core import settings
from .._core.groups import MetricRegistry
from .._core.messages import MetricConfigError, logger, needs_extra
from . import _factories as factories
from ._service import Service, close_all

_PREFIX = "metrics.reporter."
MAX_FILE_BYTES = 2**20
_MAX_KEYS = 100_000
_MAX_DEPTH = 16
_MAP_VALUED = ("scope.variables.additional", "groupingKey", "exporter.headers")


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


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a file, or the one in a Flink `conf` folder, into dotted keys."""
    file = Path(path).expanduser()
    if file.is_dir():
        legacy = file / "flink-conf.yaml"
        file = legacy if legacy.exists() else file / "config.yaml"
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_FILE_BYTES + 1)
    except UnicodeDecodeError:
        raise MetricConfigError(f"{file}: is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise MetricConfigError(f"{file}: {error.strerror}") from None
    if len(text) > MAX_FILE_BYTES:
        raise MetricConfigError(f"{file}: is over the limit of {MAX_FILE_BYTES} bytes")
    # The old format is one key a line, and need not be valid YAML.
    lines = [line for line in text.splitlines() if line.strip() and line.lstrip()[0] != "#"]
    nested = any(
        re.match(r"\s*(metrics[^\s:]*:\s*(#.*|[{|>&].*)?$|[-{\"'])", line) for line in lines
    )
    return flatten(_yaml(text, file)) if nested else dict(_flat_lines(lines, file))


def flatten(options: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    pending = [(str(key).strip(), value, 0) for key, value in options.items()]
    for key, value, depth in pending:
        if not key.startswith("metrics"):
            continue
        if not isinstance(value, Mapping) or key.endswith(_MAP_VALUED):
            flat[key] = value
        elif depth >= _MAX_DEPTH or len(pending) > _MAX_KEYS:
            raise MetricConfigError(
                f"{key[:80]}: nests over {_MAX_DEPTH} levels or {_MAX_KEYS} keys"
            )
        else:
            pending += [(f"{key}.{name}", inner, depth + 1) for name, inner in value.items()]
    return flat


def _flat_lines(lines: list[str], file: Path) -> Iterator[tuple[str, Any]]:
    for line in map(str.strip, lines):
        if line.startswith("metrics"):
            found = re.fullmatch(r"([\w.-]+)\s*:\s*(.*?)(?:\s+#.*)?", line)
            if not found:
                key = re.split(r"[\s=]", line)[0]
                raise MetricConfigError(f"{file}: expected 'key: value' on the line of {key!r}")
            value = found[2]
            yield found[1], _yaml(line, file)[found[1]] if value[:1] in "'\"[{" else value


def _yaml(text: str, file: Path) -> Mapping[str, Any]:
    with needs_extra("config"):
        import yaml
    try:
        # Every scalar stays text, as in Flink: no YAML 1.1 octals, sexagesimals or "no".
        document = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        # The error's own text quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        where = (
            f" at line {mark.line + 1}" if mark and "\n" in text else f" in {text.split(':')[0]!r}"
        )
        raise MetricConfigError(f"{file}: is not valid YAML{where[:100]}") from None
    if not isinstance(document, Mapping):
        raise MetricConfigError(f"{file}: expected 'key: value' lines")
    return document
