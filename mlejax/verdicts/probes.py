"""Look along the directions in which the quadratic model says nothing: the flat and the convex."""

from typing import NamedTuple

import numpy as np

from mlejax.solvers.base import Evaluation
from mlejax.verdicts.curvature import Curvature
from mlejax.verdicts.findings import Runs

_REACHES = np.array([1e-6, 1e-4, 1e-2, 0.1, 0.25, 0.5, 0.75, 1.0, 2.0])
_ZOOMS = 3
_MOST_DIRECTIONS = 12


class Survey(NamedTuple):
    """`better` is a higher point, or NaN. `escape` is a direction that stays level while its opposite falls, or 0.

    `sloped` says that a direction without curvature has a slope.
    """

    better: np.ndarray
    escape: np.ndarray
    sloped: np.ndarray


def survey(
    runs: Runs, points: np.ndarray, starts: np.ndarray, at: Evaluation, shape: Curvature, level: np.ndarray
) -> Survey:
    """Changes in the log-likelihood of less than `level` do not count."""
    result = Survey(np.full_like(points, np.nan), np.zeros_like(points), np.zeros(len(points), bool))
    run, directions, is_flat = _directions(runs, points, starts, shape)
    if not run.size:
        return result

    # From here on each direction and its opposite are separate rays.
    owner, rays = np.repeat(run, 2), np.stack([directions, -directions], axis=1).reshape(-1, points.shape[1])
    best = np.ones(len(points))

    def gains_along(ray: np.ndarray, reaches: np.ndarray) -> np.ndarray:
        """In units of `level`. The best point yet of each run is kept."""
        each = np.repeat(owner[ray], reaches.shape[1])
        trials = points[each] + (reaches[:, :, None] * rays[ray, None]).reshape(len(each), -1)
        gains = (runs[each].evaluate(trials).value - at.value[each]) / level[each]
        rising = np.flatnonzero(np.isfinite(gains) & (gains > best[each]))
        rising = rising[np.argsort(gains[rising], kind="stable")]
        result.better[each[rising]], best[each[rising]] = trials[rising], gains[rising]
        return gains.reshape(reaches.shape)

    ray, reaches = np.arange(len(rays)), np.tile(_REACHES, (len(rays), 1))
    gains = closer = gains_along(ray, reaches)
    # Where a plateau ends in a fall, a rise may lie just before it.
    for _ in range(_ZOOMS):
        end = (~(closer > -1)).argmax(1)
        zoom = np.flatnonzero((reaches[np.arange(len(ray)), end - 1] > 0.05) & (end > 0) & (best[owner[ray]] == 1))
        if not zoom.size:
            break
        ray, reaches = ray[zoom], np.linspace(reaches[zoom, end[zoom] - 1], reaches[zoom, end[zoom]], 10, axis=1)
        closer = gains_along(ray, reaches)

    gains = gains.reshape(len(run), 2, -1)
    falls = np.asarray((gains < -1e3).any(2))
    stays = ~(np.abs(gains) > 1e3).any(2) & np.isfinite(gains[:, :, _REACHES == 0.25]).all(2)
    side = is_flat * ((stays[:, 0] & falls[:, 1]).astype(int) - (stays[:, 1] & falls[:, 0]))
    np.add.at(result.escape, run, side[:, None] * directions)
    result.sloped[run[is_flat & (np.abs((at.score[run] * directions).sum(1)) > 1e4 * level[run])]] = True
    return result


def _directions(runs: Runs, points: np.ndarray, starts: np.ndarray, shape: Curvature) -> tuple[np.ndarray, ...]:
    """Each direction with its run. It is as long as can be without moving a coordinate by more than its own size."""
    doubtful = shape.flat | shape.convex
    run, column = np.nonzero(doubtful & (np.cumsum(doubtful, axis=1) <= _MOST_DIRECTIONS))
    directions, is_flat = shape.basis[run, :, column], shape.flat[run, column]

    # Where several directions are flat, the one that matters most is the way that the run came.
    several = np.flatnonzero(shape.flat.sum(1) > 1)
    unit = shape.basis[several] * shape.scale[several, :, None]
    unit = unit / np.linalg.norm(unit, axis=1, keepdims=True) * shape.flat[several, None, :]
    travelled = ((points - starts) * shape.scale)[several, :, None]
    came = (unit @ (unit.mT @ travelled))[:, :, 0] / shape.scale[several]
    moved = (came != 0).any(1)
    run, directions = np.concatenate([run, several[moved]]), np.vstack([directions, came[moved]])
    is_flat = np.concatenate([is_flat, np.ones(moved.sum(), bool)])

    sizes = np.maximum(np.maximum(np.abs(points), np.abs(starts)), runs.layout.logarithmic)[run]
    shares = np.abs(directions) * shape.scale[run]
    matters = shares > 1e-3 * shares.max(1, keepdims=True)
    reach = np.where(matters & (sizes > 0), sizes / np.abs(directions), np.inf).min(1)
    reach = np.where(np.isfinite(reach), reach, 1 / np.abs(directions).max(1))
    return run, directions * reach[:, None], is_flat
