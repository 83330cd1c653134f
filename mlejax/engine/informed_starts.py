"""Starts that are chosen by looking at the likelihood, for a dataset whose first run may have missed its maximum.

As with the random ones, the k-th depends on the seed, k and that dataset alone.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mlejax.base import trees
from mlejax.base.arrays import jit_on_device, xp
from mlejax.engine.random_starts import FirstRun
from mlejax.engine.runs import Engine
from mlejax.parameters.layout import Layout
from mlejax.verdicts.findings import best_of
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


def in_place_of(
    engine: Engine, points: np.ndarray, marks: FirstRun, weak: Weakness, seed: int, numbers: range
) -> np.ndarray:
    """Of every six `points` of a dataset, two give way to starts from far out on a profile, and one to the data's."""
    rounds, places = np.divmod(numbers, 6)
    far, sized = np.flatnonzero((places == 2) | (places == 3)), np.flatnonzero(places == 5)
    found = [from_the_data(engine, marks, weak, seed, turn)[:, None] for turn in rounds[sized].tolist()]
    if far.size:
        found.append(far_out(engine, marks, weak, seed, (2 * rounds + places - 2)[far]))
    order = np.arange(len(numbers))
    order[np.concatenate([sized, far])] = len(numbers) + np.arange(len(sized) + len(far))
    return _where_finite(points, found, order)


@jit_on_device
def _where_finite(points: np.ndarray, others: list[np.ndarray], order: np.ndarray) -> np.ndarray:
    chosen = xp.concatenate([points, *others], axis=1)[:, order]
    return xp.where(xp.isfinite(chosen).all(2, keepdims=True), chosen, points)


def far_out(engine: Engine, marks: FirstRun, weak: Weakness, seed: int, turns: np.ndarray) -> np.ndarray:
    """The best points with one weak coordinate held far to one side. Turns take the sides, and then the coordinates.

    A second maximum, or a higher limit, often lies beyond a dip in that coordinate's profile.
    """
    shares = np.array([np.random.default_rng([seed, each, 2]).uniform() for each in turns])
    points, free = _held_far_out(engine.layout, marks, weak, turns, shares)
    solved = engine.repeated(len(turns)).loosened(_ROUGH_TOL).maximise(points, _ROUGH_STEPS, free=free)
    return _as_starts(engine.layout, solved.point, solved.value, marks.start)


@jit_on_device
def _held_far_out(
    layout: Layout, marks: FirstRun, weak: Weakness, turns: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """With a row for each dataset and turn: the point, and which coordinates are free."""
    held = np.arange(layout.size) == weak.order[:, turns // 2 % layout.size, None]
    origin, log_scale = trees.take((xp.where(weak.adrift, marks.start, marks.end), weak.log_scale), np.s_[:, None])
    side, share = xp.where(turns % 2, -1.0, 1.0)[:, None], shares[:, None]
    far = log_scale.moved(origin, side * (2.5 + 1.5 * share))
    # A free coordinate grows on the side that it is on, and otherwise changes its sign.
    far = xp.where(~layout.logarithmic & (side * origin < 0), -log_scale.moved(origin, -3 * side * share), far)
    far = xp.where(layout.limits == 2, side * (1 + 4 * share), far)
    return xp.where(held, far, origin).reshape(-1, layout.size), ~held.reshape(-1, layout.size)


@jit_on_device
def _as_starts(layout: Layout, points: np.ndarray, values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    points = xp.where(xp.isfinite(values)[:, None], points, np.nan).reshape(len(starts), -1, layout.size)
    return layout.off_bounds(points, starts[:, None], 4.0)


def from_the_data(engine: Engine, marks: FirstRun, weak: Weakness, seed: int, turn: int) -> np.ndarray:
    """The highest of some candidates whose weak coordinates take their sizes from the data, or lie anywhere in their
    ranges. This finds the way off a plateau, such as that of a peak which starts far from all the rows."""
    rng, shape = np.random.default_rng([seed, turn, 3]), (_CANDIDATES, engine.layout.size)
    pairs, kinds = _pairs(engine, marks.start, rng), rng.choice([0, 0, 0, 1, 2, 3, 4], _POOL)
    draws = _Lottery(
        slot=(slot := rng.integers(_POOL, size=shape)),
        kind=kinds[slot],
        fall=rng.uniform(-1, 6, shape),
        sized=rng.uniform(size=shape) < 0.7,
        logit=rng.logistic(size=shape) * rng.choice([1.0, 2.0], shape),
        anyway=rng.uniform(size=shape) < 0.15,
    )
    return best_of(engine, _candidates(engine.layout, marks, weak, pairs, draws, np.int64(turn)))


class _Lottery(NamedTuple):
    """For each candidate and coordinate. One that is `sized` takes that `kind` of size from a `slot` of the pool.

    Another logarithm has a `fall` from its start. A coordinate that is not weak may be drawn `anyway`.
    """

    slot: Any
    kind: Any
    fall: Any
    sized: Any
    logit: Any
    anyway: Any


@jit_on_device
def _candidates(layout: Layout, marks: FirstRun, weak: Weakness, pairs: Any, draws: _Lottery, turn: Any) -> np.ndarray:
    """The kinds of size are a value of the data, the gap between two, a tenth of that, and the inverses of both."""
    value, gap = pairs[..., 0], xp.abs(pairs[..., 0] - pairs[..., 1])
    sizes = xp.where((draws.kind == 0) | (draws.kind == 3), value[:, draws.slot], gap[:, draws.slot])
    sizes = xp.where(draws.kind > 2, 1 / sizes, sizes / xp.where(draws.kind == 2, 10, 1))
    drawn = xp.where(layout.logarithmic, xp.log(xp.abs(sizes)), sizes)
    drawn = xp.where(xp.isfinite(drawn) & draws.sized, drawn, marks.start[:, None] - layout.logarithmic * draws.fall)
    # A share that is on a bound is often found again just beside it.
    drawn = xp.where(layout.limits == 2, draws.logit, drawn)
    chosen = weak.adrift | (np.arange(layout.size) == weak.order[:, turn % layout.size, None])
    return xp.where(chosen[:, None] | draws.anyway, drawn, marks.end[:, None])


def _pairs(engine: Engine, starts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each run, a pool of pairs of its data's values. The columns take the slots in turn."""
    datasets = engine.job.datasets
    sources = [(k, source) for k, i in enumerate(engine.job.reads) if 0 not in (source := datasets.sources[i]).shape]
    if not (sources and datasets.offsets[-1]):
        return xp.full_like(starts, np.nan, shape=(len(starts), _POOL, 2))
    slots, pairs = [np.arange(k, _POOL, len(sources)) for k in range(len(sources[:_POOL]))], []
    for own, (read, source) in zip(slots, sources, strict=False):
        places, elements = rng.uniform(size=(2, len(own), 2))
        # A gap is between two rows' entries in one place.
        elements = elements if source.role == "constant" else elements[:, [0, 0]]
        pairs.append(engine.entries(read, places, (elements * math.prod(source.shape)).astype(int)))
    return xp.concatenate(pairs, axis=1)[:, np.argsort(np.concatenate(slots))]
