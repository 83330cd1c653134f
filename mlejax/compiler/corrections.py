"""Replace those of JAX's functions whose values or derivatives are wrong. Corrections are always on."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlejax import special
from mlejax.compiler.domains import within_domain
from mlejax.compiler.graph import Graph, Node, call, from_jaxpr, with_bodies
from mlejax.compiler.patterns import custom_function, inlined, unbroadcast
from mlejax.compiler.stable_forms import idle_logarithm, stable_form
from mlejax.special.bessel import i0e
from mlejax.special.elementary import unvectorised_logaddexp

_FUNCTIONS: dict[str, Any] = {
    "xlogy": special.xlogy,
    "xlog1py": special.xlog1py,
    "logaddexp": unvectorised_logaddexp,
}
_PRIMITIVES: dict[str, Any] = {
    "igamma": special.gammainc,
    "igammac": special.gammaincc,
    "regularized_incomplete_beta": special.betainc,
    "bessel_i0e": i0e,
    # JAX's is right, but a Student-t takes four times as long to compile with it.
    "library_betaln": special.betaln,
}


def corrected(graph: Graph, parameters: Iterable[Node] = ()) -> Graph:
    """The graph with its corrections, stable forms and checks of the library densities' domains."""
    moving = graph.dependents(parameters)

    def correct(old: Node, node: Node) -> Node | None:
        if _is_checkpointed_loop(node):
            return _without_its_rule(node)
        if node.dtype != np.float64:
            return with_bodies(node, lambda body, _: corrected(body))
        new = _function(node) or _zero_weight(node) or _weighted_logsumexp(node) or node
        stable_one = stable_form(new)
        if not stable_one and new.name == "mul" and sum(moves := [each in moving for each in old.inputs]) == 1:
            stable_one = idle_logarithm(new.inputs[moves[0]], new.inputs[moves[1]])
        return within_domain(node, stable_one or new)

    return graph.rewritten(correct)


def _function(node: Node) -> Node | None:
    if node.name in _PRIMITIVES:
        return call(_PRIMITIVES[node.name], node.inputs, like=node)
    name, arguments = custom_function(node)
    return call(_FUNCTIONS[name], arguments, like=node) if name in _FUNCTIONS else None


def _weighted_logsumexp(node: Node) -> Node | None:
    """Its own derivative rule has the fault that `_zero_weight` mends in its body."""
    if not custom_function(node)[0].startswith("logsumexp") or not (body := inlined(node)):
        return None
    mended = body.rewritten(lambda _, each: _zero_weight(each))
    return None if mended is body else mended.outputs[0]


def _zero_weight(node: Node) -> Node | None:
    """`logsumexp(a, b=w)` hides a term whose weight is 0, and with it the derivative in that weight."""
    if node.name != "mul" or [n.name for n in (node.inputs[0], *node.inputs[0].inputs)] != ["exp", "sub"]:
        return None
    (hidden, largest), weight = node.inputs[0].inputs[0].inputs, node.inputs[1]
    if hidden.name != "select_n" or not unbroadcast(hidden.inputs[1]).is_literal(-np.inf):
        return None
    test = hidden.inputs[0]
    if test.name != "ne" or test.inputs[0] is not weight or not test.inputs[1].is_literal(0):
        return None
    return call(weighted_exp, [hidden.inputs[2], largest, weight], like=node)


def weighted_exp(exponent: jax.Array, largest: jax.Array, weight: jax.Array) -> jax.Array:
    is_idle = (weight == 0) & ~(exponent - largest < 700)
    return weight * jnp.exp(jnp.where(is_idle, 0.0, exponent - largest))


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
