"""Restarts and retries: which starts each dataset gets, and which run gives its result."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mlejax.base import trees
from mlejax.base.estimates import Estimates
from mlejax.engine import informed_starts, random_starts
from mlejax.engine.attempts import SAME_LEVEL, Conditions, attempt
from mlejax.engine.multipliers import is_wide
from mlejax.engine.runs import Engine
from mlejax.engine.strategy import Strategy
from mlejax.solvers.bounds import is_landed
from mlejax.solvers.common import ACCURATE
from mlejax.status import Ending, Verdict
from mlejax.verdicts import evidence
from mlejax.verdicts.log_scale import LogScale
from mlejax.verdicts.rules import LONG_SUM

_RETRY_WAVES = [range(1, 6), range(6, 18), range(18, 48)]
"""The numbers of the further starts. A dataset gets the next wave only if its runs do not yet agree."""
_FAR_FROM_QUADRATIC = 2.5
"""The solver's `skew` beyond which a regular maximum is often not the only one."""
_FEW_ROWS = 12.5
"""With fewer observations than this for each parameter, maxima are more often several, and less skew is enough."""
_OUT_OF_THE_RUNNING = 5.0
"""Maxima this far below a regular one are no sign of another above it."""
_ON_THE_WAY = 1e-3
"""A run that halted this close to a supremum was on its way there."""

Suggest = Callable[[np.ndarray, np.ndarray, range], np.ndarray]
"""From all the starts, some runs and the numbers of their restarts, to better starts than random ones, or NaN."""
_COLLAPSED, _PINNED = 5, 1e-9
"""On a spike, a logarithm has fallen by so many units, or a spread is this share of its coordinate."""


class Search(NamedTuple):
    """The chosen run of each dataset, and all the runs of those that had several. `owner` is a run's dataset."""

    best: Estimates
    runs: Estimates
    owner: np.ndarray


def search(engine: Engine, starts: np.ndarray, strategy: Strategy, suggest: Suggest | None = None) -> Search:
    """`engine` has one run for each dataset."""
    best = attempt(
        engine, starts, strategy, lambda runs: random_starts.repairs(engine.layout, starts[runs], strategy.seed)
    )
    starts = best.origin.copy()
    asked, doubtful = strategy.restarts, _may_be_lost(engine, best, strategy)
    if asked is None:
        wanted, waves = doubtful, _RETRY_WAVES
    else:
        wanted, waves = (best.ending != Ending.INVALID) & (asked > 1) & (starts.size > 0), [range(1, asked)]
        # Guesses of the classes can all lead one way, so random starts follow where they find no maximum.
        waves += [range(asked, asked + len(_RETRY_WAVES[1]))] * (suggest is not None)
    pending = np.flatnonzero(wanted)
    runs, owner, passed_over = trees.take(best, pending), pending, np.zeros(len(starts), int)
    if not pending.size:
        return _counted(best, runs, owner, passed_over)

    troubled, (marks, weak) = pending, _first_run(engine[pending], starts[pending], runs, strategy)
    # A first run that failed is made again under the solver's other scaling, which fails on different problems.
    failed = (best.ending > Ending.FINITE_SUPREMUM) & (asked is None)
    regular = (best.ending == Ending.MAXIMUM) & (asked is None)
    # Around a spike, every path leads back to it.
    worth_informing = doubtful & ~np.isin(best.ending, [Ending.SPIKE, Ending.UNBOUNDED])
    for numbers in waves:
        own, own_weak = trees.take((marks, weak), np.searchsorted(troubled, pending))
        points = random_starts.restarts(engine.layout, own, strategy.seed, numbers)
        guessed = suggest is not None and numbers is waves[0]
        if suggest is not None and guessed:
            suggested = suggest(starts, pending, numbers)
            points = np.where(np.isfinite(suggested), suggested, points)
        if strategy.is_exact and engine.lagrangian is None and not guessed and (some := worth_informing[pending]).any():
            known = trees.take((points, own, own_weak), some)
            points[some] = _informed(engine[pending[some]], *known, strategy.seed, numbers)
        rescaled = (np.array(numbers) == 1) & failed[pending, None]
        # The first draw lies close to the first run's end, and would only find a regular maximum again.
        kept = (np.array(numbers) > 1) | ~regular[pending, None]
        points = np.where(rescaled[:, :, None], starts[pending, None], points)[kept]
        more = pending[np.nonzero(kept)[0]]
        relative = (rescaled | (np.array(numbers) % 6 == 0) & (asked is None))[kept]
        # A troubled run matters only if it beats a known supremum or, where `optima` was asked for, comes within 1.
        ending, value = best.ending[more], best.objective[more]
        to_beat = np.where(ending <= Ending.FLAT, value + (SAME_LEVEL if asked is None else -1), -np.inf)
        to_beat = np.where(ending == Ending.WALL, value - _ON_THE_WAY, to_beat)
        conditions = Conditions(relative, to_beat, more if asked is None else np.arange(len(more)))
        retreats = partial(random_starts.retreats, engine.layout, points, starts[more])
        runs = trees.concatenate([runs, attempt(engine[more], points, strategy, retreats, conditions)])
        owner = np.concatenate([owner, more])
        chosen, passed_over[troubled] = _choose(runs, owner)
        trees.put(best, troubled, trees.take(runs, chosen))
        settled = _is_settled(best, runs, owner) if asked is None else best.ending <= Ending.BOUNDARY
        if not (pending := pending[~settled[pending]]).size:
            break
    return _counted(best, runs, owner, passed_over)


def _counted(best: Estimates, runs: Estimates, owner: np.ndarray, passed_over: np.ndarray) -> Search:
    starts = np.bincount(owner, minlength=len(passed_over))
    return Search(
        best._replace(starts=np.maximum(starts, 1), searched=starts > 0, passed_over=passed_over), runs, owner
    )


def _may_be_lost(engine: Engine, first: Estimates, strategy: Strategy) -> np.ndarray:
    """Whether another start could do better. On a concave likelihood, any supremum is the only one."""
    ending = first.ending
    rows = engine.job.observations[engine.dataset] / max(engine.layout.size, 1)
    most_skew = _FAR_FROM_QUADRATIC * np.clip(rows / _FEW_ROWS, 0.4, 1.0)
    final = (ending <= Ending.SCORE_ONLY) & ~(first.skew > most_skew) | (ending == Ending.INVALID)
    final |= first.concave & (ending == Ending.FINITE_SUPREMUM) & ~engine.layout.logarithmic.any()
    final |= is_wide(engine) & (ending == Ending.SPIKE)
    if strategy.optimiser is not None:
        final |= (ending == Ending.OUT_OF_STEPS) | (ending == Ending.STALLED)
    return ~final & (strategy.default_steps | (ending != Ending.OUT_OF_STEPS))


def _first_run(
    engine: Engine, starts: np.ndarray, first: Estimates, strategy: Strategy
) -> tuple[random_starts.FirstRun, informed_starts.Weakness | None]:
    layout, lost = engine.layout, (first.ending == Ending.UNBOUNDED)[:, None]
    landed = is_landed(first.point, layout.limits)
    end, weak = np.where(lost | landed, starts, first.point), None
    if strategy.hessian:
        information = engine.evaluate(first.point).information
        curvature = np.where(landed, 0.0, np.abs(information.diagonal()))
        spread = np.sqrt(np.maximum(engine.job.observations[engine.dataset], 1)[:, None] / curvature)
        log_scale = LogScale.at(layout, end, curvature, starts)
        own_sizes = np.where(starts != 0, np.minimum(np.abs(starts), 1.0), 1.0)
        measure = np.nan_to_num(evidence.looseness(information, ~landed, np.maximum(log_scale.unit(end), own_sizes))[0])
        weak = informed_starts.Weakness(np.argsort(np.where(landed, -1.0, -measure)), landed | (measure > 1), log_scale)
    else:
        spread = np.broadcast_to(np.abs(starts).mean(1, keepdims=True) + 0.1, starts.shape)
    spread = np.where(lost, np.abs(starts) + 1, spread)
    # What has collapsed onto a spike, or run off into rounding error, says nothing of the scale of the data.
    astray = layout.coordinates_behind(first.verdicts == Verdict.DIVERGING) & layout.logarithmic
    astray = astray & (np.abs(end - starts) > _COLLAPSED) | (spread < _PINNED * np.abs(end))
    astray = astray & (first.ending == Ending.SPIKE)[:, None] | (first.ending == Ending.ROUNDING)[:, None]
    return random_starts.FirstRun(starts, end, np.where(astray | np.isnan(spread), np.inf, spread), engine.spec), weak


def _informed(
    engine: Engine, points: np.ndarray, marks: random_starts.FirstRun, weak: Any, seed: int, numbers: range
) -> np.ndarray:
    """Of every six starts, two are from far out on a profile and one is from the data."""
    rounds, places = np.divmod(numbers, 6)
    far, sized = (places == 2) | (places == 3), places == 5
    found = points.copy()
    found[:, far] = informed_starts.far_out(engine, marks, weak, seed, (2 * rounds + places - 2)[far])
    for column in np.flatnonzero(sized):
        found[:, column] = informed_starts.from_the_data(engine, marks, weak, seed, rounds[column])
    return np.where(np.isfinite(found).all(2, keepdims=True), found, points)


def same_level(a: np.ndarray, b: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return np.abs(a - b) <= SAME_LEVEL + LONG_SUM * np.abs(a) + 2 * noise


def _choose(runs: Estimates, owner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each dataset in order, its highest run, and how many higher ones were passed over as spikes or rounding."""
    _, group = np.unique(owner, return_inverse=True)

    def highest(values: np.ndarray) -> np.ndarray:
        result = np.full(group.max() + 1, -np.inf)
        np.maximum.at(result, group, values)
        return result[group]

    has_maximum = highest(np.isin(runs.ending, [Ending.MAXIMUM, Ending.SCORE_ONLY, Ending.BOUNDARY, Ending.FLAT])) > 0
    void = np.isin(runs.ending, [Ending.INVALID, Ending.ABANDONED, Ending.UNMET])
    spurious = (runs.ending == Ending.SPIKE) & has_maximum
    standing = np.select([void, runs.ending == Ending.ROUNDING, spurious], [0.0, 1.0, 2.0], 3.0)
    eligible = standing == highest(standing)
    top = highest(np.where(eligible, runs.objective, -np.inf))
    noise = highest(np.where(eligible & (runs.objective == top), runs.rounding, 0.0))
    tied = eligible & ((runs.objective == top) | same_level(top, runs.objective, np.maximum(noise, runs.rounding)))
    # Level runs vote on the verdict. A draw goes to the one that claims least, and then to one that kept its digits.
    reached, ballot = runs.reached, group * len(Ending) + runs.ending
    votes = np.bincount(ballot, tied)[ballot]
    order = np.lexsort(
        (runs.rounding > ACCURATE, runs.ending != Ending.FINITE_SUPREMUM, -votes, ~reached, ~tied, group)
    )
    chosen = order[np.flatnonzero(np.diff(group[order], prepend=-1))]
    return chosen, np.bincount(group, ~eligible & ((runs.objective > top) | (runs.ending == Ending.SPIKE))).astype(int)


def _is_settled(best: Estimates, runs: Estimates, owner: np.ndarray) -> np.ndarray:
    """Whether a dataset's retries can stop: all its runs tell one story, or many have and several found the best."""
    agrees = same_level(best.objective[owner], runs.objective, np.maximum(best.rounding[owner], runs.rounding))
    agrees |= (runs.ending == Ending.ABANDONED) & (np.abs(best.objective[owner] - runs.objective) < _ON_THE_WAY)
    agrees |= (runs.ending == Ending.ABANDONED) & (best.ending[owner] == Ending.WALL)
    agrees |= (runs.ending == best.ending[owner]) & np.isin(runs.ending, [Ending.SPIKE, Ending.UNBOUNDED, Ending.WALL])
    failed = np.isin(runs.ending, [Ending.ROUNDING, Ending.INVALID, Ending.UNMET])
    failed |= (best.ending[owner] == Ending.MAXIMUM) & (runs.objective < best.objective[owner] - _OUT_OF_THE_RUNNING)
    total, support, dissent = (
        np.bincount(owner, each, len(best.objective)) for each in (None, agrees, ~agrees & ~failed)
    )
    many = total > _RETRY_WAVES[0].stop
    has_verdict = (best.ending < Ending.OUT_OF_STEPS) | (best.ending == Ending.WALL)
    # All the runs may well fall onto one plateau, so that takes more of them.
    unanimous = (dissent == 0) & (support > 1 + (best.ending != Ending.MAXIMUM)) & has_verdict
    unanimous &= many | (best.ending != Ending.FLAT)
    return unanimous | many & ((support > 2) & (best.ending <= Ending.FINITE_SUPREMUM) | (best.ending == Ending.UNMET))
