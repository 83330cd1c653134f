"""Recognise a likelihood that grows without limit, and find a point on the way that has kept its digits."""

import numpy as np

from mlejax.base import trees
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
    at, inside = solved.at, ~is_landed(solved.point, runs.layout.limits)
    slope, curvature = log_scale.derivatives(solved.point, at.score, at.information.diagonal())
    position = log_scale.position(solved.point)
    start = log_scale.position(log_scale.start)
    # A parameter that has changed its sign has been growing only since then.
    travelled = np.where(inside, position - start * (runs.layout.logarithmic | (start * position > 0)), 0.0)
    soaring = (solved.value > ENORMOUS)[:, None] & (np.abs(slope) > _SOARING * solved.value[:, None])
    singular = inside & evidence.is_singular(slope, curvature)
    if singular.any():
        run, coordinate = np.nonzero(singular)
        axis = np.arange(runs.layout.size) == coordinate[:, None]
        args = *trees.take((solved, log_scale), run), axis, slope[singular], curvature[singular]
        singular[run, coordinate] = _falls_as_a_logarithm(runs[run], *args)
    result = inside & soaring | singular

    at_the_end = ~rules.is_accurate(at.error, at.magnitude) | (np.abs(position) > _END_OF_FLOATS).any(1)
    if (some := at_the_end & (np.abs(travelled) > _FAR).any(1) & ~result.any(1)).any():
        # The derivatives are not to be trusted out here, so they only choose the coordinate, and the values decide.
        promise = np.abs(travelled) * np.clip(np.nan_to_num(slope * np.sign(travelled)), 0.1, 1.0)
        promise *= np.abs(travelled) > _FAR
        back = -np.sign(travelled) * (np.arange(runs.layout.size) == promise.argmax(1)[:, None])
        distance = np.abs(travelled * back).sum(1)
        grows = _keeps_growing(runs[some], *trees.take((solved, log_scale, back, distance), some))
        result[some] = grows[:, None] & ((back != 0) | runs.layout.logarithmic & (np.abs(travelled) > _COLLAPSED))[some]
    return result


def _falls_as_a_logarithm(
    runs: Runs, solved: Outcome, log_scale: LogScale, axis: np.ndarray, slope: np.ndarray, curvature: np.ndarray
) -> np.ndarray:
    """Whether the values bear out a pole. Beside a wall, derivatives that have lost their digits look like one."""
    to_the_pole = slope / -curvature
    fall = solved.value - runs.values(log_scale.moved(solved.point, axis * (1 - _AWAY) * to_the_pole[:, None]))
    return np.abs(np.log(fall / (slope * to_the_pole * np.log(_AWAY)))) < 1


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
