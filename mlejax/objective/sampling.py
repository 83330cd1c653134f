"""Trace a model's `sample`, and find which columns it draws."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base import trees
from mlejax.base.options import Function
from mlejax.compiler.graph import Graph
from mlejax.compiler.mistakes import UnusableColumn
from mlejax.compiler.tracing import trace_on_row
from mlejax.data.datasets import Datasets
from mlejax.parameters.schema import Schema, is_value


class Helper(NamedTuple):
    """A function of the model's other than its density, traced on a row.

    The graph takes the parameters, the sources in `reads`, a sampler's three integers for the key, and `captured`. A
    sampler gives a new entry for each of the sources in `writes`.
    """

    graph: Graph
    reads: tuple[int, ...]
    captured: tuple[Any, ...]
    writes: tuple[int, ...] = ()


def trace_sampler(sample: Function, schema: Schema, datasets: Datasets) -> Helper:
    """`sample(key, shared_key, params, row, entries)` has a key for its row, and one for all the dataset's rows."""
    positions = dict(trees.flatten(datasets.template, lambda node: type(node) is int)[0])
    writes: list[int] = []

    def draw(params: Any, given: Any, entries: list[Any], seeds: jax.Array) -> list[jax.Array]:
        for_rows, shared = jax.random.split(jax.random.fold_in(jax.random.key(seeds[0]), seeds[1]))
        row = sample(jax.random.fold_in(for_rows, seeds[2]), shared, params, given, entries)
        drawn = []
        for path, value in trees.flatten(row, lambda node: isinstance(node, UnusableColumn) or is_value(node))[0]:
            if path not in positions:
                raise ValueError(
                    f"sample must return its row with a new response, as in {{**row, 'y': draw}}, but it gave "
                    f"{f'the entry {path!r}' if path else 'a bare array'}, which the row does not have."
                )
            if value is not (old := entries[positions[path]]):
                drawn.append(_like(jnp.asarray(value), old, path))
                writes.append(positions[path])
        if not drawn:
            raise ValueError("sample must return its row with a new response, but it changed nothing.")
        return drawn

    return Helper(*trace_on_row(draw, schema, datasets, np.zeros(3, np.int64)), tuple(writes))


def _like(new: jax.Array, old: Any, path: str) -> jax.Array:
    """A draw with the shape of what it replaces, and its type unless that would round it. A gap stays a gap."""
    if new.size != old.size:
        raise ValueError(f"sample gave {path or 'the response'} the shape {new.shape}, but it has {old.shape}.")
    wide = float if jnp.issubdtype(new.dtype, np.floating) else new.dtype if new.dtype == bool else int
    new = new.reshape(old.shape).astype(jnp.promote_types(wide, old.dtype))
    return jnp.where(jnp.isnan(old), np.nan, new) if old.dtype == np.float64 else new
