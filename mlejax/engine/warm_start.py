"""Bring a fit of many rows close to its maximum without forming the information on all of them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from mlejax.engine.chunk import Chunk
from mlejax.solvers import newton
from mlejax.solvers.common import Stop, iterate, tolerance
from mlejax.solvers.information import Information, dot

_STRIDE = 12
_SPARSER_STRIDE = 60
"""A subsample takes every `_STRIDE`-th block. On very many rows, one of every so many comes first."""
_LEAST_BLOCKS = 4
_LEAST_ROWS_PER_PARAMETER = 40
"""A smaller subsample, or one of fewer than `_LEAST_BLOCKS`, is too unlike the data to save any steps."""
_SUBSAMPLE_STEPS = 60
_CHEAP_STEPS = 12
"""On all the rows, after at most `_SUBSAMPLE_STEPS`. If more are needed, exact steps will do better."""
_ROUGH_TOL = 0.5
"""A subsample's maximum is about this far from the true one for each parameter, so no more is asked of it."""


def warm_start(
    chunk: Chunk, state: newton.NewtonState, step: Callable[..., newton.NewtonState], settings: newton.Settings
) -> tuple[newton.NewtonState, np.ndarray]:
    """A state that is about to begin, moved to a better start, and the steps on all the rows that this took.

    First solve on blocks spread through the data, few and then more. Then step on all the rows, with that information.
    A subsample can miss a rare class or the edge of the support, and then the run keeps its own start.
    """
    size, tick = len(state.point), chunk.job.threads.tick
    blocks = chunk.block_count

    def is_large(stride: int) -> np.ndarray:
        rows = blocks * chunk.job.plan.rows
        return (blocks >= _LEAST_BLOCKS * stride) & (rows >= _LEAST_ROWS_PER_PARAMETER * size * stride)

    wanted = is_large(_STRIDE) & (state.stop == Stop.RUNNING)
    kernel = chunk.job.objective.kernel
    if not wanted.any() or (kernel is not None and not kernel.components):
        return state, np.zeros_like(blocks)

    def begin(point: Any, lanes: np.ndarray, steps: int) -> newton.NewtonState:
        fresh = newton.init(newton.Setup(np.asarray(point), steps, relative=state.relative))
        return fresh._replace(stop=np.where(lanes, int(Stop.RUNNING), int(Stop.HALTED)))

    def solve_on_subsample(point: Any, stride: int, lanes: np.ndarray) -> newton.NewtonState:
        def advance(state: newton.NewtonState, running: np.ndarray) -> newton.NewtonState:
            return step(state, chunk.sums("second_order", state.trial.T, running, stride), roughly)

        return iterate(advance, begin(point, lanes, _SUBSAMPLE_STEPS), 0, tick)

    roughly = settings._replace(tol=np.float64(_ROUGH_TOL), exact=np.False_)
    point = state.point
    if (sparser := wanted & is_large(_SPARSER_STRIDE)).any():
        rough = solve_on_subsample(point, _SPARSER_STRIDE, sparser)
        point = np.where(np.asarray(rough.stop) == Stop.CERTIFIED, rough.point, point)
    rough = solve_on_subsample(point, _STRIDE, wanted)

    def on_all_rows(state: newton.NewtonState, running: np.ndarray) -> newton.NewtonState:
        sums = chunk.cropped(chunk.sums("first_order", state.trial.T, running))
        information = _updated(state, sums[:, 2:].T) if np.any(np.asarray(state.steps) >= 0) else rough.at.information
        later = step(state, np.hstack([sums, np.asarray(information.full()).reshape(size * size, -1).T]), settings)
        return _leap_if_last(state, later, float(settings.tol))

    fine = iterate(on_all_rows, begin(rough.point, np.asarray(rough.stop) == Stop.CERTIFIED, _CHEAP_STEPS), 0, tick)
    warm = np.isfinite(fine.at.value)
    point = np.where(warm, fine.point, state.point)
    # If the exact information agrees with the subsample's, the curvature has settled, and one evaluation is enough.
    covariance = fine.covariance.masked(np.broadcast_to(warm, point.shape))
    started = state._replace(point=point, trial=point, covariance=covariance, is_newton=warm)
    return started, np.where(warm, fine.steps, 0)


def _leap_if_last(before: newton.NewtonState, state: newton.NewtonState, tol: float) -> newton.NewtonState:
    """Take a step on trust if, at the rate so far, it will be the last. The exact evaluation checks it anyway."""
    gain, earlier = np.asarray(state.predicted), np.asarray(before.predicted)
    last = np.isfinite(earlier) & (4 * gain**2 < earlier * tolerance(tol, np.asarray(state.at.error)))
    last &= np.asarray(state.is_newton) & (np.asarray(state.stop) == Stop.RUNNING)
    point, stop = np.where(last, state.trial, state.point), np.where(last, int(Stop.HALTED), state.stop)
    return state._replace(point=point, steps=state.steps + last, stop=stop)


@np.errstate(all="ignore")
def _updated(state: newton.NewtonState, score: np.ndarray) -> Information:
    """The information, corrected along the last step by the change in the score there (the BFGS update)."""
    information, move = state.at.information, state.trial - state.point
    expected, found = information.times(move), state.at.score - score
    later = information.updated(found, dot(found, move)).updated(expected, -dot(expected, move))
    return jax.tree.map(partial(np.where, dot(found, move) > 0), later, information)
