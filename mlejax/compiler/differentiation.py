"""First and second derivatives, in whichever modes of differentiation a density allows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from mlejax.compiler.graph import Graph

Scalar = Callable[[jax.Array], tuple[jax.Array, Any]]
"""Maps a vector to a scalar and to something that is not differentiated."""

COLUMNS_AT_ONCE = 64
"""Of a large Hessian, so that its tangents fit in memory."""
_RESTRICTIVE = {"while", "custom_vjp_call", "pure_callback"}


class Autodiff(NamedTuple):
    """`while_loop` has no reverse mode and `custom_vjp` no forward mode, so no one choice serves every density."""

    forward_gradient: bool = False
    forward_hessian: bool = True

    def gradient(self, function: Scalar) -> Callable[[jax.Array], tuple[jax.Array, Any]]:
        """A function that gives `(gradient, (value, aux))`."""

        def with_value(u: jax.Array) -> tuple[jax.Array, Any]:
            value, aux = function(u)
            return value, (value, aux)

        differentiate: Any = jax.jacfwd if self.forward_gradient else jax.grad
        return differentiate(with_value, has_aux=True)

    def hessian_product(self, function: Scalar, u: jax.Array, direction: jax.Array) -> jax.Array:
        gradient = self.gradient(function)
        if self.forward_hessian:
            return jax.jvp(lambda v: gradient(v)[0], (u,), (direction,))[1]
        return jax.vjp(lambda v: gradient(v)[0], u)[1](direction)[0]

    def second_order(self, function: Scalar, u: jax.Array) -> tuple[jax.Array, Any, jax.Array, jax.Array]:
        """The value, the undifferentiated result, the gradient and the Hessian."""
        gradient = self.gradient(function)
        if len(u) > COLUMNS_AT_ONCE:
            first, (value, aux) = gradient(u)
            rows = lax.map(lambda v: self.hessian_product(function, u, v), jnp.eye(len(u)), batch_size=COLUMNS_AT_ONCE)
            return value, aux, first, rows

        def with_gradient(v: jax.Array) -> tuple[jax.Array, Any]:
            first, rest = gradient(v)
            return first, (first, rest)

        differentiate: Any = jax.jacfwd if self.forward_hessian else jax.jacrev
        second, (first, (value, aux)) = differentiate(with_gradient, has_aux=True)(u)
        return value, aux, first, second


USUAL = Autodiff()
FORWARD = Autodiff(forward_gradient=True)


def find_mode(graph: Graph, parameters: int) -> Autodiff:
    """The fastest mode in which the graph has second derivatives with respect to its first inputs."""
    if graph.names.isdisjoint(_RESTRICTIVE):
        return USUAL
    failures = []
    for mode in (USUAL, FORWARD, Autodiff(forward_hessian=False)):
        if (failure := mode_failure(graph, parameters, mode)) is None:
            return mode
        failures.append(failure)
    reason = str(failures[0]).strip().splitlines()[0]
    raise ValueError(f"JAX cannot take the second derivatives of this density, in any mode: {reason}") from failures[0]


def mode_failure(graph: Graph, parameters: int, mode: Autodiff) -> Exception | None:
    def derivatives(u: jax.Array, *args: jax.Array) -> Any:
        return mode.second_order(
            lambda v: (jnp.stack(graph(*(a + v[0] for a in args[:parameters]), *args[parameters:])).sum(), ()), u
        )

    shapes = [jax.ShapeDtypeStruct(node.shape, node.dtype) for node in graph.inputs]
    try:
        jax.jit(derivatives).lower(jax.ShapeDtypeStruct((1,), float), *shapes)
    except (TypeError, ValueError, NotImplementedError, RuntimeError) as failure:
        return failure
    return None
