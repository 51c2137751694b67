"""The tables or topics of a source or sink, each with counts of its own."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from .._core.group import MetricGroup, Status
from .._core.samples import Path
from .publisher import Publisher

_TABLE_KEYS = (("database", "table"), ("database", "schema", "table"))


def table_path(database: str | None, table: str | None, schema: str | None) -> Path:
    """Return the labels of a table, or none if it has no name."""
    if _blank(database) or _blank(table):
        return ()
    middle = () if _blank(schema) else (("schema", schema),)
    return (("database", database), *middle, ("table", table))


def topic_path(topic: str | None) -> Path:
    return () if _blank(topic) else (("topic", topic),)


def is_table(path: Path) -> bool:
    return tuple(key if value else None for key, value in path) in _TABLE_KEYS


def is_topic(path: Path) -> bool:
    return len(path) == 1 and path[0][0] == "topic" and bool(path[0][1])


def _blank(name: Any) -> bool:
    if name is not None and not isinstance(name, str):
        raise TypeError(f"a table's or topic's name must be text, not {type(name).__name__}")
    return not (name and name.strip())


class Part:
    """A table or topic. What is counted here is counted for its source or sink too."""

    __slots__ = ("group", "_parts", "_keys", "_records", "_bytes")

    def __init__(self, parts: "Parts[Any]", publish: Publisher, way: str) -> None:
        self.group = publish.group
        self._parts = parts
        self._keys: tuple[Hashable, ...] = ()
        self._records = publish.rated(publish.counter(f"numRecords{way}"))._cell
        self._bytes = publish.rated(publish.counter(f"numBytes{way}"))._cell

    def close(self) -> None:
        """Remove the series of a table that is gone. The source's or sink's totals stay."""
        self._parts.close(self)


PartT = TypeVar("PartT", bound=Part)


class Parts(Generic[PartT]):
    """Finds parts by the arguments that name them.

    Parts with no name, or past the registry's cap, share one object that nothing reports.
    """

    def __init__(self, node: MetricGroup, make: Callable[["Parts[PartT]", Publisher], PartT]):
        self.by_key: dict[Hashable, PartT] = {}
        self.by_group: dict[MetricGroup, PartT] = {}
        self._node = node
        self._make = make
        self._unreported: PartT | None = None

    def open(self, path: Path, key: Hashable = None) -> PartT:
        if not path and self._unreported is not None:
            return self._unreported
        node = self._node
        with node._registry._lock:
            group = node._descend(path) if path else None
            if group is None or group.closed:
                if self._unreported is None:
                    nowhere = MetricGroup(node._registry, status=Status.CLOSED)
                    self._unreported = self._make(self, Publisher(nowhere))
                return self._unreported
            part = self.by_group.get(group)
            if part is None:
                part = self.by_group[group] = self._make(self, Publisher(group))
            if key is not None:
                self.by_key[key] = part
                part._keys += (key,)
            return part

    def close(self, part: PartT) -> None:
        with self._node._registry._lock:
            if self.by_group.pop(part.group, None) is not None:
                for key in part._keys:
                    self.by_key.pop(key, None)
        part.group.close()
