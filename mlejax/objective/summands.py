"""A sum of functions of the free coordinates, and its derivatives in the form that the solvers take."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mlejax.compiler.differentiation import Autodiff, Function
from mlejax.compiler.rounding import UNIT
from mlejax.parameters.layout import Layout


class View(NamedTuple):
    """How one run sees the likelihood. With a basis, its coordinates z stand for `origin + basis @ z`."""

    spec: Any
    origin: Any = None
    basis: Any = None
    smoothing: Any = None


class Summand(NamedTuple):
    """Whether it counts, a function that gives its value and magnitude, and a part of its Hessian already formed."""

    counts: Any
    function: Function
    hessian: Any = 0.0


class Differentiable:
    """`data` is what differs between evaluations, and `captured` what the user's functions close over."""

    layout: Layout
    mode: Autodiff

    def summands(self, u: jax.Array, view: View, data: Any, captured: Any, order: int) -> Iterator[Summand]:
        raise NotImplementedError

    def leaves(self, u: jax.Array, view: View) -> list[Any]:
        return self.layout.leaves(u if view.basis is None else view.origin + view.basis @ u, view.spec)

    def second_order(self, u: jax.Array, view: View, data: Any, captured: Any) -> jax.Array:
        """The value, the sum of the sizes of its terms, the score and the information, end to end."""

        def pack(part: Summand) -> jax.Array:
            value, magnitude, score, hessian = self.mode.second_order(part.function, u)
            return jnp.concatenate([jnp.stack([value, magnitude]), score, -(hessian + part.hessian).ravel()])

        return _total(pack, self.summands(u, view, data, captured, order=2))

    def first_order(self, u: jax.Array, view: View, data: Any, captured: Any) -> jax.Array:
        """As `second_order`, without the information."""

        def pack(part: Summand) -> jax.Array:
            score, (value, magnitude) = self.mode.gradient(part.function)(u)
            return jnp.concatenate([jnp.stack([value, magnitude]), score])

        return _total(pack, self.summands(u, view, data, captured, order=1))

    def value(self, u: jax.Array, view: View, data: Any, captured: Any) -> jax.Array:
        """As `first_order`, without the score."""
        return _total(lambda part: jnp.stack(part.function(u)), self.summands(u, view, data, captured, order=0))

    def bounded_value(self, u: jax.Array, view: View, data: Any, captured: Any) -> jax.Array:
        """The value, and a bound on its rounding error."""
        return self.value(u, view, data, captured) * jnp.array([1.0, 4 * UNIT])

    def information_product(
        self, u: jax.Array, direction: jax.Array, view: View, data: Any, captured: Any
    ) -> jax.Array:
        """For summands that have no Hessian already formed."""
        parts = self.summands(u, view, data, captured, order=2)
        return _total(lambda part: -self.mode.hessian_product(part.function, u, direction), parts)


def _total(compute: Callable[[Summand], jax.Array], parts: Iterator[Summand]) -> jax.Array:
    results = [jnp.where(part.counts, compute(part), 0.0) for part in parts]
    return sum(results[1:], results[0])
