"""Fit every dataset of a problem, a slice at a time, and collect the results."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from mlejax.base import limits, trees
from mlejax.base.estimates import Estimates, Optima, Recipe
from mlejax.base.options import Options
from mlejax.checks.debugger import explain
from mlejax.checks.stopped import explain_wall
from mlejax.data.cleaning import Faults
from mlejax.data.digests import row_signatures
from mlejax.engine.runs import Engine
from mlejax.engine.strategy import Strategy
from mlejax.engine.threads import Threads
from mlejax.fitting.problem import Problem
from mlejax.fitting.record import Record, invalid_estimates
from mlejax.fitting.remote import fit_remotely
from mlejax.fitting.slices import fit_slice
from mlejax.kinds.protocol import Part
from mlejax.status import Ending

_SLICE_BYTES = 2**25
"""Of working memory for the runs of one slice."""
_EXPLAINED_IN_FULL = 20
"""Finding the row and the line at fault takes a pass over each dataset by itself."""
_UNEXPLAINED = "No start gives a finite log-likelihood and derivatives. Fit this dataset alone to see the row at fault."
_NO_BETTER = "No other start that was tried is any better."
_OVERFLOWS = f"The sum over the rows overflows. {_NO_BETTER}"
_RESTRICTED = "A prior or a constraint, or one of its derivatives, is not finite at any start that was tried."


def fit_problem(problem: Problem, options: Options, many: bool, executor: Any = None) -> Record:
    """The record has the observed covariance, unless none was wanted."""
    layout, restrictions, count = problem.layout, problem.restrictions, len(problem.starts.point)
    strategy, restarts, with_cov = Strategy.of(options, layout.size), options.restarts or 1, options.cov is not None
    elements, faults = layout.schema.elements, dict(problem.faults)
    bytes_per_run = 8 * (20 + 6 * elements + (layout.size**2 + with_cov * elements**2) * strategy.hessian)
    limits.check_memory(count, restarts, bytes_per_run, with_cov * elements**2)
    most = max(1, _SLICE_BYTES // (bytes_per_run * restarts))

    estimates, optima = invalid_estimates(problem.starts, with_cov), [Optima.none(elements)]
    estimates = estimates._replace(nparams=estimates.nparams * np.nan) if restrictions.penalty else estimates
    nobs = np.zeros(count, np.result_type(*(part.nobs for part in problem.parts)))
    rows, scale, usable = np.zeros(count, np.uint64), np.ones(count), np.ones(count, bool)
    usable[list(faults)] = False
    with Threads(options.progress, count * restarts if many else None) as threads:
        for part in problem.parts:
            trees.put((nobs, rows, scale), part.members, (part.nobs, row_signatures(part.datasets), part.weight_scale))
            if not (wanted := np.flatnonzero(usable[part.members])).size:
                continue
            fit_slices = _fit_here if executor is None else partial(fit_remotely, executor)
            for dataset, (found, maxima) in fit_slices(problem, options, part, wanted, most, threads):
                trees.put(estimates, part.members[dataset], found)
                optima.append(maxima._replace(dataset=part.members[dataset][maxima.dataset]))
            so_far = len(faults) - len(problem.faults)
            faults |= _explained(problem, part, wanted, estimates, threads, strategy.hessian, so_far)
    every = trees.concatenate(optima)
    every = trees.take(every, np.argsort(every.dataset, kind="stable"))
    estimates.loglik[:] *= scale
    every.loglik[:] *= scale[every.dataset]
    kinds = problem.sampled, options.missing, restrictions.penalty, restrictions.constraints
    recipe = Recipe("observed" if with_cov else None, *kinds, *problem.kind.quadrature)
    return Record(
        layout.schema, recipe, estimates, problem.starts.limits, nobs, rows, every, faults, {}, problem.codings
    )


def _fit_here(
    problem: Problem, options: Options, part: Part, wanted: np.ndarray, most: int, threads: Threads
) -> Iterator[tuple[np.ndarray, tuple[Estimates, Optima]]]:
    strategy = Strategy.of(options, problem.layout.size)
    engine = problem.engine(part, threads, strategy, options.restarts or 1)
    if (plan := engine.job.plan).accelerated:
        # A full chunk for each thread.
        most = max(1, plan.workers * plan.width // (options.restarts or 1))

    def fit(some: np.ndarray) -> tuple[np.ndarray, tuple[Estimates, Optima]]:
        return some, fit_slice(problem, part, engine[some].apart(), strategy, options.cov is not None)

    return threads.overlapping(fit, [wanted[span] for span in trees.spans(len(wanted), most)], plan.workers)


def _explained(
    problem: Problem, part: Part, fitted: np.ndarray, found: Estimates, threads: Threads, hessian: bool, so_far: int
) -> Faults:
    """Why each of the datasets that had no start had none, and which line stopped those that met a wall."""

    def alone(dataset: int) -> Engine:
        by_rows = part._replace(units=None, typical=part.datasets.lengths[[dataset]])
        return problem.engine(by_rows, threads, Strategy.for_checks(problem.layout.size))[[dataset]]

    ending, restrictions = found.ending[part.members[fitted]], problem.restrictions
    otherwise = problem.kind.no_start or (_RESTRICTED if restrictions.prior or restrictions.constrained else _OVERFLOWS)
    invalid, walled = fitted[ending == Ending.INVALID], fitted[np.isin(ending, [Ending.WALL, Ending.ROUNDING])]
    faults = dict.fromkeys(part.members[invalid].tolist(), _UNEXPLAINED)
    for dataset in invalid[: max(_EXPLAINED_IN_FULL - so_far, 0)]:
        cause = explain(alone(dataset), problem.starts.point[member := int(part.members[dataset])])
        faults[member] = f"{cause} {_NO_BETTER}" if cause else otherwise
    for dataset in walled[:_EXPLAINED_IN_FULL] if part.units is None and hessian else ():
        faults[int(part.members[dataset])] = explain_wall(alone(dataset), found.point[part.members[dataset]])
    return faults
