"""Restarts and retries: which starts each dataset gets, and which run gives its result."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from mlejax import trees
from mlejax.runner import draws
from mlejax.runner.attempts import Attempts, Conditions, Strategy, attempt
from mlejax.runner.engine import Engine
from mlejax.solvers.newton import DRIFT_FLOOR
from mlejax.status import Ending
from mlejax.verdicts.findings import Findings

_RETRY_WAVES = [range(1, 5), range(5, 17), range(17, 49)]

Suggest = Callable[[np.ndarray, np.ndarray, range], np.ndarray]
"""From all the starts, some runs and the numbers of their restarts, to better starts than random ones, or NaN."""


class Search(NamedTuple):
    """The chosen run of each dataset, and all the runs of those that had several. `owner` is a run's dataset."""

    best: Attempts
    passed_over: np.ndarray
    runs: Attempts
    owner: np.ndarray


def search(engine: Engine, starts: np.ndarray, strategy: Strategy, suggest: Suggest | None = None) -> Search:
    """`engine` has one run for each dataset."""
    best = attempt(engine, starts, strategy, lambda runs: draws.repairs(engine.layout, starts[runs], strategy.seed))
    starts = best.start.copy()
    first, asked = best.findings, strategy.restarts
    if asked is None:
        wanted, waves = _may_be_lost(best, strategy), _RETRY_WAVES
    else:
        wanted, waves = (first.ending != Ending.INVALID) & (asked > 1) & (starts.size > 0), [range(1, asked)]
    pending = np.flatnonzero(wanted)
    runs, owner, passed_over = trees.take(best, pending), pending, np.zeros(len(starts), int)
    if not pending.size:
        return Search(best, passed_over, runs, owner)

    troubled, marks = pending, _landmarks(engine[pending], starts[pending], runs.findings, strategy)
    for numbers in waves:
        points = draws.restarts(
            engine.layout, trees.take(marks, np.searchsorted(troubled, pending)), strategy.seed, numbers
        )
        if suggest is not None:
            suggested = suggest(starts, pending, numbers)
            points = np.where(np.isfinite(suggested), suggested, points)
        # The first retry is the user's own start under the other scaling, which fails on different problems.
        rescaled = (np.array(numbers) == 1) & (asked is None)
        points[:, rescaled] = starts[pending, None]
        more = np.repeat(pending, len(numbers))
        relative = np.tile(rescaled | (np.array(numbers) % 3 == 0) & (asked is None), len(pending))
        points = points.reshape(len(more), -1)
        # A troubled run matters only if it beats a known supremum or, where `optima` was asked for, comes within 1.
        incumbent = trees.take(best.findings, more)
        to_beat = np.where(incumbent.ending <= Ending.FLAT, incumbent.value - (asked is not None), -np.inf)
        retreats = partial(draws.retreats, points, starts[more])
        runs = trees.concatenate(
            [runs, attempt(engine[more], points, strategy, retreats, Conditions(relative, to_beat))]
        )
        owner = np.concatenate([owner, more])
        chosen, passed_over[troubled] = _choose(runs.findings, owner)
        trees.put(best, troubled, trees.take(runs, chosen))
        pending = pending[~_is_settled(best.findings, runs.findings, owner)[pending]]
        if not pending.size:
            break
    return Search(best, passed_over, runs, owner)


def _may_be_lost(first: Attempts, strategy: Strategy) -> np.ndarray:
    """Whether another start could do better. On a concave likelihood, any supremum is the only one."""
    ending = first.findings.ending
    final = (ending <= Ending.SCORE_ONLY) | (ending == Ending.INVALID) | (first.concave & (ending <= Ending.FLAT))
    if strategy.optimiser is not None:
        final |= (ending == Ending.OUT_OF_STEPS) | (ending == Ending.STALLED)
    return np.asarray(~final & (strategy.default_steps | (ending != Ending.OUT_OF_STEPS)))


def _landmarks(engine: Engine, starts: np.ndarray, first: Findings, strategy: Strategy) -> draws.Landmarks:
    if strategy.hessian:
        curvature = np.abs(engine.evaluate(first.point).information.diagonal(0, 1, 2))
        spread = np.sqrt(np.maximum(engine.job.observations[engine.dataset], 1)[:, None] / curvature)
    else:
        spread = np.broadcast_to(np.abs(starts).mean(1, keepdims=True) + 0.1, starts.shape)
    lost = (first.ending == Ending.UNBOUNDED)[:, None]
    end, spread = np.where(lost, starts, first.point), np.where(lost, np.abs(starts) + 1, spread)
    # What has collapsed onto a spike, or run off into rounding error, says nothing of the scale of the data.
    astray = engine.layout.logarithmic & (np.abs(end - starts) > 15) | (spread < 1e-12 * np.abs(end))
    astray = astray & (first.ending == Ending.SPIKE)[:, None] | (first.ending == Ending.ROUNDING)[:, None]
    return draws.Landmarks(starts, end, np.where(astray | np.isnan(spread), np.inf, spread), engine.given)


def same_level(a: np.ndarray, b: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(a - b) <= 1e-6 + 1e-13 * np.abs(a) + 30 * noise)


def _choose(runs: Findings, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each dataset in order, its highest run, and how many higher ones were passed over as spikes or rounding."""
    _, group = np.unique(owner, return_inverse=True)

    def highest(values: np.ndarray) -> np.ndarray:
        result = np.full(group.max() + 1, -np.inf)
        np.maximum.at(result, group, values)
        return result[group]

    has_maximum = highest(np.isin(runs.ending, [Ending.MAXIMUM, Ending.SCORE_ONLY, Ending.BOUNDARY, Ending.FLAT])) > 0
    standing = np.select(
        [
            np.isin(runs.ending, [Ending.INVALID, Ending.ABANDONED, Ending.UNMET]),
            runs.ending == Ending.ROUNDING,
            (runs.ending == Ending.SPIKE) & has_maximum,
        ],
        [0.0, 1.0, 2.0],
        3.0,
    )
    eligible = standing == highest(standing)
    top = highest(np.where(eligible, runs.value, -np.inf))
    noise = highest(np.where(eligible & (runs.value == top), runs.noise, 0.0))
    tied = eligible & ((runs.value == top) | same_level(top, runs.value, np.maximum(noise, runs.noise)))
    # Level runs vote on the verdict, and a draw goes to the one that claims least.
    reached, ballot = runs.ending <= Ending.FLAT, group * len(Ending) + runs.ending
    votes = np.bincount(ballot, tied)[ballot]
    order = np.lexsort((runs.ending != Ending.FINITE_SUPREMUM, -votes, ~reached, ~tied, group))
    chosen = order[np.flatnonzero(np.diff(group[order], prepend=-1))]
    return chosen, np.bincount(group, ~eligible & (runs.value > top)).astype(int)


def _is_settled(best: Findings, runs: Findings, owner: np.ndarray) -> np.ndarray:
    """Whether a dataset's retries can stop: its best is a maximum that two runs found, or all runs tell one story."""
    agrees = same_level(best.value[owner], runs.value, np.maximum(best.noise[owner], runs.noise))
    on_the_way = best.value[owner] - runs.value < 10 * DRIFT_FLOOR * np.maximum(np.abs(runs.value), 100)
    agrees |= (runs.ending == Ending.ABANDONED) & on_the_way
    agrees |= (runs.ending == best.ending[owner]) & np.isin(runs.ending, [Ending.SPIKE, Ending.UNBOUNDED])
    dissent = np.bincount(owner, ~agrees & (runs.ending < Ending.ROUNDING), len(best.value))
    support = np.bincount(owner, agrees, len(best.value))
    unanimous = (dissent == 0) & (support > 2) & (best.ending < Ending.OUT_OF_STEPS)
    unanimous |= (best.ending == Ending.UNMET) & (np.bincount(owner, minlength=len(best.value)) > 8)
    return unanimous | (best.ending <= Ending.BOUNDARY) & (support > 1)
