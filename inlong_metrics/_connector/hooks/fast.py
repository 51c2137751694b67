"""The wrappers for the common shapes of hook, and for text and bytes.

`steps.plain` shows the steps. These take the same ones, but each spells them out for its own shape:
every further call or test would add to what a record costs. They leave any other record to `steps`,
and so too any call that finds their `Shortcut` closed or taken.
"""

from collections.abc import Callable, Generator
from typing import Any

from ..._core.cells import FREE_THREADED
from ..dirty_record import SKIPPED
from ..sizes import estimate_size
from . import likeness, steps
from .probes import EmitProbe, Probe
from .reading import ReadProbe
from .shortcuts import Shortcut
from .signatures import Shape, shape_of
from .steps import DONE, Hook
from .writing import WriteProbe

_NOT_GIVEN: Any = NotImplemented  # No hook is given this, and pickle keeps its identity.


def _unpacked(
    fn: Hook, probe: Probe[Any], shape: Shape
) -> tuple[Callable[[], float], list[Any], Any, bool | None, Shortcut]:
    """Return the clock, the two lists, `Probe.sized` and a shortcut.

    Each further variable would cost every call 1 ns.
    """
    sizes = probe.sizes and probe.sizes.value
    shortcut = Shortcut(probe, steps.any_shape(fn, probe, shape))
    return probe.clock, probe.durations.value, sizes, probe.sized, shortcut


def one_record(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    """The commonest case: one argument, and a probe that has `sizes`."""
    clock, timings, sizes, _, shortcut = _unpacked(fn, probe, shape)

    def wrapper(record: Any) -> Any:
        if record.__class__ is bytes:
            amount = len(record)
        elif record.__class__ is str:
            amount = len(record if record.isascii() else record.encode("utf-8", "replace"))
        else:
            return shortcut.in_steps(record)
        start = clock()
        if shortcut.start is None:
            shortcut.start = start
        else:
            return shortcut.in_steps(record)
        try:
            result = fn(record)
        except Exception as error:
            if shortcut.probe.failed(amount, record, error):
                return SKIPPED
            raise
        finally:
            shortcut.start = None
        if start > shortcut.due or result is SKIPPED:
            return shortcut.conclude(amount, record, result, start)
        timings.append(clock() - start)
        sizes.append(amount)
        return result

    return wrapper


def record_and_keywords(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    """Such as `json.loads`, for a probe that has `sizes`."""
    clock, timings, sizes, _, shortcut = _unpacked(fn, probe, shape)

    def wrapper(record: Any, **keywords: Any) -> Any:
        if record.__class__ is bytes:
            amount = len(record)
        elif record.__class__ is str:
            amount = len(record if record.isascii() else record.encode("utf-8", "replace"))
        else:
            return shortcut.in_steps(record, **keywords)
        start = clock()
        if shortcut.start is None:
            shortcut.start = start
        else:
            return shortcut.in_steps(record, **keywords)
        try:
            result = fn(record, **keywords) if keywords else fn(record)
        except Exception as error:
            if shortcut.probe.failed(amount, record, error):
                return SKIPPED
            raise
        finally:
            shortcut.start = None
        if start > shortcut.due or result is SKIPPED:
            return shortcut.conclude(amount, record, result, start)
        timings.append(clock() - start)
        sizes.append(amount)
        return result

    return wrapper


def one_call(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    """For a probe that only times, as in serializing."""
    clock, timings, _, _, shortcut = _unpacked(fn, probe, shape)

    def wrapper(record: Any) -> Any:
        start = clock()
        if record is not SKIPPED and shortcut.start is None:
            shortcut.start = start
        else:
            return shortcut.in_steps(record)
        try:
            result = fn(record)
        except Exception as error:
            if shortcut.probe.failed(None, record, error):
                return SKIPPED
            raise
        finally:
            shortcut.start = None
        if start > shortcut.due or result is SKIPPED:
            return shortcut.conclude(None, record, result, start)
        timings.append(clock() - start)
        return result

    return wrapper


def one_record_with_more(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    """For a record that has rows or a data time, or is audited."""
    clock, timings, _, _, shortcut = _unpacked(fn, probe, shape)

    def wrapper(record: Any) -> Any:
        if record.__class__ is bytes:
            amount = len(record)
        elif record.__class__ is str:
            amount = len(record if record.isascii() else record.encode("utf-8", "replace"))
        else:
            return shortcut.in_steps(record)
        start = clock()
        if shortcut.start is None:
            shortcut.start = start
        else:
            return shortcut.in_steps(record)
        try:
            result = fn(record)
        except Exception as error:
            if shortcut.probe.failed(amount, record, error):
                return SKIPPED
            raise
        finally:
            shortcut.start = None
        end = clock()
        if end > shortcut.due or result is SKIPPED:
            return shortcut.conclude(amount, record, result, start)
        timings.append(end - start)
        shortcut.probe.after_text(amount, result)
        return result

    return wrapper


def optional_arguments(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    clock, timings, sizes, sized, shortcut = _unpacked(fn, probe, shape)

    def wrapper(record: Any, *rest: Any, **keywords: Any) -> Any:
        if not sized and record is not SKIPPED:
            amount = None
        elif record.__class__ is bytes:
            amount = len(record)
        elif record.__class__ is str:
            amount = len(record if record.isascii() else record.encode("utf-8", "replace"))
        else:
            return shortcut.in_steps(record, *rest, **keywords)
        start = clock()
        if shortcut.start is None:
            shortcut.start = start
        else:
            return shortcut.in_steps(record, *rest, **keywords)
        try:
            if keywords:
                result = fn(record, *rest, **keywords)
            else:
                result = fn(record, *rest) if rest else fn(record)
        except Exception as error:
            if shortcut.probe.failed(amount, record, error):
                return SKIPPED
            raise
        finally:
            shortcut.start = None
        end = clock()
        if end > shortcut.due or result is SKIPPED:
            return shortcut.conclude(amount, record, result, start)
        timings.append(end - start)
        if sizes is not None:
            sizes.append(amount)
        elif sized:
            shortcut.probe.after_text(amount, result)
        return result

    return wrapper


def any_arguments(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    """Such as a function in C, or one behind a decorator."""
    clock, timings, sizes, sized, shortcut = _unpacked(fn, probe, shape)
    index = shape.record_index

    def wrapper(*args: Any, **keywords: Any) -> Any:
        # A record that is given by keyword goes the way of a skipped one, through `steps`.
        record: Any = args[index] if len(args) > index else SKIPPED
        if not sized and record is not SKIPPED:
            amount = None
        elif record.__class__ is bytes:
            amount = len(record)
        elif record.__class__ is str:
            amount = len(record if record.isascii() else record.encode("utf-8", "replace"))
        else:
            return shortcut.in_steps(*args, **keywords)
        start = clock()
        if shortcut.start is None:
            shortcut.start = start
        else:
            return shortcut.in_steps(*args, **keywords)
        try:
            result = fn(*args, **keywords) if keywords else fn(*args)
        except Exception as error:
            if shortcut.probe.failed(amount, record, error):
                return SKIPPED
            raise
        finally:
            shortcut.start = None
        end = clock()
        if end > shortcut.due or result is SKIPPED:
            return shortcut.conclude(amount, record, result, start)
        timings.append(end - start)
        if sizes is not None:
            sizes.append(amount)
        elif sized:
            shortcut.probe.after_text(amount, result)
        return result

    return wrapper


def two_arguments(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    """Mostly a method."""
    clock, timings, sizes, sized, shortcut = _unpacked(fn, probe, shape)
    is_second = bool(shape.record_index)

    def wrapper(first: Any, second: Any) -> Any:
        record = second if is_second else first
        if not sized and record is not SKIPPED:
            amount = None
        elif record.__class__ is bytes:
            amount = len(record)
        elif record.__class__ is str:
            amount = len(record if record.isascii() else record.encode("utf-8", "replace"))
        else:
            return shortcut.in_steps(first, second)
        start = clock()
        if shortcut.start is None:
            shortcut.start = start
        else:
            return shortcut.in_steps(first, second)
        try:
            result = fn(first, second)
        except Exception as error:
            if shortcut.probe.failed(amount, record, error):
                return SKIPPED
            raise
        finally:
            shortcut.start = None
        end = clock()
        if end > shortcut.due or result is SKIPPED:
            return shortcut.conclude(amount, record, result, start)
        timings.append(end - start)
        if sizes is not None:
            sizes.append(amount)
        elif sized:
            shortcut.probe.after_text(amount, result)
        return result

    return wrapper


def write_of_one_or_two(fn: Hook, probe: WriteProbe, shape: Shape) -> Hook:
    clock, timings, _, _, shortcut = _unpacked(fn, probe, shape)
    is_second, traffic, writes = bool(shape.record_index), probe.node.traffic, probe.writes

    def wrapper(first: Any, second: Any = _NOT_GIVEN) -> Any:
        record = second if is_second else first
        is_text = record.__class__ is bytes or (record.__class__ is str and record.isascii())
        start = clock()
        if is_text and not writes.transacts and shortcut.start is None:
            shortcut.start = start
        else:
            return shortcut.in_steps(*_given(first, second))
        try:
            result = fn(first) if second is _NOT_GIVEN else fn(first, second)
        except BaseException:
            writes.failed(1, None)
            raise
        finally:
            shortcut.start = None
        size = len(record)
        if start > shortcut.due or result.__class__ not in DONE:
            return shortcut.conclude((1, size, None, None), record, result, start)
        timings.append(clock() - start)
        if traffic.sums_suffice:
            traffic.records.value += 1
            traffic.bytes.value += size
        else:
            traffic.add(1, size)
        return result

    return wrapper


def async_one_or_two(fn: Hook, probe: Probe[Any], shape: Shape) -> Hook:
    """Awaited calls often overlap, so those beside the first stay on the fast way too."""
    clock, timings, sizes, sized, shortcut = _unpacked(fn, probe, shape)
    is_second = bool(shape.record_index)

    async def wrapper(first: Any, second: Any = _NOT_GIVEN) -> Any:
        record = second if is_second else first
        if not sized and record is not SKIPPED:
            amount = None
        elif record.__class__ is bytes:
            amount = len(record)
        elif record.__class__ is str:
            amount = len(record if record.isascii() else record.encode("utf-8", "replace"))
        else:
            return await shortcut.in_steps(*_given(first, second))
        start = clock()
        if shortcut.start is None:
            shortcut.start, others = start, None
        elif shortcut.is_open():
            (others := shortcut.probe.starts.value)[id(start)] = start
        else:
            return await shortcut.in_steps(*_given(first, second))
        try:
            result = await (fn(first) if second is _NOT_GIVEN else fn(first, second))
        except Exception as error:
            if shortcut.probe.failed(amount, record, error):
                return SKIPPED
            raise
        finally:
            if others is None:
                shortcut.start = None
            else:
                others.pop(id(start), None)
        end = clock()
        if end > shortcut.due or result is SKIPPED:
            return shortcut.conclude(amount, record, result, start)
        timings.append(end - start)
        if sizes is not None:
            sizes.append(amount)
        elif sized:
            shortcut.probe.after_text(amount, result)
        return result

    return wrapper


def generator_of_one_or_two(fn: Hook, probe: ReadProbe, shape: Shape) -> Hook:
    clock, in_steps = probe.clock, steps.generator(fn, probe, shape)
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


def as_process_element(fn: Hook, probe: Probe[Any], on_skip: Callable[[], Any]) -> Hook:
    """Return PyFlink's `process_element` for a function of one record, which saves a call.

    It gives its result in a tuple, or `on_skip()` for a record that is skipped.
    """
    clock, timings, sizes, _, shortcut = _unpacked(fn, probe, shape_of(len))
    # A stage is called by one thread at a time, and too slowly to fill its lists any sooner.
    shortcut.open(pause=0.02)

    def unmeasured(record: Any, _context: Any = None) -> Any:
        return (fn(record),)

    def passed_on(result: Any) -> Any:
        return on_skip() if result is SKIPPED else (result,)

    def probed(record: Any, _context: Any = None) -> Any:
        return passed_on(shortcut.in_steps(record))

    def reading(record: Any, _context: Any = None) -> Any:
        if not (record.__class__ is str and record.isascii()) and record.__class__ is not bytes:
            return probed(record)
        shortcut.start = start = clock()
        try:
            result = fn(record)
        except Exception as error:
            if shortcut.probe.failed(None, record, error):
                return on_skip()
            raise
        finally:
            shortcut.start = None
        if start > shortcut.due or result is SKIPPED:
            return passed_on(shortcut.conclude(len(record), record, result, start))
        timings.append(clock() - start)
        sizes.append(len(record))
        return (result,)

    def emitting(record: Any, _context: Any = None) -> Any:
        shortcut.start = start = clock()
        try:
            result = fn(record)
        except Exception as error:
            if shortcut.probe.failed(None, record, error):
                return on_skip()
            raise
        finally:
            shortcut.start = None
        if start > shortcut.due or result is SKIPPED:
            return passed_on(shortcut.conclude(None, record, result, start))
        timings.append(clock() - start)
        sizes.append(
            len(result) if result.__class__ is str and result.isascii() else estimate_size(result)
        )
        return (result,)

    fast = emitting if isinstance(probe, EmitProbe) else reading
    measured = probed if sizes is None or FREE_THREADED else fast
    wrapper = measured if probe.node.measures else unmeasured
    likeness.name_parameters(wrapper, 0, ())
    return wrapper
