"""A first-order bound on the rounding error of a graph's value (Linnainmaa, 1976).

Each operation errs by a small share of its result, and the output feels that in proportion to its derivative with
respect to the result. The bound is the sum of those effects. It sees that `1 + tiny` has lost `tiny`, and a stable
recursion does not inflate it, as it would a bound that was carried forward.

The sum is collected by reverse-mode differentiation, as the gradient with respect to a dummy `account`.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mlejax.compiler.graph import CUSTOM_RULES, ELEMENTWISE, Graph, Node, from_jaxpr

UNIT = float(np.finfo(np.float64).eps) / 2
_EXACT_NAMES = """
    input literal neg abs sign max min clamp floor ceil round select_n stop_gradient copy convert_element_type domain
    sign_of_power spared broadcast_in_dim reshape squeeze transpose rev slice split concatenate stack unstack pad
    dynamic_slice dynamic_update_slice gather scatter reduce_max reduce_min sort iota scan cond
"""
_EXACT = frozenset(_EXACT_NAMES.split())
_ARITHMETIC = {"add", "sub", "mul", "div", "neg", "select_n", "reduce_sum", "broadcast_in_dim", "reshape", "squeeze"}
_INCOMPLETE = {"gammainc", "gammaincc", "betainc"}
_LARGEST_ARGUMENTS = {"div": 1e100, "log": 1e150}
_SIGN_PATTERNS = 4

Charge = Callable[[Any, Any, Any], Any]
"""From a result, its error in units of rounding, and an account, to the same result."""


def value_and_bound(total: Callable[[Charge, Any], tuple[jax.Array, Any]], accounts: Any, forward: bool) -> Any:
    """`total(charge, accounts)` gives a value and something more. Gives those, and the error charged to each account.

    A `while_loop` has no reverse mode. With `forward`, the errors are given random signs and the worst of a few
    such patterns is taken, which is an estimate and not a bound.
    """
    if not forward:
        results, errors = jax.value_and_grad(lambda each: total(_charged, each), has_aux=True)(accounts)
        return results, jax.tree.map(lambda error: UNIT * error, errors)

    def along(pattern: jax.Array) -> Any:
        signs = (np.random.default_rng(i).choice([-1.0, 1.0], _SIGN_PATTERNS) for i in itertools.count())

        def charge(value: Any, size: Any, account: Any) -> Any:
            return value + account * _finite(lax.stop_gradient(size)) * jnp.asarray(next(signs))[pattern]

        ones = jax.tree.map(jnp.ones_like, accounts)
        value, change, more = jax.jvp(lambda each: total(charge, each), (accounts,), (ones,), has_aux=True)
        return (value, more), jnp.abs(_finite(change))

    results, changes = jax.vmap(along)(jnp.arange(_SIGN_PATTERNS))
    return jax.tree.map(lambda each: each[0], results), UNIT * changes.max()


def evaluate(
    graph: Graph, args: Sequence[Any], moving: Collection[Node], charge: Charge, account: Callable[[Node], Any]
) -> list[Any]:
    """The graph's outputs, with each operation's error charged to its account. `moving` nodes depend on parameters."""
    values = dict(zip(graph.inputs, args, strict=True))
    for node in graph.nodes:
        if node in values:
            continue
        # Errors in the data's own stage are followed through arithmetic only: anything else is dear to differentiate.
        followed = node.name in _ARITHMETIC or node.name == "pick" or (node in moving and node.name in ELEMENTWISE)
        operands = [
            values[each] if followed or each in moving or not each.is_float else lax.stop_gradient(values[each])
            for each in node.inputs
        ]
        if node in moving and node.name in ("scan", "cond"):
            values[node] = _through_bodies(node, operands, charge, account(node))
            continue
        values[node] = value = node.apply(*operands)
        if node.is_float and (size := _size(node, value, operands)) is not None:
            values[node] = charge(value, size * (jnp.finfo(node.dtype).eps / (2 * UNIT)), account(node))
    return [values[node] for node in graph.outputs]


def _size(node: Node, value: Any, operands: list[Any]) -> Any:
    """The operation's own error in units of rounding, or None if it is exact."""
    name = node.inputs[0].name if node.name == "pick" else node.name
    if name in _EXACT:
        return None
    if name in ("reduce_sum", "dot_general", "cumsum"):
        return node.apply(*map(jnp.abs, operands))
    size = jnp.abs(value)
    if name in _LARGEST_ARGUMENTS:
        # Past these, a term of the second derivative underflows without a sign, so the point counts as lost.
        is_lost = (jnp.abs(operands[-1]) > _LARGEST_ARGUMENTS[name]) & jnp.isfinite(operands[-1])
        return jnp.where(is_lost, (size if name == "div" else 1.0) / UNIT, size)
    # The gamma functions are differences of terms like x log x, and have zeros.
    if name in ("lgamma", "lgamma_rise"):
        return 4 * size + 32
    if name == "betaln":
        return 4 * (size + jnp.minimum(*operands) * jnp.log(2 + sum(operands))) + 64
    if name.removeprefix("log_") in _INCOMPLETE:
        # For a small shape, one tail is 1 less the other, and is itself about as small as the shape.
        relative = sum(4 * shape * jnp.log(2 + shape) + 500 / jnp.minimum(shape, 1.0) for shape in operands[:-1])
        return 4 * size + relative * (size > 0) if name.startswith("log_") else size * relative
    if name in ("power", "power1p"):
        return size * (2 + jnp.abs(jnp.log(jnp.where(size > 0, size, 1.0))))
    return size if name in _ARITHMETIC else 2 * size if name in ELEMENTWISE | CUSTOM_RULES else 16 * size


def _through_bodies(node: Node, operands: list[Any], charge: Charge, account: Any) -> list[Any]:
    def function(jaxpr: Any) -> Callable[..., list[Any]]:
        body, captured = from_jaxpr(jaxpr)
        moving = body.dependents(each for each in body.inputs if each.is_float)
        return lambda *args: evaluate(body, [*args, *captured], moving, charge, lambda _: account)

    if node.name == "cond":
        return list(lax.switch(operands[0], [function(branch) for branch in node.params["branches"]], *operands[1:]))
    # The operands are constants, then the carry, then the arrays that are scanned over, which have one more axis.
    jaxpr, step = node.params["jaxpr"], function(node.params["jaxpr"])
    whole = sum(np.ndim(operand) == aval.ndim for operand, aval in zip(operands, jaxpr.in_avals, strict=True))
    results = jax.eval_shape(node.apply, *operands)
    carried = sum(result.ndim == aval.ndim for result, aval in zip(results, jaxpr.out_avals, strict=True))

    def advance(carry: list[Any], xs: list[Any]) -> tuple[list[Any], list[Any]]:
        outputs = step(*operands[: whole - carried], *carry, *xs)
        return outputs[:carried], outputs[carried:]

    first = [
        jnp.asarray(operand, r.dtype) for operand, r in zip(operands[whole - carried : whole], results, strict=False)
    ]
    carry, ys = lax.scan(advance, first, operands[whole:], node.params["length"], node.params["reverse"])
    return [*carry, *ys]


@jax.custom_vjp
def _charged(value: Any, size: Any, account: Any) -> Any:
    return value


def _charge_back(size: Any, slope: Any) -> tuple[Any, None, Any]:
    # A branch that is not chosen, or an infinite limit, gives 0 times infinity, and has no effect.
    slope = jnp.where(jnp.isnan(slope), 0.0, slope)
    effect = jnp.abs(slope) * size
    return slope, None, jnp.where(jnp.isnan(effect), 0.0, effect).sum().astype(float)


_charged.defvjp(lambda value, size, _: (value, size), _charge_back)


def _finite(x: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(x), x, 0.0)
