"""Chooses a wrapper for a hook, and has the fast ones for the common shapes.

`steps.plain` shows the steps. These take the same steps for text and bytes, but spell out the
sizing and `Probe.finish`: two more calls would add a fifth to what a record costs. They leave any
other record to `steps`, and so too their first calls, which show how the hook behaves.
"""

from collections.abc import Callable, Generator
from types import MethodType
from typing import Any, TypeVar, cast

from ..._core.cells import FREE_THREADED
from ..dirty_record import SKIPPED
from ..parts.calls import Calls
from ..sizes import estimate_size
from . import likeness, steps
from .probes import EmitProbe, Probe
from .reading import ReadProbe
from .signatures import Shape, may_return_a_value, shape_of
from .steps import Hook

F = TypeVar("F", bound=Callable[..., Any])

_NOT_GIVEN: Any = NotImplemented  # No hook is given this, and pickle keeps its identity.


def wrap(fn: F, probe: Probe[Any]) -> F:
    """Return a function that behaves as `fn` does, and is measured by `probe`."""
    if not probe.node.measures:
        return fn
    if type(fn) in (staticmethod, classmethod):
        descriptor: Any = fn
        return cast(F, type(descriptor)(wrap(descriptor.__func__, probe)))
    if not callable(fn):
        raise TypeError(f"only a function can be wrapped, not {type(fn).__name__}")
    hook, stacked = _unwrapped(fn, probe)
    shape = shape_of(hook, probe.extractors.record, of_self=probe.of_self)
    # Without the GIL, each thread has its own lists.
    fast = probe.sized is not False and not stacked and not FREE_THREADED
    make, named = _choose(hook, probe, shape) if fast else (_any_shape(shape), 0)
    wrapper = make(hook, probe, shape)
    likeness.name_parameters(wrapper, named, shape.required)
    likeness.stand_in(wrapper, hook, probe, wrap)
    return cast(F, wrapper)


def wrap_as_process_element(fn: Hook, probe: Probe[Any], on_skip: Callable[[], Any]) -> Hook:
    """Return PyFlink's `process_element` for a function of one record, which saves a call.

    It gives its result in a tuple, or `on_skip()` for a record that is skipped.
    """
    clock, timings, sizes, calls, call = _unpacked(fn, probe, shape_of(len))

    def unmeasured(record: Any, _context: Any = None) -> Any:
        return (fn(record),)

    def probed(record: Any, _context: Any = None) -> Any:
        result = call(record)
        return on_skip() if result is SKIPPED else (result,)

    def reading(record: Any, _context: Any = None) -> Any:
        if not (record.__class__ is str and record.isascii()) and record.__class__ is not bytes:
            return probed(record)
        start = clock()
        try:
            if calls.lone is None:
                calls.lone = start
            else:
                probe.enter(start)
            result = fn(record)
        except Exception as error:
            if probe.failed(None, record, error):
                return on_skip()
            raise
        finally:
            if calls.lone is start:
                calls.lone = None
            else:
                probe.leave(start)
        timings.append(clock() - start)
        timings[0] = start
        sizes.append(len(record))
        for _room in timings[1]:
            return (result,)
        probe.fold()
        return (result,)

    def emitting(record: Any, _context: Any = None) -> Any:
        start = clock()
        try:
            if calls.lone is None:
                calls.lone = start
            else:
                probe.enter(start)
            result = fn(record)
        except Exception as error:
            if probe.failed(None, record, error):
                return on_skip()
            raise
        finally:
            if calls.lone is start:
                calls.lone = None
            else:
                probe.leave(start)
        timings.append(clock() - start)
        timings[0] = start
        sizes.append(
            len(result) if result.__class__ is str and result.isascii() else estimate_size(result)
        )
        for _room in timings[1]:
            return (result,)
        probe.fold()
        return (result,)

    fast = emitting if isinstance(probe, EmitProbe) else reading
    measured = probed if sizes is None or FREE_THREADED else fast
    wrapper = measured if probe.node.measures else unmeasured
    likeness.name_parameters(wrapper, 0, ())
    return wrapper


Maker = Callable[[Hook, Any, Shape], Hook]


def _choose(hook: Hook, probe: Probe[Any], shape: Shape) -> tuple[Maker, int]:
    """Return what makes the wrapper, and how many of the hook's parameters that has by name."""
    required = len(shape.required)
    one_or_two = shape.exact and required in (1, 2)
    if shape.generator:
        counts_rows = isinstance(probe, ReadProbe) and probe.counts_plain_items
        if one_or_two and counts_rows and not shape.asynchronous and not may_return_a_value(hook):
            return _generator_of_one_or_two, 2
    elif shape.asynchronous:
        if one_or_two:
            return _async_one_or_two, 2
    elif required == 1:
        optional = _optional_arguments if shape.more_positional else _optional_keywords
        return _one_argument if shape.exact else optional, 1
    else:
        return (_two_arguments, 2) if one_or_two else (_any_arguments, 0)
    return _any_shape(shape), 0


def _any_shape(shape: Shape) -> Maker:
    if shape.generator:
        return steps.async_generator if shape.asynchronous else steps.generator
    return steps.asynchronous if shape.asynchronous else steps.plain


def _unwrapped(fn: Hook, probe: Probe[Any]) -> tuple[Hook, bool]:
    """Take off a wrapper that the new one replaces. Also tell whether one of ours stays on."""
    bound = type(fn) is MethodType
    inner: Any = cast(MethodType, fn).__func__ if bound else fn
    earlier = likeness.probe_of(inner)
    if earlier is None or not probe.replaces(earlier):
        return fn, earlier is not None
    original = inner.__wrapped__
    return _unwrapped(
        MethodType(original, cast(MethodType, fn).__self__) if bound else original, probe
    )


def _unpacked(
    fn: Hook, probe: Probe[Any], shape: Shape
) -> tuple[Callable[[], float], list[Any], Any, Calls, Hook]:
    """Return the clock, the two lists, the running calls, and the wrapper for what is rare.

    Each further variable would cost every call 1 ns.
    """
    sizes = probe.sizes and probe.sizes.value
    return (
        probe.clock,
        probe.durations.value,
        sizes,
        probe.node.calls,
        _any_shape(shape)(fn, probe, shape),
    )


def _one_argument(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    clock, timings, sizes, calls, in_steps = _unpacked(fn, probe, shape)
    sized: bool | None = False

    def wrapper(record: Any) -> Any:
        nonlocal sized
        if not sized:
            if sized is False:
                sized = probe.shortcut
                return in_steps(record)
            amount = None
        elif record.__class__ is bytes:
            amount = len(record)
        elif record.__class__ is str:
            amount = len(record if record.isascii() else record.encode("utf-8", "replace"))
        else:
            return in_steps(record)
        start = clock()
        try:
            if calls.lone is None:
                calls.lone = start
            else:
                probe.enter(start)
            result = fn(record)
        except Exception as error:
            if probe.failed(amount, record, error):
                return SKIPPED
            raise
        finally:
            if calls.lone is start:
                calls.lone = None
            else:
                probe.leave(start)
        timings.append(clock() - start)
        timings[0] = start
        if sizes is not None:
            sizes.append(amount)
        elif sized:
            probe.after_text(amount, result)
        for _room in timings[1]:
            return result
        probe.fold()
        return result

    return wrapper


def _optional_keywords(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    """Such as `json.loads`."""
    clock, timings, sizes, calls, in_steps = _unpacked(fn, probe, shape)
    sized: bool | None = False

    def wrapper(record: Any, **keywords: Any) -> Any:
        nonlocal sized
        if not sized:
            if sized is False:
                sized = probe.shortcut
                return in_steps(record, **keywords)
            amount = None
        elif record.__class__ is bytes:
            amount = len(record)
        elif record.__class__ is str:
            amount = len(record if record.isascii() else record.encode("utf-8", "replace"))
        else:
            return in_steps(record, **keywords)
        start = clock()
        try:
            if calls.lone is None:
                calls.lone = start
            else:
                probe.enter(start)
            result = fn(record, **keywords) if keywords else fn(record)
        except Exception as error:
            if probe.failed(amount, record, error):
                return SKIPPED
            raise
        finally:
            if calls.lone is start:
                calls.lone = None
            else:
                probe.leave(start)
        timings.append(clock() - start)
        timings[0] = start
        if sizes is not None:
            sizes.append(amount)
        elif sized:
            probe.after_text(amount, result)
        for _room in timings[1]:
            return result
        probe.fold()
        return result

    return wrapper


def _optional_arguments(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    clock, timings, sizes, calls, in_steps = _unpacked(fn, probe, shape)
    sized: bool | None = False

    def wrapper(record: Any, *rest: Any, **keywords: Any) -> Any:
        nonlocal sized
        if not sized:
            if sized is False:
                sized = probe.shortcut
                return in_steps(record, *rest, **keywords)
            amount = None
        elif record.__class__ is bytes:
            amount = len(record)
        elif record.__class__ is str:
            amount = len(record if record.isascii() else record.encode("utf-8", "replace"))
        else:
            return in_steps(record, *rest, **keywords)
        start = clock()
        try:
            if calls.lone is None:
                calls.lone = start
            else:
                probe.enter(start)
            result = fn(record, *rest, **keywords) if rest or keywords else fn(record)
        except Exception as error:
            if probe.failed(amount, record, error):
                return SKIPPED
            raise
        finally:
            if calls.lone is start:
                calls.lone = None
            else:
                probe.leave(start)
        timings.append(clock() - start)
        timings[0] = start
        if sizes is not None:
            sizes.append(amount)
        elif sized:
            probe.after_text(amount, result)
        for _room in timings[1]:
            return result
        probe.fold()
        return result

    return wrapper


def _any_arguments(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    """Such as a function in C, or one behind a decorator."""
    clock, timings, sizes, calls, in_steps = _unpacked(fn, probe, shape)
    index = shape.record_index
    sized: bool | None = False

    def wrapper(*args: Any, **keywords: Any) -> Any:
        nonlocal sized
        record: Any = args[index] if len(args) > index else None
        if not sized:
            if sized is False:
                sized = probe.shortcut
                return in_steps(*args, **keywords)
            if record is None:  # It may have been given by keyword.
                return in_steps(*args, **keywords)
            amount = None
        elif record.__class__ is bytes:
            amount = len(record)
        elif record.__class__ is str:
            amount = len(record if record.isascii() else record.encode("utf-8", "replace"))
        else:
            return in_steps(*args, **keywords)
        start = clock()
        try:
            if calls.lone is None:
                calls.lone = start
            else:
                probe.enter(start)
            result = fn(*args, **keywords) if keywords else fn(*args)
        except Exception as error:
            if probe.failed(amount, record, error):
                return SKIPPED
            raise
        finally:
            if calls.lone is start:
                calls.lone = None
            else:
                probe.leave(start)
        timings.append(clock() - start)
        timings[0] = start
        if sizes is not None:
            sizes.append(amount)
        elif sized:
            probe.after_text(amount, result)
        for _room in timings[1]:
            return result
        probe.fold()
        return result

    return wrapper


def _two_arguments(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    """Mostly a method."""
    clock, timings, sizes, calls, in_steps = _unpacked(fn, probe, shape)
    sized: bool | None = False
    is_second = bool(shape.record_index)

    def wrapper(first: Any, second: Any) -> Any:
        nonlocal sized
        record = second if is_second else first
        if not sized:
            if sized is False:
                sized = probe.shortcut
                return in_steps(first, second)
            amount = None
        elif record.__class__ is bytes:
            amount = len(record)
        elif record.__class__ is str:
            amount = len(record if record.isascii() else record.encode("utf-8", "replace"))
        else:
            return in_steps(first, second)
        start = clock()
        try:
            if calls.lone is None:
                calls.lone = start
            else:
                probe.enter(start)
            result = fn(first, second)
        except Exception as error:
            if probe.failed(amount, record, error):
                return SKIPPED
            raise
        finally:
            if calls.lone is start:
                calls.lone = None
            else:
                probe.leave(start)
        timings.append(clock() - start)
        timings[0] = start
        if sizes is not None:
            sizes.append(amount)
        elif sized:
            probe.after_text(amount, result)
        for _room in timings[1]:
            return result
        probe.fold()
        return result

    return wrapper


def _async_one_or_two(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    clock, timings, sizes, _, in_steps = _unpacked(fn, probe, shape)
    sized: bool | None = False
    is_second = bool(shape.record_index)

    async def wrapper(first: Any, second: Any = _NOT_GIVEN) -> Any:
        nonlocal sized
        record = second if is_second else first
        if not sized:
            if sized is False:
                sized = probe.has_looked and probe.sized
                return await in_steps(*_given(first, second))
            amount = None
        elif record.__class__ is bytes:
            amount = len(record)
        elif record.__class__ is str:
            amount = len(record if record.isascii() else record.encode("utf-8", "replace"))
        else:
            return await in_steps(*_given(first, second))
        start, starts = clock(), probe.starts.value
        try:
            work = fn(first) if second is _NOT_GIVEN else fn(first, second)
            starts[work] = start
            try:
                result = await work
            finally:
                starts.pop(work, None)
        except Exception as error:
            if probe.failed(amount, record, error):
                return SKIPPED
            raise
        timings.append(clock() - start)
        timings[0] = start
        if sizes is not None:
            sizes.append(amount)
        elif sized:
            probe.after_text(amount, result)
        for _room in timings[1]:
            return result
        probe.fold()
        return result

    return wrapper


def _generator_of_one_or_two(fn: Hook, probe: ReadProbe, shape: Shape) -> Hook:
    clock, _, _, _, in_steps = _unpacked(fn, probe, shape)
    is_second, traffic, timings = bool(shape.record_index), probe.traffic, probe.calls.value
    records, sizes = traffic.records, traffic.bytes

    def wrapper(first: Any, second: Any = _NOT_GIVEN) -> Generator[Any, Any, None]:
        record = second if is_second else first
        if not probe.has_seen_item or not (
            record.__class__ is bytes or (record.__class__ is str and record.isascii())
        ):
            yield from in_steps(*_given(first, second))
            return
        amount, emitted = len(record), 0
        items = fn(first) if second is _NOT_GIVEN else fn(first, second)
        start, starts = clock(), probe.starts.value
        try:
            starts[items] = start
            for item in items:
                starts[items] = traffic.last_record = paused = clock()
                records.value += 1
                if not emitted:
                    sizes.value += amount
                emitted += 1
                try:
                    if (answer := (yield item)) is None:
                        start += clock() - paused
                        continue
                    resume = items.send
                except GeneratorExit:
                    probe.abandoned(0, start + clock() - paused)
                    items.close()
                    raise
                except BaseException as thrown:
                    resume, answer = items.throw, thrown
                break
            else:
                timings.append(clock() - start)
                timings[0] = start
                if not emitted:
                    sizes.value += amount
                for _room in timings[1]:
                    return
                probe.fold(probe.calls)
                return
        except Exception as error:
            if probe.failed(amount, record, error, emitted):
                return
            raise
        finally:
            starts.pop(items, None)
        spent = paused - start
        yield from steps.drive(items, probe, 0, record, spent, resume, answer, emitted)

    return wrapper


def _given(first: Any, second: Any) -> tuple[Any, ...]:
    return (first,) if second is _NOT_GIVEN else (first, second)
