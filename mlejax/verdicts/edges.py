"""Maxima at a kink, or on an edge of the support, found as the limit of smoothed problems.

As the smoothing shrinks, the information grows without limit for the parameters that are pinned, and for no others.
"""

from collections.abc import Callable

import numpy as np

from mlejax.base import trees
from mlejax.base.arrays import jit_on_device, xp
from mlejax.base.estimates import Estimates
from mlejax.solvers.bounds import is_landed
from mlejax.solvers.common import PROMISED, Outcome, Stop
from mlejax.status import Ending, Verdict
from mlejax.verdicts import rules
from mlejax.verdicts.courses import INSIDE
from mlejax.verdicts.findings import Runs, elements_moved_by, evaluate_around, judged

_BARRIER_SHARE = 0.1
"""Of the width of the smoothing. A barrier acts on every row, where a kink is near only a few."""
_STEPS_PER_STAGE = 200
"""Each stage begins at the last one's maximum, so this is ample."""
_SCHEDULES = ((0.0, 0.25, 0.5, 0.75, 1.0), (0.75, 1.0))
"""Powers of the coarse smoothing. A strong barrier can push an edge out of the data's reach, so a weak one is next."""

Diagnose = Callable[[Runs, Outcome, np.ndarray, int], Estimates]
_MINUTE, _SMALL = 1e-7, 1e-3
"""Shares of a coordinate's size: a step to test for an edge, and a step back from one."""
_COARSE, _FINEST, _FEW_ROWS = 1e-3, 1e-9, 100
"""Rows lie about 1 / n apart, so only a smoothing well below that tells a kink from a curve."""
_SHARPER, _GROWS, _FALLS = 100, 3, 10
"""When the smoothing is so many times finer, what is pinned gains at least `_GROWS` in curvature or `_FALLS` in
precision. What only the smoothing had curved loses as much."""


def is_at_an_edge(runs: Runs, points: np.ndarray) -> np.ndarray:
    """Whether a minute step uphill leaves the support."""
    return ~xp.isfinite(runs.values(_uphill(runs, points, runs.evaluate(points).score)))


@jit_on_device
def _uphill(runs: Runs, points: np.ndarray, score: np.ndarray) -> np.ndarray:
    move = _MINUTE * xp.sign(score) * xp.maximum(xp.abs(points), runs.layout.logarithmic)
    return xp.where(is_landed(points, runs.layout.limits), points, points + move)


def judge_edges(runs: Runs, found: Estimates, starts: np.ndarray, diagnose: Diagnose) -> Estimates:
    """Runs that smoothing does not solve keep the findings that they came with."""
    pending = np.arange(len(starts))
    for powers in _SCHEDULES:
        solved, result = _by_smoothing(runs[pending], *trees.take((found, starts), pending), diagnose, powers)
        trees.put(found, pending[solved], trees.take(result, solved))
        if not (pending := pending[~solved]).size:
            break
    return found


def _by_smoothing(
    runs: Runs, found: Estimates, starts: np.ndarray, diagnose: Diagnose, powers: tuple[float, ...]
) -> tuple[np.ndarray, Estimates]:
    steps = found.steps.copy()

    def smoothed(width: np.ndarray, barrier: np.ndarray) -> Runs:
        return runs.smoothed(width, _BARRIER_SHARE * barrier)

    def solve(point: np.ndarray, width: np.ndarray, barrier: np.ndarray) -> tuple[Outcome, np.ndarray]:
        stage = smoothed(width, barrier)
        outcome = stage.maximise(point, _STEPS_PER_STAGE, floor=0.0)
        steps[:] += outcome.steps
        return outcome, np.abs(stage.evaluate(outcome.point).information.diagonal())

    coarse = np.clip(_COARSE / np.maximum(runs.lengths, _FEW_ROWS), _FINEST, None)
    fine = coarse / _SHARPER
    point = _off_the_edge(smoothed(coarse, coarse), runs.layout.off_bounds(found.point, starts, INSIDE), starts)
    for power in powers:
        outcome, blunt = solve(point, coarse**power, coarse**power)
        point = outcome.point
    loose = outcome.covariance.diagonal()
    outcome, sharp_kinks = solve(point, fine, coarse)
    # A stiff constraint can hide the growth of a curvature, but not the fall of a variance.
    kinked = (sharp_kinks > _GROWS * blunt) | (outcome.stop == Stop.CERTIFIED)[:, None] & (
        outcome.covariance.diagonal() < loose / _FALLS
    )
    outcome, sharp = solve(outcome.point, fine, fine)
    limit = diagnose(smoothed(fine, fine), outcome, starts, _STEPS_PER_STAGE)

    on_edge, at_kink, flat = (
        elements_moved_by(runs, point, coordinates & ~is_landed(point, runs.layout.limits)) & ~limit.unknown
        for coordinates in (sharp > _GROWS * sharp_kinks, kinked, sharp_kinks < blunt / _FALLS)
    )
    point, value = limit.point, runs.values(limit.point)
    agrees = np.abs(value - limit.objective) < rules.LEFT_AT_A_LIMIT
    for width in (fine / _SHARPER, fine / _SHARPER**2):
        closer = smoothed(width, width).maximise(point, _STEPS_PER_STAGE, floor=0.0).point
        higher = runs.values(closer)
        point, value = np.where((higher >= value)[:, None], closer, point), np.fmax(higher, value)

    solved = agrees & limit.reached & (outcome.stop != Stop.NOT_FINITE) & (value > found.objective - PROMISED)
    # Where nothing is pinned, the smoothing has only made a maximum of its own.
    solved &= (on_edge | at_kink).any(1) | flat.any(1) & (limit.ending != Ending.FINITE_SUPREMUM) & ~(
        limit.verdicts == Verdict.UNIDENTIFIED
    ).any(1)
    result = judged(
        limit._replace(point=point, objective=value, rounding=runs.bounded_values(point)[1], steps=steps),
        outcome.at.magnitude,
        on_limit=limit.on_limit,
        on_edge=on_edge,
        near_limit=limit.verdicts == Verdict.NEAR_BOUND,
        to_infinity=limit.verdicts == Verdict.DIVERGING,
        flat=(limit.verdicts == Verdict.UNIDENTIFIED) | flat & ~at_kink,
        at_kink=at_kink,
    )
    return solved, result._replace(unknown=result.unknown | limit.unknown)


def _off_the_edge(runs: Runs, points: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """A point close by that is strictly inside the support, where the barrier is finite."""
    count, size = points.shape
    jitters = _MINUTE * np.random.default_rng(0).normal(size=(7, size)) * np.maximum(np.abs(points), _SMALL)[:, None]
    moves = np.concatenate([_SMALL * (starts - points)[:, None], jitters, -jitters, 0 * points[:, None]], axis=1)
    trials = points[:, None] + moves
    inside = evaluate_around(runs, trials).is_finite()
    return trials[np.arange(count), inside.argmax(1)]
