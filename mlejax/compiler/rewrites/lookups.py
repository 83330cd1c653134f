"""Index a tiny array inside a loop by selection, as in a learner's `values.at[choice].add(...)`.

Across a tile, an index becomes a gather, and its derivative a scatter. Neither vectorises, and XLA fuses no scatter.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from mlejax.compiler.graph import Graph, Node, call, with_bodies

SCATTERS = {"scatter", "scatter-add"}
_MOST_ELEMENTS = 16
"""A selection reads them all."""


def with_selections(graph: Graph) -> Graph:
    return graph.rewritten(lambda _, node: _within(node))


def _within(node: Node) -> Node | None:
    return with_bodies(node, lambda body, _: body.rewritten(_selection))


def _selection(_: Node, node: Node) -> Node | None:
    if node.name == "dynamic_slice" and node.inputs[0].size <= _MOST_ELEMENTS:

        def selected(array: jax.Array, *starts: jax.Array) -> jax.Array:
            for axis, (start, size) in enumerate(zip(starts, node.shape, strict=True)):
                last = array.shape[axis] - size
                cases = [lax.slice_in_dim(array, first, first + size, axis=axis) for first in range(last + 1)]
                array = lax.select_n(jnp.clip(start, 0, last).astype(jnp.int32), *cases)
            return array

        return call(selected, node.inputs, like=node)
    if node.name in SCATTERS and node.size <= _MOST_ELEMENTS and (axes := _indexed_axes(node)):

        def updated(array: jax.Array, index: jax.Array, update: Any) -> jax.Array:
            hits = (lax.broadcasted_iota(index.dtype, node.shape, axis) == index[k] for k, axis in enumerate(axes))
            update = jnp.expand_dims(update, axes)
            new = array + update if node.name == "scatter-add" else update
            return jnp.where(functools.reduce(jnp.logical_and, hits), new, array)

        return call(updated, node.inputs, like=node)
    return _within(node)


def _indexed_axes(scatter: Node) -> tuple[int, ...]:
    """Those with one index each, if the update fills all the others, and is dropped when it is out of range."""
    (_, index, update), numbers = scatter.inputs, scatter.params["dimension_numbers"]
    axes = tuple(numbers.scatter_dims_to_operand_dims)
    is_plain = len(index.shape) == 1 and axes == tuple(numbers.inserted_window_dims)
    fills = update.shape == tuple(size for axis, size in enumerate(scatter.shape) if axis not in axes)
    return axes if is_plain and fills and scatter.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP else ()
