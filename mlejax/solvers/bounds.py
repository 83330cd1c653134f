"""The active set: land a logarithm or a logit exactly on its limit, and leave it again on the natural scale.

A coordinate of exactly `-ON_BOUND` or `ON_BOUND` stands for the limit itself. There the objective's derivatives are
those in the distance from the limit, or in the share of the way between two limits.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from mlejax.parameters.transforms import ON_BOUND

_CREEP = 0.4
"""Newton's step in the logarithm is -1 where the likelihood is linear in the distance, and -1/2 where quadratic."""
_AT_STAKE = 1.0
"""With more log-likelihood than this left to gain, such a step is more likely that of a scale which is too large."""
_BEFORE_ANOTHER_TRY = 3.0
"""After a landing that failed, a run must come this many factors of e closer before it tries again."""
_LEAP = 7.0
"""Without curvature to go by, a run leaves a bound by at most this many times the distance from which it landed."""


class Bounds(NamedTuple):
    """For each coordinate. `gap` is the distance from which it last tried to land.

    It may try again once the logarithm of the distance is below `ceiling`. A `blocked` one stays on its bound for now.
    """

    gap: Any
    ceiling: Any
    blocked: Any


def is_landed(point: Any, limits: Any) -> Any:
    """`limits` counts the limits that each coordinate can land on: 0, 1 or 2."""
    return (limits > 0) & (abs(point) == ON_BOUND)


def is_active(point: Any, score: Any, curvature: Any, bounds: Bounds, limits: Any, tol: Any) -> tuple[Any, Any]:
    """Which coordinates stay on their bounds for the next step, and which would gain by leaving."""
    inward = -jnp.sign(point) * score
    worthwhile = jnp.where(curvature > 0, inward**2 > tol * curvature, inward * _LEAP * bounds.gap > tol)
    landed = is_landed(point, limits)
    leaving = landed & (inward > 0) & worthwhile
    return landed & (~leaving | bounds.blocked), leaving


def longest_departure(curvature: jax.Array, bounds: Bounds, limits: Any) -> jax.Array:
    return jnp.minimum(jnp.where(curvature > 0, jnp.inf, _LEAP * bounds.gap), jnp.where(limits == 2, 0.5, jnp.inf))


def project(
    point: jax.Array, move: jax.Array, score: jax.Array, predicted: jax.Array, bounds: Bounds, limits: Any
) -> tuple[jax.Array, Bounds]:
    """The trial point for a move, with what creeps toward a bound put on it."""
    landed, side = is_landed(point, limits), jnp.where((limits == 2) & (point > 0), 1.0, -1.0)
    log_gap, inward = -side * point, -side * move
    lands = (limits > 0) & ~landed & (inward < -_CREEP) & (log_gap < bounds.ceiling)
    lands &= (predicted < _AT_STAKE) & (jnp.abs(score) < 2 * _AT_STAKE)
    leaves = landed & (inward > 0)

    def logarithms() -> tuple[jax.Array, jax.Array]:
        odds = jnp.where(limits == 2, jnp.minimum(inward, 0.9) / (1 - jnp.minimum(inward, 0.9)), inward)
        return -side * jnp.log(jnp.where(leaves, odds, 1.0)), jnp.where(lands, jnp.exp(log_gap), bounds.gap)

    departure, gap = lax.cond((lands | leaves).any(), logarithms, lambda: (point, bounds.gap))
    trial = jnp.where(lands, side * ON_BOUND, jnp.where(leaves, departure, jnp.where(landed, point, point + move)))
    return trial, Bounds(
        gap=gap,
        ceiling=jnp.where(lands, log_gap - _BEFORE_ANOTHER_TRY, jnp.where(leaves, jnp.inf, bounds.ceiling)),
        blocked=bounds.blocked | landed & (inward < 0),
    )
