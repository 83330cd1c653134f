"""Fit one slice of a batch: as many datasets as memory comfortably holds the working of."""

from functools import partial
from typing import NamedTuple

import numpy as np

from mlejax.base.options import Options
from mlejax.engine.chunk import Job
from mlejax.engine.runs import Engine
from mlejax.engine.search import Search, search
from mlejax.fitting.mixing import put_in_order, relabelled, starts_from_data
from mlejax.fitting.problem import Part, Problem
from mlejax.fitting.record import Estimates, Optima, estimates_of, optima_of
from mlejax.fitting.restricted import restricted
from mlejax.status import AT_A_LIMIT, Verdict
from mlejax.verdicts.curvature import analyse

_JUST_INSIDE = 25.0
"""Inference needs logarithms, so it sees an estimate that is on a bound as this many factors of e inside its start."""


class Slice(NamedTuple):
    """`searched` marks the datasets that had several runs. `optima` numbers the datasets within the slice."""

    estimates: Estimates
    point: np.ndarray
    value: np.ndarray
    searched: np.ndarray
    optima: Optima


def search_slice(
    problem: Problem, options: Options, part: Part, job: Job, dataset: np.ndarray
) -> tuple[Engine, Search]:
    engine = problem.restrictions.applied_to(Engine(job, dataset, options.tol))
    strategy = options.strategy(engine.layout.size)
    suggest = partial(starts_from_data, problem, part, engine, strategy) if part.classes and strategy.hessian else None
    result = search(engine, problem.starts.point[part.members[dataset]], strategy, suggest)
    if part.classes:
        put_in_order(problem, engine, result, strategy)
    return engine, result


def fit_slice(problem: Problem, options: Options, part: Part, job: Job, dataset: np.ndarray) -> Slice:
    layout, restrictions = problem.starts.layout, problem.restrictions
    engine, result = search_slice(problem, options, part, job, dataset)
    optima = optima_of(layout, engine.spec, result, by_level=part.classes is not None)
    if restrictions.penalty and optima.runs.size:
        optima = optima._replace(loglik=optima.loglik + restrictions.cost(optima.values))
    elif not (layout.fixed.any() or restrictions.constraints):
        optima = optima._replace(values=relabelled(problem, optima.values))
    searched = np.bincount(result.owner, minlength=len(dataset)) > 0
    estimates = _estimates(problem, engine.spec, result, options.cov is not None)
    point = layout.off_bounds(result.best.findings.point, result.best.start, _JUST_INSIDE)
    if not (restrictions.penalty or restrictions.constraints):
        estimates.nparams[:] -= _redundant(engine, estimates, point, result.best.start)
    return Slice(estimates, point, result.best.findings.value, searched, optima)


def _redundant(engine: Engine, estimates: Estimates, point: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The number of flat directions. One that a limit has only cut off is not flat elsewhere, and counts."""
    count = np.zeros(len(point), int)
    flat = estimates.reached & (estimates.verdicts == Verdict.UNIDENTIFIED).any(1)
    at_a_limit = np.isin(estimates.verdicts, AT_A_LIMIT).any(1)
    if flat.any():
        # The start itself may be a special point, as 0 is for a factor of other parameters.
        nearby = start + 0.01 * np.sin(1 + np.arange(start.shape[1])) * np.maximum(np.abs(start), 0.01)
        some, points = engine.plain()[flat], np.where(at_a_limit[:, None], nearby, point)[flat]
        count[flat] = analyse(some, points, some.evaluate(points)).flat.sum(1)
    return np.minimum(count, (estimates.verdicts == Verdict.UNIDENTIFIED).sum(1))


def _estimates(problem: Problem, spec: np.ndarray, result: Search, with_cov: bool) -> Estimates:
    layout, restrictions = problem.starts.layout, problem.restrictions
    if not (restrictions.penalty or restrictions.constraints):
        return estimates_of(layout, spec, result, with_cov)
    formed = bool(result.best.findings.covariance.size)
    found = restricted(estimates_of(layout, spec, result, formed), result.best.active, restrictions)
    return found if with_cov else found._replace(cov=None)
