"""Trace a model's `sample`, and find which columns it draws."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base import trees
from mlejax.compiler.graph import Graph
from mlejax.compiler.mistakes import UnusableColumn
from mlejax.compiler.tracing import Formula, trace_on_row
from mlejax.data.datasets import Datasets
from mlejax.parameters.schema import Schema, is_value


class Sampler(NamedTuple):
    """The graph takes the parameters, the sources in `reads`, three integers for the key, and `captured`.

    It gives a new entry for each of the sources in `writes`.
    """

    graph: Graph
    reads: tuple[int, ...]
    captured: tuple[Any, ...]
    writes: tuple[int, ...]


def trace_sampler(formula: Formula, schema: Schema, datasets: Datasets, purpose: str) -> Sampler:
    if (sample := formula.sample) is None:
        raise ValueError(f"{purpose} needs to simulate data. Give the model a sample=, as in docs/models.md.")
    if formula.extra is not None:
        raise ValueError(f"{purpose} needs to simulate data, and sample= cannot draw what the extra term measures.")
    positions = dict(trees.flatten(datasets.template, lambda node: type(node) is int)[0])
    writes: list[int] = []

    def draw(params: Any, entries: list[Any], seeds: jax.Array) -> list[jax.Array]:
        for_rows, for_groups = jax.random.split(jax.random.fold_in(jax.random.key(seeds[0]), seeds[1]))
        given = (
            [formula.effect_sample(jax.random.fold_in(for_groups, entries[-1]), params)]
            if formula.effect_sample
            else []
        )
        row = sample(
            jax.random.fold_in(for_rows, seeds[2]), params, *given, trees.unflatten(datasets.template, entries)
        )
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

    graph, reads, captured = trace_on_row(draw, schema, datasets, formula.joint, np.zeros(3, np.int64))
    return Sampler(graph, reads, captured, tuple(writes))


def _like(new: jax.Array, old: Any, path: str) -> jax.Array:
    """A draw with the shape of what it replaces, and its type unless that would round it. A gap stays a gap."""
    if new.size != old.size:
        raise ValueError(f"sample gave {path or 'the response'} the shape {new.shape}, but it has {old.shape}.")
    wide = float if jnp.issubdtype(new.dtype, np.floating) else new.dtype if new.dtype == bool else int
    new = new.reshape(old.shape).astype(jnp.promote_types(wide, old.dtype))
    return jnp.where(jnp.isnan(old), np.nan, new) if old.dtype == np.float64 else new
