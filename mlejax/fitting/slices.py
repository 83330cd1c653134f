"""Fit one slice of a batch: as many datasets as memory comfortably holds the working of."""

from functools import partial
from typing import Any

import numpy as np

from mlejax.base import trees
from mlejax.base.estimates import Estimates, Optima
from mlejax.engine.agreement import same_level
from mlejax.engine.attempts import attempt
from mlejax.engine.runs import Engine
from mlejax.engine.search import Report, search
from mlejax.engine.strategy import Strategy
from mlejax.fitting.corrected_estimates import restricted
from mlejax.fitting.optima import OptimaCollector
from mlejax.fitting.problem import Problem
from mlejax.fitting.record import finished
from mlejax.kinds.protocol import Part, Symmetry
from mlejax.parameters.schema import Schema
from mlejax.parameters.starts import Batch, assign
from mlejax.status import AT_A_LIMIT, Ending, Verdict
from mlejax.verdicts.curvature import analyse

_START_STEPS, _START_TOL = 60, 1e-3
"""The maximum of an easier problem is only a start, so it is found roughly."""
_RUNS_AT_ONCE = 2**12
"""Of those problems, each of which has its own copy of some rows."""
_SAME_VALUE = 1e-3
"""Relabelling that changes the objective by more than this has met a penalty or a fixed value."""
_HISTORY = ("steps", "origin", "concave", "skew", "finishing", "active", "starts", "searched", "passed_over")


def search_slice(
    problem: Problem, part: Part, engine: Engine, strategy: Strategy, report: Report
) -> tuple[Engine, Estimates]:
    """Also gives the engine with the problem's restrictions."""
    engine = problem.restrictions.applied_to(engine)
    suggest = part.symmetry and partial(_easier_maxima, problem, part.symmetry, engine, strategy)
    starts = problem.starts.point[part.members[engine.dataset]]
    best = search(engine, starts, strategy, suggest if strategy.hessian else None, report)
    if part.symmetry:
        _put_in_order(part, engine, best, strategy)
    return engine, best


def fit_slice(
    problem: Problem, part: Part, engine: Engine, strategy: Strategy, with_cov: bool
) -> tuple[Estimates, Optima]:
    """The optima number the datasets within the slice."""
    layout, restrictions = problem.layout, problem.restrictions
    collector = OptimaCollector(layout.schema.elements, by_level=part.symmetry is not None)
    engine, best = search_slice(problem, part, engine, strategy, collector.add)
    optima = collector.optima()
    if restrictions.penalty and optima.runs.size:
        optima = optima._replace(loglik=optima.loglik + restrictions.cost(optima.values))
    elif not (layout.fixed.any() or restrictions.constraints):
        optima = optima._replace(values=_relabelled(part, layout.schema, optima.values))
    found = finished(layout, engine.spec, best)
    if restrictions.penalty or restrictions.constraints:
        found = restricted(found if found.cov.size else found._replace(cov=None), best.active, restrictions)
    else:
        found.nparams[:] -= _redundant(engine, found, best.origin)
    return found if with_cov else found._replace(cov=None), optima


def _redundant(engine: Engine, found: Estimates, start: np.ndarray) -> np.ndarray:
    """The number of flat directions. One that a limit has only cut off is not flat elsewhere, and counts."""
    count, unidentified = np.zeros(len(start), int), (found.verdicts == Verdict.UNIDENTIFIED).sum(1)
    if (flat := found.reached & (unidentified > 0)).any():
        # The start itself may be a special point, as 0 is for a factor of other parameters.
        nearby = start + 0.01 * np.sin(1 + np.arange(start.shape[1])) * np.maximum(np.abs(start), 0.01)
        points = np.where(np.isin(found.verdicts, AT_A_LIMIT).any(1)[:, None], nearby, found.point)[flat]
        count[flat] = analyse(some := engine.plain()[flat], points, some.evaluate(points)).flat.sum(1)
    return np.minimum(count, unidentified)


def _easier_maxima(
    problem: Problem, symmetry: Symmetry, engine: Engine, strategy: Strategy, *wanted: Any
) -> np.ndarray:
    """A `Suggest` for the search: starts of shape [runs, numbers, coordinates], or NaN."""
    (starts, runs, numbers), points, roughly = wanted, [], Strategy(rewrite=strategy.rewrite, tol=_START_TOL)
    for span in trees.spans(len(runs), max(1, _RUNS_AT_ONCE // len(numbers))):
        easier = symmetry.easier(engine.dataset[runs[span]], numbers, strategy.seed)
        each = np.repeat(runs[span], len(numbers))
        own = problem._replace(parts=[easier], starts=problem.starts._replace(spec=engine.spec[each]))
        outcome = own.engine(easier, engine.job.threads, roughly).maximise(
            np.repeat(starts[span], len(numbers), 0), _START_STEPS
        )
        points.append(np.where(np.isfinite(outcome.value)[:, None], outcome.point, np.nan))
    return np.concatenate(points).reshape(len(runs), len(numbers), -1)


def _relabelled(part: Part, schema: Schema, values: np.ndarray) -> np.ndarray:
    if not (part.symmetry and part.symmetry.relabel and len(values)):
        return values
    ordered, batch = part.symmetry.relabel(schema.unflatten(values)), Batch(len(values), many=True)
    return assign(schema, np.repeat(values[:, None], 3, 1), ordered, "relabel", batch)[0][:, 0]


def _put_in_order(part: Part, engine: Engine, found: Estimates, strategy: Strategy) -> None:
    """A fit is judged again under its new labels. It keeps the old ones if what is fixed or penalised needs them."""
    layout, values = engine.layout, engine.layout.constrain(found.point, engine.spec)
    ordered = _relabelled(part, layout.schema, values)
    if (moved := np.flatnonzero((ordered != values).any(1) & found.reached)).size:
        points, old = layout.just_inside(ordered[moved], engine.spec[moved]), trees.take(found, moved)
        exact = strategy._replace(optimiser=None, approximation=None) if strategy.hessian else strategy
        new = attempt(engine[moved], points, old.point, strategy=exact)
        kept = np.abs(engine[moved].values(points) - old.objective) < _SAME_VALUE
        kept &= (new.ending <= np.maximum(old.ending, Ending.SCORE_ONLY)) & same_level(
            new.objective, old.objective, old.rounding
        )
        trees.put(found, moved[kept], trees.take(new._replace(**{name: getattr(old, name) for name in _HISTORY}), kept))
