"""Replace those of JAX's functions whose values or derivatives are wrong. Corrections are always on."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import jax.scipy.special
import numpy as np

from mlejax import special
from mlejax.likelihood.graph import Graph, Node, call, from_jaxpr, frozen, trace, variable, with_bodies

# JAX's function, ours, the number of arguments, and operations without which a graph cannot contain it.
_REPLACEMENTS: list[tuple[Callable[..., Any], Callable[..., Any], int, set[str]]] = [
    (jax.scipy.special.betaln, special.betaln, 2, {"lgamma", "log1p", "select_n"}),
]


def corrected(graph: Graph) -> Graph:
    names = {node.name for node in graph.nodes}
    candidates = [(_pattern(theirs, arity), ours) for theirs, ours, arity, signs in _REPLACEMENTS if signs <= names]
    rebuilt = {node: node for node in graph.inputs}

    def correct(old: Node, new: Node) -> Node:
        for pattern, ours in candidates:
            if arguments := _match(pattern, old):
                new = call(ours, [rebuilt[argument] for argument in arguments], like=old)
        if _is_checkpointed_loop(new):
            new = _without_its_rule(new)
        rebuilt[old] = with_bodies(new, lambda body, _: corrected(body)) or new
        return rebuilt[old]

    return graph.rewritten(correct)


def _is_checkpointed_loop(node: Node) -> bool:
    """Equinox, and so diffrax, gives its loops a reverse rule that saves memory but has no second derivatives."""
    loops = (
        (n for body in node.bodies() for n in body.nodes if n.name == "while") if node.name == "custom_vjp_call" else ()
    )
    return any(n.name == "unvmap_any" for loop in loops for body in loop.bodies() for n in body.nodes)


def _without_its_rule(node: Node) -> Node:
    body, captured = from_jaxpr(node.params["call_jaxpr"])
    body = corrected(body)
    return replace(node, name="loop", operation=lambda *args: body(*args, *captured))


@cache
def _pattern(function: Callable[..., Any], arity: int) -> Graph:
    return trace(function, *[variable((), np.float64)] * arity)[0]


def _match(pattern: Graph, root: Node) -> list[Node] | None:
    """The arguments, if `root` is the result of the function that `pattern` traces. A jaxpr does not name it."""
    bound: dict[Node, Node] = {}
    pending = [(pattern.outputs[0], root)]
    while pending:
        wanted, found = pending.pop()
        wanted, found = _unbroadcast(wanted), _unbroadcast(found)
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


def _unbroadcast(node: Node) -> Node:
    """A scalar in place of an array that is filled with it."""
    while node.name == "broadcast_in_dim" and node.inputs[0].size == 1 and _unbroadcast(node.inputs[0]).shape == ():
        node = node.inputs[0]
    return node
