"""Integrate many random elements out at once by Laplace's method, with exact first and second derivatives."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mlejax.compiler.density import Cost, Density, Rewritten
from mlejax.compiler.graph import Graph, Node, variable
from mlejax.objective.sparse_hessian import Recovery, SparseHessian
from mlejax.solvers.sparse import Factorisation, diagonal_slots, factorise, log_determinant

_INNER_STEPS, _HALVINGS = 200, 60
"""In the search for the mode, which begins afresh at every evaluation, and in each of its line searches."""
_INNER_PASSES = 10
"""About how many steps it takes."""
_SETTLED = 1e-11
"""Twice the gain left. The mode is then within 3e-6 of a standard error, and two more steps follow."""
_ROUNDING = 1e-13
"""Of the size of the joint density: a fall that may be rounding error."""
_SUFFICIENT = 1e-4
"""Armijo's share of the gain that the slope promises."""
_LEAST_DAMPING = 1e-3
_MOST_CANCELLED = 1e9
"""A pivot this many times below its diagonal entry has too few digits left for its logarithm."""


class _Ascent(NamedTuple):
    """`factor` is that of the information at `point`, with its diagonal raised by the share `damping`."""

    point: jax.Array
    factor: Any
    damping: jax.Array
    steps: jax.Array
    settled: jax.Array


class Laplace(Density):
    """The log-likelihood of a whole dataset. Its graph is a single call, so what a graph would show is given here.

    `joint` takes the random vector, the other parameters, the columns and what is captured. This takes the same from
    the second on, and then the vector's start and the arrays of a `Recovery`, whose shapes and structure are given.
    """

    def __init__(self, joint: Density, shapes: tuple[Any, ...], structure: Any) -> None:
        self._joint, self._structure, self._hessian = joint, structure, SparseHessian(joint.as_written)
        vector, *inputs = joint.as_written.inputs
        self._given, self._numbers = len(inputs), sum(math.prod(shape) for shape, _ in shapes)
        inputs += [vector, *(variable(*each) for each in shapes)]
        total = Node("integral", tuple(inputs), (), np.dtype(np.float64), self._integral)
        super().__init__(Graph(tuple(inputs), (total,)), len(joint.parameters) - 1, joint.per_row)

    def _integral(self, *inputs: Any) -> jax.Array:
        args, recovery, (mode, _) = inputs[: self._given], self._recovery(inputs), self._mode(inputs, 2)
        spread = log_determinant(recovery.plan, self._hessian.information(recovery, mode, args))
        return self._density(mode, args) + (len(mode) * math.log(2 * math.pi) - spread) / 2

    def modes(self, *inputs: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The mode, its variances given the parameters, and its slopes in their elements."""
        count = len(self.parameters)

        def at(*params: jax.Array) -> tuple[jax.Array, Any]:
            mode, factor = self._mode((*params, *inputs[count:]), 1)
            return mode, (mode, factor.selected_inverse()[diagonal_slots(factor.plan)])

        slopes, (mode, variances) = jax.jacfwd(at, range(count), has_aux=True)(*inputs[:count])
        return mode, variances, jnp.hstack([each.reshape(len(mode), -1) for each in slopes])

    def solved(self, directions: jax.Array, *inputs: Any) -> jax.Array:
        """The covariance of the random vector given the parameters, times each row of `directions`."""
        return jax.vmap(self._mode(inputs, 0)[1].solve)(directions)

    def _recovery(self, inputs: Sequence[Any]) -> Recovery:
        return jax.tree.unflatten(self._structure, inputs[self._given + 1 :])

    def _density(self, vector: jax.Array, args: Sequence[Any]) -> jax.Array:
        return self._joint.as_written(vector, *args)[0]

    def _mode(self, inputs: Sequence[Any], order: int) -> tuple[jax.Array, Factorisation]:
        """With so many exact derivatives in the parameters. It is NaN where no regular maximum is found.

        Each Newton step from the mode, with the factor held still, makes one more derivative exact.
        """
        args, held = inputs[: self._given], lax.stop_gradient(inputs)
        mode, factor = self._search(held[self._given], held[: self._given], self._recovery(held))

        def times_information(vector: jax.Array) -> jax.Array:
            return -jax.jvp(lambda v: jax.grad(self._density)(v, held[: self._given]), (found,), (vector,))[1]

        found = mode
        for _ in range(order):
            score = jax.grad(self._density)(mode, args)
            mode += lax.custom_linear_solve(times_information, score, lambda _, b: factor.solve(b), symmetric=True)
        return mode, factor

    def _search(self, start: jax.Array, args: Sequence[Any], recovery: Recovery) -> tuple[jax.Array, Factorisation]:
        """Newton's method with a line search, and Marquardt's damping where the information is not definite."""
        plan = recovery.plan
        diagonal = diagonal_slots(plan)

        def advance(state: _Ascent) -> _Ascent:
            value, score = jax.value_and_grad(self._density)(state.point, args)
            matrix = self._hessian.information(recovery, state.point, args)
            # Where there is no curvature, the score sets the scale.
            sizes = jnp.where(matrix[diagonal] != 0, jnp.abs(matrix[diagonal]), score**2 + (score == 0))
            factor = factorise(plan, matrix.at[diagonal].add(state.damping * sizes))
            step = factor.solve(score)
            slope = score @ step
            kept = factor.pivots() * _MOST_CANCELLED > sizes[plan.order]
            definite = jnp.isfinite(factor.logdet() + slope) & kept.all()
            settled = definite & (state.damping == 0) & (slope < _SETTLED)

            def is_too_long(length: jax.Array) -> jax.Array:
                gain = self._density(state.point + length * step, args) - value
                enough = jnp.isfinite(gain) & (
                    gain >= _SUFFICIENT * length * slope - _ROUNDING * (abs(value) + len(step))
                )
                return definite & ~settled & ~enough & (length > 0.5**_HALVINGS)

            length = lax.while_loop(is_too_long, lambda length: length / 2, jnp.ones(()))
            eased = jnp.where(state.damping > _LEAST_DAMPING, state.damping / 10, 0.0)
            hopeless = ~jnp.isfinite(value + score.sum() + matrix.sum()) | (length <= 0.5**_HALVINGS)
            return _Ascent(
                jnp.where(definite & ~settled, state.point + length * step, state.point),
                factor[1:],
                jnp.where(definite, eased, jnp.maximum(4 * state.damping, _LEAST_DAMPING)),
                jnp.where(hopeless, _INNER_STEPS, state.steps + 1),
                settled,
            )

        blank = jnp.zeros(len(start) - len(plan.rest)), jnp.zeros(len(plan.pivots)), *[jnp.zeros(plan.rest.shape)] * 2
        first = _Ascent(start, blank, jnp.zeros(()), jnp.zeros((), int), jnp.zeros((), bool))
        last = lax.while_loop(lambda state: ~state.settled & (state.steps < _INNER_STEPS), advance, first)
        return jnp.where(last.settled, last.point, np.nan), Factorisation(plan, *last.factor)

    @cached_property
    def guarded(self) -> Graph | None:
        return None

    def rewritten(self, vectorise: bool) -> Rewritten:
        return Rewritten(self.graph, None, "it is an integral over random parameters")

    @cached_property
    def primitives(self) -> set[str]:
        return self._joint.primitives | {"cholesky", "scatter-add"}

    @cached_property
    def cost(self) -> Cost:
        own = self._joint.cost
        return Cost(_INNER_PASSES * (own.work + self._numbers), own.widest + self._numbers, has_loop=False)


laplace = lru_cache(32)(Laplace)
