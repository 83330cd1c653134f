"""Each row's first and second derivatives in its predictors, with no work spent on those that are always 0.

The Hessian of f is the sum, over its operations, of df/d(result) times the operation's own second derivative, taken
between the gradients of its arguments (Gower and Mello, 2012).
"""

import functools
from collections.abc import Collection
from typing import Any

import jax.numpy as jnp

from mlejax.compiler.rewrites.expressions import DISCRETE, Expr, compute, ordered
from mlejax.special.derivative_rules import partial_derivative

_PIECEWISE_LINEAR = {"add", "where", "select_n", "abs", "max", "min", "clamp"}
_PIECEWISE_CONSTANT = {"stop_gradient", "sign", "floor", "ceil", "round", "convert_element_type"}


def differentiate(
    root: Expr, predictors: Collection[Expr], values: dict[Expr, Any], weights: Any, order: int
) -> tuple[dict[Expr, Any], dict[tuple[Expr, Expr], Any] | None]:
    """The derivatives of `weights * root`. A pair of predictors is listed once, in either order."""
    gradients: dict[Expr, dict[Expr, Any]] = {}
    slopes: dict[Expr, dict[int, Any]] = {}
    for expr in ordered([root], lambda each: each in predictors or not each.moves):
        if expr in predictors:
            gradients[expr] = {expr: 1.0}
        elif expr.moves and expr.op not in _PIECEWISE_CONSTANT and not expr.op.startswith(DISCRETE):
            slopes[expr] = {i: _slope(expr, values, i) for i, arg in enumerate(expr.args) if gradients.get(arg)}
            gradients[expr] = {}
            for i, slope in slopes[expr].items():
                for predictor, inner in gradients[expr.args[i]].items():
                    _accumulate(gradients[expr], predictor, _chain(expr, values, i, slope, inner))

    adjoints: dict[Expr, Any] = {root: weights}
    second: dict[tuple[Expr, Expr], Any] = {}
    for expr in (each for each in reversed(slopes) if each in adjoints):
        for i, slope in slopes[expr].items():
            _accumulate(adjoints, expr.args[i], _chain(expr, values, i, slope, adjoints[expr]))
            for j in (j for j in slopes[expr] if j <= i and order > 1):
                if (bend := _bend(expr, values, i, j)) is not None:
                    left, right = gradients[expr.args[i]], gradients[expr.args[j]]
                    _add_outer(second, _times(adjoints[expr], bend), left, right, symmetrise=i != j)
    return {each: adjoints[each] for each in predictors if each in adjoints}, second if order > 1 else None


def _slope(expr: Expr, values: dict[Expr, Any], i: int) -> Any:
    if expr.op in ("add", "where"):
        return 1.0
    if expr.op == "mul":
        return values[expr.args[1 - i]]
    if expr.op == "exp":
        return values[expr]
    if expr.op == "power":
        return expr.detail * _power(values[expr.args[0]], expr.detail - 1)
    return partial_derivative(functools.partial(compute, expr), i)(*(values[arg] for arg in expr.args))


def _bend(expr: Expr, values: dict[Expr, Any], i: int, j: int) -> Any:
    if expr.op in _PIECEWISE_LINEAR:
        return None
    if expr.op == "mul":
        return 1.0 if i != j else None
    if expr.op == "exp":
        return values[expr]
    if expr.op == "power":
        return expr.detail * (expr.detail - 1) * _power(values[expr.args[0]], expr.detail - 2)
    function = partial_derivative(partial_derivative(functools.partial(compute, expr), j), i)
    return function(*(values[arg] for arg in expr.args))


def _power(base: Any, exponent: int) -> Any:
    return 1.0 if exponent == 0 else base**exponent if exponent > 0 else (1 / base) ** -exponent


def _chain(expr: Expr, values: dict[Expr, Any], i: int, slope: Any, other: Any) -> Any:
    if expr.op == "where":
        return jnp.where(values[expr.args[0]], *((other, 0.0) if i == 1 else (0.0, other)))
    return _times(slope, other)


def _add_outer(
    total: dict[Any, Any], weight: Any, left: dict[Expr, Any], right: dict[Expr, Any], symmetrise: bool
) -> None:
    for a, slope_a in left.items():
        weighted = _times(weight, slope_a)
        for b, slope_b in right.items():
            if symmetrise or a.number >= b.number:
                term = _times(weighted, slope_b)
                _accumulate(
                    total, (a, b) if a.number >= b.number else (b, a), 2 * term if symmetrise and a is b else term
                )


def _times(a: Any, b: Any) -> Any:
    return b if isinstance(a, float) and a == 1 else a if isinstance(b, float) and b == 1 else a * b


def _accumulate(totals: dict[Any, Any], key: Any, term: Any) -> None:
    totals[key] = totals[key] + term if key in totals else term
