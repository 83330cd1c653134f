"""Newton's state as a table with a row for each lane, and a step whose cost is that of the lanes still running."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mlejax.objective.summands import unpack
from mlejax.solvers import newton


class Lanes(NamedTuple):
    """`trial` and `stop` repeat columns of the table, for the objective and for the host."""

    table: Any
    trial: Any
    stop: Any

    @classmethod
    def of(cls, state: newton.NewtonState) -> "Lanes":
        return cls(_columns(state).T, state.trial.T, state.stop)

    @property
    def state(self) -> newton.NewtonState:
        return _state(self.table.T, self.trial.shape[1])


def row_length(size: int) -> int:
    return int(_fields(size)[1][-1][0].stop)


def step(table: jax.Array, sums: jax.Array, bounds: jax.Array, settings: newton.Settings) -> jax.Array:
    """`bounds` has each lane's rounding error in its second column."""
    size = len(settings.logarithmic)
    new = unpack(sums.T, size, lanes_last=True)
    new = new._replace(error=jnp.maximum(new.error, bounds[:, 1]))
    return _columns(newton.step(_state(table.T, size), new, settings)).T


def by_tiles(step: Callable[..., jax.Array], tile: int, *args: Any) -> Lanes:
    """The arguments of `step`, and a list of the running lanes that ends in -1s."""
    table, sums, bounds, settings, running = args
    count = (running >= 0).sum()

    def step_a_tile(number: jax.Array, table: jax.Array) -> jax.Array:
        # A last tile that is not full repeats a real lane.
        lanes = running[jnp.minimum(number * tile + jnp.arange(tile), count - 1)]
        return table.at[lanes].set(step(table[lanes], sums[lanes], bounds[lanes], settings))

    if tile < len(table):
        table = lax.fori_loop(0, -(-count // tile), step_a_tile, table)
    else:
        table = step(table, sums, bounds, settings)
    state = _state(table.T, len(settings.logarithmic))
    return Lanes(table, state.trial.T, state.stop)


def _columns(state: newton.NewtonState) -> Any:
    xp = state.point.__array_namespace__()
    return xp.concatenate([field.reshape(-1, field.shape[-1]) for field in jax.tree.leaves(state)], dtype=float)


def _state(columns: Any, size: int) -> newton.NewtonState:
    structure, fields = _fields(size)
    leaves = [columns[span].reshape(*shape, -1).astype(dtype, copy=False) for span, shape, dtype in fields]
    return jax.tree.unflatten(structure, leaves)


@cache
def _fields(size: int) -> tuple[Any, list[tuple[slice, tuple[int, ...], np.dtype]]]:
    """The state's structure, and each field's place in a row, its shape and its type."""
    leaves, structure = jax.tree.flatten(newton.init(np.zeros((size, 0)), 0))
    ends = np.cumsum([0, *(math.prod(leaf.shape[:-1]) for leaf in leaves)]).tolist()
    return structure, [(slice(ends[i], ends[i + 1]), leaf.shape[:-1], leaf.dtype) for i, leaf in enumerate(leaves)]
