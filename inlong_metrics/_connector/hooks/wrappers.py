"""A wrapper for each shape of hook. It makes the call, and leaves the counting to a probe.

`_general` shows the steps. The wrappers for the common shapes take the same steps, but spell out
`Probe.finish` and the sizing of text: two more calls would add a fifth to what a record costs.
"""

from collections.abc import AsyncGenerator, Callable, Generator
from types import MethodType
from typing import Any, TypeVar, cast

from ..._core.cells import FREE_THREADED
from ..dirty_record import SKIPPED
from ..records import estimate_size
from . import likeness
from .probes import EmitProbe, Probe
from .signatures import Shape, shape_of

F = TypeVar("F", bound=Callable[..., Any])
Hook = Callable[..., Any]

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
    shape = shape_of(hook)
    make, named = _choose(shape, stacked)
    wrapper = make(hook, probe, shape)
    likeness.name_parameters(wrapper, named, shape.required)
    likeness.stand_in(wrapper, hook, probe, wrap)
    return cast(F, wrapper)


def wrap_as_process_element(fn: Hook, probe: Probe[Any], on_skip: Callable[[], Any]) -> Hook:
    """Return PyFlink's `process_element` for a function of one record, which saves a call.

    It gives its result in a tuple, or `on_skip()` for a record that is skipped.
    """
    clock, timings, sizes, _ = _unpacked(probe)
    emits = isinstance(probe, EmitProbe)

    def unmeasured(record: Any, _context: Any) -> Any:
        return (fn(record),)

    def probed(record: Any, _context: Any) -> Any:
        amount, start = probe.before(record), clock()
        try:
            result = fn(record)
        except Exception as error:
            if probe.failed(amount, record, error):
                return on_skip()
            raise
        probe.finish(amount, result, start)
        return (result,)

    def one_record(record: Any, _context: Any) -> Any:
        if not emits:
            size = (
                len(record)
                if record.__class__ is str and record.isascii()
                else estimate_size(record)
            )
        start = clock()
        try:
            result = fn(record)
        except Exception as error:
            if probe.failed(None, record, error):
                return on_skip()
            raise
        timings.append(clock() - start)
        timings[0] = start
        if emits:
            size = (
                len(result)
                if result.__class__ is str and result.isascii()
                else estimate_size(result)
            )
        sizes.append(size)
        for _room in timings[1]:
            return (result,)
        probe.fold()
        return (result,)

    measured = probed if sizes is None or FREE_THREADED else one_record
    wrapper = measured if probe.node.measures else unmeasured
    likeness.name_parameters(wrapper, 0, ())
    return wrapper


def _choose(shape: Shape, stacked: bool) -> tuple[Callable[[Hook, Probe[Any], Shape], Hook], int]:
    """Return what makes the wrapper, and how many of the hook's parameters that has by name."""
    required = len(shape.required)
    common = not stacked and not FREE_THREADED  # Without the GIL, each thread has its own lists.
    if shape.generator:
        return _async_generator if shape.asynchronous else _generator, 0
    if shape.asynchronous:
        plain = common and shape.exact and required in (1, 2)
        return (_async_one_or_two, 2) if plain else (_async_general, 0)
    if common and required == 1:
        optional = _optional_arguments if shape.more_positional else _optional_keywords
        return _one_argument if shape.exact else optional, 1
    if required >= 2:
        return _two_arguments if common and shape.exact and required == 2 else _two_or_more, 2
    return _general, 0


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


# Wrappers that leave every step to the probe


def _general(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    clock, before, index = probe.clock, probe.before, shape.record_index

    def wrapper(*args: Any, **keywords: Any) -> Any:
        record = args[index] if len(args) > index else keywords.get(shape.record_name)
        amount = before(record)
        start = clock()
        try:
            result = fn(*args, **keywords) if keywords else fn(*args)
        except Exception as error:
            if probe.failed(amount, record, error):
                return SKIPPED
            raise
        except BaseException:
            probe.interrupted(amount)
            raise
        if result is not SKIPPED:  # Otherwise a wrapper further in has counted a dirty record.
            probe.finish(amount, result, start)
        return result

    return wrapper


def _two_or_more(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    """Mostly a method with optional arguments."""
    clock, before, is_method = probe.clock, probe.before, bool(shape.record_index)

    def wrapper(first: Any, second: Any, *rest: Any, **keywords: Any) -> Any:
        record = second if is_method else first
        amount = before(record)
        start = clock()
        try:
            result = fn(first, second, *rest, **keywords) if rest or keywords else fn(first, second)
        except Exception as error:
            if probe.failed(amount, record, error):
                return SKIPPED
            raise
        except BaseException:
            probe.interrupted(amount)
            raise
        if result is not SKIPPED:
            probe.finish(amount, result, start)
        return result

    return wrapper


def _async_general(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    clock, before, index = probe.clock, probe.before, shape.record_index

    async def wrapper(*args: Any, **keywords: Any) -> Any:
        record = args[index] if len(args) > index else keywords.get(shape.record_name)
        amount = before(record)
        start = clock()
        try:
            result = await fn(*args, **keywords)
        except Exception as error:
            if probe.failed(amount, record, error):
                return SKIPPED
            raise
        except BaseException:
            probe.interrupted(amount)
            raise
        if result is not SKIPPED:
            probe.finish(amount, result, start)
        return result

    return wrapper


# A generator's wrapper passes on whatever its consumer sends or throws. It leaves the consumer's
# time out by moving the start forward after each item.


def _generator(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    clock, before, index = probe.clock, probe.before, shape.record_index

    def wrapper(*args: Any, **keywords: Any) -> Generator[Any, Any, Any]:
        record = args[index] if len(args) > index else keywords.get(shape.record_name)
        amount, start = before(record), clock()
        items = fn(*args, **keywords)
        resume = send = items.send
        answer = None
        while True:
            try:
                result = resume(answer)
            except StopIteration as stop:
                probe.finish(amount, stop.value, start)
                return stop.value
            except Exception as error:
                if probe.failed(amount, record, error):
                    return None
                raise
            except BaseException:
                probe.interrupted(amount)
                raise
            paused = clock()
            amount = probe.item(amount, result)
            try:
                resume, answer = send, (yield result)
            except GeneratorExit:
                probe.abandoned(amount, start + clock() - paused)
                items.close()
                raise
            except BaseException as thrown:
                resume, answer = items.throw, thrown
            start += clock() - paused

    return wrapper


def _async_generator(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    clock, before, index = probe.clock, probe.before, shape.record_index

    async def wrapper(*args: Any, **keywords: Any) -> AsyncGenerator[Any, Any]:
        record = args[index] if len(args) > index else keywords.get(shape.record_name)
        amount, start = before(record), clock()
        items = fn(*args, **keywords)
        resume = send = items.asend
        answer = None
        while True:
            try:
                result = await resume(answer)
            except StopAsyncIteration:
                probe.finish(amount, None, start)
                return
            except Exception as error:
                if probe.failed(amount, record, error):
                    return
                raise
            except BaseException:
                probe.interrupted(amount)
                raise
            paused = clock()
            amount = probe.item(amount, result)
            try:
                resume, answer = send, (yield result)
            except GeneratorExit:
                probe.abandoned(amount, start + clock() - paused)
                await items.aclose()
                raise
            except BaseException as thrown:
                resume, answer = items.athrow, thrown
            start += clock() - paused

    return wrapper


# Wrappers for the common shapes


def _unpacked(probe: Probe[Any]) -> tuple[Callable[[], float], list[Any], Any, bool | None]:
    """Return the clock, the two lists, and whether `before` only gives the record's size.

    The last is None if the probe only times. Each further variable would cost every call 1 ns.
    """
    sized = probe.before is estimate_size if probe.counts else None
    return probe.clock, probe.durations.value, probe.sizes and probe.sizes.value, sized


def _one_argument(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    clock, timings, sizes, sized = _unpacked(probe)

    def wrapper(record: Any) -> Any:
        if not sized:
            amount = None if sized is None else probe.before(record)
        elif record.__class__ is bytes:
            amount = len(record)
        elif record.__class__ is str:
            try:
                amount = len(record if record.isascii() else record.encode())
            except UnicodeError:
                amount = estimate_size(record)
        else:
            amount = estimate_size(record)
        start = clock()
        try:
            result = fn(record)
        except Exception as error:
            if probe.failed(amount, record, error):
                return SKIPPED
            raise
        except BaseException:
            probe.interrupted(amount)
            raise
        timings.append(clock() - start)
        timings[0] = start
        if sizes is not None:
            sizes.append(amount)
        elif sized is not None:
            probe.after(amount, result)
        for _room in timings[1]:
            return result
        probe.fold()
        return result

    return wrapper


def _optional_keywords(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    """Such as `json.loads`."""
    clock, timings, sizes, sized = _unpacked(probe)

    def wrapper(record: Any, **keywords: Any) -> Any:
        if not sized:
            amount = None if sized is None else probe.before(record)
        elif record.__class__ is bytes or (record.__class__ is str and record.isascii()):
            amount = len(record)
        else:
            amount = estimate_size(record)
        start = clock()
        try:
            result = fn(record, **keywords) if keywords else fn(record)
        except Exception as error:
            if probe.failed(amount, record, error):
                return SKIPPED
            raise
        except BaseException:
            probe.interrupted(amount)
            raise
        timings.append(clock() - start)
        timings[0] = start
        if sizes is not None:
            sizes.append(amount)
        elif sized is not None:
            probe.after(amount, result)
        for _room in timings[1]:
            return result
        probe.fold()
        return result

    return wrapper


def _optional_arguments(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    clock, timings, sizes, sized = _unpacked(probe)

    def wrapper(record: Any, *rest: Any, **keywords: Any) -> Any:
        if not sized:
            amount = None if sized is None else probe.before(record)
        elif record.__class__ is bytes or (record.__class__ is str and record.isascii()):
            amount = len(record)
        else:
            amount = estimate_size(record)
        start = clock()
        try:
            result = fn(record, *rest, **keywords) if rest or keywords else fn(record)
        except Exception as error:
            if probe.failed(amount, record, error):
                return SKIPPED
            raise
        except BaseException:
            probe.interrupted(amount)
            raise
        timings.append(clock() - start)
        timings[0] = start
        if sizes is not None:
            sizes.append(amount)
        elif sized is not None:
            probe.after(amount, result)
        for _room in timings[1]:
            return result
        probe.fold()
        return result

    return wrapper


def _two_arguments(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    """Mostly a method."""
    clock, timings, sizes, sized = _unpacked(probe)
    is_method = bool(shape.record_index)

    def wrapper(first: Any, second: Any) -> Any:
        record = second if is_method else first
        if not sized:
            amount = None if sized is None else probe.before(record)
        elif record.__class__ is bytes or (record.__class__ is str and record.isascii()):
            amount = len(record)
        else:
            amount = estimate_size(record)
        start = clock()
        try:
            result = fn(first, second)
        except Exception as error:
            if probe.failed(amount, record, error):
                return SKIPPED
            raise
        except BaseException:
            probe.interrupted(amount)
            raise
        timings.append(clock() - start)
        timings[0] = start
        if sizes is not None:
            sizes.append(amount)
        elif sized is not None:
            probe.after(amount, result)
        for _room in timings[1]:
            return result
        probe.fold()
        return result

    return wrapper


def _async_one_or_two(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    clock, timings, sizes, sized = _unpacked(probe)
    is_method = bool(shape.record_index)

    async def wrapper(first: Any, second: Any = _NOT_GIVEN) -> Any:
        record = second if is_method else first
        if not sized:
            amount = None if sized is None else probe.before(record)
        elif record.__class__ is bytes or (record.__class__ is str and record.isascii()):
            amount = len(record)
        else:
            amount = estimate_size(record)
        start = clock()
        try:
            result = await (fn(first) if second is _NOT_GIVEN else fn(first, second))
        except Exception as error:
            if probe.failed(amount, record, error):
                return SKIPPED
            raise
        except BaseException:
            probe.interrupted(amount)
            raise
        timings.append(clock() - start)
        timings[0] = start
        if sizes is not None:
            sizes.append(amount)
        elif sized is not None:
            probe.after(amount, result)
        for _room in timings[1]:
            return result
        probe.fold()
        return result

    return wrapper
