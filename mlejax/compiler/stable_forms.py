"""Stable forms of textbook spellings: the same function in exact arithmetic, without the cancellation or overflow.

Most come from two questions, asked of the node inside: what is 1 less this, and what is its logarithm?
"""

from dataclasses import replace
from typing import Any

import numpy as np
from jax import lax
from jax.scipy.special import log_ndtr, ndtr

from mlejax import special
from mlejax.compiler.graph import Node, literal
from mlejax.compiler.patterns import ONE, ZERO, apply, custom_function, minus, other_term, same
from mlejax.special import stable
from mlejax.special.elementary import unvectorised_logaddexp

_COMPLEMENTS: dict[str, Any] = {"gammainc": special.gammaincc, "gammaincc": special.gammainc, "erf": lax.erfc}
_LOGARITHMS: dict[str, Any] = {
    "gammainc": special.log_gammainc,
    "gammaincc": special.log_gammaincc,
    "betainc": special.log_betainc,
    "ndtr": log_ndtr,
}


def stable_form(node: Node) -> Node | None:
    """The node's inputs have already been replaced by their own stable forms."""
    rule = _RULES.get(node.name)
    stable_one = rule and rule(*node.inputs)
    return replace(stable_one, site=stable_one.site or node.site) if stable_one and stable_one.inputs else stable_one


def idle_logarithm(factor: Node, log: Node) -> Node | None:
    """`y * log(p)` is NaN where y and p are both 0, though its limit in p is 0. With that, p can land on its bound."""
    if log.name not in ("log", "log1p") or factor.name == "literal":
        return None
    argument = apply(stable.spared, factor, log.inputs[0], ZERO if log.name == "log" else literal(np.float64(-1)))
    return apply(lax.mul, factor, replace(log, inputs=(argument,), shape=argument.shape))


def _function(node: Node) -> tuple[str, tuple[Node, ...]]:
    return custom_function(node) if node.name == "pick" else (node.name, node.inputs)


def _complement(node: Node) -> Node | None:
    """1 - node."""
    name, arguments = _function(node)
    if name in _COMPLEMENTS:
        return apply(_COMPLEMENTS[name], *arguments)
    if name in ("logistic", "ndtr"):
        return apply(lax.logistic if name == "logistic" else ndtr, minus(arguments[0]))
    if name == "exp":
        return minus(apply(lax.expm1, *arguments))
    if name == "neg" and arguments[0].name == "expm1":
        return apply(lax.exp, *arguments[0].inputs)
    if name == "sub" and arguments[0].is_literal(1):
        return arguments[1]
    if name == "cos":
        return apply(stable.versine, *arguments)
    if name == "div" and (rest := other_term(arguments[1], arguments[0])):
        return apply(lax.div, rest, arguments[1])
    return None


def _logarithm(node: Node) -> Node | None:
    name, arguments = _function(node)
    if name in _LOGARITHMS:
        return apply(_LOGARITHMS[name], *arguments)
    if name == "exp":
        return arguments[0]
    if name == "logistic":
        return minus(_softplus(minus(arguments[0])))
    if name == "neg" and arguments[0].name == "expm1":
        return apply(stable.log1mexp, *arguments[0].inputs)
    if name == "expm1":
        return apply(lax.add, arguments[0], apply(stable.log1mexp, minus(arguments[0])))
    if name == "sub" and arguments[0].is_literal(1):
        return apply(lax.log1p, minus(arguments[1]))
    if rest := other_term(node, ONE):
        return _log1p(rest) or apply(lax.log1p, rest)
    if name == "select_n" and any(branches := [_logarithm(each) for each in arguments[1:]]):
        logs = (log or apply(lax.log, each) for log, each in zip(branches, arguments[1:], strict=True))
        return replace(node, inputs=(arguments[0], *logs))
    return _log_of_a_product(node)


def _log_of_a_product(node: Node) -> Node | None:
    """A factor that is an exponential or a power can overflow or underflow where the logarithm is moderate."""

    def split(each: Node) -> tuple[Node, Node] | None:
        """The logarithm of the size of such factors, and the product with their signs in their place."""
        if each.name in ("exp", "logistic") and (log := _logarithm(each)):
            return log, ONE
        if _is_power(each):
            return apply(stable.log_power, *each.inputs), apply(stable.sign_of_power, *each.inputs)
        if each.name not in ("mul", "div") or not any(parts := [split(factor) for factor in each.inputs]):
            return None
        (a, rest_a), (b, rest_b) = (part or (ZERO, factor) for part, factor in zip(parts, each.inputs, strict=True))
        join, combine = (lax.add, lax.mul) if each.name == "mul" else (lax.sub, lax.div)
        return apply(join, a, b), apply(combine, rest_a, rest_b)

    parts = split(node)
    return parts and apply(lax.add, parts[0], apply(lax.log, parts[1]))


def _is_power(node: Node) -> bool:
    return node.name == "pow" and node.inputs[1].is_float and node.inputs[1].name != "literal"


def _softplus(node: Node) -> Node:
    return apply(unvectorised_logaddexp, node, ZERO)


def _log1p(node: Node) -> Node | None:
    if node.name == "exp":
        return _softplus(node.inputs[0])
    if _is_power(node):
        return apply(stable.log1p_power, *node.inputs)
    rest = _complement(node.inputs[0]) if node.name == "neg" else None
    return rest and _logarithm(rest)


def _log_of_a_share(factor: Node, share: Node) -> Node | None:
    """a log(a / (a + b)), as in the negative binomial, loses its digits as a grows."""
    if share.name != "div" or not (rest := other_term(share.inputs[1], part := share.inputs[0])):
        return None
    is_large = same(part, factor) or part.is_literal(1)
    return minus(apply(special.xlog1py, factor, apply(lax.div, rest, part))) if is_large else None


def _xlogy(factor: Node, node: Node) -> Node | None:
    if share := _log_of_a_share(factor, node):
        return share
    if node.name == "sub" and node.inputs[0].is_literal(1):
        return apply(special.xlog1py, factor, minus(node.inputs[1]))
    # xlogy(0, y) is 0 for a negative y too, so only a logarithm that is never NaN will do.
    log = _logarithm(node) if _function(node)[0] in ("exp", "logistic", *_LOGARITHMS) else None
    return log and apply(stable.times_log, factor, log)


def _xlog1py(factor: Node, node: Node) -> Node | None:
    rest = _complement(node.inputs[0]) if node.name == "neg" else None
    rest = _complement(apply(lax.neg, node)) if node.name == "expm1" else rest
    return rest and (_xlogy(factor, rest) or (apply(special.xlogy, factor, rest) if rest.name == "div" else None))


def _product(a: Node, b: Node) -> Node | None:
    pairs = [(factor, log.inputs[0]) for factor, log in ((a, b), (b, a)) if log.name == "log"]
    return next(filter(None, (_log_of_a_share(*pair) for pair in pairs)), None)


def _quotient(a: Node, b: Node) -> Node | None:
    """The logistic function and Hill's curve, written out."""
    if not (growth := other_term(b, ONE)) or not (growth.name == "exp" or _is_power(growth)):
        return None
    *base, exponent = growth.inputs
    function = stable.power_share if base else lax.logistic
    if same(a, growth):
        return apply(function, *base, minus(exponent) if base else exponent)
    share = apply(function, *base, exponent if base else minus(exponent))
    return share if a.is_literal(1) else apply(lax.mul, a, share)


def _power(base: Node, exponent: Node) -> Node | None:
    if not exponent.is_float or exponent.name == "literal":
        return None
    rest = minus(base.inputs[1]) if base.name == "sub" and base.inputs[0].is_literal(1) else other_term(base, ONE)
    return rest and apply(stable.power1p, rest, exponent)


def _difference(a: Node, b: Node) -> Node | None:
    if a.is_literal(1):
        return _complement(b)
    if b.is_literal(1) and (rest := _complement(a)):
        return minus(rest)
    if a.name == "cos" and b.name == "sign":
        # As in stats.vonmises.
        return apply(lax.sub, apply(lax.sub, ONE, b), apply(stable.versine, *a.inputs))
    return _lgamma_difference(_signed_terms(a, 1) + _signed_terms(b, -1))


def _sum(a: Node, b: Node) -> Node | None:
    return _lgamma_difference(_signed_terms(a, 1) + _signed_terms(b, 1))


def _signed_terms(node: Node, sign: int, depth: int = 2) -> list[tuple[int, Node]]:
    if node.name not in ("add", "sub") or not depth:
        return [(sign, node)]
    second = sign if node.name == "add" else -sign
    return _signed_terms(node.inputs[0], sign, depth - 1) + _signed_terms(node.inputs[1], second, depth - 1)


def _lgamma_difference(terms: list[tuple[int, Node]]) -> Node | None:
    """lgamma(x + y) - lgamma(x), as in the Student-t and the negative binomial, is all rounding once x is large."""
    lgammas = [(i, sign, each.inputs[0]) for i, (sign, each) in enumerate(terms) if each.name == "lgamma"]
    for i, sign, total in lgammas:
        for j, other_sign, x in lgammas:
            if sign != other_sign and x.dtype == np.float64 and (y := other_term(total, x)):
                result = apply(special.lgamma_rise, x, y)
                result = result if sign > 0 else minus(result)
                for rest_sign, rest in (term for k, term in enumerate(terms) if k not in (i, j)):
                    result = apply(lax.add if rest_sign > 0 else lax.sub, result, rest)
                return result
    return None


_RULES: dict[str, Any] = {
    "log": _logarithm,
    "log1p": _log1p,
    "xlogy": _xlogy,
    "xlog1py": _xlog1py,
    "add": _sum,
    "sub": _difference,
    "mul": _product,
    "div": _quotient,
    "pow": _power,
}
