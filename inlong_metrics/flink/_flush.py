"""A function's own `snapshot_state`: what it has to be, and what it may not touch."""

import gc
import inspect
from collections.abc import Iterator, Sized
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from pyflink.datastream import RuntimeContext
from pyflink.datastream.state import State

from .._connector.base import ExactlyMetric
from .._connector.hooks.signatures import shape_of
from .._core.messages import logger

_WOULD_NOT_RUN = (
    "snapshot_state must be a plain method. As a generator or a coroutine it would never run, and "
    "it cannot emit records."
)
_MAX_SEARCHED = 2000


def has_flush(function: Any) -> bool:
    """Tell whether a function has `snapshot_state`. Refuse one that would never run."""
    name = type(function).__name__
    for method in ("initialize_state", "notify_checkpoint_complete", "notify_checkpoint_aborted"):
        if hasattr(function, method):
            logger.warning(
                "Nothing calls %s.%s: of Java's checkpoint methods, a Python function gets only "
                "snapshot_state.",
                name,
                method,
            )
    if (flush := getattr(function, "snapshot_state", None)) is None:
        return False
    shape = shape_of(flush)
    if shape.generator or shape.asynchronous:
        raise TypeError(f"{name}.{_WOULD_NOT_RUN}")
    return True


def run_flush(function: Any, checkpoint_id: int) -> None:
    """Keyed state would answer for whichever key came last, so it is made to refuse meanwhile."""
    closed = [(vars(holder), name) for holder, name in _keyed_methods(function)]
    for attributes, name in closed:
        attributes[name] = _refuse
    try:
        result = function.snapshot_state(checkpoint_id)
    finally:
        for attributes, name in closed:
            del attributes[name]
    # Behind a plain decorator, this could not be seen beforehand.
    if inspect.isgenerator(result) or inspect.isasyncgen(result) or inspect.iscoroutine(result):
        raise TypeError(f"{type(function).__name__}.{_WOULD_NOT_RUN}")


def _refuse(*_: object, **__: object) -> NoReturn:
    raise RuntimeError(
        "snapshot_state cannot use keyed state, because it runs for no key. Keep what it is to "
        "write in an attribute of the function, or write it from a timer."
    )


def _keyed_methods(function: Any) -> Iterator[tuple[Any, str]]:
    """Search what the function holds, nearest first, and leave out its buffers."""
    found, seen = [function], {id(function)}
    for held in found:
        kind = type(held)
        if issubclass(kind, State | RuntimeContext):
            suffix = "" if issubclass(kind, State) else "_state"
            names = [name for name in dir(kind) if name[0] != "_" and name.endswith(suffix)]
            yield from ((held, name) for name in names if name not in vars(held))
        elif len(found) < _MAX_SEARCHED and not _is_dead_end(held):
            for inner in gc.get_referents(held):
                if id(inner) not in seen:
                    seen.add(id(inner))
                    found.append(inner)


def _is_dead_end(held: Any) -> bool:
    if issubclass(type(held), type | ModuleType | FunctionType | ExactlyMetric):
        return True
    return type(held).__module__ in ("builtins", "collections") and (
        isinstance(held, Sized) and len(held) > _MAX_SEARCHED // 10
    )
