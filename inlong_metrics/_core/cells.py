"""Storage that any thread can add to without a lock.

Recording code is always `cell.value += n` or `cell.value.append(x)`. With the GIL all threads
share one value, and the addition is atomic only if no call runs between its load and its store:
compute `n` first. Without the GIL each thread has its own value, and readers add the parts up.
"""

import sys
import threading
import weakref
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from . import distribution
from .clock import in_forked_child
from .distribution import Distribution

T = TypeVar("T")

FREE_THREADED = "free-threading" in sys.version  # sysconfig would add a millisecond to import.


class _SharedCell(Generic[T]):
    __slots__ = ("value",)
    value: T

    def __init__(self) -> None:
        self.value = self.fresh()

    def fresh(self) -> T:
        """Return the value that a thread starts from."""
        raise NotImplementedError

    def combine(self, first: T, second: T) -> T:
        """Return one part that stands for two, whose threads have ended."""
        raise NotImplementedError

    def parts(self) -> list[T]:
        return [self.value]

    def reset(self) -> None:
        """Start again from nothing. No other thread may be recording."""
        self.value = self.fresh()


class _ThreadLife(threading.local):
    """Holds an object that lives exactly as long as its thread."""

    def __init__(self) -> None:
        self.token: set[None] = set()


_life = _ThreadLife()
_joining = threading.RLock()


def _renew_lock() -> None:
    global _joining
    _joining = threading.RLock()


in_forked_child(_renew_lock)


class _PerThreadCell(threading.local, Generic[T]):
    # Unlike other attributes, a slot is common to all threads. This one holds the combined part of
    # all ended threads, then for each other thread a sign of its life and its own attributes.
    __slots__ = ("_parts",)
    _parts: tuple[Any, ...]

    def __init__(self: Any) -> None:
        """Join the calling thread; `threading.local` runs this once for each."""
        self.value = self.fresh()
        with _joining:
            ended, *threads = getattr(self, "_parts", None) or (self.fresh(),)
            living = [(weakref.ref(_life.token), self.__dict__)]
            for life, attributes in threads:
                if life() is None:
                    ended = self.combine(ended, attributes["value"])
                else:
                    living.append((life, attributes))
            self._parts = (ended, *living)

    def parts(self) -> list[T]:
        ended, *threads = self._parts
        return [ended, *(attributes["value"] for _, attributes in threads)]

    def reset(self) -> None:
        self._parts = ()
        _PerThreadCell.__init__(self)


if TYPE_CHECKING or not FREE_THREADED:  # noqa: SIM108 (mypy needs a statement here)
    Cell = _SharedCell
else:
    Cell = _PerThreadCell


class Sum(Cell[int]):
    """A whole number that only grows."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return Sum, ()

    def fresh(self) -> int:
        return 0

    def combine(self, first: int, second: int) -> int:
        return first + second

    def total(self) -> int:
        return sum(self.parts()) if FREE_THREADED else self.value


HEAD = 3


class Buffer(Cell[list[Any]], Generic[T]):
    """Values that are appended one by one and digested in bulk, which costs far less.

    Each thread's part is one list: `[time, room, digest, value, value, ...]`.

    - `time` is when the newest value was taken, to within 1 ms.
    - `room` is an iterator. Whoever appends a value takes one step on it, and calls `fold` once it
      is used up. That is cheaper than comparing the list's length. A caller that reads the clock
      anyway may instead ask `is_full` now and then.
    - `digest` stands for all earlier values. It is in the list so that one slice assignment swaps
      values for their digest, and a reader's copy has each value exactly once.
    """

    __slots__ = ()
    _steps: ClassVar[tuple[None, ...]] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        # Wrappers refer to the list itself, so the copy has to adopt pickle's copy of it.
        return _adopt, (type(self), self.value)

    def empty(self) -> T:
        raise NotImplementedError

    def digest(self, values: list[Any]) -> T:
        raise NotImplementedError

    def merge(self, earlier: T, later: T) -> T:
        raise NotImplementedError

    def fresh(self) -> list[Any]:
        return [float("-inf"), iter(self._steps), self.empty()]

    def combine(self, first: list[Any], second: list[Any]) -> list[Any]:
        earlier, later = (first, second) if first[0] <= second[0] else (second, first)
        return [later[0], None, self.merge(self._digest_of(earlier), self._digest_of(later))]

    def reset(self) -> None:
        if FREE_THREADED:
            super().reset()
        else:
            self.value[:] = self.fresh()

    def read(self) -> T:
        """Return the digest of every value so far."""
        if not FREE_THREADED:
            return self._digest_of(self.value)
        first, *others = map(self._digest_of, self.parts())
        for other in others:
            first = self.merge(first, other)
        return first

    def is_full(self) -> bool:
        return len(self.value) - HEAD > len(self._steps)

    def fold(self) -> None:
        """Replace the calling thread's values by their digest."""
        items = self.value
        items[1] = iter(self._steps)
        before = items[2]
        if values := items[HEAD:]:
            span = slice(2, HEAD + len(values))
            after = [self.merge(before, self.digest(values))]
            # Another thread may have folded meanwhile, and then the digest is a new object. This
            # line neither calls nor allocates, so no thread, signal handler or tracer can cut in.
            if items[2] is before: items[span] = after  # fmt: skip  # noqa: E701

    def drain(self) -> None:
        """Free the memory of waiting values, from a thread that does not record."""
        if not FREE_THREADED and len(self.value) > HEAD:
            self.fold()

    def _digest_of(self, part: list[Any]) -> T:
        pending = part[2:]
        digest: T = pending.pop(0)
        return self.merge(digest, self.digest(pending)) if pending else digest


def _adopt(kind: type[Buffer[T]], items: list[Any]) -> Buffer[T]:
    buffer = kind()
    if not FREE_THREADED:
        buffer.value = items
        buffer.reset()
    return buffer


class Amounts(Buffer[tuple[int]]):
    """A sum kept by appending, which is cheaper than adding to a large number.

    It is for callers that append to another buffer in step, and fold both when that one is full.
    """

    __slots__ = ()

    def empty(self) -> tuple[int]:
        return (0,)

    def digest(self, values: list[int]) -> tuple[int]:
        return (sum(values),)

    def merge(self, earlier: tuple[int], later: tuple[int]) -> tuple[int]:
        return (earlier[0] + later[0],)

    def total(self) -> int:
        return self.read()[0]


class Values(Buffer[Distribution]):
    """The values of a histogram."""

    __slots__ = ()
    # Sorting this many takes as long as binning a full buffer of `Seconds`.
    _steps: ClassVar[tuple[None, ...]] = (None,) * 511
    digest = staticmethod(distribution.of_values)
    merge = staticmethod(Distribution.followed_by)  # type: ignore[assignment]

    def empty(self) -> Distribution:
        return distribution.EMPTY

    def add_digest(self, digest: Distribution, time: float) -> None:
        """Add values that were digested elsewhere. Nothing may be appended to the same buffer."""
        items = self.value
        items[0], items[2] = time, self.merge(items[2], digest)

    def size(self) -> int:
        """Return the number of values so far, without digesting any."""
        copies = (part[:] for part in self.parts())
        return sum(items[2].size + len(items) - HEAD for items in copies)

    def latest(self) -> tuple[float, float]:
        """Return when the newest value was added, on the monotonic clock, and that value."""
        return max(self._latest_of(part[0], part[-1]) for part in self.parts())

    def _latest_of(self, time: float, newest: Distribution | float) -> tuple[float, float]:
        return time, newest.last if isinstance(newest, Distribution) else newest


class Seconds(Values):
    """Durations that are appended in seconds, as the clock gives them, and read in ms."""

    __slots__ = ()
    _steps = (None,) * 2047
    digest = staticmethod(distribution.of_seconds)  # type: ignore[assignment]

    def _latest_of(self, time: float, newest: Distribution | float) -> tuple[float, float]:
        # `time` is the call's start, which a wrapper has at hand. Its end follows from that.
        ms = newest.last if isinstance(newest, Distribution) else 1000 * newest
        return time + ms / 1000, ms
