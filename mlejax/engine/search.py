"""Restarts and retries: which starts each dataset gets, and when it has had enough."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from mlejax.base import trees
from mlejax.base.arrays import jit_on_device, xp
from mlejax.base.estimates import Estimates
from mlejax.base.selections import among
from mlejax.engine import informed_starts, random_starts
from mlejax.engine.agreement import ON_THE_WAY, best_run, is_settled
from mlejax.engine.attempts import SAME_LEVEL, Conditions, attempt
from mlejax.engine.multipliers import is_wide
from mlejax.engine.resident import beside_the_data
from mlejax.engine.runs import Engine
from mlejax.engine.strategy import Strategy
from mlejax.solvers.bounds import is_landed
from mlejax.solvers.information import Information
from mlejax.status import Ending, Verdict
from mlejax.verdicts import evidence
from mlejax.verdicts.log_scale import LogScale

_RETRY_WAVES = [range(1, 6), range(6, 18), range(18, 48)]
"""The numbers of the further starts. A dataset gets the next wave only if its runs do not yet agree."""
_FAR_FROM_QUADRATIC = 2.5
"""The solver's `skew` beyond which a regular maximum is often not the only one."""
_FEW_ROWS = 12.5
"""With fewer observations than this for each parameter, maxima are more often several, and less skew is enough."""
_COLLAPSED, _PINNED = 5, 1e-9
"""On a spike, a logarithm has fallen by so many units, or a spread is this share of its coordinate."""

Suggest = Callable[[np.ndarray, np.ndarray, range], np.ndarray]
"""From some datasets' starts, their positions and the numbers of their restarts, to better starts than random ones."""
Report = Callable[[Engine, np.ndarray, Estimates], None]
"""Is given some datasets that had several runs, their positions, and those runs on a second axis."""


class _Clues(NamedTuple):
    """What a dataset's further starts are drawn from. `informed` says that some are to look at the likelihood."""

    position: np.ndarray
    marks: random_starts.FirstRun
    weak: informed_starts.Weakness | None
    informed: np.ndarray


def search(
    engine: Engine, starts: np.ndarray, strategy: Strategy, suggest: Suggest | None = None, report: Report | None = None
) -> Estimates:
    """The chosen run of each dataset. `engine` has one run for each."""
    searcher, args = _Searcher(strategy, suggest, report), (starts, np.arange(len(starts)))
    found: Estimates
    found = searcher.search(engine, *args) if suggest else beside_the_data(engine, strategy, searcher.search, *args)
    return found


@dataclass(frozen=True)
class _Searcher:
    strategy: Strategy
    suggest: Suggest | None
    report: Report | None

    def search(self, engine: Engine, starts: np.ndarray, position: np.ndarray) -> Estimates:
        first, asked = attempt(engine, starts, strategy=self.strategy), self.strategy.restarts
        wanted = doubtful = _may_be_lost(engine, first, self.strategy)
        if asked is not None:
            wanted = (first.ending != Ending.INVALID) & (asked > 1) & (starts.size > 0)
        none = xp.zeros_like(first.steps)
        first = first._replace(starts=none + 1, searched=none > 0, passed_over=none)
        return among(engine, wanted, self._begin, first, position, doubtful, each=len(self._waves[0]) or None)

    @property
    def _waves(self) -> list[range]:
        if (asked := self.strategy.restarts) is None:
            return _RETRY_WAVES
        # Guesses of the classes can all lead one way, so random starts follow where they find no maximum.
        return [range(1, asked)] + [range(asked, asked + len(_RETRY_WAVES[1]))] * (self.suggest is not None)

    def _begin(self, engine: Engine, first: Estimates, position: np.ndarray, doubtful: np.ndarray) -> Estimates:
        information = engine.evaluate(first.point).information if self.strategy.hessian else None
        # Around a spike, every path leads back to it.
        informed = doubtful & (first.ending != Ending.SPIKE) & (first.ending != Ending.UNBOUNDED)
        clues = _Clues(position, *_first_run(engine, first, engine.observations, information), informed)
        return self._go_on(engine, first, None, clues, self._waves)

    def _go_on(
        self, engine: Engine, best: Estimates, runs: Estimates | None, clues: _Clues, waves: list[range]
    ) -> Estimates:
        """`runs` has all that were made so far, unless `best` is the only one."""
        numbers, is_retry = waves[0], self.strategy.restarts is None
        points = self._starts(engine, clues, numbers)
        points, made, conditions = _wave(best, points, clues.marks.start, np.array(numbers), is_retry)
        safe, wide = xp.repeat(clues.marks.start, len(numbers), 0), engine.repeated(len(numbers))
        attempted, void = partial(attempt, strategy=self.strategy), _not_made(best, len(numbers))
        more = among(wide, made, attempted, points, safe, conditions, otherwise=void, each=1)
        runs, best = _with_more(runs, best, more, made)
        unsettled = (
            ~is_settled(best, runs, numbers.stop > _RETRY_WAVES[0].stop) if is_retry else best.ending > Ending.BOUNDARY
        )
        unsettled &= len(waves) > 1
        for some in engine.select(~unsettled) if self.report else ():
            self.report(engine.subset(some), *some.take((clues.position, runs)))  # type: ignore[misc]
        if len(waves) == 1:
            return best
        return among(engine, unsettled, partial(self._go_on, waves=waves[1:]), best, runs, clues, each=len(waves[1]))

    def _starts(self, engine: Engine, clues: _Clues, numbers: range) -> np.ndarray:
        """Of shape [datasets, numbers, coordinates]."""
        seed = self.strategy.seed
        points = random_starts.restarts(engine.layout, clues.marks, seed, numbers)
        if self.suggest is not None and numbers.start == 1:
            suggested = self.suggest(clues.marks.start, clues.position, numbers)
            return np.where(np.isfinite(suggested), suggested, points)
        if not self.strategy.is_exact or engine.lagrangian is not None:
            return points
        return among(
            engine, clues.informed, informed_starts.in_place_of, points, clues.marks, clues.weak, seed, numbers
        )


def _may_be_lost(engine: Engine, first: Estimates, strategy: Strategy) -> np.ndarray:
    """Whether another start could do better. On a concave likelihood, any supremum is the only one."""
    ending = first.ending
    rows = engine.observations / max(engine.layout.size, 1)
    most_skew = _FAR_FROM_QUADRATIC * xp.clip(rows / _FEW_ROWS, 0.4, 1.0)
    final = (ending <= Ending.SCORE_ONLY) & ~(first.skew > most_skew) | (ending == Ending.INVALID)
    final |= first.concave & (ending == Ending.FINITE_SUPREMUM) & ~engine.layout.logarithmic.any()
    final |= is_wide(engine) & (ending == Ending.SPIKE)
    if strategy.optimiser is not None:
        final |= (ending == Ending.OUT_OF_STEPS) | (ending == Ending.STALLED)
    return ~final & (strategy.default_steps | (ending != Ending.OUT_OF_STEPS))


@jit_on_device
def _first_run(
    engine: Engine, first: Estimates, observations: np.ndarray, information: Information | None
) -> tuple[random_starts.FirstRun, informed_starts.Weakness | None]:
    layout, starts, lost = engine.layout, first.origin, (first.ending == Ending.UNBOUNDED)[:, None]
    landed = is_landed(first.point, layout.limits)
    end, weak = xp.where(lost | landed, starts, first.point), None
    if information is not None:
        curvature = xp.where(landed, 0.0, xp.abs(information.diagonal()))
        spread = xp.sqrt(xp.maximum(observations, 1)[:, None] / curvature)
        log_scale = LogScale.at(layout, end, curvature, starts)
        own_sizes = xp.where(starts != 0, xp.minimum(xp.abs(starts), 1.0), 1.0)
        measure = xp.nan_to_num(evidence.looseness(information, ~landed, xp.maximum(log_scale.unit(end), own_sizes))[0])
        weak = informed_starts.Weakness(xp.argsort(xp.where(landed, -1.0, -measure)), landed | (measure > 1), log_scale)
    else:
        spread = np.broadcast_to(np.abs(starts).mean(1, keepdims=True) + 0.1, starts.shape)
    spread = xp.where(lost, xp.abs(starts) + 1, spread)
    # What has collapsed onto a spike, or run off into rounding error, says nothing of the scale of the data.
    astray = layout.coordinates_behind(first.verdicts == Verdict.DIVERGING) & layout.logarithmic
    astray = astray & (xp.abs(end - starts) > _COLLAPSED) | (spread < _PINNED * xp.abs(end))
    astray = astray & (first.ending == Ending.SPIKE)[:, None] | (first.ending == Ending.ROUNDING)[:, None]
    return random_starts.FirstRun(starts, end, xp.where(astray | xp.isnan(spread), np.inf, spread), engine.spec), weak


@jit_on_device
def _wave(
    best: Estimates, points: np.ndarray, starts: np.ndarray, numbers: np.ndarray, is_retry: bool
) -> tuple[np.ndarray, np.ndarray, Conditions]:
    """With a row for each run: its start, whether it is to be made, and on what conditions."""
    ending, value, is_first = best.ending[:, None], best.objective[:, None], (numbers == 1) & is_retry
    # A first run that failed is made again under the solver's other scaling, which fails on different problems.
    rescaled = is_first & (ending > Ending.FINITE_SUPREMUM)
    # The first draw lies close to the first run's end, and would only find a regular maximum again.
    made = ~(is_first & (ending == Ending.MAXIMUM))
    # A troubled run matters only if it beats a known supremum or, where `optima` was asked for, comes within 1.
    to_beat = xp.where(ending <= Ending.FLAT, value + (SAME_LEVEL if is_retry else -1), -np.inf)
    to_beat = xp.repeat(xp.where(ending == Ending.WALL, value - ON_THE_WAY, to_beat), len(numbers))
    contest = (xp.cumsum(xp.ones_like(to_beat, int)) - 1) // (len(numbers) if is_retry else 1)
    conditions = Conditions((rescaled | (numbers % 6 == 0) & is_retry).ravel(), to_beat, contest)
    return xp.where(rescaled[:, :, None], starts[:, None], points).reshape(made.size, -1), made.ravel(), conditions


def _uncounted(found: Estimates) -> Estimates:
    return found._replace(starts=None, searched=None, passed_over=None)


@jit_on_device
def _not_made(best: Estimates, times: int) -> Estimates:
    """Stands for runs that have found nothing."""
    void: Estimates = jax.tree.map(lambda field: xp.repeat(field, times, 0), _uncounted(best))
    return void._replace(
        ending=xp.full_like(void.ending, Ending.INVALID), objective=xp.full_like(void.objective, -np.inf)
    )


@jit_on_device
def _with_more(runs: Any, best: Estimates, more: Estimates, made: np.ndarray) -> tuple[Estimates, Estimates]:
    """All the runs, and the best of them."""
    count = len(best.ending)
    more, made = jax.tree.map(lambda field: field.reshape(count, len(field) // count, *field.shape[1:]), (more, made))
    runs = trees.concatenate([trees.take(_uncounted(best), np.s_[:, None]) if runs is None else runs, more], axis=1)
    chosen, passed_over = best_run(runs)
    counts = {"starts": best.starts + made.sum(1), "searched": best.starts > 0, "passed_over": passed_over}
    return runs, trees.column(runs, chosen)._replace(**counts)
