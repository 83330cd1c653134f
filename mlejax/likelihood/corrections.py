"""Replace those of JAX's functions whose values or derivatives are wrong. Corrections are always on."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from mlejax import special
from mlejax.likelihood.graph import Graph, Node, call, from_jaxpr, literal, with_bodies
from mlejax.likelihood.patterns import custom_function, match, pattern_of, unbroadcast
from mlejax.special.rules import magnitude, with_partials


@with_partials(lambda x, y: special.sigmoid(x - y), lambda x, y: special.sigmoid(y - x))
def logaddexp(x: jax.Array, y: jax.Array) -> jax.Array:
    """JAX 0.10's second derivative is a difference of numbers near 1, and so is noise where it is small."""
    return jnp.where(jnp.isnan(x - y), x + y, jnp.where(x > y, x, y) + jnp.log1p(jnp.exp(-magnitude(x - y))))


_FUNCTIONS: dict[str, Any] = {
    "xlogy": special.xlogy,
    "xlog1py": special.xlog1py,
    "log_ndtr": special.log_ndtr,
    "logaddexp": logaddexp,
}
_PRIMITIVES: dict[str, Any] = {
    "igamma": special.gammainc,
    "igammac": special.gammaincc,
    "regularized_incomplete_beta": special.betainc,
}
_LOGARITHMS: dict[Any, Any] = {
    special.gammainc: special.log_gammainc,
    special.gammaincc: special.log_gammaincc,
    special.betainc: special.log_betainc,
}


def corrected(graph: Graph) -> Graph:
    # The betaln pass comes first, since the others would change the pattern that it looks for.
    if {"lgamma", "log1p", "select_n"} <= {node.name for node in graph.nodes}:
        graph = _with_betaln(graph)

    def correct(_: Node, node: Node) -> Node | None:
        if _is_checkpointed_loop(node):
            return _without_its_rule(node)
        if node.dtype != np.float64:
            return with_bodies(node, lambda body, _: corrected(body))
        rules = (_share_near_one, _function, _softplus, _log_of_a_tail, _lgamma_difference, _zero_weight)
        return next(filter(None, (rule(node) for rule in rules)), None)

    return graph.rewritten(correct)


def _with_betaln(graph: Graph) -> Graph:
    """JAX's Hessian is wrong at equal arguments, and its value is off by 1e-6 once one reaches 8."""
    pattern, rebuilt = pattern_of(jax.scipy.special.betaln, 2), {node: node for node in graph.inputs}

    def correct(old: Node, new: Node) -> Node:
        arguments = match(pattern, old)
        rebuilt[old] = call(special.betaln, [rebuilt[each] for each in arguments], like=old) if arguments else new
        return rebuilt[old]

    return graph.rewritten(correct)


def _function(node: Node) -> Node | None:
    if node.name in _PRIMITIVES:
        return call(_PRIMITIVES[node.name], node.inputs, like=node)
    name, arguments = custom_function(node)
    return call(_FUNCTIONS[name], arguments, like=node) if name in _FUNCTIONS else None


def _softplus(node: Node) -> Node | None:
    """log(1 + exp(x)) overflows at x = 710, and from x = 355 its second derivative comes out as 1 instead of 0."""
    terms = node.inputs if node.name == "log1p" else ()
    if node.name == "log" and node.inputs[0].name == "add":
        terms = tuple(each for each in node.inputs[0].inputs if not each.is_literal(1))
    if len(terms) != 1 or terms[0].name != "exp":
        return None
    return call(logaddexp, [terms[0].inputs[0], literal(np.zeros(()))], like=node)


def _log_of_a_tail(node: Node) -> Node | None:
    """A far tail underflows before its logarithm is taken. A `where` may stand between the two."""

    def logarithm(probability: Node) -> Node | None:
        if probability.operation in _LOGARITHMS:
            return call(_LOGARITHMS[probability.operation], probability.inputs, like=probability)
        if probability.name == "select_n" and any(branches := [logarithm(each) for each in probability.inputs[1:]]):
            plain = [replace(node, inputs=(each,)) for each in probability.inputs[1:]]
            return replace(probability, inputs=(probability.inputs[0], *map(lambda a, b: a or b, branches, plain)))
        return None

    return logarithm(node.inputs[0]) if node.name == "log" else None


def _lgamma_difference(node: Node) -> Node | None:
    """lgamma(x + y) - lgamma(x), as in the Student-t and the negative binomial, is all rounding once x is large."""

    def terms(each: Node, sign: int, depth: int) -> list[tuple[int, Node]]:
        if each.name not in ("add", "sub") or not depth:
            return [(sign, each)]
        second = sign if each.name == "add" else -sign
        return terms(each.inputs[0], sign, depth - 1) + terms(each.inputs[1], second, depth - 1)

    if node.name not in ("add", "sub"):
        return None
    signed = terms(node, 1, depth=3)
    lgammas = [(i, sign, each.inputs[0]) for i, (sign, each) in enumerate(signed) if each.name == "lgamma"]
    for i, sign, total in lgammas:
        for j, other_sign, x in lgammas:
            if sign != other_sign and total.name == "add" and x in total.inputs:
                y = total.inputs[total.inputs[0] is x]
                result = call(special.lgamma_rise, [x, y], like=signed[i][1])
                result = result if sign > 0 else _primitive(jax.lax.neg_p, result)
                for rest_sign, rest in (term for k, term in enumerate(signed) if k not in (i, j)):
                    result = _primitive(jax.lax.add_p if rest_sign > 0 else jax.lax.sub_p, result, rest)
                return result
    return None


def _share_near_one(node: Node) -> Node | None:
    """With p = a / (a + b), as in the negative binomial, 1 - p and a log p lose their digits as a grows."""

    def parts(share: Node) -> tuple[Node, Node] | None:
        if share.name != "div" or share.inputs[1].name != "add" or share.inputs[0] not in share.inputs[1].inputs:
            return None
        a, total = share.inputs
        return a, total.inputs[total.inputs[0] is a]

    if node.name == "sub" and node.inputs[0].is_literal(1) and (found := parts(node.inputs[1])):
        return _primitive(jax.lax.div_p, found[1], node.inputs[1].inputs[1])
    name, arguments = custom_function(node)
    products = [arguments] if name == "xlogy" else []
    if node.name == "mul":
        products = [(factor, log.inputs[0]) for factor, log in (node.inputs, node.inputs[::-1]) if log.name == "log"]
    for factor, share in products:
        if (found := parts(share)) and (found[0] is factor or found[0].is_literal(1)):
            ratio = _primitive(jax.lax.div_p, found[1], found[0])
            return _primitive(jax.lax.neg_p, call(special.xlog1py, [factor, ratio], like=node))
    return None


def _primitive(primitive: Any, *inputs: Node) -> Node:
    shape = np.broadcast_shapes(*(each.shape for each in inputs))
    return Node(primitive.name, inputs, shape, inputs[0].dtype, primitive, site=inputs[0].site)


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
