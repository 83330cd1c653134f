"""Keep JAX from reusing its trace of a jitted function or a loop's body after a variable that it reads has changed."""

import functools
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
import xxhash

from mlejax.compiler.source import is_the_users

_MOST_ITEMS = 1000
_era = jax.make_user_context(default_value=0)
_eras = itertools.count(1)
_current = next(_eras)
_last_read: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def afresh(function: Any) -> Any:
    """A context in which to trace `function`. Its value is part of JAX's keys, and changes when they would be stale."""
    global _current
    for each in _cached_functions(function):
        now = _state(each, set(), ())
        if _last_read.setdefault(each, now) != now:
            _last_read[each], _current = now, next(_eras)
    return _era(_current)


def _cached_functions(root: Any) -> Iterator[types.FunctionType]:
    """The user's functions that `root` may call, but for those that mlejax calls itself, which are never cached."""
    pending, seen = [(root, True)], set()
    while pending:
        thing, is_direct = pending.pop()
        if (id(thing), is_direct) in seen:
            continue
        seen.add((id(thing), is_direct))
        is_own = isinstance(thing, types.FunctionType) and is_the_users(thing.__code__.co_filename)
        if is_own and not is_direct:
            yield thing
        is_direct &= not is_own and not hasattr(type(thing), "lower")
        names = _names(thing.__code__) if is_own else ()
        for part in _parts(thing, names):
            parts = _parts(part, names) if _is_module(part) else [part]
            pending += [(each, is_direct) for each in parts if not isinstance(each, np.ndarray | int | float | str)]


def _state(thing: Any, seen: set[int], names: tuple[str, ...]) -> Any:
    """Equal for as long as nothing that can be reached from `thing` changes."""
    if isinstance(thing, int | float | complex | str | bytes | np.generic | None):
        return repr(thing)
    if isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
        return thing.shape, thing.dtype, xxhash.xxh3_64_digest(np.ascontiguousarray(thing).reshape(-1).view(np.uint8))
    if isinstance(thing, jax.Array):
        return _Same(thing)
    if id(thing) in seen:
        return None
    seen.add(id(thing))
    code = thing.__code__ if isinstance(thing, types.FunctionType) else None
    parts = _parts(thing, _names(code) if code else names)
    names = _names(code) if code else names
    return code or type(thing), tuple(_state(part, seen, names) for part in parts) or id(thing)


def _parts(thing: Any, names: tuple[str, ...]) -> list[Any]:
    """What a function reads, or an object holds. A library's own are left alone."""
    if isinstance(thing, types.FunctionType):
        cells = [cell.cell_contents for cell in thing.__closure__ or () if cell != types.CellType()]
        if not is_the_users(thing.__code__.co_filename):
            return [each for each in cells if _holds_functions(each) or isinstance(each, tuple)]
        return [*cells, *(thing.__defaults__ or ()), *(thing.__globals__[n] for n in names if n in thing.__globals__)]
    if isinstance(thing, types.MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, dict | list | tuple):
        return list(itertools.islice(thing.values() if isinstance(thing, dict) else thing, _MOST_ITEMS))
    if isinstance(thing, types.ModuleType | type):
        return [vars(thing)[name] for name in names if name in vars(thing)] if _is_module(thing) else []
    own = getattr(thing, "__dict__", {})
    if _holds_functions(thing) or isinstance(thing, types.SimpleNamespace) or _is_module(type(thing)):
        methods = vars(type(thing)).values() if _is_module(type(thing)) else ()
        return [*own.values(), *(each for each in methods if isinstance(each, types.FunctionType))]
    return []


def _holds_functions(thing: Any) -> bool:
    return callable(thing) or hasattr(type(thing), "holds_functions")


def _is_module(thing: Any) -> bool:
    """Whether it is a module or a class of the user's."""
    module = sys.modules.get(thing.__module__) if isinstance(thing, type) else thing
    if not isinstance(module, types.ModuleType):
        return False
    return module.__name__ == "__main__" or is_the_users(vars(module).get("__file__") or jax.__file__)


@functools.lru_cache(1024)
def _names(code: types.CodeType) -> tuple[str, ...]:
    inner = (name for each in code.co_consts if isinstance(each, types.CodeType) for name in _names(each))
    return (*code.co_names, *inner)


class _Same:
    """Equal only for one and the same array, which it keeps alive."""

    def __init__(self, array: jax.Array) -> None:
        self.array = array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.array is self.array

    def __hash__(self) -> int:
        return id(self.array)
