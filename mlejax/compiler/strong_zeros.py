"""Forward derivatives in which 0 times anything is 0.

An infinite censoring limit, a row at exactly 0 under a root, or an impossible class in a mixture gives a fine value,
but the chain rule meets 0 times infinity. What does not move has no derivative to pass on, and nor has what does not
matter. This is slower, so it is used only after a NaN has been seen.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from mlejax.compiler.graph import ELEMENTWISE, Graph, Node, call, with_bodies
from mlejax.special.derivative_rules import partial_derivative

_LINEAR = {"add", "sub", "neg", "select_n", "max", "min", "stop_gradient", "copy", "convert_element_type"}


def with_strong_zeros(graph: Graph) -> Graph:
    def rule(_: Node, node: Node) -> Node | None:
        if node.is_float and node.name in ELEMENTWISE - _LINEAR and all(each.is_float for each in node.inputs):
            return call(_strong(node.apply), node.inputs, like=node)
        return with_bodies(node, lambda body, _: with_strong_zeros(body))

    return graph.rewritten(rule)


def _strong(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    @jax.custom_jvp
    def strong(*args: jax.Array) -> jax.Array:
        return function(*args)

    def rule(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]
        parts = [_times(_strong(partial_derivative(function, i))(*primals), tangents[i]) for i in moving]
        value = strong(*primals)
        return value, jnp.where(jnp.isinf(value), 0.0, sum(parts[1:], parts[0]))

    strong.defjvp(rule, symbolic_zeros=True)
    return strong


@jax.custom_jvp
def _times(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.where((a == 0) | (b == 0), 0.0, a * b)


@_times.defjvp
def _product_rule(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (a, b), (da, db) = primals, tangents
    return _times(a, b), _times(da, b) + _times(a, db)
