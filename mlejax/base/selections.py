"""Apply a function to the runs that need it, whether their records are in NumPy or on a device.

A device's programs have fixed shapes. So there a record has rows to spare, which hold anything, and only a list's
length says how many are in use. Code that branches through `among` and `until_done` never sees the difference.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base import trees
from mlejax.base.arrays import is_array, jit_on_device, padded, xp


class Selectable(Protocol):
    """A list of runs."""

    def __len__(self) -> int: ...
    def select(self, marked: Any, each: int | None = None, host: bool = False) -> Sequence["Selection"]:
        """The marked runs: in no part if there are none, and otherwise in one, unless `each` calls for more.

        `each` is the number of further runs that each of them needs room for. `host` asks for NumPy's arrays.
        """

    def subset(self, selection: "Selection") -> Any: ...


@dataclass(frozen=True)
class Selection:
    """Rows of records in NumPy. The first `count` entries of `index` are in use."""

    index: Any
    count: int

    def take(self, record: Any) -> Any:
        """What is not an array is the same for all rows."""
        return jax.tree.map(lambda leaf: trees.rows(leaf, self.index) if is_array(leaf) else leaf, record)

    def merged(self, record: Any, entries: Any) -> Any:
        trees.put(result := jax.tree.map(np.array, record), self.index, entries)
        return result


class Everything(Selection):
    """All the rows, which need no copy."""

    def take(self, record: Any) -> Any:
        return record

    def merged(self, record: Any, entries: Any) -> Any:
        return entries


class OnDevice(Selection):
    """Rows that stay on their device."""

    def take(self, record: Any) -> Any:
        return _on_arrays(lambda arrays: _gathered(arrays, self.index), record)

    def merged(self, record: Any, entries: Any) -> Any:
        return _scattered(record, self.index, np.int64(self.count), entries)


class ToHost(OnDevice):
    """Rows that go from a device to NumPy, and back."""

    def take(self, record: Any) -> Any:
        return fetched(super().take(record), self.count)

    def merged(self, record: Any, entries: Any) -> Any:
        return super().merged(record, jax.tree.map(lambda leaf: padded(leaf, len(self.index)), entries))


def fetched[Record](record: Record, count: int) -> Record:
    """The first rows, in NumPy."""
    return _on_arrays(lambda arrays: [np.array(array[:count]) for array in jax.device_get(arrays)], record)


def among(runs: Selectable, marked: Any, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """`function(runs, *args)` for the marked runs. The others get `otherwise`, which is by default the first argument.

    The other options are those of `Selectable.select`. With `host`, the function may overwrite its arguments.
    """
    result = options.pop("otherwise") if "otherwise" in options else args[0]
    for some in runs.select(marked, **options):
        result = some.merged(result, function(runs.subset(some), *some.take(args)))
    return result


def until_done[State](runs: Selectable, step: Callable[..., Any], rounds: int, state: State, *args: Any) -> State:
    """Repeat `step(runs, state, *args)`, which gives the next state and the runs that are done, for those not done."""
    state, done = step(runs, state, *args)
    for left in range(rounds - 1, 0, -1):
        if not (parts := runs.select(~done)):
            break
        (some,) = parts
        fewer, own = runs.subset(some), some.take((state, *args))
        # So that a round costs as much as the runs that are left.
        if isinstance(some, ToHost) or 2 * len(some.index) <= len(done):
            return some.merged(state, until_done(fewer, step, left, *own))
        state, done = some.merged((state, done), step(fewer, *own))
    return state


def _on_arrays(function: Callable[[list[Any]], list[Any]], record: Any) -> Any:
    leaves, structure = jax.tree.flatten(record)
    results = iter(function([leaf for leaf in leaves if is_array(leaf)]))
    return jax.tree.unflatten(structure, [next(results) if is_array(leaf) else leaf for leaf in leaves])


@jit_on_device
def _gathered(arrays: list[Any], index: jax.Array) -> list[Any]:
    return [xp.take(array, index, 0, mode="clip") for array in arrays]


@jit_on_device
def _scattered(record: Any, index: jax.Array, count: Any, entries: Any) -> Any:
    def put(field: jax.Array, values: jax.Array) -> jax.Array:
        rows = jnp.where(jnp.arange(len(index)) < count, index, len(field))
        return field.at[rows].set(values.astype(field.dtype), mode="drop")

    return jax.tree.map(put, record, entries)
