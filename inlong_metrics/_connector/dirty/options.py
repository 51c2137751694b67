"""InLong's dirty-data keys."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._core import settings
from ..._core.errors import bad_option
from ..labels import parse_pairs

SIDE_OUTPUT = "dirty.side-output."
_SIDE_OUTPUT_KEYS = (
    "enable connector format ignore-errors log.enable labels log-tag field-delimiter file.path"
)
KEYS = ("dirty.ignore", "dirty.identifier", *(SIDE_OUTPUT + k for k in _SIDE_OUTPUT_KEYS.split()))

# These only tune InLong's batching connectors, and InLong's manager writes them into every job.
_UNUSED = ("batch.", "retries", "line-delimiter", "s3.", "inlong-sdk.")


def is_unused(key: str) -> bool:
    return key.startswith(SIDE_OUTPUT) and key.removeprefix(SIDE_OUTPUT).startswith(_UNUSED)


class DirtyOption(NamedTuple):
    ignore: bool
    side_output: bool
    connector: str
    """`log`, `file`, or empty where the program gives its own sink."""
    format: str
    ignore_errors: bool
    labels: tuple[tuple[str, str], ...]
    tag: str
    identifier: str
    delimiter: str
    path: str


def read(options: Mapping[str, Any]) -> DirtyOption | None:
    """Return None if no dirty-data key is set."""
    if all(options.get(key) is None for key in KEYS):
        return None
    ignore = settings.flag(options, "dirty.ignore", False)
    enabled = settings.flag(options, SIDE_OUTPUT + "enable", False)
    settings.flag(options, SIDE_OUTPUT + "log.enable", True)
    connector = ""
    if enabled:
        connector = settings.choice(options, SIDE_OUTPUT + "connector", ("log", "file"), "")
    path = settings.text(options, SIDE_OUTPUT + "file.path").strip()
    if connector == "file" and not path:
        raise bad_option(SIDE_OUTPUT + "file.path", path, "a file's path for the file connector")
    delimiter = settings.text(options, SIDE_OUTPUT + "field-delimiter", "|")
    if not delimiter or any(c.isalnum() or c in "\\\r\n" for c in delimiter):
        raise bad_option(SIDE_OUTPUT + "field-delimiter", delimiter, "punctuation or a tab")
    labels_key = SIDE_OUTPUT + "labels"
    labels = parse_pairs(settings.text(options, labels_key), labels_key, "key=value&key=value")
    return DirtyOption(
        ignore=ignore,
        side_output=ignore and enabled,
        connector=connector,
        format=settings.choice(options, SIDE_OUTPUT + "format", ("csv", "json"), "csv"),
        ignore_errors=settings.flag(options, SIDE_OUTPUT + "ignore-errors", True),
        labels=tuple(dict(labels).items()),
        tag=settings.text(options, SIDE_OUTPUT + "log-tag", "DirtyData"),
        identifier=settings.text(options, "dirty.identifier"),
        delimiter=delimiter,
        path=path,
    )
