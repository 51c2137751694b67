"""What `Histogram.time()` returns."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_IN_A_SECOND = {"s": 1.0, "us": 1e6, "ns": 1e9}


class Stopwatch:
    """Times a `with` block or, as a decorator, each call of a plain or `async` function."""

    def __init__(self, add: Callable[[float], None], clock: Callable[[], float], unit: str) -> None:
        self._add, self._clock, self._unit = add, clock, unit
        self._starts: list[float] = []

    def __enter__(self) -> None:
        self._starts.append(self._clock())

    def __exit__(self, *_: object) -> None:
        self._add((self._clock() - self._starts.pop()) * _IN_A_SECOND.get(self._unit, 1e3))

    def __call__(self, fn: F) -> F:
        if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
            raise TypeError("time() cannot decorate a generator; use it in a with block inside")
        another = functools.partial(Stopwatch, self._add, self._clock, self._unit)

        def timed(*args: Any, **keywords: Any) -> Any:
            with another():
                return fn(*args, **keywords)

        async def timed_async(*args: Any, **keywords: Any) -> Any:
            with another():
                return await fn(*args, **keywords)

        return cast(
            F, functools.wraps(fn)(timed_async if inspect.iscoroutinefunction(fn) else timed)
        )
