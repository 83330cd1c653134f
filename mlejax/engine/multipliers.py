"""Constraints and the lasso, by the method of multipliers (Rockafellar, 1973).

Each adds min over m in [lo, hi] of m c(theta) to the objective. The method adds (m - previous m)^2 / (2 rho) inside the
minimum, which makes it smooth, and solves again with the new m and a larger rho until m stands still.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base import trees
from mlejax.engine.runs import Engine
from mlejax.objective.quantities import Quantity
from mlejax.objective.terms import AddedTerm, Term
from mlejax.solvers.common import Outcome, Stop

_MOST_ROUNDS = 20
"""The weight grows at least fivefold in each, so this is enough to reach `_HEAVIEST`."""
_HELD_ROUNDS = 3
"""For which the scale of a wide lasso is held."""
_COLLAPSE = 15.0
"""A scale that has fallen by so many factors of e, and has found no maximum, is left to its diagnosis."""
_STALE = 1e-7
"""In log-likelihood. Multipliers that would change the objective by more than this no longer hold."""
_GROWTH = 5.0
"""Of the weight in a round. It is squared after a round that did not cut the shortfall tenfold."""
_FIRST = 3.0
_HEAVY = 1e6
_HEAVIEST = 1e14
"""The last three are rho times the variance of c."""
_MET, _NEARLY_MET, _MISJUDGED = 1e-8, 1e-5, 100
"""In standard errors: the shortfall of a constraint that is met, and of one that its digits allow no closer. And the
factor by which a variance may have been misjudged before it is taken again."""


class Enforced(NamedTuple):
    """An engine whose plain maximum solves the problem, and the solve that found it. c is 0 where it is `active`."""

    engine: Engine
    outcome: Outcome
    active: np.ndarray
    unmet: np.ndarray


def _smoothed(values: jax.Array, setting: Any) -> jax.Array:
    previous, rho, lo, hi = setting
    wanted = previous - rho * values
    multiplier = jnp.where(wanted < lo, lo, jnp.where(wanted > hi, hi, previous))
    inside = (lo <= wanted) & (wanted <= hi)
    return (multiplier * values + jnp.where(inside, -rho * values**2, (multiplier - previous) ** 2 / rho) / 2).sum()


def is_wide(engine: Engine) -> np.ndarray:
    """A lasso with a scale and as many parameters as rows. It is unbounded, but may have a regular maximum too.

    The scale is held at first, or it would collapse while the lasso's corners are still rounded.
    """
    has_lasso = engine.lagrangian is not None and np.isfinite(engine.lagrangian.hi).any(1)
    return (engine.lengths <= engine.layout.size) & has_lasso & engine.layout.logarithmic.any()


def enforce(engine: Engine, starts: np.ndarray, solve: Callable[..., Outcome]) -> Enforced:
    """`solve` takes an engine, its starts, their positions among all the runs, and which coordinates are free."""
    assert engine.lagrangian is not None
    (quantity, lo, hi), count = engine.lagrangian, len(starts)
    point, steps, pending = starts.copy(), np.zeros(count, int), np.arange(count)
    multipliers, variance, active = np.zeros(lo.shape), np.ones(lo.shape), np.zeros(lo.shape, bool)
    least = np.zeros(lo.shape)
    if np.isinf(hi).any():
        # Too stiff a start crawls along a curved constraint, and the free maximum shows the scale of the data.
        free = solve(engine, starts, pending, True)
        if (found := free.stop == Stop.CERTIFIED).any():
            least[found] = _variances(engine[found], free.point[found], quantity, hi[found])
    weight, shortfall = np.full(count, _FIRST), np.full(count, np.inf)

    wide = is_wide(engine)
    unscaled = pending
    last: Outcome | None = None

    def augmented() -> Engine:
        setting = multipliers, weight[:, None] / variance, lo, hi
        return engine.plus(AddedTerm(Term(_smoothed, quantity.function), quantity.captured, setting))

    for number in range(_MOST_ROUNDS):
        if unscaled.size:
            variance[unscaled] = _variances(engine[unscaled], point[unscaled], quantity, hi[unscaled])
            variance = variance if number else np.maximum(variance, least)
        waiting = wide[pending] & (number < _HELD_ROUNDS)
        outcome = solve(augmented()[pending], point[pending], pending, ~(waiting[:, None] & engine.layout.logarithmic))
        point[pending], steps[pending] = outcome.point, steps[pending] + outcome.steps
        last = last or trees.take(outcome, pending)
        trees.put(last, pending, outcome)

        collapsed = wide[pending] & ((starts[pending] - outcome.point) * engine.layout.logarithmic > _COLLAPSE).any(1)
        values, slopes = _linearised(engine[pending], outcome.point, quantity)
        rho, previous = weight[pending, None] / variance[pending], multipliers[pending]
        simple = np.clip(previous - rho * values, lo[pending], hi[pending])
        active[pending] = (lo[pending] < simple) & (simple < hi[pending])
        short = np.max(np.abs(simple - previous) / rho / np.sqrt(variance[pending]), axis=1)
        # A constraint cannot be met more closely than the digits of its arguments allow.
        stuck, slow = short > shortfall[pending] / 2, short > shortfall[pending] / 10
        met = (
            (short < _MET)
            | (weight[pending] >= _HEAVY) & (short < _NEARLY_MET) & stuck
            | (outcome.stop == Stop.NOT_FINITE)
        )
        met |= collapsed & (outcome.stop != Stop.CERTIFIED)
        shortfall[pending] = np.where(met, 0.0, short)
        # The variances were taken at the start, which may have been far from the scale of the data.
        seen = (slopes @ outcome.covariance.full() * slopes).sum(2)
        ratio = seen / (1 - active[pending] * rho * seen) / variance[pending]
        misjudged = (outcome.stop != Stop.CERTIFIED) | ~((ratio > 1 / _MISJUDGED) & (ratio < _MISJUDGED)).all(1)
        misjudged &= (number == 0) & (outcome.stop != Stop.NOT_FINITE)
        again = (~met | misjudged | waiting) & (weight[pending] < _HEAVIEST) & (number + 1 < _MOST_ROUNDS)

        forces, moves = _onto_the_active(
            outcome, np.where(active[pending], values, 0.0), slopes * active[pending, :, None]
        )
        trusted = (again & (outcome.stop == Stop.CERTIFIED) & ~stuck & np.isfinite(moves).all(1))[:, None]
        better = np.where(trusted & active[pending], np.clip(previous - forces, lo[pending], hi[pending]), simple)
        ahead = outcome.point - np.where(
            trusted & (np.abs(moves) * engine.layout.logarithmic < 1).all(1)[:, None], moves, 0.0
        )
        multipliers[pending[again]], point[pending[again]] = better[again], ahead[again]
        weight[pending[again]] *= np.where(slow, _GROWTH**2, _GROWTH)[again]
        unscaled = pending[again & (misjudged | (weight[pending] > _HEAVY))]
        if not (pending := pending[again]).size:
            break
    assert last is not None
    return Enforced(augmented(), last._replace(steps=steps), active, shortfall > 0)


def are_stale(enforced: Enforced, points: np.ndarray) -> np.ndarray:
    """Whether the multipliers are wrong for points that differ from where the solve ended. Updates `active`."""
    engine, moved = enforced.engine, (points != enforced.outcome.point).any(1)
    if moved.any():
        assert engine.lagrangian is not None
        previous, rho, lo, hi = engine[moved].added[-1].setting
        values = engine.lagrangian.quantity.values(engine.layout.constrain(points[moved], engine.spec[moved]))
        wanted = previous - rho * values
        enforced.active[moved] = (lo < wanted) & (wanted < hi)
        moved[moved] = ~((np.clip(wanted, lo, hi) - previous) ** 2 / rho < _STALE).all(1)
    return moved


def _onto_the_active(outcome: Outcome, values: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Newton's step toward c = 0, in the multipliers and in the coordinates. Both are to be subtracted."""
    carried = np.nan_to_num(outcome.covariance.full() @ slopes.mT, posinf=0.0, neginf=0.0)
    inner = np.nan_to_num(slopes @ carried, posinf=0.0, neginf=0.0)
    diagonal = np.abs(inner.diagonal(0, 1, 2))
    inner += np.where(diagonal > 0, 1e-10 * diagonal, 1.0)[:, :, None] * np.eye(values.shape[1])
    forces = np.linalg.solve(inner, values[:, :, None])
    return forces[:, :, 0], (carried @ forces)[:, :, 0]


def _linearised(engine: Engine, points: np.ndarray, quantity: Quantity) -> tuple[np.ndarray, np.ndarray]:
    values, slopes = quantity.linearised(engine.layout.constrain(points, engine.spec))
    return values, slopes @ engine.layout.jacobian(points, engine.spec)


def _variances(engine: Engine, points: np.ndarray, quantity: Quantity, hi: np.ndarray) -> np.ndarray:
    """Roughly the variance of each c, from the information's diagonal. It is what makes rho free of units."""
    curvature = np.abs(engine.evaluate(points).information.diagonal())
    values, slopes = _linearised(engine, points, quantity)
    units = np.where(engine.layout.logarithmic, np.maximum(curvature, 1.0), np.where(curvature > 0, curvature, 1.0))
    variances = (slopes**2 / units[:, None, :]).sum(2)
    # The curvature says little about a constraint that is far away, so that is approached gently.
    variances += 1e-4 * np.where(np.isinf(hi), values, 0.0) ** 2
    return np.where((variances > 0) & np.isfinite(variances), variances, 1.0)
