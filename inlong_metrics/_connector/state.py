"""What a source or sink saves in a checkpoint."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import attrs

from .._core.samples import Path
from .audit.packets import Packet, Row

T = TypeVar("T")

VERSION = 1
MAX_JSON_LENGTH = 128 * 2**20


@attrs.frozen
class MetricState:
    """Totals and undelivered audit counts. Save it with each checkpoint, and pass it back.

    text = source.state().to_json()
    source = SourceExactlyMetric(option, registry, MetricState.from_json(text))
    """

    totals: Mapping[Path, Mapping[str, int]] = attrs.Factory(dict)
    """Counters by name, for each group's path below the source or sink; `()` is its own."""
    phases: Mapping[str, int] = attrs.Factory(dict)
    """When each CDC read phase began, in epoch ms."""
    restarts: int = 0
    audit: tuple[Packet, ...] = attrs.field(default=(), repr=False)

    def to_json(self) -> str:
        document = {
            "version": VERSION,
            "totals": [[path, dict(counts)] for path, counts in self.totals.items()],
            "phases": dict(self.phases),
            "restarts": self.restarts,
            "audit": self.audit,
        }
        return json.dumps(document, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes) -> "MetricState":
        """Read what `to_json` wrote. Anything else raises ValueError."""
        if len(text) > MAX_JSON_LENGTH:
            raise ValueError(f"metric state is over the limit of {MAX_JSON_LENGTH} characters")
        try:
            document = _typed(json.loads(text), dict)
            version = document["version"]
            if version == VERSION:
                return cls(
                    {_path(path): _counts(counts) for path, counts in document["totals"]},
                    _counts(document["phases"]),
                    _count(document["restarts"]),
                    tuple(_packet(*packet) for packet in document["audit"]),
                )
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"this is not metric state, or it is damaged: {cause}") from None
        raise ValueError(
            f"metric state has version {version!r}, and this release reads up to {VERSION}; "
            "upgrade inlong-metrics"
        )

    @classmethod
    def redistribute(
        cls, states: Sequence["MetricState | None"], parallelism: int
    ) -> list["MetricState | None"]:
        """Share the states of old subtasks, in order, among new ones. Totals are conserved."""
        if not isinstance(parallelism, int) or parallelism < 1:
            raise ValueError(f"parallelism must be 1 or more, got {parallelism!r}")
        share = max(1, len(states) // parallelism)
        starts = [subtask * share for subtask in range(parallelism)]
        ends = [*starts[1:], len(states)]
        return [cls._merge(states[start:end]) for start, end in zip(starts, ends, strict=True)]

    @classmethod
    def _merge(cls, states: Sequence["MetricState | None"]) -> "MetricState | None":
        present = [state for state in states if state is not None]
        if len(present) < 2:
            return present[0] if present else None
        totals: dict[Path, Counter[str]] = {}
        phases: dict[str, int] = {}
        for state in present:
            for path, counts in state.totals.items():
                totals.setdefault(path, Counter()).update(counts)
            for phase, began in state.phases.items():
                phases[phase] = min(began, phases.get(phase, began))
        packets = [packet for state in present for packet in state.audit]
        return cls(
            {path: dict(counts) for path, counts in totals.items()},
            phases,
            max(state.restarts for state in present),
            tuple(sorted(packets, key=lambda packet: packet.sealed_at)),
        )


def _typed(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise TypeError(f"found {type(value).__name__} in place of {kind.__name__}")
    return value


def _count(value: Any) -> int:
    if _typed(value, int) < 0:
        raise ValueError(f"a count of {value}")
    return int(value)


def _name(value: Any) -> str:
    if not _typed(value, str):
        raise ValueError("an empty name")
    return str(value)


def _counts(counts: Any) -> dict[str, int]:
    return {_name(name): _count(count) for name, count in _typed(counts, dict).items()}


def _path(path: Any) -> Path:
    return tuple((_name(key), None if value is None else _typed(value, str)) for key, value in path)


def _packet(packet_id: Any, sealed_at: Any, ip: Any, group: Any, stream: Any, rows: Any) -> Packet:
    return Packet(
        _count(packet_id),
        _count(sealed_at),
        _typed(ip, str),
        _typed(group, str),
        _typed(stream, str),
        tuple(
            Row(_count(minute), _typed(key, int), _count(records), _count(size), _typed(delay, int))
            for minute, key, records, size, delay in rows
        ),
    )
