"""Constraints and the lasso, by the method of multipliers (Rockafellar, 1973).

Each adds min over m in [lo, hi] of m c(theta) to the objective. The method adds (m - previous m)^2 / (2 rho) inside the
minimum, which makes it smooth, and solves again with the new m and a larger rho until m stands still.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.likelihood.quantities import Quantity
from mlejax.likelihood.terms import Addend, Term
from mlejax.runner.engine import Engine
from mlejax.solvers.base import Outcome, Stop
from mlejax.verdicts.findings import jacobian

_MOST_ROUNDS = 16
_GROWTH = 30.0
_FIRM = 1e6
_FIRMEST = 1e14
"""These are rho times the variance of c."""


class Enforced(NamedTuple):
    """An engine whose plain maximum, which is at `point`, solves the problem. c is 0 where it is `active`."""

    engine: Engine
    point: np.ndarray
    steps: np.ndarray
    active: np.ndarray
    unmet: np.ndarray


def _smoothed(values: jax.Array, setting: Any) -> jax.Array:
    previous, rho, lo, hi = setting
    wanted = previous - rho * values
    multiplier = jnp.where(wanted < lo, lo, jnp.where(wanted > hi, hi, previous))
    inside = (lo <= wanted) & (wanted <= hi)
    return (multiplier * values + jnp.where(inside, -rho * values**2, (multiplier - previous) ** 2 / rho) / 2).sum()


def enforce(engine: Engine, starts: np.ndarray, solve: Callable[[Engine, np.ndarray, np.ndarray], Outcome]) -> Enforced:
    """`solve` takes an engine, its starts and their positions among all the runs."""
    assert engine.boxed is not None
    (quantity, lo, hi), free = engine.boxed, engine.within(None)
    point, steps, pending = starts.copy(), np.zeros(len(starts), int), np.arange(len(starts))
    previous, variance, firmness = np.zeros(lo.shape), np.ones(lo.shape), np.ones((len(starts), 1))
    multipliers, shortfall = previous.copy(), np.full(len(starts), np.inf)

    def augmented() -> Engine:
        return free.plus(
            Addend(Term(_smoothed, quantity.function), quantity.captured, (previous, firmness / variance, lo, hi))
        )

    for number in range(_MOST_ROUNDS):
        if number < 2 or (firmness[pending] > _FIRM).any():
            variance[pending] = _variances(free[pending], point[pending], quantity, lo[pending])
        previous[pending] = multipliers[pending]
        outcome = solve(augmented()[pending], point[pending], pending)
        point[pending], steps[pending] = outcome.point, steps[pending] + outcome.steps

        values = quantity.values(engine.layout.constrain(outcome.point, engine.given[pending]))
        rho = firmness[pending] / variance[pending]
        multipliers[pending] = np.clip(previous[pending] - rho * values, lo[pending], hi[pending])
        violation = np.abs(multipliers[pending] - previous[pending]) / rho
        # A constraint cannot be met more closely than the digits of its arguments allow.
        short = np.max(violation / np.sqrt(variance[pending]), axis=1)
        met = (short < 1e-8) | (firmness[pending, 0] >= _FIRM) & (short < 1e-5) & (short > shortfall[pending] / 2)
        slow = short > shortfall[pending] / 10
        shortfall[pending] = np.where(met, 0.0, short)
        carry_on = ~met & (outcome.stop != Stop.NOT_FINITE) & (firmness[pending, 0] < _FIRMEST)
        firmness[pending[carry_on]] *= np.where((firmness[pending, 0] < _FIRM / 2) | slow, _GROWTH, 1.0)[carry_on, None]
        shortfall[pending[outcome.stop == Stop.NOT_FINITE]] = 0.0
        if not (pending := pending[carry_on]).size:
            break
    return Enforced(augmented(), point, steps, (lo < multipliers) & (multipliers < hi), shortfall > 0)


def _variances(engine: Engine, points: np.ndarray, quantity: Quantity, lo: np.ndarray) -> np.ndarray:
    """Roughly the variance of each c, from the information's diagonal. It is what makes rho free of units."""
    curvature = np.abs(engine.evaluate(points).information.diagonal(0, 1, 2))
    values, slopes = quantity.linearised(engine.layout.constrain(points, engine.given))
    units = np.where(engine.layout.logarithmic, np.maximum(curvature, 1.0), np.where(curvature > 0, curvature, 1.0))
    variances = ((slopes @ jacobian(engine, points)) ** 2 / units[:, None, :]).sum(2)
    # Far from being met, a constraint is first approached gently.
    distance = np.where(np.isinf(lo), values, np.where(lo == 0, np.minimum(values, 0.0), 0.0))
    variances += 1e-4 * distance**2
    return np.where((variances > 0) & np.isfinite(variances), variances, 1.0)
