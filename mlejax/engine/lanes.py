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
from mlejax.solvers.common import Evaluation


class Lanes(NamedTuple):
    """`trial` and `stop` repeat columns of the table, for the objective and for the host."""

    table: Any
    trial: Any
    stop: Any

    @classmethod
    def of(cls, state: newton.NewtonState) -> "Lanes":
        return cls(columns(state).T, state.trial.T, state.stop)

    @property
    def state(self) -> newton.NewtonState:
        return columns_as(state_like(self.trial.shape[1]), self.table.T)


def step(table: jax.Array, sums: jax.Array, bounds: jax.Array, settings: newton.Settings) -> jax.Array:
    size = len(settings.logarithmic)
    return columns(newton.step(columns_as(state_like(size), table.T), evaluation(sums, bounds, size), settings)).T


def evaluation(sums: jax.Array, bounds: jax.Array, size: int) -> Evaluation:
    """From each lane's "second_order" and "bounded_value", which is zeros where it was not wanted."""
    new = unpack(sums.T, size, lanes_last=True)
    return new._replace(error=jnp.maximum(new.error, bounds[:, 1]))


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
    # Only these columns are read, since to turn the whole table would cost more than a few lanes' steps.
    like = state_like(len(settings.logarithmic))
    places = columns_as(like, np.arange(length(like))[:, None])
    trial = int(places.trial[0, 0])
    return Lanes(table, table[:, trial : trial + len(places.trial)], table[:, int(places.stop[0])].astype(int))


@cache
def state_like(size: int) -> newton.NewtonState:
    """A state with no lanes, for its structure, shapes and types."""
    return newton.init(newton.Setup(np.zeros((size, 0)), 0))


def length(like: Any) -> int:
    """The numbers that a record has for each lane."""
    return sum(math.prod(leaf.shape[:-1]) for leaf in jax.tree.leaves(like))


def columns(record: Any) -> Any:
    """A record with the lanes last, as one array with a column for each lane."""
    leaves = jax.tree.leaves(record)
    return (
        leaves[0].__array_namespace__().concatenate([leaf.reshape(-1, leaf.shape[-1]) for leaf in leaves], dtype=float)
    )


def columns_as[Record](like: Record, array: Any) -> Record:
    """The inverse of `columns`."""
    (leaves, structure), begin, fields = jax.tree.flatten(like), 0, []
    for leaf in leaves:
        part = array[begin : (begin := begin + math.prod(leaf.shape[:-1]))]
        fields.append(part.reshape(*leaf.shape[:-1], -1).astype(leaf.dtype, copy=False))
    return jax.tree.unflatten(structure, fields)
