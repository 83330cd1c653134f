"""Replay a fit's runs, to show how each climbed."""

import numpy as np

from mlejax.inference.fitted import Fitted, Site
from mlejax.runner.attempts import solve
from mlejax.slices import search_slice

_MOST_RUNS = 100
_STAGES = 25


def ascent(fitted: Fitted) -> tuple[np.ndarray, np.ndarray]:
    """Numbers of steps, and for each run how far below the fit it was after so many."""
    (result,) = [_replay(site) for _, site in fitted.sites()]
    return result


def _replay(site: Site) -> tuple[np.ndarray, np.ndarray]:
    strategy = site.options.strategy(site.layout.size)
    job = site.problem.solving_job(site.part, site.session, site.options.restarts or 1, strategy)
    if site.problem.restrictions.boxed:
        raise ValueError("With ml.l1 or constraints= a run is a series of solves, so it has no one ascent to show.")
    engine, result = search_slice(site.problem, site.options, site.part, job, site.dataset)
    runs = result.runs if result.owner.size else result.best
    starts, longest = runs.start[:_MOST_RUNS], max(runs.findings.steps[:_MOST_RUNS].max(), 1)
    steps = np.unique(np.geomspace(1, longest, _STAGES).round().astype(int))
    each = np.repeat(starts, len(steps), axis=0)
    budget = strategy._replace(max_steps=np.tile(steps, len(starts)), default_steps=False)
    values = solve(engine[np.zeros(len(each), int)], each, budget, False).value.reshape(len(starts), -1)
    first = engine[np.zeros(len(starts), int)].evaluate(starts, "value").value
    return np.append(0, steps), site.value - np.column_stack([first, values])
