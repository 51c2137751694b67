"""Builds the wrapper of a hook.

A wrapper is compiled from the templates below, as dataclasses compiles `__init__`. It then has
the hook's own parameters and only the steps that it needs, while each step is written once.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

from .._core.cells import FREE_THREADED, Buffer
from .._core.histograms import Seconds
from .dirty.record import SKIPPED
from .signatures import Forwarding, flavour, forwarding

F = TypeVar("F", bound=Callable[..., Any])

_FUNCTION = """\
{async_}def wrapper({parameters}):
    {before}
    _start = _clock()
    try:
        _result = {await_}{call}
    except Exception as _error:
        if _failed({record}, _error):
            return {skipped}
        raise
    {succeeded}
    return {result}
"""

# Time spent by the consumer is left out by moving the start forward after each item.
_GENERATOR = """\
{async_}def wrapper({parameters}):
    {before}
    _start = _clock()
    _items = {call}
    _resume, _answer, _paused = _items.{a}send, None, None
    while True:
        try:
            _result = {await_}_resume(_answer)
        except Stop{Async}Iteration as _stop:
            _result = _stop.args[0] if _stop.args else None
            break
        except Exception as _error:
            if _failed({record}, _error):
                return
            raise
        _paused = _clock()
        {each}
        try:
            _resume, _answer = _items.{a}send, (yield _result)
        except GeneratorExit:
            {await_}_items.{a}close()
            {abandoned}
        except BaseException as _thrown:
            _resume, _answer = _items.{a}throw, _thrown
        finally:
            _start += _clock() - _paused
    {succeeded}
    {return_}
"""

_TIME = """\
{durations}.append(_clock() - _start)
{durations}[0] = _start
{after}
if len({durations}) >= {full}:
    {fold}
"""


SIZE = """\
if {subject}.__class__ is bytes:
    _size = len({subject})
elif {subject}.__class__ is str:
    try:
        _size = len({subject} if {subject}.isascii() else {subject}.encode())
    except UnicodeError:
        _size = _measure({subject})
else:
    _size = _measure({subject})"""


class AsProcessElement(NamedTuple):
    """Asks for a wrapper that is itself `process_element(value, context)`, which saves a call.

    It returns its results as a tuple, or `on_skip()` for a skipped record.
    """

    fn: Callable[[Any], Any]
    on_skip: Callable[[], Any]


def timed(
    fn: F,
    clock: Callable[[], float],
    durations: Seconds,
    failed: Callable[[Any, Exception], bool],
    *,
    before: str = "",
    each: str = "",
    after: str = "",
    sizes: Buffer[Any] | None = None,
    names: Mapping[str, Any] = {},
) -> F:
    """Wrap `fn` so that each call that returns is timed into `durations`.

    `failed(record, error)` tells whether to skip the record. The statements `before`, `each` (for
    a generator's items) and `after` may use `{record}`, `_result`, `{sizes}` and `names`.
    """
    buffers = {"durations": durations} | ({} if sizes is None else {"sizes": sizes})
    namespace = {"_clock": clock, "_failed": failed, "_SKIPPED": SKIPPED, **names}
    places = {}
    for name, buffer in buffers.items():
        # With the GIL all threads share one list, which is then reached without a lookup.
        namespace[f"_{name}"] = buffer if FREE_THREADED else buffer.value
        namespace[f"_fold_{name}"] = buffer.fold
        places[name] = f"_{name}.value" if FREE_THREADED else f"_{name}"
    folds = "; ".join(f"_fold_{name}()" for name in buffers)

    def source(fields: dict[str, str], generator: bool) -> str:
        fields |= places
        steps = _TIME.format(
            after=after.format(**fields), full=durations.full, fold=folds, **fields
        )
        return (_GENERATOR if generator else _FUNCTION).format(
            before=_indented(before.format(**fields), 1),
            each=_indented(each.format(**fields), 2),
            # What is counted only at the end has not happened if the consumer stops before it.
            abandoned="return" if after and not each else "break",
            succeeded=_indented(steps, 1),
            **fields,
        )

    return _compile(fn, source, namespace)


def inside(fn: F, context: Callable[[Any], Any]) -> F:
    """Wrap `fn` so that it runs, to its end, inside `context(record)`."""

    def source(fields: dict[str, str], generator: bool) -> str:
        if not generator:
            body = "return {await_}{call}"
        elif fields["async_"]:
            body = "async for _item in {call}: yield _item"
        else:
            body = "return (yield from {call})"
        template = "{async_}def wrapper({parameters}):\n    with _context({record}):\n        "
        return (template + body).format(**fields)

    return _compile(fn, source, {"_context": context})


def is_generator(fn: Callable[..., Any]) -> bool:
    return flavour(getattr(fn, "__func__", fn))[1]


def _indented(statements: str, levels: int) -> str:
    return statements.strip().replace("\n", "\n" + "    " * levels)


def _compile(fn: F, source: Callable[[dict[str, str], bool], str], namespace: dict[str, Any]) -> F:
    if isinstance(fn, staticmethod | classmethod):
        return cast(F, type(fn)(_compile(fn.__func__, source, namespace)))
    if isinstance(fn, AsProcessElement):
        namespace["_on_skip"], fn = fn.on_skip, fn.fn
        shape = Forwarding("_record, _context", "_fn(_record)", "_record")
        returns = {"result": "(_result,)", "skipped": "_on_skip()"}
    elif callable(fn):
        shape, returns = forwarding(fn), {"result": "_result", "skipped": "_SKIPPED"}
    else:
        raise TypeError(f"only a function can be wrapped, not {type(fn).__name__}")
    asynchronous, generator = flavour(fn)
    words = {"async_": "async ", "await_": "await ", "a": "a", "Async": "Async"}
    fields = {
        **shape._asdict(),
        **returns,
        **(words if asynchronous else dict.fromkeys(words, "")),
        "return_": "" if asynchronous else "return _result",
    }
    namespace["_fn"] = fn
    exec(compile(source(fields, generator), "<inlong_metrics wrapper>", "exec"), namespace)
    updated = () if isinstance(fn, type) else functools.WRAPPER_UPDATES
    return cast(F, functools.update_wrapper(namespace.pop("wrapper"), fn, updated=updated))
