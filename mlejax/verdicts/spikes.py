"""Recognise a likelihood that grows without limit, and find a point on the way that has kept its digits."""

import numpy as np

from mlejax.base import trees
from mlejax.base.arrays import jit_on_device, xp
from mlejax.base.selections import among
from mlejax.solvers.bounds import is_landed
from mlejax.solvers.common import ACCURATE, Outcome, Stop
from mlejax.verdicts import evidence, rules
from mlejax.verdicts.findings import Runs
from mlejax.verdicts.log_scale import LogScale
from mlejax.verdicts.walks import on_profile, step_along

ENORMOUS = 1e15
"""No real data have such a log-likelihood, and a float this large has no digit left after the point."""
_FAR = 10.0
"""A coordinate that has come fewer units from its start is not what exhausted the floats."""
_END_OF_FLOATS = 60.0
"""So many units out, a power of the parameter or of its inverse may be near the end of a float's range."""
_COLLAPSED = 15.0
"""A logarithm that has come so far with the one that explodes is named with it."""
_AWAY = 100.0
"""So many times as far from a pole, a logarithm has fallen by a twentieth of what its tangent has."""
_ROUGHLY = 1e-3
"""A tolerance that is ample for falls of a tenth and more."""
_STEPS = 200
"""Enough to make a run again from its start."""
_SOARING, _LOST_DIGITS = 1e-3, 1e-16
"""A coordinate drives an enormous value if a unit changes it by the first share. A variance below the second, beside
the square of its coordinate, is that of its last digits."""
_STEPS_IN_A_THIRD = 4
"""The way back is taken in short steps, so that the other parameters can follow."""


def explosions(runs: Runs, solved: Outcome, log_scale: LogScale) -> np.ndarray:
    """The coordinates in which the likelihood was still growing when the digits or the range of a float ran out."""
    soaring, singular, travelled, exhausted = _signs(runs, solved, log_scale)
    result = soaring | among(runs, singular.any(1), _poles, singular, solved, log_scale, host=True)
    suspect = exhausted & ~result.any(1)
    return among(runs, suspect, _growing, solved, log_scale, travelled, otherwise=result, host=True)


@jit_on_device
def _signs(runs: Runs, solved: Outcome, log_scale: LogScale) -> tuple[np.ndarray, ...]:
    """For each coordinate, whether it soars, whether it looks singular, and how far it has come. For each run, whether
    it has come far and used up the floats."""
    at, inside = solved.at, ~is_landed(solved.point, runs.layout.limits)
    slope, curvature = _derivatives(solved, log_scale)
    position = log_scale.position(solved.point)
    start = log_scale.position(log_scale.start)
    # A parameter that has changed its sign has been growing only since then.
    travelled = xp.where(inside, position - start * (runs.layout.logarithmic | (start * position > 0)), 0.0)
    soaring = (solved.value > ENORMOUS)[:, None] & (xp.abs(slope) > _SOARING * solved.value[:, None])
    at_the_end = ~rules.is_accurate(at.error, at.magnitude) | (xp.abs(position) > _END_OF_FLOATS).any(1)
    exhausted = at_the_end & (xp.abs(travelled) > _FAR).any(1)
    return inside & soaring, inside & evidence.is_singular(slope, curvature), travelled, exhausted


def _derivatives(solved: Outcome, log_scale: LogScale) -> tuple[np.ndarray, np.ndarray]:
    return log_scale.derivatives(solved.point, solved.at.score, solved.at.information.diagonal())


def _poles(runs: Runs, singular: np.ndarray, solved: Outcome, log_scale: LogScale) -> np.ndarray:
    """Those that the values bear out. Beside a wall, derivatives that have lost their digits look like a pole."""
    run, coordinate = np.nonzero(singular)
    slope, curvature = (each[singular] for each in _derivatives(solved, log_scale))
    axis, to_the_pole = np.arange(runs.layout.size) == coordinate[:, None], slope / -curvature
    away = trees.take(log_scale, run).moved(solved.point[run], axis * (1 - _AWAY) * to_the_pole[:, None])
    fall = solved.value[run] - runs[run].values(away)
    singular[run, coordinate] = np.abs(np.log(fall / (slope * to_the_pole * np.log(_AWAY)))) < 1
    return singular


def _growing(runs: Runs, solved: Outcome, log_scale: LogScale, travelled: np.ndarray) -> np.ndarray:
    # The derivatives are not to be trusted out here, so they only choose the coordinate, and the values decide.
    slope, way = _derivatives(solved, log_scale)[0], np.abs(travelled)
    promise = way * np.clip(np.nan_to_num(slope * np.sign(travelled)), 0.1, 1.0) * (way > _FAR)
    back = -np.sign(travelled) * (np.arange(runs.layout.size) == promise.argmax(1)[:, None])
    grows = _keeps_growing(runs, solved, log_scale, back, np.abs(travelled * back).sum(1))
    return grows[:, None] & ((back != 0) | runs.layout.logarithmic & (way > _COLLAPSED))


def _keeps_growing(
    runs: Runs, solved: Outcome, log_scale: LogScale, back: np.ndarray, distance: np.ndarray
) -> np.ndarray:
    """Follow the profile back by a short step, and then by two thirds of the way that the run came."""
    runs = runs.loosened(_ROUGHLY)
    # At the end of the floats there is no maximum to mistake for a spike, and no derivative close by.
    step = distance / (3 * _STEPS_IN_A_THIRD)
    first = np.where(distance > 2 * _END_OF_FLOATS, step, 0.5)
    # The run may have halted with the others a few last digits off the profile.
    points = [runs.climb(solved.point, _STEPS, free=back == 0, floor=0.0)]
    for length in (first, *[step] * 2 * _STEPS_IN_A_THIRD):
        points.append(step_along(runs, on_profile(points[-1], log_scale, back)[0], back, length, log_scale, back != 0))
    last, near, far = -np.diff([each.value for each in (points[0], *points[1::_STEPS_IN_A_THIRD])], axis=0)
    return rules.grows_without_limit((last + 2 * solved.at.error) / first, 3 * near / distance, near, far)


def step_back(runs: Runs, solved: Outcome, held: np.ndarray, starts: np.ndarray) -> tuple[Outcome, np.ndarray]:
    """The furthest point that has kept its digits, with the coordinates that are not held at their best.

    Also gives those that are pinned there to their last digits, and so have no error to speak of.
    """
    point = solved.point.copy()
    if (spent := ~rules.is_accurate(solved.at.error, solved.at.magnitude)).any():
        point[spent] = runs[spent].loosened(_ROUGHLY).climb(starts[spent], _STEPS, max_error=ACCURATE).point
    rest = runs.climb(point, _STEPS, free=~held, max_error=ACCURATE)
    pinned = rest.covariance.diagonal() < _LOST_DIGITS * np.where(runs.layout.logarithmic, 1.0, rest.point**2 + 1e-30)
    if (again := (rest.stop != Stop.CERTIFIED) & pinned.any(1)).any():
        trees.put(
            rest, again, runs[again].climb(point[again], _STEPS, free=~(held | pinned)[again], max_error=ACCURATE)
        )
    failed = rest.stop == Stop.NOT_FINITE
    trees.put(rest, failed, trees.take(solved, failed))
    return rest, pinned
