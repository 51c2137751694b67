"""What a source or sink saves in a checkpoint."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .._core.reading import Path
from . import catalog
from .audit.ledger import AuditPacket, AuditRow

T = TypeVar("T")

VERSION = 1
MAX_JSON_LENGTH = 128 * 2**20


@dataclass(frozen=True)
class MetricState:
    """Totals and undelivered audit counts. Save it with each checkpoint, and pass it back.

    text = source.state().to_json()
    source = SourceExactlyMetric(option, registry, MetricState.from_json(text))

    `totals` has the counters by name, for each group's path below the source or sink; `()` is its
    own. `phases` tells when each CDC read phase began, in epoch ms. `restarts` counts the restores
    so far, and `audit` holds what no proxy has acknowledged. `shared_in` names the shared
    registry that has these counts, if any.
    """

    totals: Mapping[Path, Mapping[str, int]] = field(default_factory=dict)
    phases: Mapping[str, int] = field(default_factory=dict)
    restarts: int = 0
    audit: tuple[AuditPacket, ...] = field(default=(), repr=False)
    shared_in: str = field(default="", repr=False)

    def to_json(self) -> str:
        """Return one line of JSON, which every later release can read."""
        document = {
            "version": VERSION,
            "totals": [[path, dict(counts)] for path, counts in self.totals.items()],
            "phases": dict(self.phases),
            "restarts": self.restarts,
            "audit": self.audit,
            **({"sharedIn": self.shared_in} if self.shared_in else {}),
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
                    _typed(document.get("sharedIn", ""), str),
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
        """Share the states of old subtasks, in order, among new ones.

        Totals are conserved. Every subtask takes part in every checkpoint, so each new one gets
        the whole count of those.
        """
        if not isinstance(parallelism, int) or parallelism < 1:
            raise ValueError(f"parallelism must be 1 or more, got {parallelism!r}")
        share = max(1, len(states) // parallelism)
        starts = [subtask * share for subtask in range(parallelism)]
        ends = [*starts[1:], len(states)]
        common = None if len(states) == parallelism else common_part(merged(states))
        return [
            merged([*states[start:end], common]) for start, end in zip(starts, ends, strict=True)
        ]


class Draft:
    """A state that the parts of a node are filling in."""

    def __init__(self) -> None:
        self.totals: dict[Path, dict[str, int]] = {}
        self.phases: dict[str, int] = {}
        self.restarts = 0
        self.audit: tuple[AuditPacket, ...] = ()
        self.shared_in = ""


def merged(states: Iterable[MetricState | None]) -> MetricState | None:
    """Return the state of one subtask that takes over from several."""
    present = [state for state in states if state is not None]
    if len(present) < 2:
        return present[0] if present else None
    totals: dict[Path, dict[str, int]] = {}
    phases: dict[str, int] = {}
    for state in present:
        for path, counts in state.totals.items():
            so_far = totals.setdefault(path, {})
            for name, count in counts.items():
                merge = max if _is_common(path, name) else sum
                so_far[name] = merge([so_far.get(name, 0), count])
        for phase, began in state.phases.items():
            phases[phase] = min(began, phases.get(phase, began))
    packets = [packet for state in present for packet in state.audit]
    return MetricState(
        totals,
        phases,
        max(state.restarts for state in present),
        tuple(sorted(packets, key=lambda packet: packet.sealed_at)),
        max(state.shared_in for state in present),
    )


def common_part(state: MetricState | None) -> MetricState | None:
    """Return what holds for the whole job, and so can be merged any number of times."""
    if state is None:
        return None
    counts = {name: n for name, n in state.totals.get((), {}).items() if _is_common((), name)}
    common = MetricState({(): counts} if counts else {}, state.phases, state.restarts)
    return None if common == MetricState() else common


def _is_common(path: Path, name: str) -> bool:
    return not path and catalog.merge_of(name) is max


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


def _packet(
    packet_id: Any, sealed_at: Any, ip: Any, group: Any, stream: Any, rows: Any
) -> AuditPacket:
    return AuditPacket(
        _count(packet_id),
        _count(sealed_at),
        _typed(ip, str),
        _typed(group, str),
        _typed(stream, str),
        tuple(
            AuditRow(
                _count(minute), _typed(key, int), _count(records), _count(size), _typed(delay, int)
            )
            for minute, key, records, size, delay in rows
        ),
    )
