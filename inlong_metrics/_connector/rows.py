"""The kinds of row in a change log."""

from enum import Enum


class RowKind(Enum):
    """Flink's row kinds. The value is the short form, as in `+I[1, a]`."""

    INSERT = "+I"
    UPDATE_BEFORE = "-U"
    UPDATE_AFTER = "+U"
    DELETE = "-D"

    __hash__ = object.__hash__  # Enum's own runs Python code on every dictionary lookup.


def kind_of(record: object) -> RowKind | None:
    """Return the kind of a PyFlink Row, or None for anything else."""
    read = getattr(record, "get_row_kind", None)
    return RowKind[read().name] if read else None
