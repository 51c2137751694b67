"""Reads the `metrics` keys of Flink's configuration, from its files in the old form or in YAML."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from .._core.messages import MetricConfigError, needs_extra

MAX_FILE_BYTES = 2**20
_MAX_KEYS = 100_000
_MAX_DEPTH = 16
_MAP_VALUED = ("scope.variables.additional", "groupingKey", "exporter.headers")


def read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a file, or the one in a Flink `conf` folder, into dotted keys."""
    file = Path(path).expanduser()
    if file.is_dir():
        current, legacy = file / "config.yaml", file / "flink-conf.yaml"
        file = legacy if legacy.exists() and not current.exists() else current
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
    # Only YAML lets a value go on, in a line that is indented and has no key of its own.
    nested |= file.name != "flink-conf.yaml" and any(
        line.startswith("metrics") and re.match(r"\s+(?![\w.-]+\s*:\s)", after)
        for line, after in pairwise(lines)
    )
    return flatten(parse_yaml(text, file)) if nested else dict(_flat_lines(lines, file))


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
            yield found[1], parse_yaml(line, file)[found[1]] if value[:1] in "'\"[{" else value


def parse_yaml(text: str, file: Path | str) -> Mapping[str, Any]:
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
