"""A maximum as a pure JAX function of whatever its objective depends on, differentiated implicitly."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mlejax.base.options import TOL
from mlejax.solvers import newton
from mlejax.solvers.common import EPS, Evaluation, Stop
from mlejax.solvers.information import Dense

Separable = Callable[[jax.Array], tuple[jax.Array, jax.Array]]
"""From points [size, lanes] to each lane's value and magnitude. A lane depends on its own point alone."""


def argmax(
    objective: Separable, start: jax.Array, logarithmic: Any, max_steps: int, forward: bool = False
) -> jax.Array:
    """NaN in a lane that does not converge to a regular maximum. `forward` avoids reverse-mode differentiation."""
    settings = newton.Settings(np.float64(TOL), np.True_, np.reshape(logarithmic, (-1, 1)), np.True_, np.False_)

    def solve(_: Any, point: jax.Array) -> jax.Array:
        def advance(state: newton.NewtonState) -> newton.NewtonState:
            return newton.step(state, evaluate(objective, state.trial, forward), settings)

        fresh = newton.init(newton.Setup(np.zeros(point.shape), max_steps, floor=0.0))._replace(
            point=point, trial=point
        )
        state = lax.while_loop(lambda state: (state.stop == Stop.RUNNING).any(), advance, fresh)
        return jnp.where(state.stop == Stop.CERTIFIED, state.point + state.covariance.times(state.at.score), np.nan)

    def through_hessian(change_in_score: Callable[[jax.Array], jax.Array], change: jax.Array) -> jax.Array:
        return -Dense(-jax.vmap(change_in_score)(_directions(change)), True).solve(change)[0]

    return lax.custom_root(lambda point: _score(objective, point, forward)[0], start, solve, through_hessian)


def evaluate(objective: Separable, point: jax.Array, forward: bool = False) -> Evaluation:
    def along(direction: jax.Array) -> Any:
        return jax.jvp(lambda u: _score(objective, u, forward), (point,), (direction,), has_aux=True)

    score, hessian, (value, magnitude) = jax.vmap(along, out_axes=(None, 0, None))(_directions(point))
    return Evaluation(value, magnitude, score, Dense(-hessian, True), EPS * magnitude)


def _score(objective: Separable, point: jax.Array, forward: bool) -> tuple[jax.Array, Any]:
    if forward:
        slopes = jax.vmap(lambda direction: jax.jvp(lambda u: objective(u)[0], (point,), (direction,))[1])
        return slopes(_directions(point)), objective(point)
    value, pull_back, magnitude = jax.vjp(objective, point, has_aux=True)
    return pull_back(jnp.ones_like(value))[0], (value, magnitude)


def _directions(point: jax.Array) -> jax.Array:
    """Each coordinate's unit vector, in all the lanes at once."""
    return jnp.broadcast_to(jnp.eye(len(point))[:, :, None], (len(point), *point.shape))
