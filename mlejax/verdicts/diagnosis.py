"""Examine the runs that the solver could not certify, and carry on with those that can still gain."""

import numpy as np

from mlejax import trees
from mlejax.solvers.base import Evaluation, Outcome, tolerance
from mlejax.status import Ending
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


def diagnose(runs: Runs, outcome: Outcome, starts: np.ndarray, max_steps: int) -> Findings:
    findings = as_solved(runs.layout, outcome)
    pending = np.flatnonzero(_is_open(findings))
    for rounds_left in reversed(range(_ROUNDS)):
        if not pending.size:
            break
        found, onward = _examine(runs[pending], trees.take(findings, pending), starts[pending], max_steps)
        trees.put(findings, pending, found)
        again = np.isfinite(onward).all(1) & (found.steps < max_steps) & (rounds_left > 0)
        pending, found = pending[again], trees.take(found, again)
        if not pending.size:
            break
        later = as_solved(runs.layout, runs[pending].maximise(onward[again], max_steps - found.steps))
        progressed = (later.ending == Ending.MAXIMUM) | (later.point != found.point).any(1) & (later.value >= found.value)
        pending, later = pending[progressed], trees.take(later._replace(steps=later.steps + found.steps), progressed)
        trees.put(findings, pending, later)
        pending = pending[_is_open(later)]

    stuck = np.flatnonzero(_is_open(findings) & (findings.steps < max_steps) | (findings.ending == Ending.OUT_OF_STEPS) & (max_steps >= 100))
    if stuck.size and runs.can_smooth:
        trees.put(findings, stuck, judge_edges(runs[stuck], trees.take(findings, stuck), starts[stuck], diagnose))
    return findings


def _is_open(findings: Findings) -> np.ndarray:
    return np.asarray((findings.ending == Ending.STALLED) | (findings.ending == Ending.OUT_OF_STEPS))


def _examine(runs: Runs, found: Findings, starts: np.ndarray, max_steps: int) -> tuple[Findings, np.ndarray]:
    """The findings, and for each run a point to carry on from, or NaN."""
    at = runs.evaluate(found.point)
    runaway = runaways(runs, found.point, starts, at)
    onward = np.full_like(found.point, np.nan)
    if (unbounded := runaway.any(1)).any():
        part = runs[unbounded], trees.take(found, unbounded), starts[unbounded], runaway[unbounded]
        trees.put(found, unbounded, judge_unbounded(*part, max_steps))
    if (rest := ~unbounded).any():
        part_found, onward[rest] = _examine_bounded(runs[rest], trees.take(found, rest), starts[rest], trees.take(at, rest), max_steps)
        trees.put(found, rest, part_found)
    return found, onward


def _examine_bounded(runs: Runs, found: Findings, starts: np.ndarray, at: Evaluation, max_steps: int) -> tuple[Findings, np.ndarray]:
    points = found.point
    found.noise[:] = noise = measure_noise(runs, points, at)
    shape = analyse(runs, points, at)
    tol = tolerance(runs.tol, at.magnitude)
    onward, escape, sloped = survey(runs, points, starts, at, shape, np.maximum(10 * tol, 100 * noise))

    # A solver halts once rounding is a few percent of a step's gain, which can be well above `tol`.
    nothing_left = shape.gain_left <= np.maximum(2 * tol, np.minimum(1e3 * noise, 1e-2))
    no_better = np.isnan(onward).any(1)
    is_level = nothing_left & no_better & ~sloped & ~shape.convex.any(1)
    if is_level.any():
        part = trees.take((found, starts, shape, escape), is_level)
        trees.put(found, is_level, judge_level(runs[is_level], *part))

    climbing = ~nothing_left & no_better
    onward[climbing] = points[climbing]
    if (narrow := climbing & shape.refined & (found.steps < max_steps)).any():
        onward[narrow], steps = _climb_rotated(runs[narrow], points[narrow], trees.take(shape, narrow), max_steps - found.steps[narrow])
        found.steps[narrow] += steps

    is_noise = noise > np.where(found.ending == Ending.MAXIMUM, _NOISE_AT_A_MAXIMUM, np.maximum(_NOISE_ELSEWHERE, 100 * tol))
    found.ending[is_noise], found.unknown[is_noise], found.verdicts[is_noise] = Ending.ROUNDING, True, 0
    found.on_limit[is_noise] = False
    return found, onward


def _climb_rotated(runs: Runs, points: np.ndarray, shape: Curvature, max_steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method in a basis that is well conditioned, for a ridge too narrow to follow in the usual one."""
    basis = shape.basis * np.sqrt(shape.variances)[:, None, :]
    outcome = runs.rotated(points, basis).maximise(np.zeros_like(points), max_steps, free=~shape.flat)
    return points + (basis @ outcome.point[:, :, None])[:, :, 0], outcome.steps
