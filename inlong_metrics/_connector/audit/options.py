"""InLong's audit keys."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._core import settings
from ..._core.durations import to_seconds
from ..._core.errors import MetricConfigError, bad_option
from ..labels import parse_pairs
from ..rows import RowKind

HOSTS_KEY = "metrics.audit.proxy.hosts"
IDS_KEY = "metrics.audit.key"
CHANGELOG_KEY = "metrics.changelog.audit.key"
CLOSE_TIMEOUT_KEY = "metrics.audit.close.timeout"
KEYS = (HOSTS_KEY, IDS_KEY, CHANGELOG_KEY, CLOSE_TIMEOUT_KEY)

_LONGEST_ID = 255  # InLong's store drops rows with longer strings, after the proxy said SUCCESS.


class AuditOption(NamedTuple):
    group_id: str
    stream_id: str
    hosts: tuple[tuple[str, int], ...]
    ids: tuple[int, ...]
    """Empty for the default: 7 for a source and 8 for a sink."""
    changelog_ids: tuple[tuple[RowKind, int], ...]
    close_timeout: float


def read(options: Mapping[str, Any], labels: Mapping[str, str]) -> AuditOption | None:
    """Return None without hosts. The other keys are checked even then."""
    hosts = dict.fromkeys(map(_host, _split(settings.text(options, HOSTS_KEY))))
    ids = dict.fromkeys(_id(part, IDS_KEY) for part in _split(settings.text(options, IDS_KEY)))
    changelog_ids = _changelog_ids(settings.text(options, CHANGELOG_KEY))
    timeout = to_seconds(options.get(CLOSE_TIMEOUT_KEY, 10), CLOSE_TIMEOUT_KEY)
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


def _id(text: str, key: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,10}", text) or not -(2**31) <= int(text) < 2**31:
        raise bad_option(key, text, "an audit id, a 32-bit whole number such as 7")
    return int(text)


def _changelog_ids(text: str) -> tuple[tuple[RowKind, int], ...]:
    example = "each row kind at most once, as in INSERT=1&DELETE=2&UPDATE_BEFORE=3&UPDATE_AFTER=4"
    ids: dict[RowKind, int] = {}
    for name, value in parse_pairs(text.replace(",", "&"), CHANGELOG_KEY, example):
        kind = RowKind.__members__.get(name.upper())
        if kind is None or kind in ids:
            raise bad_option(CHANGELOG_KEY, name, example)
        ids[kind] = _id(value, CHANGELOG_KEY)
    return tuple(ids.items())
