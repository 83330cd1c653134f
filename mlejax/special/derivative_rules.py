"""What the special functions are built with."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

ArrayFunction = Callable[..., jax.Array]


def horner(coefficients: Sequence[float], x: jax.Array) -> Any:
    """A polynomial, from its constant term up."""
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def magnitude(x: jax.Array) -> jax.Array:
    """|x|, whose derivative at 0 is on the same side as the test x > 0."""
    return jnp.where(x > 0, x, -x)


def with_partials(*partials: ArrayFunction) -> Callable[[ArrayFunction], ArrayFunction]:
    """Make an elementwise function of float64 arrays, whose derivative in each argument is given.

    Inside a `scan`, JAX takes second derivatives through the function's body instead, so that must give them too.
    """

    def decorate(function: ArrayFunction) -> ArrayFunction:
        # Derivatives call a function many times over, and jit traces it once.
        differentiable = jax.custom_jvp(jax.jit(function))

        def rule(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
            pairs = zip(partials, tangents, strict=True)
            parts = [partial(*primals) * t for partial, t in pairs if not isinstance(t, SymbolicZero)]
            return differentiable(*primals), sum(parts[1:], parts[0])

        differentiable.defjvp(rule, symbolic_zeros=True)

        @functools.wraps(function)
        def on_floats(*args: Any) -> jax.Array:
            return differentiable(*(jnp.asarray(arg, float) for arg in args))

        return on_floats

    return decorate


def partial_derivative(function: ArrayFunction, position: int) -> ArrayFunction:
    """The derivative of an elementwise function in one of its arguments."""

    def derivative(*args: Any) -> jax.Array:
        x = jnp.asarray(args[position], float)
        return jax.jvp(lambda v: function(*args[:position], v, *args[position + 1 :]), (x,), (jnp.ones_like(x),))[1]

    return derivative


def forward_only(function: ArrayFunction) -> ArrayFunction:
    """Make a function that contains a `while_loop` differentiable in reverse mode too.

    It is elementwise in several arguments, which are stacked on the last axis of its one input.
    """
    differentiable = jax.custom_jvp(function)

    def jacobian(stacked: jax.Array) -> jax.Array:
        def along(direction: jax.Array) -> jax.Array:
            return jax.jvp(function, (stacked,), (jnp.broadcast_to(direction, stacked.shape),))[1]

        return jax.vmap(along)(jnp.eye(stacked.shape[-1]))

    @differentiable.defjvp
    def rule(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        slopes = jnp.moveaxis(forward_only(jacobian)(*primals), 0, -1)
        return differentiable(*primals), (slopes * tangents[0]).sum(-1)

    return differentiable


def patched(value: jax.Array, outside: jax.Array, exact: Callable[[], jax.Array]) -> jax.Array:
    """`value`, with `exact()` where it is `outside` its domain. That is computed only if it is needed somewhere.

    The branch also keeps XLA from fusing a series into a reduction, where it would not be vectorised.
    """
    return lax.cond(_any(outside), lambda: jnp.where(outside, exact(), value), lambda: value)


@custom_vmap
def _any(flags: jax.Array) -> jax.Array:
    return flags.any()


@_any.def_vmap
def _any_in_batch(size: int, batched: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
    # One answer for the whole batch keeps the branch a branch. With one for each, vmap would compute both sides.
    return _any(flags), False
