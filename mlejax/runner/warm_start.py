"""Bring a fit of many rows close to its maximum without forming the information on all of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mlejax.runner.chunk import Chunk
from mlejax.solvers import newton
from mlejax.solvers.base import Stop, iterate

_STRIDE = 12
_LEAST_BLOCKS = 4 * _STRIDE
_LEAST_ROWS_PER_PARAMETER = 50 * _STRIDE
_SUBSAMPLE_STEPS = 60
_CHEAP_STEPS = 12


def warm_start(chunk: Chunk, state: newton.State, step: Callable[..., newton.State]) -> tuple[newton.State, np.ndarray]:
    """A state that is about to begin, moved to a better start, and the steps on all the rows that this took.

    First solve on blocks spread through the data. Then step on all the rows, with that subsample's information.
    A subsample can miss a rare class or the edge of the support, and then the run keeps its own start.
    """
    size, tick = len(state.point), chunk.job.session.tick
    blocks = chunk.block_count[chunk.padding(len(chunk.block_count))]
    wanted = (blocks >= _LEAST_BLOCKS) & (blocks * chunk.job.plan.rows >= _LEAST_ROWS_PER_PARAMETER * size)
    wanted &= state.stop == Stop.RUNNING
    kernel = chunk.job.objective.kernel
    if not wanted.any() or (kernel is not None and not kernel.components):
        return state, np.zeros_like(blocks)

    def begin(point: Any, lanes: np.ndarray, steps: int) -> newton.State:
        fresh = newton.init(np.asarray(point), steps, relative=state.relative)
        return fresh._replace(stop=np.where(lanes, int(Stop.RUNNING), int(Stop.HALTED)))

    def on_subsample(state: newton.State, running: np.ndarray) -> newton.State:
        sums = np.asarray(chunk.sums("second_order", state.trial, running, _STRIDE))
        return step(state, sums * (blocks / -(-blocks // _STRIDE))[:, None])

    rough = iterate(on_subsample, begin(state.point, wanted, _SUBSAMPLE_STEPS), 0, tick)

    def on_all_rows(state: newton.State, running: np.ndarray) -> newton.State:
        sums = np.asarray(chunk.sums("first_order", state.trial, running))
        information = _updated(state, sums[:, 2:].T) if np.any(np.asarray(state.steps) >= 0) else rough.at.information
        return step(state, np.hstack([sums, np.asarray(information).reshape(size * size, -1).T]))

    fine = iterate(on_all_rows, begin(rough.point, np.asarray(rough.stop) == Stop.CERTIFIED, _CHEAP_STEPS), 0, tick)
    warm = np.isfinite(fine.at.value)
    point = np.where(warm, fine.point, state.point)
    # If the exact information agrees with the subsample's, the curvature has settled, and one evaluation is enough.
    started = state._replace(point=point, trial=point, covariance=np.where(warm, fine.covariance, 0.0), is_newton=warm)
    return started, np.where(warm, fine.steps, 0)


def _updated(state: newton.State, score: np.ndarray) -> np.ndarray:
    """The information, corrected along the last step by the change in the score there (the BFGS update)."""
    information, move = np.asarray(state.at.information), np.subtract(state.trial, state.point)
    expected, found = (information * move).sum(1), np.asarray(state.at.score) - score
    with np.errstate(all="ignore"):
        change = found[:, None] * found / (found * move).sum(0) - expected[:, None] * expected / (expected * move).sum(
            0
        )
    return information + np.where((found * move).sum(0) > 0, change, 0.0)
