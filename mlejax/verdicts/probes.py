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
    # What the solver is about to gain anyway is no reason to leap.
    least = np.maximum(4 * np.minimum(shape.gain_left, 1e-3) / level, 1.0)
    best = least.copy()

    def gains_along(ray: np.ndarray, reaches: np.ndarray) -> np.ndarray:
        """In units of `level`. The best point yet of each run is kept."""
        each = np.repeat(owner[ray], reaches.shape[1])
        trials = points[each] + (reaches[:, :, None] * rays[ray, None]).reshape(len(each), -1)
        gains = (runs[each].values(trials) - at.value[each]) / level[each]
        rising = np.flatnonzero(np.isfinite(gains) & (gains > best[each]))
        rising = rising[np.argsort(gains[rising], kind="stable")]
        result.better[each[rising]], best[each[rising]] = trials[rising], gains[rising]
        return gains.reshape(reaches.shape)

    ray, reaches = np.arange(len(rays)), np.tile(_REACHES, (len(rays), 1))
    gains = closer = gains_along(ray, reaches)
    # Where a plateau ends in a fall, a rise may lie just before it.
    for _ in range(_ZOOMS):
        end = (~(closer > -1)).argmax(1)
        wanted = (best == least) & (shape.flat | shape.convex).any(1)
        zoom = np.flatnonzero((reaches[np.arange(len(ray)), end - 1] > 0.05) & (end > 0) & wanted[owner[ray]])
        if not zoom.size:
            break
        ray, reaches = ray[zoom], np.linspace(reaches[zoom, end[zoom] - 1], reaches[zoom, end[zoom]], 10, axis=1)
        closer = gains_along(ray, reaches)

    gains = gains.reshape(len(run), 2, -1)
    falls = np.asarray((gains < -1e3).any(2))
    stays = ~(np.abs(gains) > 1e3).any(2) & np.isfinite(gains[:, :, _REACHES == 0.25]).all(2)
    side = (stays[:, 0] & falls[:, 1]).astype(int) - (stays[:, 1] & falls[:, 0])
    np.add.at(result.escape, run, side[:, None] * directions)
    result.sloped[run[is_flat & (np.abs((at.score[run] * directions).sum(1)) > 1e4 * level[run])]] = True
    return result


def feel_around(
    runs: Runs, points: np.ndarray, at: Evaluation, shape: Curvature, drop: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each coordinate, where the likelihood fails to fall: above (1), below (-1), on both sides (2) or neither (0).
    And for each run, whether it falls as predicted everywhere.

    The least determined are each moved, with the others following, to where the quadratic model falls by `drop`.
    This rests on values alone, so it sees through derivatives that are all rounding error.
    """
    covariance = shape.natural_covariance(np.eye(points.shape[1]))
    errors = np.sqrt(covariance.diagonal(0, 1, 2))
    each = np.arange(len(points))[:, None]
    loosest = np.argsort(-errors / np.maximum(np.abs(points), runs.layout.logarithmic), axis=1)[:, :_MOST_DIRECTIONS]
    moves = np.nan_to_num(covariance[each, loosest] * (np.sqrt(2 * drop)[:, None] / errors[each, loosest])[:, :, None])
    moves = np.concatenate([moves, -moves], axis=1)
    # Much further out in a logarithm, a fall could be mere rounding.
    outward = (moves * np.sign(points)[:, None] * runs.layout.logarithmic).max(2, keepdims=True)
    trials = points[:, None] + moves / np.maximum(outward / 2, 1)
    values = runs[each.repeat(trials.shape[1])].values(trials.reshape(-1, points.shape[1])).reshape(len(points), -1)
    up, down = np.split(values > (at.value - drop / 10)[:, None], 2, axis=1)
    sides = np.zeros(points.shape, int)
    sides[each, loosest] = up.astype(int) - down
    as_predicted = np.abs((at.value[:, None] - values) / drop[:, None] - 1) < 0.5
    sides[each, loosest] += 2 * (up & down & moves[:, : up.shape[1]].any(2))
    return sides, (as_predicted | ~moves.any(2)).all(1)


def _directions(runs: Runs, points: np.ndarray, starts: np.ndarray, shape: Curvature) -> tuple[np.ndarray, ...]:
    """Each direction with its run. It is as long as can be without moving a coordinate by more than its own size."""
    doubtful = shape.flat | shape.convex
    run, column = np.nonzero(doubtful & (np.cumsum(doubtful, axis=1) <= _MOST_DIRECTIONS))
    directions, is_flat = shape.basis[run, :, column], shape.flat[run, column]

    # The way that the run came matters most: all of it, and its part among the flat directions.
    several = np.flatnonzero(shape.flat.sum(1) > 1)
    unit = shape.basis[several] * shape.scale[several, :, None]
    unit = unit / np.linalg.norm(unit, axis=1, keepdims=True) * shape.flat[several, None, :]
    travelled = ((points - starts) * shape.scale)[several, :, None]
    came = (unit @ (unit.mT @ travelled))[:, :, 0] / shape.scale[several]
    errors = np.sqrt((shape.basis**2 * shape.variances[:, None]).sum(2))
    adrift = doubtful.any(1) | (errors >= np.abs(points - starts)).all(1)
    owners, ways = np.concatenate([several, np.flatnonzero(adrift)]), np.vstack([came, (points - starts)[adrift]])
    moved = (ways != 0).any(1)
    run, directions = np.concatenate([run, owners[moved]]), np.vstack([directions, ways[moved]])
    is_flat = np.concatenate([is_flat, np.zeros(moved.sum(), bool)])

    sizes = np.maximum(np.maximum(np.abs(points), np.abs(starts)), runs.layout.logarithmic)[run]
    shares = np.abs(directions) * shape.scale[run]
    matters = shares > 1e-3 * shares.max(1, keepdims=True)
    reach = np.where(matters & (sizes > 0), sizes / np.abs(directions), np.inf).min(1)
    reach = np.where(np.isfinite(reach), reach, 1 / np.abs(directions).max(1))
    return run, directions * reach[:, None], is_flat
