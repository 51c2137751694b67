"""The tables or topics of a source or sink, each with counts of its own."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from ..._core.reading import Path
from ..._core.series import Member
from .. import catalog
from ..catalog import Role
from ..state import MetricState
from .metrics import Metrics, Part

TableT = TypeVar("TableT")

_TABLE_KEYS = (("database", "table"), ("database", "schema", "table"))
_MAX_UNREPORTED_KEYS = 100_000


def table_path(database: str | None, table: str | None, schema: str | None) -> Path:
    """Return the labels of a table, or none if it has no name."""
    if _blank(database) or _blank(table):
        return ()
    middle = () if _blank(schema) else (("schema", schema),)
    return (("database", database), *middle, ("table", table))


def topic_path(topic: str | None) -> Path:
    return () if _blank(topic) else (("topic", topic),)


class Tables(Part, Generic[TableT]):
    """Makes each table once, and keeps it in `by_key` under the arguments that named it.

    Tables with no name, or past the registry's cap, share one object that nothing reports.
    """

    tick_seconds = 1

    def __init__(self, metrics: Metrics, role: Role, make: Callable[[Metrics], TableT]) -> None:
        self.by_key: dict[Hashable, TableT] = {}
        self._metrics = metrics
        self._role = role
        self._make = make
        self._unreported: TableT | None = None
        self._unreported_keys: list[Hashable] = []

    @property
    def unreported(self) -> TableT:
        if self._unreported is None:
            self._unreported = self._make(Metrics(self._metrics.branch.tree.nowhere()))
        return self._unreported

    def open(self, path: Path, key: Hashable) -> TableT:
        entry = self._entry(path)
        if entry is None:
            if len(self._unreported_keys) < _MAX_UNREPORTED_KEYS:
                self.by_key[key] = self.unreported
                self._unreported_keys.append(key)
            return self.unreported
        self.by_key[key] = entry.table
        entry.keys += (key,)
        if entry.closed:  # Another thread closed it meanwhile.
            self.by_key.pop(key, None)
        return entry.table

    def forget(self, keys: tuple[Hashable, ...]) -> None:
        for key in keys:
            self.by_key.pop(key, None)

    def tick(self) -> None:
        """Once the registry has room again, let the tables that it refused try again."""
        if self._unreported_keys and not self._metrics.branch.tree.full:
            keys, self._unreported_keys = self._unreported_keys, []
            self.forget(tuple(keys))

    def restore(self, state: MetricState) -> None:
        """Open each saved table, so that it has all its series before its next record."""
        own = (self._role.records.name, self._role.size.name, catalog.DIRTY_RECORDS.name)
        for path, counts in state.totals.items():
            keys = tuple(key if value else None for key, value in path)
            is_topic = keys == ("topic",) and self._role is catalog.SINK
            if (is_topic or keys in _TABLE_KEYS) and not counts.keys().isdisjoint(own):
                self._entry(path)

    def _entry(self, path: Path) -> "_Entry[TableT] | None":
        metrics = self._metrics.below(path)
        if not path or metrics.branch.closed:
            return None
        return metrics.attach(_Entry(self, self._make(metrics)))


class _Entry(Member, Generic[TableT]):
    """Takes a table out of `by_key` when its group closes, whoever closes that."""

    __slots__ = ("table", "keys", "closed", "_tables")

    def __init__(self, tables: Tables[TableT], table: TableT) -> None:
        self.table = table
        self.keys: tuple[Hashable, ...] = ()
        self.closed = False
        self._tables = tables

    def group_closed(self) -> None:
        self.closed = True
        self._tables.forget(self.keys)


def _blank(name: Any) -> bool:
    if name is not None and not isinstance(name, str):
        raise TypeError(f"a table's or topic's name must be text, not {type(name).__name__}")
    return not (name and name.strip())
