"""InLong's `key=value&key=value` form, as people type it."""

import re

from .._core.errors import bad_option

MAX_LABELS = 32
MAX_LENGTH = 4096
EXAMPLE = "key=value pairs joined by '&', such as groupId=shop&streamId=orders&nodeId=in"

_NODE_KEYS = {key.lower(): key for key in ("groupId", "streamId", "nodeId")}
_BEHIND_WRONG_SEPARATOR = r"(?i)(?:&amp;|[,;，；＆]|[^&\s]\s)\s*(?:group|stream|node)id\s*="


def parse_pairs(text: str, option: str, example: str = EXAMPLE) -> list[tuple[str, str]]:
    """Split pairs, dropping empty segments and the spaces around keys and values."""
    if len(text) > MAX_LENGTH:
        raise bad_option(option, text, f"at most {MAX_LENGTH} characters")
    pairs = []
    for segment in filter(None, map(str.strip, text.split("&"))):
        key, equals, value = segment.partition("=")
        if not equals or not key.strip():
            raise bad_option(option, segment, example)
        pairs.append((key.strip(), value.strip()))
    if len(pairs) > MAX_LABELS:
        raise bad_option(option, text, f"at most {MAX_LABELS} pairs")
    return pairs


def parse_labels(text: str, option: str) -> dict[str, str]:
    labels = {_NODE_KEYS.get(key.lower(), key): value for key, value in parse_pairs(text, option)}
    if wrong := re.search(_BEHIND_WRONG_SEPARATOR, text):
        raise bad_option(option, text[wrong.start() :], EXAMPLE)
    for key in labels:
        if key.lstrip("'\"").lower() in _NODE_KEYS and key not in _NODE_KEYS.values():
            raise bad_option(option, key, f"no quotes around {EXAMPLE}")
    return labels
