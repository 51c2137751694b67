"""Chooses the wrapper for a hook: a fast one if its shape has one, or else a general one."""

from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar, cast

from ..._core.cells import FREE_THREADED
from . import fast, likeness, steps
from .probes import Probe
from .reading import ReadProbe
from .signatures import Shape, may_return_a_value, shape_of
from .steps import Hook
from .writing import WriteProbe

F = TypeVar("F", bound=Callable[..., Any])


def wrap(fn: F, probe: Probe[Any]) -> F:
    """Return a function that behaves as `fn` does, and is measured by `probe`."""
    if not probe.node.measures:
        return fn
    if type(fn) in (staticmethod, classmethod):
        descriptor: Any = fn
        return cast(F, type(descriptor)(wrap(descriptor.__func__, probe)))
    if not callable(fn):
        raise TypeError(f"only a function can be wrapped, not {type(fn).__name__}")
    hook = _unwrapped(fn, probe)
    shape = shape_of(hook, probe.extractors.record, of_self=probe.of_self)
    # Without the GIL, each thread has its own lists.
    make, named = (steps.any_shape, 0) if FREE_THREADED else _choose(hook, probe, shape)
    wrapper = make(hook, probe, shape)
    likeness.name_parameters(wrapper, named, shape.required)
    likeness.stand_in(wrapper, hook, probe, wrap)
    return cast(F, wrapper)


Maker = Callable[[Hook, Any, Shape], Hook]


def _choose(hook: Hook, probe: Probe[Any], shape: Shape) -> tuple[Maker, int]:
    """Return what makes the wrapper, and how many of the hook's parameters that has by name."""
    required = len(shape.required)
    one_or_two = shape.exact and required in (1, 2)
    if probe.sized is False:
        writes_text = isinstance(probe, WriteProbe) and probe.counts_plain_text
        if one_or_two and writes_text and not (shape.generator or shape.asynchronous):
            return fast.write_of_one_or_two, 2
    elif shape.generator:
        counts_rows = isinstance(probe, ReadProbe) and probe.counts_plain_items
        if one_or_two and counts_rows and not shape.asynchronous and not may_return_a_value(hook):
            return fast.generator_of_one_or_two, 2
    elif shape.asynchronous:
        if one_or_two:
            return fast.async_one_or_two, 2
    elif required == 1 and shape.exact:
        if not probe.sized:
            return fast.one_call, 1
        return fast.one_record_with_more if probe.sizes is None else fast.one_record, 1
    elif required == 1:
        is_common = probe.sizes is not None and not shape.more_positional
        return fast.record_and_keywords if is_common else fast.optional_arguments, 1
    else:
        return (fast.two_arguments, 2) if one_or_two else (fast.any_arguments, 0)
    return steps.any_shape, 0


def _unwrapped(fn: Hook, probe: Probe[Any]) -> Hook:
    """Take off a wrapper that the new one replaces."""
    bound = type(fn) is MethodType
    inner: Any = cast(MethodType, fn).__func__ if bound else fn
    earlier = likeness.probe_of(inner)
    if earlier is None or not probe.replaces(earlier):
        return fn
    original = inner.__wrapped__
    return _unwrapped(
        MethodType(original, cast(MethodType, fn).__self__) if bound else original, probe
    )
