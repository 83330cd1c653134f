"""Recognise one of JAX's functions in a graph, which does not name them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from mlejax.likelihood.graph import Graph, Node, frozen, trace, variable
from mlejax.likelihood.source import has_a_library_rule


def custom_function(node: Node) -> tuple[str, tuple[Node, ...]]:
    """The name and arguments of the library function with a custom derivative that gave `node`, or "" and none."""
    if node.name == "pick" and (whole := node.inputs[0]).name == "custom_jvp_call" and has_a_library_rule(whole):
        body = whole.params["call_jaxpr"]
        return str(getattr(body, "jaxpr", body).debug_info.func_name).lstrip("_"), whole.inputs
    return "", ()


@cache
def pattern_of(function: Callable[..., Any], arity: int) -> Graph:
    return trace(function, *[variable((), np.float64)] * arity)[0]


def match(pattern: Graph, root: Node) -> list[Node] | None:
    """The arguments, if `root` is the result of the function that `pattern` traces."""
    bound: dict[Node, Node] = {}
    pending = [(pattern.outputs[0], root)]
    while pending:
        wanted, found = pending.pop()
        wanted, found = unbroadcast(wanted), unbroadcast(found)
        if wanted.name == "literal":
            if found.name != "literal" or frozen(found.params["value"]) != frozen(wanted.params["value"]):
                return None
        elif wanted in bound:
            if bound[wanted] is not found:
                return None
        elif wanted.name == "input":
            bound[wanted] = found
        elif (wanted.name, wanted.dtype, len(wanted.inputs)) == (found.name, found.dtype, len(found.inputs)):
            bound[wanted] = found
            pending += zip(wanted.inputs, found.inputs, strict=True)
        else:
            return None
    return [bound[argument] for argument in pattern.inputs]


def unbroadcast(node: Node) -> Node:
    """A scalar in place of an array that is filled with it."""
    while node.name == "broadcast_in_dim" and node.inputs[0].size == 1 and unbroadcast(node.inputs[0]).shape == ():
        node = node.inputs[0]
    return node
