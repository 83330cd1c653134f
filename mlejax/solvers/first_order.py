"""Ascent by any optax optimiser. It never forms a Hessian. These functions are for one lane."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mlejax.solvers.common import Evaluation, Outcome, Stop, first_that_holds, tolerance

_PATIENCE = 1000
"""Steps without a new best value before a run halts. An optimiser with momentum may go a long way round."""
_MOST_PRODUCTS = 200
"""Of the information and a vector, in one test of convergence."""


class Oracle(NamedTuple):
    """The objective: its value and score at a point, and its information there times a direction."""

    evaluate: Callable[[jax.Array], Evaluation]
    information_product: Callable[[jax.Array, jax.Array], jax.Array]


class OptaxState(NamedTuple):
    trial: Any
    optimiser: Any
    previous: Any
    previous_score: Any
    point: Any
    """The best point so far, or the one that met the test of convergence."""
    value: Any
    observations: Any
    """The optimiser sees the mean over these, so that a learning rate suits any number of them."""
    steps: Any
    max_steps: Any
    idle: Any
    stop: Any
    undefined: Any


def init(optimiser: Any, point: jax.Array, observations: jax.Array, max_steps: jax.Array) -> OptaxState:
    zero = jnp.zeros((), int)
    value = jnp.full((), -np.inf, float)
    counts = {"steps": zero - 1, "max_steps": max_steps, "idle": zero, "stop": zero, "undefined": zero > 0}
    state = OptaxState(point, optimiser.init(point), point, 0 * point, point, value, observations, **counts)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)


def outcome(state: OptaxState) -> Outcome:
    return Outcome.without_derivatives(state.point, state.value, state.steps, state.stop, state.undefined)


def step(optimiser: Any, state: OptaxState, oracle: Oracle, tol: jax.Array) -> OptaxState:
    running, trial = state.stop == Stop.RUNNING, state.trial
    at = oracle.evaluate(trial)
    finite = jnp.isfinite(at.value + at.score.sum())
    limit = tolerance(tol, at.error)

    # The gain along the last step is a lower bound on the gain left, and costs nothing.
    move = trial - state.previous
    is_near = ~((at.score @ move) ** 2 > 4 * limit * jnp.abs((state.previous_score - at.score) @ move))
    converged = _gain_left(oracle, trial, at.score, limit, running & finite & is_near) <= limit
    # An optimiser that has blown up overflows the test.
    converged &= at.value > state.value - 1

    # A lane that has stopped is shown a bowl with itself at the bottom, or its line search would hold up the rest.
    searching = running & finite & ~converged

    @jax.custom_jvp
    def loss(point: jax.Array) -> jax.Array:
        return loss_and_slope((point,), (point,))[0]

    @loss.defjvp
    def loss_and_slope(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        there = oracle.evaluate(primals[0])
        value, gradient = descent(there)
        return jnp.where(jnp.isnan(value), jnp.inf, value), gradient @ tangents[0]

    def descent(there: Evaluation) -> tuple[jax.Array, jax.Array]:
        return tuple(jnp.where(searching, -part / state.observations, 0.0) for part in (there.value, there.score))  # type: ignore[return-value]

    value, gradient = descent(at)
    update, memory = optimiser.update(gradient, state.optimiser, trial, value=value, grad=gradient, value_fn=loss)
    following = jnp.where(finite & jnp.isfinite(update).all(), trial + update, (state.previous + trial) / 2)

    improved = finite & (at.value > state.value)
    idle = jnp.where(improved, 0, state.idle + 1)
    out_of_steps = state.steps + 1 >= state.max_steps
    stop = first_that_holds((state.steps < 0) & ~finite, converged, idle >= _PATIENCE, out_of_steps)
    advanced = state._replace(
        trial=following,
        optimiser=jax.tree.map(lambda new, old: jnp.where(finite, new, old), memory, state.optimiser),
        previous=jnp.where(finite, trial, state.previous),
        previous_score=jnp.where(finite, at.score, state.previous_score),
        point=jnp.where(improved | converged, trial, state.point),
        value=jnp.where(improved | converged, at.value, state.value),
        steps=state.steps + 1,
        idle=idle,
        stop=stop,
        undefined=state.undefined | (jnp.isfinite(at.value) & ~finite),
    )
    return jax.tree.map(lambda new, old: jnp.where(running, new, old).astype(old.dtype), advanced, state)


def _gain_left(oracle: Oracle, point: jax.Array, score: jax.Array, limit: jax.Array, wanted: jax.Array) -> jax.Array:
    """score' inverse(information) score / 2, by conjugate gradients, or infinity where it is not wanted.

    Each iteration adds to the sum, so the first that takes it past `limit` can be the last.
    """

    def unfinished(carry: Any) -> jax.Array:
        count, gain, residual, _ = carry
        solved = residual @ residual <= 1e-16 * (score @ score)
        return (count < min(2 * len(point), _MOST_PRODUCTS)) & (gain <= limit) & ~solved

    def iterate(carry: Any) -> Any:
        count, gain, residual, direction = carry
        product = oracle.information_product(point, direction)
        size = residual @ residual
        length = size / (direction @ product)
        residual = residual - length * product
        return count + 1, gain + jnp.abs(length) * size / 2, residual, residual + residual @ residual / size * direction

    return lax.while_loop(unfinished, iterate, (0, jnp.where(wanted, 0.0, jnp.inf), score, score))[1]
