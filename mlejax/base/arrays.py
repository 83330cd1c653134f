"""Write a function once for NumPy's arrays and for a device's.

On a CPU, NumPy needs no compiling. Beside an accelerator, it would cost a transfer and a core's time for every run.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_PLAIN = frozenset([np.ndarray, float, int, bool])


def is_on_device(*records: Any) -> bool:
    """Whether they hold any array of JAX's, or a tracer."""
    return any(type(leaf) is not np.ndarray and isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(records))


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic | jax.Array)


class _Namespace:
    """Each function is that of `jax.numpy` if a positional argument is on a device, and otherwise NumPy's."""

    def __getattr__(self, name: str) -> Any:
        def call(*args: Any, **options: Any) -> Any:
            # Most calls are on a few rows, where looking through the arguments would cost more than NumPy does.
            is_plain = _PLAIN.issuperset(map(type, args))
            return getattr(np if is_plain or not is_on_device(args) else jnp, name)(*args, **options)

        setattr(self, name, call)
        return call


xp = _Namespace()


def jit_on_device[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a pure function when it is given arrays on a device. All that is not an array is static."""

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if not is_on_device(args):
            return function(*args, **options)
        leaves, structure = jax.tree.flatten((args, options))
        others = tuple(None if is_array(leaf) else leaf for leaf in leaves)
        return _program(function)(structure, others, [leaf if is_array(leaf) else None for leaf in leaves])

    return call  # type: ignore[return-value]


@functools.cache
def _program(function: Callable[..., Any]) -> Callable[..., Any]:
    def of_arrays(structure: Any, others: tuple[Any, ...], arrays: list[Any]) -> Any:
        leaves = [other if array is None else array for other, array in zip(others, arrays, strict=True)]
        args, options = jax.tree.unflatten(structure, leaves)
        return function(*args, **options)

    of_arrays.__name__ = function.__name__
    return jax.jit(of_arrays, static_argnums=(0, 1))


@jit_on_device
def first_rows[Record](record: Record, count: int) -> Record:
    return jax.tree.map(lambda array: array[:count], record)


@jit_on_device
def padded(array: Any, length: int) -> Any:
    """With rows of zeros, up to so many."""
    if is_on_device(array):
        return jnp.pad(array, [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1))
    result = np.zeros((length, *array.shape[1:]), array.dtype)
    result[: len(array)] = array
    return result


def highest_in_group(values: Any, group: Any) -> Any:
    """For each value, the highest of its group. The groups' numbers are less than the number of values."""
    if is_on_device(values):
        return jax.ops.segment_max(values, group, len(values))[group]
    highest = np.full(len(values), -np.inf)
    np.maximum.at(highest, group, values)
    return highest[group]
