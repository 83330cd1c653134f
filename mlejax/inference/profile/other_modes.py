"""Look for a higher maximum of the other parameters, at points on a profile.

A profile is followed from the fit, so it stays with one of their maxima, while another may overtake it.
"""

import numpy as np

from mlejax.compiler.cache import is_accelerator
from mlejax.engine import random_starts
from mlejax.engine.attempts import SAME_LEVEL
from mlejax.engine.runs import Engine
from mlejax.inference.profile.refits import ProfileRuns
from mlejax.verdicts.evidence import LARGEST_SCALED

_DRAWS = range(1, 5)
"""The numbers of the random starts."""
_WIDTH = 0.01
"""In standard errors: how loosely a rival is held to the point on the profile."""
_STEPS = 60
_ROUGH_TOL = 1e-5
"""With `_STEPS`, enough to see whether a rival is `_HIGHER`."""
_HIGHER = 1e-3
"""A rival that gains less would move no limit visibly."""


def higher_elsewhere(profiler: ProfileRuns, target: np.ndarray, points: np.ndarray) -> np.ndarray:
    """For runs at `points`, which are on the profile at `target`: a point there that is higher, or NaN."""
    subset, result = profiler.subset, np.full_like(points, np.nan)
    kernel = profiler.engine.job.objective.density.rewritten(not is_accelerator()).kernel
    has_optima = np.isfinite(subset.others).any((1, 2))
    # An exponential family, with nothing left to do for each row, has one maximum.
    if not has_optima.any() and (subset.layout.size <= target.shape[1] or (kernel and not kernel.components)):
        return result
    starts = _other_starts(profiler)
    (runs,) = np.nonzero(has_optima | ~_looks_concave(profiler.engine, starts[:, subset.others.shape[1] :]))
    if not runs.size:
        return result

    starts = np.concatenate([points[:, None], starts], axis=1)[runs]
    run, column = np.nonzero(np.isfinite(starts).all(2))
    engine = profiler[runs].penalised_toward(target[runs], np.full(len(runs), _WIDTH))
    solved = engine[run].loosened(_ROUGH_TOL).maximise(starts[run, column], _STEPS)
    own = np.full(len(runs), np.inf)
    own[run[column == 0]] = solved.value[column == 0]
    if not (rivals := np.flatnonzero(solved.value > own[run] + _HIGHER)).size:
        return result

    some, ends = subset[runs[run[rivals]]], solved.point[rivals]
    found = some.refit(engine[run[rivals]], ends, ends)
    # Swapping the labels of a mixture gives a maximum as high as the fit, but it is the same model.
    free = some.refit(profiler.engine[runs[run[rivals]]], found.point, found.point)
    moved = np.abs(some.layout.constrain(free.point, some.spec) - some.values) ** 2 > free.cov.diagonal(0, 1, 2) / 4
    mirrored = (np.abs(free.objective - some.estimates.objective) < 10 * SAME_LEVEL) & (moved & ~free.unknown).any(1)
    real = found.reached & (found.objective > own[run[rivals]] + _HIGHER) & ~mirrored
    order = np.flatnonzero(real)[np.argsort(found.objective[real])]
    result[runs[run[rivals[order]]]] = subset.layout.off_bounds(found.point, some.start, 10.0)[order]
    return result


def _other_starts(profiler: ProfileRuns) -> np.ndarray:
    """The fit's other optima, its reflection in the free parameters, and then random draws."""
    subset, engine = profiler.subset, profiler.engine
    curvature = np.abs(engine.evaluate(subset.point).information.diagonal())
    spread = np.sqrt(np.maximum(engine.job.observations[engine.dataset], 1)[:, None] / curvature)
    marks = random_starts.FirstRun(
        subset.start, subset.resumed(), np.nan_to_num(spread, nan=np.inf, posinf=np.inf), subset.spec
    )
    reflected = np.where(subset.layout.logarithmic, marks.end, -marks.end)
    optima = [subset.layout.just_inside(values, subset.spec)[:, None] for values in subset.others.swapaxes(0, 1)]
    return np.concatenate(
        [*optima, reflected[:, None], random_starts.restarts(subset.layout, marks, subset.options.seed, _DRAWS)], axis=1
    )


def _looks_concave(engine: Engine, starts: np.ndarray) -> np.ndarray:
    """Whether the information is nowhere indefinite among points that lie far apart."""
    concave = np.ones(len(starts), bool)
    for points in starts.swapaxes(0, 1):
        if concave.any():
            information = engine[concave].evaluate(points[concave]).information.finite()
            scale = np.sqrt(np.maximum(np.abs(information.diagonal()), 1e-150))
            concave[concave] = information.spectrum(scale, largest=LARGEST_SCALED)[0][:, 0] > -1e-8
    return concave
