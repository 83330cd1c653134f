"""A sum of functions of the free coordinates, and its derivatives in the form that the solvers take."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.compiler.differentiation import Autodiff, Scalar
from mlejax.compiler.rounding import UNIT
from mlejax.parameters.layout import Layout
from mlejax.solvers.common import EPS, Evaluation
from mlejax.solvers.information import Dense


class View(NamedTuple):
    """How one run sees the likelihood. With a basis, its coordinates z stand for `origin + basis @ z`."""

    spec: Any
    origin: Any = None
    basis: Any = None
    smoothing: Any = None


class Summand(NamedTuple):
    """Whether it counts, a function that gives its value and magnitude, and a part of its Hessian already formed."""

    counts: Any
    function: Scalar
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


def packed_length(quantity: str, size: int) -> int:
    """Of the result of the method of `Differentiable` with this name."""
    return {"first_order": 2 + size, "second_order": 2 + size + size**2, "information_product": size}.get(quantity, 2)


def unpack(sums: Any, size: int, lanes_last: bool = False) -> Evaluation:
    """The parts of such a result, which has them on its last axis, or on its first if the lanes are last."""
    value, magnitude, score, rest = (
        sums[i] if lanes_last else sums[..., i] for i in (0, 1, np.s_[2 : 2 + size], np.s_[2 + size :])
    )
    shape = (size, size, *value.shape) if lanes_last else (*value.shape, size, size)
    information: Any = (
        Dense(rest.reshape(shape), lanes_last) if sums.shape[0 if lanes_last else -1] > 2 + size else None
    )
    return Evaluation(value, magnitude, score, information, EPS * magnitude)
