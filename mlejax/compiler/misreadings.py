"""Refuse what JAX would compute without complaint, though it cannot be what was meant. The graph alone shows these."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mlejax.compiler.graph import CUSTOM_RULES, ELEMENTWISE, Graph, Node
from mlejax.compiler.source import line_of, was_made_by

LOOKUPS = ("gather", "dynamic_slice")


def is_outside(lookup: Node, *index: jax.Array) -> jax.Array:
    """Which results of a lookup are out of range."""
    array = lookup.inputs[0]
    if lookup.name == "gather":
        params = {**lookup.params, "mode": lax.GatherScatterMode.FILL_OR_DROP, "fill_value": True}
        return jnp.asarray(lookup.operation.bind(jnp.zeros(array.shape, bool), *index, **params))
    room = np.subtract(array.shape, lookup.shape)
    return jnp.broadcast_to(((jnp.array(index) < 0) | (jnp.array(index) > room)).any(), lookup.shape)


def refuse_constant_indexes(graph: Graph, known: Mapping[Node, Any]) -> None:
    """An index that is out of range, and depends on nothing but the inputs whose values are `known`."""
    varying = graph.dependents(node for node in graph.inputs if node not in known)
    for node in graph.nodes:
        if node.name not in LOOKUPS or not varying.isdisjoint(node.inputs[1:]):
            continue
        if node.params.get("mode") in (lax.GatherScatterMode.CLIP, lax.GatherScatterMode.FILL_OR_DROP):
            continue
        with jax.ensure_compile_time_eval():
            if is_outside(node, *Graph(tuple(known), node.inputs[1:])(*known.values())).any():
                raise ValueError(
                    f"At {line_of(node)}, an index is out of range for an array of shape {node.inputs[0].shape}. "
                    "Indexes run from 0."
                )


def refuse_wrong_terms(graph: Graph, parameters: Sequence[Node], columns: Sequence[Node]) -> None:
    """For the log-likelihood of a whole dataset."""
    _refuse_outer_terms(graph, columns)
    _refuse_mean_of_terms(graph, parameters, columns)


def _refuse_outer_terms(graph: Graph, columns: Sequence[Node]) -> None:
    """A column of shape (n, 1) that meets a vector of n, so that each of the n x n pairs is a term."""
    if any(len(column.shape) > 1 and min(column.shape) > 1 and len(set(column.shape)) == 1 for column in columns):
        return
    tall = {column for column in columns if column.shape[1:] == (1,)}
    wide: set[Node] = set()
    pairs: dict[Node, Node] = {}
    for node in graph.nodes:
        own_tall, own_wide = ([each for each in node.inputs if each in kind] for kind in (tall, wide))
        if node.shape[1:] == (1,) and (own_tall or node.name == "dot_general"):
            tall.add(node)
        elif node.shape[:-1] == (1,) and (own_wide or (node.name == "broadcast_in_dim" and node.inputs[0].shape)):
            wide.add(node)
        elif own_tall and own_wide and node.shape == node.shape[::-1] and node.size > 1:
            # The pairs of one column's own values are meant.
            if _columns_behind(own_tall, columns) != _columns_behind(own_wide, columns):
                pairs[node] = node
        elif (earlier := next((each for each in node.inputs if each in pairs), None)) is not None:
            by_element = node.name in ELEMENTWISE | CUSTOM_RULES | {"pick", "reshape", "library_betaln"}
            if node.name == "reduce_sum" or (by_element and len(earlier.shape) != 1):
                pairs[node] = pairs[earlier]
    if mistake := pairs.get(graph.outputs[0]):
        count = mistake.shape[0]
        raise ValueError(
            f"At {line_of(mistake)}, an array of shape ({count}, 1) meets one of shape ({count},), which gives a term "
            "for each pair of rows. Flatten the first with .ravel()."
        )


def _columns_behind(nodes: Sequence[Node], columns: Sequence[Node]) -> set[Node]:
    return set(Graph((), tuple(nodes)).nodes).intersection(columns)


def _refuse_mean_of_terms(graph: Graph, parameters: Sequence[Node], columns: Sequence[Node]) -> None:
    """The data count only through means, and those are never multiplied back up."""
    from_data, from_parameters = graph.dependents(columns), graph.dependents(parameters)
    pending, means, visited = [(node, 1.0) for node in graph.outputs if node in from_data], [], set()
    while pending:
        node, factor = pending.pop()
        inner = [each for each in node.inputs if each in from_data]
        others = [each for each in node.inputs if each not in from_data]
        if (node, factor) in visited:
            continue
        visited.add((node, factor))
        if node.name == "div" and node.inputs[0].name == "reduce_sum" and was_made_by(node, ("mean",)):
            if factor > 1 or node.size > 1 or node.inputs[0].inputs[0].size < 2:
                return
            means.append(node)
        elif node.name in ("add", "sub", "neg") or (node.name == "reduce_sum" and inner[0].size == 1):
            pending += [(each, factor) for each in inner]
        elif node.name in ("mul", "div") and others and (node.name == "mul" or node.inputs[0] in from_data):
            if others[0].name == "literal":
                size = abs(float(others[0].params["value"]))
                pending.append((inner[0], factor * size if node.name == "mul" else factor / (size or 1.0)))
            elif node.name == "div" and others[0] in from_parameters:
                pending.append((inner[0], factor))
            else:
                return
        else:
            return
    if means and all(mean in from_parameters for mean in means):
        raise ValueError(
            f"At {line_of(means[0])}, the log-likelihood is a mean of its terms, which would make every standard error "
            "too large. Return their sum, or the vector of them."
        )
