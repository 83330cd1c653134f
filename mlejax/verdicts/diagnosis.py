"""Examine the runs that the solver could not certify, and carry on with those that can still gain."""

from typing import NamedTuple

import numpy as np

from mlejax import trees
from mlejax.solvers.base import EPS, Evaluation, Outcome, resolution, tolerance
from mlejax.solvers.newton import DRIFT_FLOOR
from mlejax.status import Ending, Verdict
from mlejax.verdicts.curvature import Curvature, analyse
from mlejax.verdicts.edges import judge_edges
from mlejax.verdicts.findings import Findings, Runs, as_solved
from mlejax.verdicts.level import judge_level
from mlejax.verdicts.probes import survey
from mlejax.verdicts.rounding import judge_unbounded, measure_noise, runaways

_ROUNDS = 8
_NOISE_AT_A_MAXIMUM = 0.2
_NOISE_ELSEWHERE = 1e-3
"""More rounding error than these, in log-likelihood, and a point is not believed."""
_NOISE_IN_CURVATURE = 0.03
_CLEAR_OF_NOISE = 3e3
"""A run on its way to infinity is judged while the gain left is still this many times the rounding error."""


class _Onward(NamedTuple):
    """Where each run should carry on from, or NaN, and the solver's `floor` for it."""

    point: np.ndarray
    floor: np.ndarray


def diagnose(runs: Runs, outcome: Outcome, starts: np.ndarray, max_steps: int) -> Findings:
    findings = as_solved(runs, outcome)
    pending = np.flatnonzero(_is_open(findings))
    for rounds_left in reversed(range(_ROUNDS)):
        if not pending.size:
            break
        found, onward = _examine(runs[pending], trees.take(findings, pending), starts[pending], max_steps)
        trees.put(findings, pending, found)
        again = np.isfinite(onward.point).all(1) & (found.steps < max_steps) & (rounds_left > 0)
        pending, (found, onward) = pending[again], trees.take((found, onward), again)
        if not pending.size:
            break
        later = as_solved(
            runs[pending], runs[pending].maximise(onward.point, max_steps - found.steps, floor=onward.floor)
        )
        has_gained = (later.ending == Ending.MAXIMUM) | (later.value > found.value + found.noise)
        pending, later = pending[has_gained], trees.take(later._replace(steps=later.steps + found.steps), has_gained)
        trees.put(findings, pending, later)
        pending = pending[_is_open(later)]

    # Zigzagging along a kink can use up any number of steps, but a small budget is the user's wish to stop.
    stuck = np.flatnonzero((findings.ending == Ending.STALLED) | _is_open(findings) & (max_steps >= 100))
    if stuck.size and runs.can_smooth:
        trees.put(findings, stuck, judge_edges(runs[stuck], trees.take(findings, stuck), starts[stuck], diagnose))
    return findings


def _is_open(findings: Findings) -> np.ndarray:
    return (findings.ending == Ending.STALLED) | (findings.ending == Ending.OUT_OF_STEPS)


def _examine(runs: Runs, found: Findings, starts: np.ndarray, max_steps: int) -> tuple[Findings, _Onward]:
    at = runs.evaluate(found.point)
    runaway = runaways(runs, found.point, starts, at)
    onward = _Onward(np.full_like(found.point, np.nan), np.zeros(len(starts)))
    if (unbounded := runaway.any(1)).any():
        judged = judge_unbounded(runs[unbounded], *trees.take((found, starts, runaway), unbounded), max_steps)
        trees.put(found, unbounded, judged)
    if (rest := ~unbounded).any():
        trees.put(
            (found, onward), rest, _examine_bounded(runs[rest], *trees.take((found, starts, at), rest), max_steps)
        )
    return found, onward


def _examine_bounded(
    runs: Runs, found: Findings, starts: np.ndarray, at: Evaluation, max_steps: int
) -> tuple[Findings, _Onward]:
    points = found.point
    noise, curvature_noise = measure_noise(runs, points, at)
    found.noise[:] = noise
    shape = analyse(runs, points, at)
    gain, tol = shape.gain_left, tolerance(runs.tol, at.magnitude) + resolution(points.T, shape.scale.T**2)
    onward, escape, sloped = survey(runs, points, starts, at, shape, np.maximum(10 * tol, 100 * noise))
    no_better = np.isnan(onward).any(1)

    is_noisy = noise > 100 * EPS * at.magnitude
    at_top = gain <= 2 * np.maximum(tol, noise)
    near_noise = is_noisy & (gain <= np.minimum(3 * _CLEAR_OF_NOISE * noise, DRIFT_FLOOR * at.magnitude))
    level = np.flatnonzero((at_top | near_noise) & no_better & ~sloped & ~shape.convex.any(1))
    if level.size:
        judged = judge_level(runs[level], *trees.take((found, starts, shape, escape), level))
        stands = at_top[level] | np.isin(judged.ending, [Ending.FINITE_SUPREMUM, Ending.BOUNDARY])
        trees.put(found, level[stands], trees.take(judged, stands))

    climbing = _is_open(found) & ~at_top & no_better
    onward[climbing] = points[climbing]
    if (narrow := climbing & shape.refined & (found.steps < max_steps)).any():
        part = trees.take((points, shape, max_steps - found.steps), narrow)
        onward[narrow], steps = _climb_rotated(runs[narrow], *part)
        found.steps[narrow] += steps

    allowed = np.where(found.ending == Ending.MAXIMUM, _NOISE_AT_A_MAXIMUM, np.maximum(_NOISE_ELSEWHERE, 100 * tol))
    swamped = (noise > allowed) | is_noisy & (curvature_noise > _NOISE_IN_CURVATURE)
    found.ending[swamped], found.verdicts[swamped] = Ending.ROUNDING, Verdict.INTERIOR
    found.unknown[swamped], found.on_limit[swamped] = True, False
    # If the noise grows as fast as the gain shrinks, this is where the two will be the right distance apart.
    floor = np.where(is_noisy & ~near_noise, np.sqrt(_CLEAR_OF_NOISE * noise * gain) / at.magnitude, 0.0)
    return found, _Onward(onward, np.fmin(floor, DRIFT_FLOOR))


def _climb_rotated(
    runs: Runs, points: np.ndarray, shape: Curvature, max_steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method in a basis that is well conditioned, for a ridge too narrow to follow in the usual one."""
    basis = shape.basis * np.sqrt(shape.variances)[:, None, :]
    outcome = runs.rotated(points, basis).maximise(np.zeros_like(points), max_steps, free=~shape.flat, floor=0.0)
    return points + (basis @ outcome.point[:, :, None])[:, :, 0], outcome.steps
