"""Profile-likelihood intervals, curves, contours and surfaces."""

import math
from typing import NamedTuple

import numpy as np

from mlejax.base import limits, trees
from mlejax.base.limits import check_level
from mlejax.inference.covariance.wald import critical_value
from mlejax.inference.fitted import Fitted
from mlejax.inference.profile.crossings import Reach, Rise, find_crossings
from mlejax.inference.profile.other_modes import higher_elsewhere
from mlejax.inference.profile.refits import ProfileRuns
from mlejax.objective.quantities import Quantity

_GRID_WIDTH = 0.005
"""In standard errors. A point that ends ten times as far from its place on a grid cannot be reached."""


class Boundary(NamedTuple):
    """Where rays end, with axes [datasets, groups of entries, rays, entries]."""

    ends: np.ndarray
    reach: np.ndarray
    rise: Rise


class Heights(NamedTuple):
    """The profile at given points, with axes [datasets, points], and the parameters there."""

    drop: np.ndarray
    values: np.ndarray


def intervals(fitted: Fitted, quantity: Quantity | None, entries: np.ndarray, level: float) -> Boundary:
    """The lower and the upper limit of each entry."""
    drop = critical_value(level) ** 2 / 2
    return _boundary(fitted, quantity, entries[:, None], np.array([[-1.0], [1.0]]), drop)


def contour(fitted: Fitted, quantity: Quantity | None, pair: np.ndarray, level: float, points: int) -> Boundary:
    """The edge of the joint confidence region of two entries."""
    check_level(level)
    angles = 2 * np.pi * np.arange(points) / points
    directions = np.round(np.column_stack([np.cos(angles), np.sin(angles)]), 15)
    return _boundary(fitted, quantity, pair[None], directions, -math.log1p(-level))


def _boundary(fitted: Fitted, quantity: Quantity | None, index: np.ndarray, rays: np.ndarray, drop: float) -> Boundary:
    shape = (len(fitted), len(index), *rays.shape)
    rise = Rise(np.zeros(len(fitted)), np.full(fitted.estimates.values.shape, np.nan))
    result = Boundary(np.full(shape, np.nan), np.full(shape[:3], Reach.FAILED), rise)
    for where, subset in fitted.subsets(fitted.estimates.reached, len(index) * len(rays)) if len(index) else ():
        profiler = ProfileRuns.on(subset, quantity, index, len(rays))
        directions, owner = np.tile(rays, (len(subset) * len(index), 1)), np.repeat(where, len(index) * len(rays))
        ends, reach = find_crossings(profiler, directions, drop, rise, owner)
        result.ends[where] = profiler.frame.natural(ends).reshape(-1, *shape[1:])
        result.reach[where] = reach.reshape(-1, *shape[1:3])
    return result


def heights(fitted: Fitted, quantity: Quantity | None, entries: np.ndarray, at: np.ndarray, rise: Rise) -> Heights:
    """`at` has axes [datasets, points, entries]. The drop is infinite at a point that cannot be reached."""
    limits.check_results("The profiles", at.shape[0] * at.shape[1] * fitted.layout.schema.elements)
    result = Heights(np.full(at.shape[:2], np.nan), np.full((*at.shape[:2], fitted.layout.schema.elements), np.nan))
    for where, subset in fitted.subsets(fitted.estimates.reached & np.isfinite(at).all(2).any(1), at.shape[1]):
        profiler = ProfileRuns.on(subset, quantity, entries[None], at.shape[1])
        target = profiler.frame.whitened(at[where].reshape(-1, len(entries)))
        spread = np.where(np.isfinite(target), target, 0.0).reshape(len(subset), -1, len(entries)).std(1).min(1)
        width = _GRID_WIDTH * np.repeat(np.where(spread > 0, np.minimum(spread, 1.0), 1.0), at.shape[1])
        (runs,) = np.nonzero(np.isfinite(target).all(1))
        if not runs.size:
            continue
        profiler, target, width = profiler[runs], target[runs], width[runs]
        reached = profiler.solve_near(target, width, profiler.subset.resumed(), profiler.subset.point)
        higher = higher_elsewhere(profiler, reached.y, reached.point)
        if (again := np.isfinite(higher).all(1)).any():
            trees.put(
                reached, again, profiler[again].solve_near(target[again], width[again], higher[again], higher[again])
            )
        short = target - reached.y
        drop = np.where((np.abs(short).max(1) < 10 * width), reached.drop + (reached.gradient * short).sum(1), np.inf)
        index = (where[runs // at.shape[1]], runs % at.shape[1])
        result.drop[index] = np.where(reached.solved, drop, np.nan)
        result.values[index] = np.where((reached.solved & np.isfinite(drop))[:, None], reached.values, np.nan)
        rise.note(index[0], reached)
    return result
