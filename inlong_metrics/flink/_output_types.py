"""Finds a result that does not fit its stage's `output_type`, while it can still be skipped.

PyFlink encodes results after the function has returned, and a failure there ends the job.
"""

from collections.abc import Callable, Iterator
from typing import Any

from pyflink.common import Types
from pyflink.common.typeinfo import PickledBytesTypeInfo
from pyflink.fn_execution.coders import from_type_info

from .._connector.hooks.signatures import shape_of


def checkable(output_type: Any) -> Any:
    """Return PyFlink's coder for a type, or None if there is nothing to check."""
    if output_type is None or isinstance(output_type, PickledBytesTypeInfo):
        return None
    try:
        return from_type_info(Types.ROW(output_type) if type(output_type) is list else output_type)
    except ValueError:  # Only Java has this type.
        return None


def with_checked_results(fn: Callable[[Any], Any], coder: Any) -> Callable[[Any], Any]:
    encode = coder.get_impl().encode

    def checked(result: Any) -> Any:
        try:
            encode(result)
        except Exception as error:
            raise TypeError(f"the result does not fit output_type: {error}") from error
        return result

    def many(record: Any) -> Iterator[Any]:
        yield from map(checked, fn(record))

    return many if shape_of(fn).generator else lambda record: checked(fn(record))
