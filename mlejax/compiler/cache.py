"""A bounded, thread-safe cache, and the compiled programs kept in one."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from mlejax.compiler.one_kernel import compile_serial


class Cache:
    """Keeps the most recently used values. A value that several threads ask for is made once."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.Lock()
        self._entries: OrderedDict[Hashable, tuple[threading.Lock, list[Any]]] = OrderedDict()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def get[Value](self, key: Hashable, make: Callable[[], Value]) -> Value:
        with self._lock:
            lock, slot = self._entries.setdefault(key, (threading.Lock(), []))
            self._entries.move_to_end(key)
            if len(self._entries) > self._size:
                self._entries.popitem(last=False)
        with lock:
            if not slot:
                slot.append(make())
        return slot[0]


_executables = Cache(128)
_UNOPTIMISED: dict[str, Any] = {"xla_backend_optimization_level": 0}
_OPTIMISED: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
"""XLA otherwise leaves half of a CPU's vector registers unused, where they are this wide."""


Program = Callable[..., Any]


def compiled(
    key: Hashable, function: Program, *args: Any, unoptimised: bool = False, serial: Any = None, donated: int = 0
) -> Program:
    """`function` compiled for arguments shaped like `args`. The key must stand for all that it closes over.

    An `unoptimised` program compiles sooner and runs slower. `serial` gives the same result as `function`, and is used
    in its place if `compile_serial` takes it. The first `donated` arguments are overwritten.
    """
    options = _UNOPTIMISED if unoptimised else _OPTIMISED

    def make() -> Program:
        if program := serial and not is_accelerator() and compile_serial(serial, args, options, donated):
            return program
        return jax.jit(lambda *arrays: function(*arrays), donate_argnums=range(donated)).lower(*args).compile(options)

    return _executables.get(_signature(key, args, unoptimised), make)


def compiled_meanwhile(key: Hashable, function: Program, *args: Any, unoptimised: bool, **options: Any) -> Program:
    """As `compiled`, but on another thread, so that the caller can compile something else before the first call."""
    if _signature(key, args, unoptimised) in _executables:
        return compiled(key, function, *args, unoptimised=unoptimised, **options)
    pool = ThreadPoolExecutor(1)
    device = current_device()

    def on_the_device() -> Program:
        with jax.default_device(device):
            return compiled(key, function, *args, unoptimised=unoptimised, **options)

    program = pool.submit(on_the_device)
    pool.shutdown(wait=False)
    return lambda *arrays: program.result()(*arrays)


def _signature(key: Hashable, args: Any, unoptimised: bool) -> Hashable:
    leaves, structure = jax.tree.flatten(args)
    return key, unoptimised, structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves), current_device()


def usable_devices() -> tuple[Any, ...]:
    """All that JAX sees, unless `jax.default_device` has chosen one, or a platform."""
    chosen = jax.config.jax_default_device
    return tuple(jax.local_devices(backend=chosen)) if isinstance(chosen, str | None) else (chosen,)


def current_device() -> Any:
    return usable_devices()[0]


def is_accelerator() -> bool:
    return bool(current_device().platform != "cpu")
