"""Finish and check a maximum that is too weak or too badly conditioned for the solver to certify."""

import jax
import numpy as np

from mlejax.base import trees
from mlejax.solvers.bounds import is_landed
from mlejax.solvers.common import Outcome, Stop, resolution, tolerance
from mlejax.solvers.information import Dense
from mlejax.verdicts import rules
from mlejax.verdicts.curvature import Curvature, analyse, bends_the_score
from mlejax.verdicts.findings import Runs
from mlejax.verdicts.log_scale import LogScale
from mlejax.verdicts.walks import on_profile, step_along

_RIGHT_CURVATURE = 0.02
"""The share by which a curvature may be off, for a standard error that is right to 1%."""
_REACH = 3.0
"""On the way to a limit the curvature is right too, but not for this many times as far as the maximum it predicts."""
_INVOLVED = 1e-7
"""The least part that an element takes in a flat direction, in units of its error given all the others."""
_MOST_CANCELLED = 1e11
"""A profile's curvature is a difference. One of terms larger than this many times itself has too few digits left."""
_PROFILE_STEPS = 12
"""Of at most one unit each. A maximum further off would have been found by the walk."""
_ROTATIONS = 6
"""Each change of basis makes a narrow ridge rounder, and costs a compilation or a solve."""
_TEST_ERRORS, _LONGEST_TEST = 0.1, 0.05
"""The profile's slope is tested so many standard errors to either side, and no more than so many units."""
_AT_THE_TOP, _CLOSE_ENOUGH = 1e-3, 1e-4
"""In units from the profile's maximum: to trust its curvature there, and to stop climbing."""
_STATIONARY = 1e3
"""In tolerances. No coordinate may have more than this to gain by itself."""


def polish(
    runs: Runs, solved: Outcome, free: np.ndarray, weak: np.ndarray, log_scale: LogScale, max_steps: int
) -> tuple[Outcome, np.ndarray]:
    """`solved` has the `weak` coordinates held. Also gives how the elements move in any flat direction."""
    flats, solved = np.zeros((len(free), runs.layout.schema.elements)), jax.tree.map(np.array, solved)
    solved.steps[:] = _climb_the_profile(runs, solved, free & ~weak, weak, log_scale)
    if (lone := (weak.sum(1) == 1) & (solved.stop == Stop.CERTIFIED)).any():
        part = trees.take(solved, lone)
        released = _release(runs[lone], part, *trees.take((free, weak, log_scale), lone))
        trees.put(solved, lone, part)
        lone[lone] = released
    if (rest := ~lone).any():
        trees.put((solved, flats), rest, _climb_all(runs[rest], *trees.take((solved, free), rest), max_steps))
    return solved, flats


def _release(runs: Runs, solved: Outcome, free: np.ndarray, weak: np.ndarray, log_scale: LogScale) -> np.ndarray:
    """Give the weak coordinate its variance, where the profile's slope on either side bears out its curvature."""
    axis = 1 * weak
    at, curvature = on_profile(solved, log_scale, axis)
    length, fall = np.fmin(_TEST_ERRORS / np.sqrt(curvature), _LONGEST_TEST), 0.0
    for direction in (axis, -axis):
        there = step_along(
            runs, on_profile(solved, log_scale, direction)[0], direction, length, log_scale, weak | ~free
        )
        fall -= on_profile(there, log_scale, direction)[0].slope
    right = (np.abs(fall / (2 * length * curvature) - 1) < _RIGHT_CURVATURE) & (
        np.abs(at.slope) < _AT_THE_TOP * curvature
    )
    right &= at.slope**2 / curvature < 4 * tolerance(runs.tol, solved.at.error)
    right &= (solved.at.information.diagonal() * axis * log_scale.unit(solved.point) ** 2).sum(
        1
    ) < _MOST_CANCELLED * curvature
    trees.put(solved.covariance, right, trees.take(solved.conditional.updated(at.tangent, curvature), right))
    solved.solved_for[right] |= weak[right]
    return right


def _climb_all(runs: Runs, solved: Outcome, free: np.ndarray, max_steps: int) -> tuple[Outcome, np.ndarray]:
    steps = solved.steps.copy()
    onward = runs.climb(solved.point, max_steps, free=free, floor=0.0)
    # Off the floor of a curved valley, however slightly, the curvature along it is mostly that of the bend.
    better = (onward.stop == Stop.CERTIFIED) | (
        onward.value > solved.value + rules.LEVEL * tolerance(runs.tol, solved.at.error)
    )
    solved.stop[:] = Stop.HALTED
    trees.put(solved, better, trees.take(onward, better))
    solved.steps[:] = steps + np.maximum(onward.steps, 0)

    flats, going = np.zeros((len(free), runs.layout.schema.elements)), np.flatnonzero(solved.stop == Stop.HALTED)
    for _ in range(_ROTATIONS):
        if not going.size:
            break
        some, (point, at) = runs[going], trees.take((solved.point, solved.at), going)
        inside = free[going] & ~is_landed(point, runs.layout.limits)
        shape = analyse(some, point, at, inside)
        tol = tolerance(runs.tol, at.error) + resolution((point * inside).T, shape.scale.T**2)
        done = (shape.gain_left <= 2 * tol) & ~shape.convex.any(1)
        # A direction without curvature is flat only if its parts cancel. Beside a kink there is none, yet it falls.
        done &= (~inside | (at.score**2 < _STATIONARY * tol[:, None] * np.abs(at.information.diagonal()))).all(1)
        tested = done[:, None] & ~shape.flat & shape.basis.any(1)
        done &= bends_the_score(some, point, shape, tested, _RIGHT_CURVATURE, _REACH).all(1)
        trees.put((solved.covariance, solved.solved_for), going, (Dense(shape.root @ shape.root.mT), inside))
        solved.stop[going[done]] = Stop.CERTIFIED
        flats[going[done]] = _flat_parts(some, point, shape)[done]
        if not (narrow := ~done & shape.refined).any():
            break
        # A ridge that is too narrow to follow in the usual basis is round in this one.
        going, basis = going[narrow], shape.root[narrow]
        climbed = (
            some[narrow].rotated(point[narrow], basis).climb(0 * point[narrow], max_steps, free=basis.any(1), floor=0.0)
        )
        solved.point[going] += (basis @ climbed.point[:, :, None])[:, :, 0]
        solved.steps[going] += np.maximum(climbed.steps, 0)
        trees.put(solved.at, going, runs[going].evaluate(solved.point[going])._replace(error=climbed.at.error))
    return solved, flats


def _climb_the_profile(
    runs: Runs, solved: Outcome, free: np.ndarray, weak: np.ndarray, log_scale: LogScale
) -> np.ndarray:
    """Newton's method on the profile of a lone weak coordinate, which is free of any bend. Gives the steps."""
    steps, going = np.zeros(len(free), int), np.flatnonzero((weak.sum(1) == 1) & (solved.stop == Stop.CERTIFIED))
    for _ in range(_PROFILE_STEPS):
        if not going.size:
            break
        some, here, axis = runs[going], trees.take(solved, going), 1 * weak[going]
        # One step past the tolerance, since the profile's curvature is far more sensitive than its value.
        last = here.conditional.times(np.where(here.solved_for, here.at.score, 0.0))
        point = here.point + np.where(is_landed(here.point, runs.layout.limits), 0.0, last)
        here = here._replace(point=point, at=some.evaluate(point)._replace(error=here.at.error))
        trees.put(solved, going, here)
        scale = trees.take(log_scale, going)
        at, curvature = on_profile(here, scale, axis)
        direction = axis * np.where(at.slope > 0, 1, -1)[:, None]
        length = np.where(curvature > 0, np.minimum(np.abs(at.slope) / curvature, 1.0), 0.0)
        if not (far := length > np.minimum(_CLOSE_ENOUGH, np.sqrt(runs.tol / curvature))).any():
            break
        start = on_profile(here, scale, direction)[0]
        args = trees.take((start, direction, length, scale, ~free[going]), far)
        going = going[far]
        there = step_along(runs[going], *args)
        steps[going] += np.maximum(there.steps, 0)
        kept = (there.stop == Stop.CERTIFIED) & (there.value > here.value[far] - tolerance(runs.tol, there.at.error))
        going = going[kept]
        trees.put(solved, going, trees.take(there, kept))
    return steps


def _flat_parts(runs: Runs, points: np.ndarray, shape: Curvature) -> np.ndarray:
    """The first flat direction on the natural scale, with something small for what takes part in another."""
    slopes = runs.layout.jacobian(points, runs.spec)
    unit = np.linalg.norm(slopes / shape.scale[:, None, :], axis=2)
    length = np.linalg.norm(shape.basis * shape.scale[:, :, None], axis=1, keepdims=True)
    parts = np.nan_to_num(slopes @ (shape.basis / length) / unit[:, :, None]) * shape.flat[:, None, :]
    parts = np.where(np.abs(parts) > _INVOLVED, parts, 0.0)
    return parts[*np.indices(unit.shape), (parts != 0).argmax(2)] * unit
