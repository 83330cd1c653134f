"""A smooth stand-in for a density that has kinks, or a support whose edge moves with a parameter.

Newton's method stalls at both. It can solve the stand-in, whose maximum tends to the true one as the smoothing
tends to 0. The amounts of smoothing are in units of log-likelihood, so they suit data of any scale.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.compiler.graph import Graph, Node

_SIGNED = {"add", "sub", "neg", "dot_general", "reduce_sum", "input"}
"""The results that a model may well take below 0."""
_DISTANCES: dict[str, Any] = {
    **dict.fromkeys(["log", "sqrt", "pow", "domain"], lambda x: x),
    "log1p": lambda x: 1 + x,
    "log1mexp": lambda x: -x,
}
"""How far the first argument of each function is from the end of its domain."""


def kinks(graph: Graph, parameters: Sequence[Node]) -> list[Node]:
    """The operations that choose between two values, where the choice depends on a parameter."""
    moving = graph.dependents(parameters)

    def chooses(node: Node) -> bool:
        if node.name == "select_n":
            return len(node.inputs) == 3 and node.inputs[0] in moving
        if node.name == "convert_element_type":
            return bool(node.inputs[0].dtype == np.bool_)
        return node.name in ("abs", "sign", "max", "min") or _is_relu(node)

    return [node for node in graph.nodes if node in moving and node.is_float and chooses(node)]


def comparisons(graph: Graph, parameters: Sequence[Node]) -> list[Node]:
    moving = graph.dependents(parameters)
    return [n for n in graph.nodes if n in moving and n.name in ("lt", "le", "gt", "ge") and n.inputs[0].is_float]


def domains(graph: Graph, parameters: Sequence[Node]) -> list[Node]:
    """The functions whose first argument can reach the end of their domain as a parameter moves."""
    moving = graph.dependents(parameters)

    def is_limited(node: Node) -> bool:
        if node.name == "pow":
            return node.inputs[0].name in _SIGNED
        if node.name in ("log", "log1p"):
            return node.inputs[0].name == "spared" and node.inputs[0].inputs[1].name in _SIGNED
        return node.name in _DISTANCES and node.inputs[0].name not in ("exp", "square", "abs")

    return [node for node in graph.nodes if is_limited(node) and node.inputs[0] in moving]


def smoothed(graph: Graph, parameters: Sequence[Node], args: Sequence[Any], width: Any, barrier: Any) -> jax.Array:
    """The graph's value with its kinks rounded over `width`, plus `barrier` times the log distance to each edge."""
    choices, limited = kinks(graph, parameters), domains(graph, parameters)

    def nudged(nudges: list[jax.Array]) -> tuple[jax.Array, Any]:
        nudge_of = dict(zip([*choices, *limited], nudges, strict=True))
        values = graph.values(args, lambda node, value, _: value + nudge_of[node] if node in nudge_of else value)
        return jnp.asarray(values[graph.outputs[0]]), [values[n] - _alternative(n, values) for n in choices]

    zeros = [jnp.zeros(node.shape, node.dtype) for node in (*choices, *limited)]
    (total, gaps), sensitivities = jax.value_and_grad(nudged, has_aux=True)(zeros)
    for gap, sensitivity in zip(gaps, sensitivities, strict=False):
        # At a kink that can be a maximum the lower branch is chosen: min(a, b) = (a + b - |a - b|) / 2.
        lead = sensitivity * jnp.where(jnp.isfinite(gap), gap, 0.0)
        total -= jnp.where(lead <= 0, lead + jnp.sqrt(lead**2 + width**2), 0.0).sum() / 2

    values = graph.values(args)
    for comparison in comparisons(graph, parameters):
        reversed_ = graph.values(args, lambda node, value, _, it=comparison: ~value if node is it else value)  # type: ignore[misc]
        distance = jnp.subtract(*(values[side] for side in comparison.inputs))
        is_edge = ~jnp.isfinite(reversed_[graph.outputs[0]]) & jnp.isfinite(distance)
        total += barrier * jnp.log(jnp.abs(jnp.where(is_edge, distance, 1.0))).sum()
    for function, sensitivity in zip(limited, sensitivities[len(choices) :], strict=True):
        spoilt = graph.values(args, lambda node, value, _, it=function: value * np.nan if node is it else value)  # type: ignore[misc]
        distance = _DISTANCES[function.name](values[function.inputs[0]])
        # A logarithm is its own barrier, unless it is multiplied by 0.
        is_edge = jnp.isnan(spoilt[graph.outputs[0]]) & ((sensitivity == 0) | (not function.name.startswith("log")))
        total += barrier * jnp.log(jnp.where(is_edge & (distance > 0) & (distance < np.inf), distance, 1.0)).sum()
    return total


def _is_relu(node: Node) -> bool:
    return node.name == "pick" and [n.name for body in node.inputs[0].bodies() for n in body.outputs] == ["max"]


def _alternative(node: Node, values: dict[Node, Any]) -> Any:
    """The value that was not chosen."""
    value, operands = values[node], [values[each] for each in node.inputs]
    if node.name == "select_n":
        return jnp.where(operands[0], operands[1], operands[2])
    if node.name == "convert_element_type":
        return 1 - value
    if node.name in ("max", "min"):
        return operands[0] + operands[1] - value
    if node.name == "pick":
        return values[node.inputs[0].inputs[0]] - value
    return -value
