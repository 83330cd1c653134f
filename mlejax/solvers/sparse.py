"""Factor a sparse symmetric matrix as L D L', solve with it, and find its inverse on the pattern of its factor.

Each is one loop over the tiles of an `Elimination`, so the time to compile does not grow with the matrix.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve

from mlejax.solvers.ordering import Elimination


class Factorisation(NamedTuple):
    """The sparse columns have D in `diagonal` and L in `lower`. `root` is the Cholesky factor of the dense `rest`."""

    plan: Elimination
    diagonal: jax.Array
    lower: jax.Array
    rest: jax.Array
    root: jax.Array

    def pivots(self) -> jax.Array:
        """All of D, in the order of elimination."""
        return jnp.concatenate([self.diagonal, self.root.diagonal() ** 2])

    def logdet(self) -> jax.Array:
        """It is not finite unless the matrix is positive definite."""
        return jnp.log(self.pivots()).sum()

    def solve(self, vector: jax.Array) -> jax.Array:
        plan, sparse = self.plan, len(self.diagonal)

        def forward(x: jax.Array, tile: jax.Array) -> tuple[jax.Array, None]:
            return _add(x, tile[1], -_take(self.lower, tile[0]) * _take(x, tile[2])), None

        def backward(x: jax.Array, tile: jax.Array) -> tuple[jax.Array, None]:
            return _add(x, tile[2], -_take(self.lower, tile[0]) * _take(x, tile[1])), None

        x = lax.scan(forward, _take(vector, plan.order), plan.entries)[0]
        x = jnp.concatenate([x[:sparse] / self.diagonal, cho_solve((self.root, True), x[sparse:])])
        return _add(jnp.zeros_like(x), plan.order, lax.scan(backward, x, plan.entries, reverse=True)[0])

    def selected_inverse(self) -> jax.Array:
        """The inverse in the slots of the matrix (Takahashi, Fagan and Chen, 1973)."""

        def gather_back(inverse: jax.Array, tile: jax.Array) -> tuple[jax.Array, None]:
            known, (a, b), apart = _take(inverse, tile[0]), _take(self.lower, tile[1:3]), tile[1] != tile[2]
            return _add(inverse, tile[1:], known * jnp.stack([-b, -a * apart, a * b * (1 + apart)])), None

        rest = _inverse(self.rest, lax.stop_gradient(self.root))
        first = jnp.concatenate([1 / self.diagonal, jnp.zeros(len(self.lower) - len(self.diagonal)), rest.ravel()])
        return lax.scan(gather_back, first, self.plan.updates, reverse=True)[0]


def assembled(plan: Elimination, slots: jax.Array, values: jax.Array) -> jax.Array:
    """The matrix in which each value is added to its slot. One slot stands for an entry and its mirror image."""
    return _add(jnp.zeros(len(plan.pivots) + plan.rest.size), slots, values)


def diagonal_slots(plan: Elimination) -> jax.Array:
    """For each element."""
    slots = jnp.concatenate([jnp.arange(len(plan.order) - len(plan.rest)), jnp.diagonal(plan.rest)])
    return _add(jnp.zeros_like(slots), plan.order, slots)


def factorise(plan: Elimination, matrix: jax.Array) -> Factorisation:
    def eliminate(slots: jax.Array, tile: jax.Array) -> tuple[jax.Array, None]:
        a, b, pivot = _take(slots, tile[1:])
        return _add(slots, tile[0], -a * (b / pivot)), None

    count = len(plan.pivots)
    slots = lax.scan(eliminate, matrix.at[count - 1].set(1.0), plan.updates)[0]
    rest = jnp.tril(slots[count:].reshape(plan.rest.shape))
    rest, lower = rest + jnp.tril(rest, -1).T, slots[:count] / _take(slots, plan.pivots)
    return Factorisation(
        plan, slots[: len(plan.order) - len(rest)], lower, rest, lax.linalg.cholesky(rest, symmetrize_input=False)
    )


@jax.custom_jvp
def _inverse(matrix: jax.Array, root: jax.Array) -> jax.Array:
    """Its derivative is two products, where that of the factor and the solves would be several slower ones."""
    return cho_solve((root, True), jnp.eye(len(root)))


@_inverse.defjvp
def _inverse_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    inverse = _inverse(*primals)
    return inverse, -inverse @ tangents[0] @ inverse


@jax.custom_jvp
def log_determinant(plan: Elimination, matrix: jax.Array) -> jax.Array:
    """Its derivative is the selected inverse, so no loop is differentiated in reverse."""
    return factorise(plan, matrix).logdet()


@log_determinant.defjvp
def _log_determinant_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    factor = factorise(*primals)
    inverse, diagonal = factor.selected_inverse(), diagonal_slots(factor.plan)
    return factor.logdet(), _add(2 * inverse, diagonal, -_take(inverse, diagonal)) @ tangents[1]


def _take(array: jax.Array, index: Any) -> jax.Array:
    return jnp.asarray(array).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _add(array: jax.Array, index: Any, values: jax.Array) -> jax.Array:
    return array.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)
