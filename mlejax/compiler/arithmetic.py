"""Make arithmetic on integers and conditions give what it would on floats.

In JAX a product of integers wraps around, and a sum of two conditions is their "or".
"""

from dataclasses import replace
from functools import cache

import jax.numpy as jnp
import numpy as np
from jax import lax

from mlejax.compiler.graph import Graph, Node, with_bodies
from mlejax.compiler.source import was_made_by

_GROWING = {"mul", "integer_pow", "square", "dot_general", "reduce_prod", "cumprod"}
_PASSING = {"add", "sub", "neg", "abs", "max", "min", "reduce_sum", "cumsum"}
_PASSING |= {"broadcast_in_dim", "reshape", "squeeze", "slice", "concatenate", "stack", "transpose"}
_COMPARISONS = {"lt", "le", "gt", "ge"}


def widened(graph: Graph) -> Graph:
    """Where the result of such arithmetic is converted to a number or compared, its operands are converted instead."""

    @cache
    def is_unsafe(node: Node) -> bool:
        if node.dtype is None or node.is_float or not isinstance(node.dtype, np.dtype):
            return False
        if node.dtype == bool:
            return node.name == "or" and was_made_by(node, ("operator_add", "operator_radd"))
        grows = node.name in _GROWING and node.dtype == np.int64
        return grows or (node.name in _PASSING and any(is_unsafe(each) for each in node.inputs if each.dtype != bool))

    @cache
    def converted(node: Node, dtype: np.dtype) -> Node:
        if not is_unsafe(node):
            params = {"new_dtype": dtype, "weak_type": False, "sharding": None}
            cast = lax.convert_element_type_p
            return Node("convert_element_type", (node,), node.shape, dtype, cast, params, node.site, node.origin)
        inputs = tuple(converted(each, dtype) for each in node.inputs)
        if node.name == "or":
            return replace(node, name="add", operation=lax.add_p, inputs=inputs, dtype=dtype, params={})
        params = {name: None if name == "preferred_element_type" else value for name, value in node.params.items()}
        return replace(node, inputs=inputs, dtype=dtype, params=params)

    def rule(_: Node, node: Node) -> Node | None:
        if node.name == "convert_element_type" and is_unsafe(operand := node.inputs[0]):
            is_number = node.is_float or (operand.dtype == bool and jnp.issubdtype(node.dtype, np.integer))
            return converted(operand, node.dtype) if is_number else None
        if node.name in _COMPARISONS and node.inputs[0].dtype == np.int64 and any(map(is_unsafe, node.inputs)):
            return replace(node, inputs=tuple(converted(each, np.dtype(np.float64)) for each in node.inputs))
        return with_bodies(node, lambda body, _: widened(body))

    return graph.rewritten(rule)
