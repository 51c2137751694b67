"""Looks at a hook once, to find its record and choose the wrapper that forwards most cheaply."""

import dis
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from itertools import pairwise
from typing import Any, NamedTuple

from ..._core.messages import bad_option
from ..records import Form, form_of, is_batch

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_BY_POSITION = (*_POSITIONAL, Parameter.VAR_POSITIONAL)
_BY_KEYWORD_ONLY = sys.maxsize
_DATA_NAMES = {"value", "data", "rows", "records", "batch", "payload", "body", "Body", "message"}
# It is written in C, and shows no signature.
_KAFKA_PRODUCE = [
    Parameter("topic", Parameter.POSITIONAL_OR_KEYWORD),
    Parameter("value", Parameter.POSITIONAL_OR_KEYWORD, default=None),
    Parameter("others", Parameter.VAR_KEYWORD),
]


class Shape(NamedTuple):
    asynchronous: bool
    generator: bool
    record_index: int
    """Where the record is among the arguments, counting any `self`."""
    record_name: str
    required: tuple[Parameter, ...]
    """The positional parameters with no default, if those are certain and include the record."""
    exact: bool
    """Whether every call has just the `required` arguments."""
    more_positional: bool
    shown: tuple[Parameter, ...]
    """The parameters that the hook says it has."""


def shape_of(fn: Any, record: str | int | None = None, *, of_self: bool = False) -> Shape:
    """With `of_self`, a method that needs no argument but `self` works on that."""
    if isinstance(fn, staticmethod | classmethod):
        fn = fn.__func__
    # A decorator tells where the record is through __wrapped__, but may take other arguments.
    shown, real = _parameters(fn, follow_wrapped=True), _parameters(fn, follow_wrapped=False)
    if is_kafka_produce(fn):
        shown = _KAFKA_PRODUCE
    index = int(_starts_with_self(fn, shown))
    if index and of_self and record is None and shown[1].default is not Parameter.empty:
        index = 0
    index, name = _place_of_record(shown, index, record)
    required = tuple(p for p in real if p.kind in _POSITIONAL and p.default is Parameter.empty)
    agree = [(p.name, p.kind) for p in shown] == [(p.name, p.kind) for p in real]
    async_generator = _is(inspect.isasyncgenfunction, fn)
    return Shape(
        asynchronous=async_generator or _is(inspect.iscoroutinefunction, fn),
        generator=async_generator or _is(inspect.isgeneratorfunction, fn),
        record_index=index,
        record_name=name,
        required=required if agree and len(required) > index else (),
        exact=len(required) == len(real),
        more_positional=any(p.kind in _BY_POSITION for p in real[len(required) :]),
        shown=tuple(shown),
    )


def is_kafka_produce(fn: Any) -> bool:
    return _is_method_of(fn, "produce", ("cimpl", "confluent_kafka"))


def takes_one_row(fn: Any) -> bool:
    """Tell whether a list that is given to this hook is the fields of a row."""
    return _is_method_of(fn, "writerow", ("_csv", "csv"))


def may_return_a_value(generator_function: Any) -> bool:
    """A loop over a generator is much faster than `send`, but loses what the generator returns."""
    code = getattr(generator_function, "__code__", None)
    if not inspect.iscode(code):
        return True
    for before, step in pairwise(dis.get_instructions(code)):
        if step.opname == "RETURN_CONST" and step.argval is not None:
            return True
        gives_none = before.opname == "LOAD_CONST" and before.argval is None
        if step.opname == "RETURN_VALUE" and (step.is_jump_target or not gives_none):
            return True
    return False


def likelier_record(
    shape: Shape, args: Sequence[Any], keywords: Mapping[str, Any]
) -> str | int | None:
    """Return the `record=` of an argument that looks more like data than the one that counts."""
    first = shape.record_index
    shown = [p for p in shape.shown if p.kind in _POSITIONAL]
    optional = {p.name for p in shape.shown if p.default is not Parameter.empty}
    given: dict[str | int, Any] = {
        shown[index].name if index < len(shown) else index - first: value
        for index, value in enumerate(args[first:], first)
    }
    given.update(keywords)
    taken = shape.record_name if shape.record_name in given else 0
    best, best_score = None, _likeness_to_data(taken, given.pop(taken, None))
    for name, value in given.items():
        is_setting = name in optional or (name in keywords and not shape.required)
        if (score := _likeness_to_data(name, value)) > best_score and (
            name in _DATA_NAMES or not is_setting
        ):
            best, best_score = name, score
    return best


def _likeness_to_data(name: str | int, value: Any) -> float:
    form, named_so = form_of(value), 0.5 * (name in _DATA_NAMES)
    if is_batch(value, form) or form is Form.ITERATOR:
        return 4 + named_so
    if isinstance(value, bytes | bytearray | memoryview) or form in (Form.MESSAGE, Form.PROTOBUF):
        return 4 + named_so
    if isinstance(value, tuple | dict) or hasattr(value, "__dataclass_fields__"):
        return 3 + named_so
    return 2 + named_so if isinstance(value, str) else named_so


def _place_of_record(shown: list[Parameter], first: int, record: object) -> tuple[int, str]:
    named = [p for p in shown if p.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)]
    positional = [p.name for p in named if p.kind in _POSITIONAL]
    takes_any = not shown or len(named) < len(shown)
    if record is None:
        return first, shown[first].name if len(shown) > first else ""
    if type(record) is int and record >= 0 and (takes_any or first + record < len(positional)):
        index = first + record
        return index, positional[index] if index < len(positional) else ""
    if isinstance(record, str) and (takes_any or record in [p.name for p in named]):
        return positional.index(record) if record in positional else _BY_KEYWORD_ONLY, record
    names = ", ".join(p.name for p in named[first:])
    raise bad_option("record", record, f"an argument's position from 0, or its name ({names})")


# Mocks and proxies answer to any attribute, and so can make `inspect` raise any exception.


def _is(test: Callable[[Any], bool], fn: Any) -> bool:
    try:
        return test(fn) or (not inspect.isclass(fn) and test(type(fn).__call__))
    except Exception:
        return False


def _is_method_of(fn: Any, name: str, libraries: tuple[str, ...]) -> bool:
    if not (inspect.isbuiltin(fn) or inspect.ismethod(fn)) or fn.__name__ != name:
        return False
    return type(fn.__self__).__module__.partition(".")[0] in libraries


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
