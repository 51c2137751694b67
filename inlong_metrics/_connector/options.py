"""A source's or sink's options, read from InLong's keys."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from types import MappingProxyType
from typing import Any, NamedTuple

from .._core import settings
from .._core.messages import MetricConfigError, bad_option
from .records import RowKind

LABELS_KEY = "inlong.metric.labels"
RECONCILE_KEY = "inlong.metric.reconcile"
BOUNDED_KEY = "inlong.metric.bounded"
HOSTS_KEY = "metrics.audit.proxy.hosts"
IDS_KEY = "metrics.audit.key"
CHANGELOG_KEY = "metrics.changelog.audit.key"
CLOSE_TIMEOUT_KEY = "metrics.audit.close.timeout"
SIDE_OUTPUT = "dirty.side-output."

_SIDE_OUTPUT_KEYS = (
    "enable connector format ignore-errors log.enable labels log-tag field-delimiter file.path"
)
_S3_KEYS = (
    "line-delimiter retries batch.size batch.bytes batch.interval s3.endpoint s3.region s3.bucket "
    "s3.key s3.access-key-id s3.secret-key-id"
)
_DIRTY_KEYS = (
    "dirty.ignore",
    "dirty.identifier",
    *(SIDE_OUTPUT + key for key in _SIDE_OUTPUT_KEYS.split()),
)
KEYS = frozenset(
    [LABELS_KEY, HOSTS_KEY, IDS_KEY, CHANGELOG_KEY, CLOSE_TIMEOUT_KEY, *_DIRTY_KEYS]
    + [RECONCILE_KEY, BOUNDED_KEY]
    + [SIDE_OUTPUT + key for key in _S3_KEYS.split()]
)

# These belong to a connector that this library lacks, but InLong's manager writes them anyway.
_UNUSED_KEYS = SIDE_OUTPUT + "inlong-sdk."
_OLD_KEYS = {"inlong.metric": LABELS_KEY, "inlong.audit": HOSTS_KEY}
_LONGEST_ID = 100  # InLong's MySQL store retries a batch with a longer one for ever.
_CLOSE_SECONDS = 10.0
_MAX_PAIRS = 32
_MAX_PAIRS_LENGTH = 4096
_LABELS_FORM = "key=value pairs joined by '&', such as groupId=shop&streamId=orders&nodeId=in"

_NODE_KEYS = {key.lower(): key for key in ("groupId", "streamId", "nodeId")}
_BEHIND_WRONG_SEPARATOR = r"(?i)(?:&amp;|[,;，；＆]|[^&\s]\s)\s*(?:group|stream|node)id\s*="


class RegisteredMetric(Enum):
    """Which of a sink's metrics are registered. Sources register all in every mode."""

    ALL = "ALL"
    NORMAL = "NORMAL"
    DIRTY = "DIRTY"


class AuditOption(NamedTuple):
    """The `metrics.audit.*` options.

    `ids` is empty for the default: 7 for a source and 8 for a sink. `close_timeout` is in seconds.
    """

    group_id: str
    stream_id: str
    hosts: tuple[tuple[str, int], ...]
    ids: tuple[int, ...]
    changelog_ids: tuple[tuple[RowKind, int], ...]
    close_timeout: float


class S3Option(NamedTuple):
    """The options of the `s3` connector for dirty records. Those that were not given are empty."""

    endpoint: str
    region: str
    bucket: str
    key: str
    access_key_id: str
    secret_key: str
    batch_size: int
    batch_bytes: int
    batch_seconds: float
    retries: int
    line_delimiter: str
    has_format: bool

    def __repr__(self) -> str:
        """Leave the credentials out."""
        return f"S3Option(bucket={self.bucket!r}, key={self.key!r}, region={self.region!r})"


class DirtyOption(NamedTuple):
    """The `dirty.*` options.

    `connector` is `log`, `file`, `s3`, or empty where the program gives its own sink.
    """

    ignore: bool
    side_output: bool
    connector: str
    format: str
    ignore_errors: bool
    labels: tuple[tuple[str, str], ...]
    tag: str
    identifier: str
    delimiter: str
    path: str
    s3: S3Option | None = None


@dataclass(frozen=True, repr=False)
class MetricOption:
    """Checked options. Make one with `from_options` or `parse`, where the job is built.

    option = MetricOption.from_options({"inlong.metric.labels": "groupId=g&streamId=s"})

    `audit`, `dirty` and `reconcile` are None where none of their keys is set.
    """

    label_pairs: tuple[tuple[str, str], ...]
    registered_metric: RegisteredMetric = RegisteredMetric.ALL
    audit: AuditOption | None = None
    dirty: DirtyOption | None = None
    reconcile: bool | None = None
    bounded: bool = False

    def __repr__(self) -> str:
        return (
            f"MetricOption({dict(self.labels)}, {self.registered_metric.name}, "
            f"audit={self.audit}, dirty={self.dirty})"
        )

    @property
    def labels(self) -> Mapping[str, str]:
        """The labels, in the order given."""
        return MappingProxyType(dict(self.label_pairs))

    @property
    def skips_dirty(self) -> bool:
        """Whether `dirty.ignore` is set."""
        return self.dirty is not None and self.dirty.ignore

    @classmethod
    def parse(
        cls, labels: str | None, registered_metric: RegisteredMetric | str = RegisteredMetric.ALL
    ) -> "MetricOption | None":
        """Read `groupId=g&streamId=s&nodeId=n`. With no labels, return None: metrics are off."""
        return cls.from_options({LABELS_KEY: labels}, registered_metric=registered_metric)

    @classmethod
    def from_options(
        cls,
        options: Mapping[str, Any] | None,
        registered_metric: RegisteredMetric | str = RegisteredMetric.ALL,
    ) -> "MetricOption | None":
        """Read a connector's options. Return None if they ask for no metrics, audit or dirty data.

        Unrelated keys are ignored. A bad value or a misspelt key raises MetricConfigError.
        """
        if options is None:
            return None
        if not isinstance(options, Mapping):
            raise bad_option("options", type(options), f"a mapping with the key {LABELS_KEY}")
        _refuse_near_misses(options)
        mode = _mode(registered_metric)
        labels = _parse_labels(settings.text(options, LABELS_KEY), LABELS_KEY)
        audit = _read_audit(options, labels)
        dirty = _read_dirty(options)
        choice = settings.choice(options, RECONCILE_KEY, ("true", "false"), "")
        reconcile = choice == "true" if choice else None
        bounded = settings.flag(options, BOUNDED_KEY, False)
        if not labels and dirty is None:
            return None
        return cls(tuple(labels.items()), mode, audit, dirty, reconcile, bounded)


def is_ours(key: str) -> bool:
    return key in KEYS or key.startswith(_UNUSED_KEYS)


def _mode(mode: RegisteredMetric | str) -> RegisteredMetric:
    try:
        return RegisteredMetric(mode.strip().upper() if isinstance(mode, str) else mode)
    except ValueError:
        raise bad_option("registered_metric", mode, "ALL, NORMAL or DIRTY") from None


def _refuse_near_misses(options: Mapping[str, Any]) -> None:
    for key in options:
        if not isinstance(key, str) or is_ours(key):
            continue
        if key in _OLD_KEYS:
            raise MetricConfigError(
                f"{key!r} is an option of InLong 1.2. Use {_OLD_KEYS[key]!r} instead"
                + (f", with {_LABELS_FORM}" if key == "inlong.metric" else "")
            )
        ours = key.startswith(SIDE_OUTPUT)
        if meant := settings.nearest(key, KEYS, 0.0 if ours else 0.88):
            raise MetricConfigError(f"{key!r} is not an option; did you mean {meant!r}?")


def _read_audit(options: Mapping[str, Any], labels: Mapping[str, str]) -> AuditOption | None:
    """Return None without hosts. The other keys are checked even then."""
    hosts = dict.fromkeys(map(_host, _split(settings.text(options, HOSTS_KEY))))
    ids = dict.fromkeys(
        _audit_id(part, IDS_KEY) for part in _split(settings.text(options, IDS_KEY))
    )
    changelog_ids = _changelog_ids(settings.text(options, CHANGELOG_KEY))
    timeout = settings.duration(options, CLOSE_TIMEOUT_KEY) or _CLOSE_SECONDS
    if not hosts:
        return None
    for key in ("groupId", "streamId"):
        if key not in labels or len(labels[key]) > _LONGEST_ID:
            raise MetricConfigError(
                f"{HOSTS_KEY}: audit needs a {key} of at most {_LONGEST_ID} characters in "
                "inlong.metric.labels, as in groupId=shop&streamId=orders"
            )
    return AuditOption(
        labels["groupId"], labels["streamId"], tuple(hosts), tuple(ids), changelog_ids, timeout
    )


def _split(text: str) -> list[str]:
    return [part.strip() for part in re.split("[&,]", text) if part.strip()]


def _host(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+))\s*:\s*([0-9]{1,5})", text)
    if not found or not 0 < int(found[3]) < 65536:
        raise bad_option(
            HOSTS_KEY,
            text.rpartition("@")[2],
            "host:port pairs joined by '&' or ',', such as audit1:10081&audit2:10081",
        )
    return found[1] or found[2], int(found[3])


def _audit_id(text: str, key: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,10}", text) or not -(2**31) <= int(text) < 2**31:
        raise bad_option(key, text, "an audit id, a 32-bit whole number such as 7")
    return int(text)


def _changelog_ids(text: str) -> tuple[tuple[RowKind, int], ...]:
    example = "each row kind at most once, as in INSERT=1073841825&DELETE=1073841826"
    ids: dict[RowKind, int] = {}
    for name, value in _parse_pairs(text.replace(",", "&"), CHANGELOG_KEY, example):
        kind = RowKind.__members__.get(name.upper())
        if kind is None or kind in ids:
            raise bad_option(CHANGELOG_KEY, name, example)
        ids[kind] = _audit_id(value, CHANGELOG_KEY)
    return tuple(ids.items())


def _read_dirty(options: Mapping[str, Any]) -> DirtyOption | None:
    """Return None if no dirty-data key is set."""
    if all(options.get(key) is None for key in _DIRTY_KEYS):
        return None
    ignore = settings.flag(options, "dirty.ignore", False)
    enabled = settings.flag(options, SIDE_OUTPUT + "enable", False)
    settings.flag(options, SIDE_OUTPUT + "log.enable", True)
    connector = ""
    if enabled:
        connector = settings.choice(options, SIDE_OUTPUT + "connector", ("log", "file", "s3"), "")
    path = settings.text(options, SIDE_OUTPUT + "file.path").strip()
    if connector == "file" and not path:
        raise bad_option(SIDE_OUTPUT + "file.path", path, "a file's path for the file connector")
    delimiter = settings.text(options, SIDE_OUTPUT + "field-delimiter", "|")
    if not delimiter or any(c.isalnum() or c in "\\\r\n" for c in delimiter):
        raise bad_option(SIDE_OUTPUT + "field-delimiter", delimiter, "punctuation or a tab")
    labels_key = SIDE_OUTPUT + "labels"
    labels = _parse_pairs(settings.text(options, labels_key), labels_key, "key=value&key=value")
    return DirtyOption(
        ignore=ignore,
        side_output=enabled,
        connector=connector,
        format=settings.choice(options, SIDE_OUTPUT + "format", ("csv", "json"), "csv"),
        ignore_errors=settings.flag(options, SIDE_OUTPUT + "ignore-errors", True),
        labels=tuple(dict(labels).items()),
        tag=settings.text(options, SIDE_OUTPUT + "log-tag", "DirtyData"),
        identifier=settings.text(options, "dirty.identifier"),
        delimiter=delimiter,
        path=path,
        s3=_read_s3(options) if connector == "s3" else None,
    )


def _read_s3(options: Mapping[str, Any]) -> S3Option:
    def text(key: str, default: str = "") -> str:
        return settings.text(options, SIDE_OUTPUT + key).strip() or default

    def whole(key: str, default: int, least: int) -> int:
        given = text(key, str(default))
        if not re.fullmatch("[0-9]{1,18}", given) or int(given) < least:
            raise bad_option(SIDE_OUTPUT + key, given, f"a whole number of {least} or more")
        return int(given)

    if not re.fullmatch(r"[\w.-]{3,255}", bucket := text("s3.bucket")):
        raise bad_option(SIDE_OUTPUT + "s3.bucket", bucket, "a bucket's name, with no s3:// or /")
    endpoint = text("s3.endpoint")
    if endpoint and not re.fullmatch(r"(?i)(https?://)?[\w.:\[\]-]+(/[^\s@]*)?", endpoint):
        shown = endpoint.rpartition("@")[2]
        raise bad_option(SIDE_OUTPUT + "s3.endpoint", shown, "a host, or an http or https URL")
    access_key_id, secret_key = text("s3.access-key-id"), text("s3.secret-key-id")
    if bool(access_key_id) != bool(secret_key):
        raise MetricConfigError(
            f"{SIDE_OUTPUT}s3.access-key-id and s3.secret-key-id: give both, or neither to use "
            "boto3's own credentials"
        )
    line_delimiter = settings.text(options, SIDE_OUTPUT + "line-delimiter", "\n")
    line_delimiter = line_delimiter.replace("\\n", "\n").replace("\\r", "\r")  # SQL has no escapes.
    if line_delimiter.isprintable():
        expected = "a line break or another control character, which no record can hold"
        raise bad_option(SIDE_OUTPUT + "line-delimiter", line_delimiter, expected)
    return S3Option(
        endpoint=endpoint if "://" in endpoint or not endpoint else f"https://{endpoint}",
        region=text("s3.region"),
        bucket=bucket,
        key=text("s3.key").strip("/"),
        access_key_id=access_key_id,
        secret_key=secret_key,
        batch_size=whole("batch.size", 100, 1),
        batch_bytes=whole("batch.bytes", 10_240, 1),
        batch_seconds=settings.duration(options, SIDE_OUTPUT + "batch.interval") or 60.0,
        retries=whole("retries", 3, 0),
        line_delimiter=line_delimiter,
        has_format=bool(text("format")),
    )


def _parse_pairs(text: str, option: str, example: str = _LABELS_FORM) -> list[tuple[str, str]]:
    """Split pairs, dropping empty segments and the spaces around keys and values."""
    if len(text) > _MAX_PAIRS_LENGTH:
        raise bad_option(option, text, f"at most {_MAX_PAIRS_LENGTH} characters")
    pairs = []
    for segment in filter(None, map(str.strip, text.split("&"))):
        key, equals, value = segment.partition("=")
        if not equals or not key.strip():
            raise bad_option(option, segment, example)
        pairs.append((key.strip(), value.strip()))
    if len(pairs) > _MAX_PAIRS:
        raise bad_option(option, text, f"at most {_MAX_PAIRS} pairs")
    return pairs


def _parse_labels(text: str, option: str) -> dict[str, str]:
    labels = {_NODE_KEYS.get(key.lower(), key): value for key, value in _parse_pairs(text, option)}
    if wrong := re.search(_BEHIND_WRONG_SEPARATOR, text):
        raise bad_option(option, text[wrong.start() :], _LABELS_FORM)
    for key in labels:
        if key.lstrip("'\"").lower() in _NODE_KEYS and key not in _NODE_KEYS.values():
            raise bad_option(option, key, f"no quotes around {_LABELS_FORM}")
    return labels
