"""Looks at a hook once, to choose the wrapper that forwards its arguments most cheaply."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any, NamedTuple

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_BY_POSITION = (*_POSITIONAL, Parameter.VAR_POSITIONAL)


class Shape(NamedTuple):
    asynchronous: bool
    generator: bool
    record_index: int
    """Where the record is among the arguments: 1 after `self`, and otherwise 0."""
    record_name: str
    required: tuple[Parameter, ...]
    """The positional parameters with no default, if those are certain and include the record."""
    exact: bool
    """Whether every call has just the `required` arguments."""
    more_positional: bool


def shape_of(fn: Any) -> Shape:
    if isinstance(fn, staticmethod | classmethod):
        fn = fn.__func__
    # A decorator tells where the record is through __wrapped__, but may take other arguments.
    shown, real = _parameters(fn, follow_wrapped=True), _parameters(fn, follow_wrapped=False)
    index = int(_starts_with_self(fn, shown))
    required = tuple(p for p in real if p.kind in _POSITIONAL and p.default is Parameter.empty)
    agree = [(p.name, p.kind) for p in shown] == [(p.name, p.kind) for p in real]
    async_generator = _is(inspect.isasyncgenfunction, fn)
    return Shape(
        asynchronous=async_generator or _is(inspect.iscoroutinefunction, fn),
        generator=async_generator or _is(inspect.isgeneratorfunction, fn),
        record_index=index,
        record_name=shown[index].name if len(shown) > index else "",
        required=required if agree and len(required) > index else (),
        exact=len(required) == len(real),
        more_positional=any(p.kind in _BY_POSITION for p in real[len(required) :]),
    )


# Mocks and proxies answer to any attribute, and so can make `inspect` raise any exception.


def _is(test: Callable[[Any], bool], fn: Any) -> bool:
    try:
        return test(fn) or (not inspect.isclass(fn) and test(type(fn).__call__))
    except Exception:
        return False


def _parameters(fn: Any, *, follow_wrapped: bool) -> list[Parameter]:
    try:
        return list(inspect.signature(fn, follow_wrapped=follow_wrapped).parameters.values())
    except Exception:
        return []


def _starts_with_self(fn: Any, parameters: list[Parameter]) -> bool:
    # In `bytes.decode` or `Order.to_json`, `self` is the record.
    return (
        len(parameters) > 1
        and parameters[0].name in ("self", "cls")
        and parameters[1].kind in _BY_POSITION
        and (hasattr(fn, "__wrapped__") or not inspect.ismethoddescriptor(fn))
    )
