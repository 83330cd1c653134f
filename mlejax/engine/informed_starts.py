"""Starts that are chosen by looking at the likelihood, for a dataset whose first run may have missed its maximum.

As with the random ones, the k-th depends on the seed, k and that dataset alone.
"""

from typing import NamedTuple

import numpy as np

from mlejax.base import trees
from mlejax.engine.random_starts import FirstRun
from mlejax.engine.runs import Engine
from mlejax.verdicts.findings import values_around
from mlejax.verdicts.log_scale import LogScale

_CANDIDATES = 24
"""They cost about as much to evaluate as one run does to solve."""
_POOL = 64
"""Of values drawn from each dataset."""
_ROUGH_STEPS = 30
_ROUGH_TOL = 1e-2
"""With `_ROUGH_STEPS`, enough for a point that is only a start."""


class Weakness(NamedTuple):
    """The coordinates, least determined first. Those that are `adrift` had no effect where the first run ended."""

    order: np.ndarray
    adrift: np.ndarray
    log_scale: LogScale


def far_out(engine: Engine, marks: FirstRun, weak: Weakness, seed: int, turns: np.ndarray) -> np.ndarray:
    """The best points with one weak coordinate held far to one side. Turns take the sides, and then the coordinates.

    A second maximum, or a higher limit, often lies beyond a dip in that coordinate's profile.
    """
    layout, count = engine.layout, len(marks.start)
    run, turn = np.repeat(np.arange(count), len(turns)), np.tile(turns, count)
    share = np.tile([np.random.default_rng([seed, each, 2]).uniform() for each in turns], count)[:, None]
    (start, end, *_), (order, adrift, log_scale) = trees.take((marks, weak), run)
    side = np.where(turn % 2, -1.0, 1.0)[:, None]
    held = np.arange(layout.size) == order[np.arange(len(run)), turn // 2 % layout.size, None]
    origin = np.where(adrift, start, end)
    far = log_scale.moved(origin, side * (2.5 + 1.5 * share))
    # A free coordinate grows on the side that it is on, and otherwise changes its sign.
    far = np.where(~layout.logarithmic & (side * origin < 0), -log_scale.moved(origin, -3 * side * share), far)
    far = np.where(layout.limits == 2, side * (1 + 4 * share), far)
    solved = engine[run].loosened(_ROUGH_TOL).maximise(np.where(held, far, origin), _ROUGH_STEPS, free=~held)
    points = np.where(np.isfinite(solved.value)[:, None], layout.off_bounds(solved.point, start, 4.0), np.nan)
    return points.reshape(count, len(turns), -1)


def from_the_data(engine: Engine, marks: FirstRun, weak: Weakness, seed: int, turn: int) -> np.ndarray:
    """The highest of some candidates whose weak coordinates take their sizes from the data, or lie anywhere in their
    ranges. This finds the way off a plateau, such as that of a peak which starts far from all the rows."""
    layout, rng = engine.layout, np.random.default_rng([seed, turn, 3])
    shape = (_CANDIDATES, layout.size)
    sizes = _sizes(engine, rng)[:, rng.integers(_POOL, size=shape)]
    own = marks.start[:, None] + np.where(layout.logarithmic, -rng.uniform(-1, 6, shape), 0.0)
    drawn = np.where(layout.logarithmic, np.log(np.abs(sizes)), sizes)
    drawn = np.where(np.isfinite(drawn) & (rng.uniform(size=shape) < 0.7), drawn, own)
    # A share that is on a bound is often found again just beside it.
    drawn = np.where(layout.limits == 2, rng.logistic(size=shape) * rng.choice([1.0, 2.0], shape), drawn)
    chosen = weak.adrift | (np.arange(layout.size) == weak.order[:, turn % layout.size, None])
    trials = np.where(chosen[:, None] | (rng.uniform(size=shape) < 0.15), drawn, marks.end[:, None])
    values = np.nan_to_num(values_around(engine, trials), nan=-np.inf, posinf=-np.inf)
    return trials[np.arange(len(trials)), values.argmax(1)]


def _sizes(engine: Engine, rng: np.random.Generator) -> np.ndarray:
    """For each run, a pool of its data's values, the gaps between them, and the inverses of both."""
    datasets, dataset = engine.job.datasets, engine.dataset
    sources = [datasets.sources[i] for i in engine.job.reads if 0 not in datasets.sources[i].shape]
    pairs = np.full((len(dataset), _POOL, 2), np.nan)
    for k, source in enumerate(sources[:_POOL] if datasets.offsets[-1] else ()):
        slots = np.arange(k, _POOL, len(sources))
        places, elements = rng.uniform(size=(2, len(slots), 2))
        if source.role == "constant":
            entries = source.take(dataset, dataset).reshape(len(dataset), -1)
            pairs[:, slots] = entries[:, (elements * entries.shape[1]).astype(int)]
            continue
        positions = datasets.offsets[dataset, None, None] + (places * engine.lengths[:, None, None]).astype(int)
        entries = source.take(dataset, datasets.rows(positions.clip(max=datasets.offsets[-1] - 1)))
        entries = entries.reshape(*positions.shape, -1)
        columns = (elements[None, :, :1, None] * entries.shape[3]).astype(int)
        pairs[:, slots] = np.where(
            engine.lengths[:, None, None] > 0, np.take_along_axis(entries, columns, 3)[..., 0], np.nan
        )
    value, gap = pairs[..., 0], np.abs(pairs[..., 0] - pairs[..., 1])
    return np.choose(rng.choice([0, 0, 0, 1, 2, 3, 4], _POOL), [value, gap, gap / 10, 1 / value, 1 / gap])
