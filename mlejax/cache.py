"""A bounded, thread-safe cache, and the compiled programs kept in one."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax

Value = TypeVar("Value")


class Cache:
    """Keeps the most recently used values. A value that several threads ask for is made once."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[threading.Lock, list[Any]]] = OrderedDict()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        with self._lock:
            lock, slot = self._entries.setdefault(key, (threading.Lock(), []))
            self._entries.move_to_end(key)
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)
        with lock:
            if not slot:
                slot.append(make())
        value: Value = slot[0]
        return value


_executables = Cache(128)


def compiled(key: Hashable, function: Callable[..., Any], *args: Any) -> Callable[..., Any]:
    """`function` compiled for arguments shaped like `args`. The key must stand for all that it closes over."""
    leaves, structure = jax.tree.flatten(args)
    signature = (key, structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves), jax.default_backend())
    return _executables.get(signature, lambda: jax.jit(lambda *arrays: function(*arrays)).lower(*args).compile())
