"""Replay a fit's runs, to show how each climbed."""

import numpy as np

from mlejax.base import trees
from mlejax.base.estimates import Estimates
from mlejax.engine.attempts import solve
from mlejax.engine.strategy import Strategy
from mlejax.fitting.slices import search_slice
from mlejax.inference.fitted import Subset
from mlejax.status import Ending

_MOST_RUNS = 100
_STAGES = 25


def ascent(subset: Subset) -> tuple[np.ndarray, np.ndarray]:
    """Numbers of steps, and for each run how far below the fit it was after so many."""
    strategy = Strategy.of(subset.options, subset.layout.size)
    engine = subset.likelihood(runs=strategy.restarts or 1, **strategy._asdict())
    if subset.problem.restrictions.constrained:
        raise ValueError("With ml.l1 or constraints= a run is a series of solves, so it has no one ascent to show.")
    several: list[Estimates] = []
    engine, runs = search_slice(subset.problem, subset.part, engine, strategy, lambda *told: several.append(told[-1]))
    if several:
        runs = trees.take(several[0], several[0].ending != Ending.INVALID)
    starts, longest = runs.origin[:_MOST_RUNS], max(runs.steps[:_MOST_RUNS].max(), 1)
    steps = np.unique(np.geomspace(1, longest, _STAGES).round().astype(int))
    each = np.repeat(starts, len(steps), axis=0)
    budget = strategy._replace(max_steps=np.tile(steps, len(starts)), default_steps=False)
    values = solve(engine[np.zeros(len(each), int)], each, budget, False).value.reshape(len(starts), -1)
    first = engine[np.zeros(len(starts), int)].evaluate(starts, "value").value
    return np.append(0, steps), subset.estimates.objective - np.column_stack([first, values])
