"""The parts of a fit that are particular to latent classes: its restarts, and the order of its classes."""

from functools import partial

import numpy as np

from mlejax.base import trees
from mlejax.engine import random_starts
from mlejax.engine.attempts import Strategy, attempt
from mlejax.engine.runs import Engine
from mlejax.engine.search import Search, same_level
from mlejax.fitting.problem import Part, Problem
from mlejax.kinds.classes import assigned
from mlejax.parameters.starts import Batch, assign
from mlejax.status import Ending

_STEPS = 60
_RUNS_AT_ONCE = 2**12


def starts_from_data(
    problem: Problem,
    part: Part,
    engine: Engine,
    strategy: Strategy,
    starts: np.ndarray,
    runs: np.ndarray,
    numbers: range,
) -> np.ndarray:
    """Starts of shape [runs, numbers, coordinates], each the fit to a guess of the rows' classes, or NaN."""
    assert part.classes is not None
    points = []
    for span in trees.spans(len(runs), max(1, _RUNS_AT_ONCE // len(numbers))):
        own = runs[span]
        datasets, traced = assigned(part.classes, part.datasets, engine.dataset[own], numbers, strategy.seed)
        guessed = Part(np.arange(datasets.count), datasets, traced, datasets.lengths)
        spec = np.repeat(engine.spec[own], len(numbers), axis=0)
        complete = problem._replace(parts=[guessed], starts=problem.starts._replace(spec=spec))
        job = complete.job(guessed, engine.job.threads, rewrite=strategy.rewrite)
        outcome = Engine(job, guessed.members, 1e-3).maximise(np.repeat(starts[own], len(numbers), axis=0), _STEPS)
        points.append(np.where(np.isfinite(outcome.value)[:, None], outcome.point, np.nan))
    return np.concatenate(points).reshape(len(runs), len(numbers), -1)


def relabelled(problem: Problem, values: np.ndarray) -> np.ndarray:
    latent, schema = problem.definition.latent, problem.starts.layout.schema
    if latent is None or latent.relabel is None or not len(values):
        return values
    batch = Batch(len(values), lambda _: None, lambda value: value, True, ())
    return assign(schema, np.repeat(values[:, None], 3, 1), latent.relabel(schema.unflatten(values)), "relabel", batch)[
        0
    ][:, 0]


def put_in_order(problem: Problem, engine: Engine, result: Search, strategy: Strategy) -> None:
    """A fit is judged again under its new labels. It keeps the old ones if what is fixed or penalised needs them."""
    found, layout = result.best.findings, engine.layout
    values = layout.constrain(found.point, engine.spec)
    ordered = relabelled(problem, values)
    (moved,) = np.nonzero((ordered != values).any(1) & (found.ending <= Ending.FLAT))
    if moved.size:
        points = layout.just_inside(ordered[moved], engine.spec[moved])
        before = engine[moved].values(points)
        exact = strategy._replace(optimiser=None, curvature=None) if strategy.hessian else strategy
        again = attempt(
            engine[moved], points, exact, partial(random_starts.retreats, layout, points, found.point[moved])
        )
        kept = (np.abs(before - found.value[moved]) < 1e-3) & (
            again.findings.ending <= np.maximum(found.ending[moved], Ending.SCORE_ONLY)
        )
        kept &= same_level(again.findings.value, found.value[moved], found.error[moved])
        trees.put(found, moved[kept], trees.take(again.findings._replace(steps=found.steps[moved]), kept))
