"""A source's or sink's options, read from InLong's keys."""

from collections.abc import Mapping
from enum import Enum
from types import MappingProxyType
from typing import Any

import attrs

from .._core import settings
from .._core.errors import MetricConfigError, bad_option
from .audit import options as audit_options
from .audit.options import AuditOption
from .dirty import options as dirty_options
from .dirty.options import DirtyOption
from .labels import parse_labels

LABELS_KEY = "inlong.metric.labels"
_KNOWN_KEYS = frozenset([LABELS_KEY, *audit_options.KEYS, *dirty_options.KEYS])


class RegisteredMetric(Enum):
    """Which of a sink's metrics are registered. Sources register all in every mode."""

    ALL = "ALL"
    NORMAL = "NORMAL"
    DIRTY = "DIRTY"


@attrs.frozen(repr=False)
class MetricOption:
    """Checked options. Make one with `from_options` or `parse`, where the job is built.

    option = MetricOption.from_options({"inlong.metric.labels": "groupId=g&streamId=s"})
    """

    label_pairs: tuple[tuple[str, str], ...]
    registered_metric: RegisteredMetric = RegisteredMetric.ALL
    audit: AuditOption | None = None
    dirty: DirtyOption | None = None

    def __repr__(self) -> str:
        return (
            f"MetricOption({dict(self.labels)}, {self.registered_metric.name}, "
            f"audit={self.audit}, dirty={self.dirty})"
        )

    @property
    def labels(self) -> Mapping[str, str]:
        """The labels, in the order given."""
        return MappingProxyType(dict(self.label_pairs))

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
        labels = parse_labels(settings.text(options, LABELS_KEY), LABELS_KEY)
        audit = audit_options.read(options, labels)
        dirty = dirty_options.read(options)
        if not labels and dirty is None:
            return None
        return cls(tuple(labels.items()), mode, audit, dirty)


def _mode(mode: RegisteredMetric | str) -> RegisteredMetric:
    try:
        return RegisteredMetric(mode.strip().upper() if isinstance(mode, str) else mode)
    except ValueError:
        raise bad_option("registered_metric", mode, "ALL, NORMAL or DIRTY") from None


def _refuse_near_misses(options: Mapping[str, Any]) -> None:
    for key in options:
        if not isinstance(key, str) or key in _KNOWN_KEYS or dirty_options.is_unused(key):
            continue
        ours = key.startswith(dirty_options.SIDE_OUTPUT)
        if meant := settings.nearest(key, _KNOWN_KEYS, 0.0 if ours else 0.88):
            raise MetricConfigError(f"{key!r} is not an option; did you mean {meant!r}?")
