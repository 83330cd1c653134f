"""One look at runs that have halted: what kind of point each is at, and where it might carry on."""

from typing import NamedTuple

import numpy as np

from mlejax import trees
from mlejax.solvers.base import EPS, Evaluation, resolution, tolerance
from mlejax.solvers.newton import DRIFT_FLOOR
from mlejax.status import Ending, Verdict
from mlejax.verdicts.curvature import Curvature, analyse
from mlejax.verdicts.findings import Findings, Runs, disbelieve, elements_moved_by, is_drift, is_open
from mlejax.verdicts.level import judge_level
from mlejax.verdicts.probes import feel_around, survey
from mlejax.verdicts.rounding import judge_unbounded, measure_noise, runaways

_NOISE_AT_A_MAXIMUM = 0.2
_NOISE_ELSEWHERE = 1e-3
"""More rounding error than these, in log-likelihood, and a point is not believed."""
_NOISE_IN_CURVATURE = 0.03
_CLEAR_OF_NOISE = 3e3
"""A run on its way to infinity is judged while the gain left is still this many times the rounding error."""


class Examination(NamedTuple):
    found: Findings
    outlook: Findings
    """The verdict if the run went on as it is going. It is only worth reading where it is a drift."""
    confirmed: np.ndarray
    """Whether the values on every side fall as the information predicts."""
    onward: np.ndarray
    """Where to carry on from, or NaN."""
    floor: np.ndarray
    """The solver's `floor` from there."""
    arrived: np.ndarray
    """Whether `onward` is already the end of a solve."""


def examine(runs: Runs, found: Findings, starts: np.ndarray, max_steps: int) -> Examination:
    at = runs.evaluate(found.point)
    runaway = runaways(runs, found.point, starts, at)
    result = _nothing_yet(found)
    if (unbounded := runaway.any(1)).any():
        judged = judge_unbounded(runs[unbounded], *trees.take((found, starts, runaway), unbounded), max_steps)
        trees.put(found, unbounded, judged)
    if (rest := ~unbounded).any():
        trees.put(result, rest, _examine_bounded(runs[rest], *trees.take((found, starts, at), rest), max_steps))
    return result


def _nothing_yet(found: Findings) -> Examination:
    count = len(found.value)
    outlook, onward = trees.take(found, np.arange(count)), np.full_like(found.point, np.nan)
    return Examination(found, outlook, np.zeros(count, bool), onward, np.zeros(count), np.zeros(count, bool))


def _examine_bounded(runs: Runs, found: Findings, starts: np.ndarray, at: Evaluation, max_steps: int) -> Examination:
    points = found.point
    shape = analyse(runs, points, at)
    noise = measure_noise(runs, points, at, shape.newton_step)
    found.noise[:] = noise.value
    result = _nothing_yet(found)
    gain, tol = shape.gain_left, tolerance(runs.tol, at.magnitude) + resolution(points.T, shape.scale.T**2)
    visible = np.maximum(10 * tol, 100 * noise.value)
    result.onward[:], escape, sloped = survey(runs, points, starts, at, shape, visible)
    no_better = np.isnan(result.onward).any(1)

    error, size = np.max([noise.value, noise.gain, gain * noise.curvature.max(1)], axis=0), np.maximum(at.magnitude, 1)
    is_noisy, near_noise = error > 100 * EPS * np.maximum(size, runs.lengths), gain <= 3 * _CLEAR_OF_NOISE * error
    at_top = gain <= 2 * np.maximum(tol, noise.value)
    explained = no_better & ~sloped & (~shape.convex.any(1) | escape.any(1))
    level = np.flatnonzero(explained & (at_top | (gain <= 3 * DRIFT_FLOOR * size)))
    if level.size:
        sides, top = np.zeros(points.shape, int), np.flatnonzero(explained & at_top)
        if top.size:
            part = trees.take((points, at, shape, np.maximum(visible, 100 * gain)), top)
            sides[top], result.confirmed[top] = feel_around(runs[top], *part)
        judged = judge_level(runs[level], *trees.take((found, starts, shape, escape, sides), level))
        trees.put(result.outlook, level, judged)
        stands = at_top[level] | near_noise[level] & is_drift(judged)
        trees.put(found, level[stands], trees.take(judged, stands))

    # If the noise grows as fast as the gain shrinks, this is where the two will be the right distance apart.
    floor = np.fmin(np.sqrt(_CLEAR_OF_NOISE * error * gain) / size, DRIFT_FLOOR)
    result.floor[:] = np.where(is_noisy & ~near_noise, floor, 0.0)
    climbing = is_open(found) & ~at_top & no_better
    result.onward[climbing] = points[climbing]
    if (drifting := climbing & is_drift(result.outlook)).any():
        last_gain = np.maximum(result.floor * size, tol)
        result.onward[drifting] = _leap(runs[drifting], *trees.take((points, at.value, shape, last_gain), drifting))
    result.arrived[:] = narrow = climbing & shape.refined & (found.steps < max_steps)
    if narrow.any():
        budget = trees.take((points, shape, max_steps - found.steps, result.floor), narrow)
        result.onward[narrow], steps = _climb_rotated(runs[narrow], *budget)
        found.steps[narrow] += steps

    blurred = elements_moved_by(runs, points, (noise.curvature > _NOISE_IN_CURVATURE) & is_noisy[:, None])
    for findings in (found, result.outlook):
        _disbelieve_rounding(findings, blurred, tol)
    return result


def _leap(runs: Runs, points: np.ndarray, value: np.ndarray, shape: Curvature, last_gain: np.ndarray) -> np.ndarray:
    """On an exponential approach, each Newton step cuts the gain left by e. Skip most, if the value bears that out."""
    steps = np.maximum(np.log(shape.gain_left / last_gain) - 1, 0)
    ahead = points + steps[:, None] * shape.newton_step
    expected = 2 * shape.gain_left * -np.expm1(-steps)
    return np.where((np.abs((runs.values(ahead) - value) / expected - 1) < 0.1)[:, None], ahead, points)


def _disbelieve_rounding(found: Findings, blurred: np.ndarray, tol: np.ndarray) -> None:
    allowed = np.where(found.ending == Ending.MAXIMUM, _NOISE_AT_A_MAXIMUM, np.maximum(_NOISE_ELSEWHERE, 100 * tol))
    # The information of what runs away is not reported, so it may be all noise.
    unreliable = blurred & (found.verdicts != Verdict.DIVERGING)
    unreliable |= blurred.any(1, keepdims=True) & (found.verdicts == Verdict.UNIDENTIFIED)
    disbelieve(found, (found.noise > allowed) | unreliable.any(1))


def _climb_rotated(
    runs: Runs, points: np.ndarray, shape: Curvature, max_steps: np.ndarray, floor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method in a basis that is well conditioned, for a ridge too narrow to follow in the usual one."""
    basis = shape.basis * np.sqrt(shape.variances)[:, None, :]
    outcome = runs.rotated(points, basis).maximise(np.zeros_like(points), max_steps, free=~shape.flat, floor=floor)
    return points + (basis @ outcome.point[:, :, None])[:, :, 0], outcome.steps
