"""Recognise functions and spellings in a graph, and build the nodes that replace them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from jax import lax

from mlejax.compiler.graph import Graph, Node, from_jaxpr, frozen, literal
from mlejax.compiler.source import has_a_library_rule

ZERO, ONE = literal(np.zeros(())), literal(np.ones(()))


def custom_function(node: Node) -> tuple[str, tuple[Node, ...]]:
    """The name and arguments of the library function with a custom derivative that gave `node`, or "" and none."""
    if node.name == "pick" and (whole := node.inputs[0]).name == "custom_jvp_call" and has_a_library_rule(whole):
        return str(whole.params["call_jaxpr"].debug_info.func_name).lstrip("_"), whole.inputs
    return "", ()


def inlined(node: Node) -> Graph | None:
    """From the arguments of a function with a custom derivative to its result `node`, without the rule."""
    whole = node.inputs[0]
    body, captured = from_jaxpr(whole.params["call_jaxpr"])
    if captured:
        return None
    bound = dict(zip(body.inputs, whole.inputs, strict=True))
    for each in body.nodes:
        if each not in bound:
            bound[each] = replace(each, inputs=tuple(bound[operand] for operand in each.inputs), site=node.site)
    return Graph(whole.inputs, (bound[body.outputs[node.params["index"]]],))


def unbroadcast(node: Node) -> Node:
    """A scalar in place of an array that is filled with it."""
    while node.name == "broadcast_in_dim" and node.inputs[0].size == 1 and unbroadcast(node.inputs[0]).shape == ():
        node = node.inputs[0]
    return node


def same(a: Node, b: Node, depth: int = 4) -> bool:
    """Whether two nodes are one, or the same few operations written out twice."""
    if a is b:
        return True
    if not depth or a.name == "input" or (a.name, a.operation, len(a.inputs)) != (b.name, b.operation, len(b.inputs)):
        return False
    return frozen(list(a.params.values())) == frozen(list(b.params.values())) and all(
        same(x, y, depth - 1) for x, y in zip(a.inputs, b.inputs, strict=True)
    )


def other_term(total: Node, term: Node) -> Node | None:
    """x, if `total` is `term + x` or `x + term`."""
    pairs = (total.inputs, total.inputs[::-1]) if total.name == "add" else ()
    return next((x for found, x in pairs if same(found, term)), None)


def apply(function: Callable[..., Any], *inputs: Node) -> Node:
    """A node for an elementwise function of floats. It has the function's name, as a primitive's node has."""
    shape = np.broadcast_shapes(*(each.shape for each in inputs))
    site = next((each.site for each in inputs if each.site), None)
    return Node(function.__name__, inputs, shape, np.dtype(np.float64), function, site=site)


def minus(node: Node) -> Node:
    return node.inputs[0] if node.name == "neg" else apply(lax.neg, node)
