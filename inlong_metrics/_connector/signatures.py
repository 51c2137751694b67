"""Looks at a hook's signature once, so that its wrapper forwards arguments at no cost."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any, NamedTuple

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_NAMES_THAT_WRAPPERS_USE = {"len", "str", "bytes"}


class Forwarding(NamedTuple):
    """Source text for a wrapper of `_fn`."""

    parameters: str
    call: str
    record: str
    """The expression for the first argument after `self`."""


def forwarding(fn: Callable[..., Any]) -> Forwarding:
    # A decorator tells where the record is through __wrapped__, but may take other arguments.
    shown, real = _parameters(fn, follow_wrapped=True), _parameters(fn, follow_wrapped=False)
    positional = [parameter for parameter in shown if parameter.kind in _POSITIONAL]
    index = int(_starts_with_self(fn, shown))
    record = shown[index] if len(shown) > index else None

    named = [p for p in positional if p.default is Parameter.empty]
    if shown != real or len(named) <= index or any(_is_reserved(p.name) for p in named):
        name = record.name if record else ""
        return Forwarding(
            "*_args, **_keywords",
            "_fn(*_args, **_keywords)",
            f"(_args[{index}] if len(_args) > {index} else _keywords.get({name!r}))",
        )

    names = [parameter.name for parameter in named]
    declared = list(names)
    if slash := sum(parameter.kind is Parameter.POSITIONAL_ONLY for parameter in named):
        declared.insert(slash, "/")
    kinds = {parameter.kind for parameter in real[len(named) :]}
    rest = []
    if kinds & {*_POSITIONAL, Parameter.VAR_POSITIONAL}:
        rest.append("*_args")
    if kinds - {Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL}:
        rest.append("**_keywords")
    call = f"_fn({', '.join(names)})"
    if rest:
        given = " or ".join(name.lstrip("*") for name in rest)
        call = f"(_fn({', '.join(names + rest)}) if {given} else {call})"
    return Forwarding(", ".join(declared + rest), call, names[index])


def flavour(fn: Callable[..., Any]) -> tuple[bool, bool]:
    """Tell whether calling `fn` is asynchronous, and whether it gives a generator."""
    targets = [fn] if inspect.isclass(fn) else [fn, type(fn).__call__]
    generator = any(map(inspect.isgeneratorfunction, targets))
    async_generator = any(map(inspect.isasyncgenfunction, targets))
    coroutine = any(map(inspect.iscoroutinefunction, targets))
    return coroutine or async_generator, generator or async_generator


def _parameters(fn: Callable[..., Any], *, follow_wrapped: bool) -> list[Parameter]:
    try:
        return list(inspect.signature(fn, follow_wrapped=follow_wrapped).parameters.values())
    except (TypeError, ValueError):
        return []


def _starts_with_self(fn: Callable[..., Any], parameters: list[Parameter]) -> bool:
    # In `bytes.decode` or `Order.to_json`, `self` is the record.
    return (
        len(parameters) > 1
        and parameters[0].name in ("self", "cls")
        and parameters[1].kind in (*_POSITIONAL, Parameter.VAR_POSITIONAL)
        and not inspect.ismethoddescriptor(fn)
    )


def _is_reserved(name: str) -> bool:
    return name[0] == "_" or name[0].isupper() or name in _NAMES_THAT_WRAPPERS_USE
