"""Makes a wrapper pass for its hook: in keyword calls, in `help`, and in pickle."""

import functools
import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from inspect import Parameter
from types import FunctionType, MethodType
from typing import Any

_MARK = "inlong_metrics_wrapping"


def name_parameters(wrapper: Any, count: int, parameters: Sequence[Parameter]) -> None:
    """Give the wrapper's first `count` parameters the hook's names, so that keywords reach them.

    The new code object has another use: Python adapts code to the functions that it calls, which
    works only if they are always the same.
    """
    code, parameters = wrapper.__code__, parameters[:count]
    given = [parameter.name for parameter in parameters]

    def out_of_the_way(names: Sequence[str]) -> list[str]:
        return [f"_{name}_" if name in given else name for name in names]

    spare = [f"_{name}_" for name in code.co_varnames[len(given) : count]]
    wrapper.__code__ = code.replace(
        co_varnames=(*given, *spare, *out_of_the_way(code.co_varnames[count:])),
        co_freevars=tuple(out_of_the_way(code.co_freevars)),
        co_posonlyargcount=sum(p.kind is Parameter.POSITIONAL_ONLY for p in parameters),
    )


def stand_in(wrapper: Any, hook: Any, probe: object, wrap: Callable[[Any, Any], Any]) -> None:
    """Copy the hook's name, docstring and attributes. `wrap` is how pickle makes another."""
    for special in functools.WRAPPER_ASSIGNMENTS:
        with suppress(Exception):  # A mock or a proxy may give anything for these.
            setattr(wrapper, special, getattr(hook, special))
    function = hook.__func__ if type(hook) is MethodType else hook
    if not issubclass(type(function), type):
        with suppress(Exception):
            wrapper.__dict__.update(function.__dict__)
        for name in dir(type(function)):  # Such as `cache_info` of an `lru_cache`.
            if not name.startswith("_") and callable(getattr(type(function), name, None)):
                setattr(wrapper, name, getattr(function, name))
    wrapper.__wrapped__ = hook
    setattr(wrapper, _MARK, (hook, probe))
    if not _takes_over_the_name(hook):
        wrapper.__module__, wrapper.__qualname__ = __name__, _Recipe.of(wrapper, wrap)


def probe_of(function: Any) -> Any:
    """Return the probe of one of our wrappers, or None for anything else."""
    if type(function) is not FunctionType:
        return None
    hook, probe = getattr(function, _MARK, (None, None))
    # Another decorator's `functools.wraps` copies the mark along with all other attributes.
    return probe if hook is getattr(function, "__wrapped__", None) else None


# Pickle saves a function as its module and qualified name, and checks that these lead to it. That
# suits a decorator's wrapper. But `json.loads` leads to the hook, so such a wrapper gets a name in
# WRAPPED instead. Pickle saves that name as any other object, and so runs `_Recipe.__reduce__`.


def _by_name(function: Any) -> Any:
    found = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found


def _takes_over_the_name(hook: Any) -> bool:
    """A function that is being decorated has a name, which does not lead to it yet."""
    try:
        return type(hook) is not MethodType and _by_name(hook) is not hook
    except Exception:
        return False


class _Directory:
    """The wrappers that have no name of their own."""

    def __init__(self) -> None:
        self.wrappers: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self.numbers = itertools.count(1)
        self.unpickling = threading.local()  # Keeps a new wrapper alive until pickle asks for it.

    def __getattr__(self, key: str) -> Any:
        if (wrapper := self.wrappers.get(key)) is None:
            raise AttributeError(f"{key} was pickled with a protocol below 4")
        self.unpickling.wrapper = None
        return wrapper


WRAPPED = _Directory()


class _Recipe(str):
    """A name in WRAPPED. Unpickling it makes a wrapper like the one that it names."""

    wrap: Callable[[Any, Any], Any]

    @classmethod
    def of(cls, wrapper: Any, wrap: Callable[[Any, Any], Any]) -> "_Recipe":
        key = f"{wrapper.__name__.replace('.', '_')}#{next(WRAPPED.numbers)}"
        WRAPPED.wrappers[key] = wrapper
        recipe = cls(f"WRAPPED.{key}")
        recipe.wrap = wrap
        return recipe

    def __reduce__(self) -> tuple[Any, ...]:
        wrapper = WRAPPED.wrappers.get(self.partition(".")[2])
        if wrapper is None:
            return str, (str(self),)
        hook, probe = getattr(wrapper, _MARK)
        if type(hook) is FunctionType and _by_name(hook) is wrapper:  # As after `f = wrap(f)`.
            return _look_up, (hook.__module__, hook.__qualname__)
        return _wrap_again, (self.wrap, probe, hook)


def _wrap_again(wrap: Callable[[Any, Any], Any], probe: object, hook: Any) -> str:
    wrapper = WRAPPED.unpickling.wrapper = wrap(hook, probe)
    return str(_Recipe.of(wrapper, wrap))


def _look_up(module: str, name: str) -> str:
    __import__(module)
    return str(functools.reduce(getattr, name.split("."), sys.modules[module]).__qualname__)
