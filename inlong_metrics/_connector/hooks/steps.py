"""The wrappers for any shape of hook, which leave every step to the probe.

A call is over when its work is. So a coroutine, a generator or a future that a hook returns is
followed to its end, whatever the hook itself looks like.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from ..dirty_record import SKIPPED
from .probes import Probe
from .signatures import Shape
from .writing import Consumed

Hook = Callable[..., Any]

DONE = frozenset([type(None), int, bool, float, str, bytes, dict, list, tuple])
"""Results that cannot stand for work to come."""


def any_shape(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    if shape.generator:
        return (async_generator if shape.asynchronous else generator)(fn, probe, shape)
    return (asynchronous if shape.asynchronous else plain)(fn, probe, shape)


def plain(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    clock, before, index, name = probe.clock, probe.before, shape.record_index, shape.record_name
    calls = probe.node.calls

    def wrapper(*args: Any, **keywords: Any) -> Any:
        record = args[index] if len(args) > index else keywords.get(name)
        if record is SKIPPED:  # An earlier hook has set it aside.
            return SKIPPED
        amount = before(record)
        if amount.__class__ is Consumed:
            if len(args) > index:
                args = (*args[:index], amount.items, *args[index + 1 :])
            else:
                keywords[name] = amount.items
        result = None
        start = clock()
        mark = probe.start_of(amount, start) if amount.__class__ is Consumed else start
        try:
            if calls.lone is None:
                calls.lone = mark
            else:
                probe.enter(mark)
            result = fn(*args, **keywords) if keywords else fn(*args)
        except Exception as error:
            if probe.failed(amount, record, error):
                return SKIPPED
            raise
        except BaseException:
            probe.interrupted(amount)
            raise
        finally:
            if calls.lone is mark:
                calls.lone = None
            else:
                probe.leave(mark)
            if not probe.has_looked:
                paused = clock()
                probe.look_at(shape, args, keywords, result)
                start += clock() - paused
        if result.__class__ in DONE:
            probe.finish(amount, result, start)
            return result
        return conclude(probe, amount, record, result, start)

    return wrapper


def asynchronous(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    call = plain(fn, probe, shape)

    async def wrapper(*args: Any, **keywords: Any) -> Any:
        result = call(*args, **keywords)
        return result if result is SKIPPED else await result

    return wrapper


def generator(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    call = plain(fn, probe, shape)

    def wrapper(*args: Any, **keywords: Any) -> Generator[Any, Any, Any]:
        items = call(*args, **keywords)
        return None if items is SKIPPED else (yield from items)

    return wrapper


def async_generator(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    call = plain(fn, probe, shape)

    async def wrapper(*args: Any, **keywords: Any) -> AsyncGenerator[Any, Any]:
        if (items := call(*args, **keywords)) is SKIPPED:
            return
        step = items.asend(None)
        while True:  # There is no `yield from` for these.
            try:
                item = await step
            except StopAsyncIteration:
                return
            try:
                step = items.asend((yield item))
            except GeneratorExit:
                await items.aclose()
                raise
            except BaseException as thrown:
                step = items.athrow(thrown)

    return wrapper


def conclude(probe: Probe[Any], amount: Any, record: Any, result: Any, start: float) -> Any:
    """Count a call that has returned, or return what will count it later."""
    kind, spent = result.__class__, probe.clock() - start
    if kind is CoroutineType:
        followed: Any = _awaited(result, probe, amount, record, spent)
    elif kind is GeneratorType:
        followed = drive(result, probe, amount, record, spent, result.send, None, 0)
    elif kind is AsyncGeneratorType:
        followed = _drive_async(result, probe, amount, record, spent)
    else:
        # If it is SKIPPED, a wrapper further in has counted a dirty record.
        if result is not SKIPPED and not probe.follows(amount, result, start):
            probe.finish(amount, result, start)
        return result
    return followed


async def _awaited(
    coroutine: Awaitable[Any], probe: Probe[Any], amount: Any, record: Any, spent: float
) -> Any:
    start, starts = probe.clock() - spent, probe.starts.value
    starts[coroutine] = probe.start_of(amount, start)
    try:
        result = await coroutine
    except Exception as error:
        if probe.failed(amount, record, error):
            return SKIPPED
        raise
    except BaseException:
        probe.interrupted(amount)
        raise
    finally:
        starts.pop(coroutine, None)
    return conclude(probe, amount, record, result, start)


# These pass on whatever their consumer sends or throws. They leave the consumer's time out by
# moving the start forward after each item.


def drive(
    items: Generator[Any, Any, Any],
    probe: Probe[Any],
    amount: Any,
    record: Any,
    spent: float,
    resume: Callable[[Any], Any],
    answer: Any,
    emitted: int,
) -> Generator[Any, Any, Any]:
    """Go on with `resume(answer)`, after `emitted` items that took `spent` seconds."""
    clock, send = probe.clock, items.send
    start = clock() - spent
    while True:
        starts = probe.starts.value
        try:
            starts[items] = probe.start_of(amount, clock())
            item = resume(answer)
        except StopIteration as stop:
            probe.exhausted(amount, start)
            return stop.value
        except Exception as error:
            if probe.failed(amount, record, error, emitted):
                return None
            raise
        except BaseException:
            probe.interrupted(amount)
            raise
        finally:
            starts.pop(items, None)
        paused = clock()
        amount = probe.item(amount, item)
        emitted += 1
        try:
            resume, answer = send, (yield item)
        except GeneratorExit:
            probe.abandoned(amount, start + clock() - paused)
            items.close()
            raise
        except BaseException as thrown:
            resume, answer = items.throw, thrown
        start += clock() - paused


async def _drive_async(
    items: AsyncGenerator[Any, Any], probe: Probe[Any], amount: Any, record: Any, spent: float
) -> AsyncGenerator[Any, Any]:
    clock, emitted, step = probe.clock, 0, items.asend(None)
    start = clock() - spent
    while True:
        starts = probe.starts.value
        starts[items] = probe.start_of(amount, clock())
        try:
            item = await step
        except StopAsyncIteration:
            probe.exhausted(amount, start)
            return
        except Exception as error:
            if probe.failed(amount, record, error, emitted):
                return
            raise
        except BaseException:
            probe.interrupted(amount)
            raise
        finally:
            starts.pop(items, None)
        paused = clock()
        amount = probe.item(amount, item)
        emitted += 1
        try:
            step = items.asend((yield item))
        except GeneratorExit:
            probe.abandoned(amount, start + clock() - paused)
            await items.aclose()
            raise
        except BaseException as thrown:
            step = items.athrow(thrown)
        start += clock() - paused
