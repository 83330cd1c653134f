"""Fit every dataset of a problem, a slice at a time, and collect the results."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from mlejax.base import limits, trees
from mlejax.base.options import Options
from mlejax.base.wording import listing
from mlejax.checks.debugger import explain, explain_invalid
from mlejax.checks.stopped import explain_wall
from mlejax.data.digests import row_signatures
from mlejax.engine.runs import Engine
from mlejax.engine.threads import Threads
from mlejax.fitting.problem import Part, Problem
from mlejax.fitting.record import Optima, Recipe, Record, invalid_estimates
from mlejax.fitting.remote import fit_remotely
from mlejax.fitting.slices import Slice, fit_slice
from mlejax.parameters.layout import Layout
from mlejax.parameters.starts import assign
from mlejax.solvers.common import Evaluation
from mlejax.status import Ending

_SLICE_BYTES = 2**25
_EXPLAINED_IN_FULL = 20
_UNEXPLAINED = "No start gives a finite log-likelihood and derivatives. Fit this dataset alone to see the row at fault."
_NO_MODE = (
    "At no start that was tried did every group's effect have a regular mode. For a variance of exactly 0, fit a plain "
    "Model without the effect."
)


class Solution(NamedTuple):
    """The record, with the observed covariance. And each dataset's coordinates, with the objective's value there."""

    record: Record
    point: np.ndarray
    value: np.ndarray


def fit_problem(problem: Problem, options: Options, many: bool, executor: Any = None) -> Solution:
    layout, starts, restrictions = problem.starts.layout, problem.starts.point, problem.restrictions
    count, elements, with_cov = len(starts), layout.schema.elements, options.cov is not None
    most = _slice_size(layout, options, count)
    estimates, faults, optima = invalid_estimates(count, layout, with_cov), dict(problem.faults), []
    estimates = estimates._replace(nparams=estimates.nparams * np.nan) if restrictions.penalty else estimates
    point, value, searched = np.array(starts), np.full(count, np.nan), np.zeros(count, bool)
    nobs = np.zeros(count, np.result_type(*(part.nobs for part in problem.parts)))
    rows, scale, usable = np.zeros(count, np.uint64), np.ones(count), np.ones(count, bool)
    usable[list(faults)] = False

    with Threads(options.progress, count * (options.restarts or 1) if many else None) as threads:
        for part in problem.parts:
            trees.put((nobs, rows, scale), part.members, (part.nobs, row_signatures(part.datasets), part.weight_scale))
            wanted = np.flatnonzero(usable[part.members])
            for dataset, found in (
                _slices(problem, options, part, wanted, most, threads, executor) if wanted.size else ()
            ):
                members = part.members[dataset]
                trees.put((estimates, point, value, searched), members, found[:4])
                optima.append(found.optima._replace(dataset=members[found.optima.dataset]))
            for dataset in wanted[estimates.ending[part.members[wanted]] == Ending.INVALID]:
                in_full = len(faults) - len(problem.faults) < _EXPLAINED_IN_FULL
                faults[int(part.members[dataset])] = (
                    _explained(problem, part, dataset, threads) if in_full else _UNEXPLAINED
                )
            walled = wanted[np.isin(estimates.ending[part.members[wanted]], [Ending.WALL, Ending.ROUNDING])]
            for dataset in (
                walled[:_EXPLAINED_IN_FULL] if part.packed is None and options.strategy(layout.size).hessian else ()
            ):
                member = int(part.members[dataset])
                faults[member] = explain_wall(_alone(problem, part, dataset, threads), point[member])

    none = np.zeros(0, int)
    every = trees.concatenate([Optima(none, np.zeros((0, elements)), np.zeros(0), none, none), *optima])
    every = trees.take(every, np.argsort(every.dataset, kind="stable"))
    estimates.loglik[:] *= scale
    every.loglik[:] *= scale[every.dataset]
    kinds = restrictions.penalty, restrictions.constraints, *problem.definition.quadrature
    recipe = Recipe("observed" if with_cov else None, problem.sampled, options.missing, *kinds)
    record = Record(
        layout.schema,
        recipe,
        estimates,
        problem.starts.limits,
        nobs,
        rows,
        searched,
        every,
        faults,
        {},
        problem.codings,
    )
    return Solution(record, point, value)


def _slice_size(layout: Layout, options: Options, count: int) -> int:
    elements, restarts, with_cov = layout.schema.elements, options.restarts or 1, options.cov is not None
    matrices = layout.size**2 + with_cov * elements**2 if options.strategy(layout.size).hessian else 0
    bytes_per_run = 8 * (20 + 6 * elements + matrices)
    limits.check_memory(count, restarts, bytes_per_run, with_cov * elements**2)
    return max(1, _SLICE_BYTES // (bytes_per_run * restarts))


def _slices(
    problem: Problem, options: Options, part: Part, wanted: np.ndarray, most: int, threads: Threads, executor: Any
) -> Iterator[tuple[np.ndarray, Slice]]:
    if executor is not None:
        return fit_remotely(executor, problem, options, part, wanted, most, threads)
    job = problem.solving_job(part, threads, options.restarts or 1, options.strategy(problem.starts.layout.size))
    slices = (wanted[span] for span in trees.spans(len(wanted), most))
    return ((dataset, fit_slice(problem, options, part, job, dataset)) for dataset in slices)


def _alone(problem: Problem, part: Part, dataset: int, threads: Threads) -> Engine:
    hessian = problem.starts.layout.size <= limits.MOST_PARAMETERS_CHECKED_WITHOUT_COV
    job = problem.job(part._replace(packed=None, typical=part.datasets.lengths[[dataset]]), threads, hessian=hessian)
    return Engine(job, np.array([dataset]), Options.tol)


def _explained(problem: Problem, part: Part, dataset: int, threads: Threads) -> str:
    engine, start = _alone(problem, part, dataset, threads), problem.starts.point[part.members[dataset]]
    if part.packed is not None:
        return explain(engine, start) or _NO_MODE
    restrictions = problem.restrictions
    if (restrictions.prior or restrictions.constrained) and engine.evaluate(
        start[None], "first_order"
    ).is_finite().all():
        return "A prior or a constraint, or one of its derivatives, is not finite at any start that was tried."
    return explain_invalid(engine, start)


def logliks_at(problem: Problem, values: np.ndarray) -> np.ndarray:
    """Of each dataset, at its own row of natural values. It is NaN for one that cannot be fitted."""
    result = np.full(len(values), np.nan)
    with Threads() as threads:
        for part in problem.parts:
            if (usable := np.flatnonzero(~np.isin(part.members, list(problem.faults)))).size:
                engine = Engine(problem.on_natural_scale().job(part, threads, hessian=False), usable, Options.tol)
                scale = np.broadcast_to(part.weight_scale, part.members.shape)[usable]
                result[part.members[usable]] = scale * engine.evaluate(values[part.members[usable]], "value").value
    return result


def evaluate_at(problem: Problem, params: Any, quantity: str) -> Evaluation:
    """The log-likelihood of the only dataset, and its derivatives on the natural scale."""
    (declared, _, spec, *_), (part,) = problem.starts, problem.parts
    schema = declared.schema
    spec, assigned = assign(schema, spec.copy(), params, "params")
    if not (known := assigned | declared.fixed).all():
        raise ValueError(f"params has no value for {listing(np.array(schema.names)[~known])}.")
    if quantity == "second_order":
        limits.check_hessian(schema.elements)
    job = problem.on_natural_scale().job(part, Threads(), hessian=quantity == "second_order")
    engine = Engine(job, np.arange(1), Options.tol)
    at = engine.evaluate(spec[:, 0], quantity)
    if np.isfinite(at.value).all() and not at.is_finite().all() and (guarded := engine.guarded()):
        at = guarded.evaluate(spec[:, 0], quantity)
    return jax.tree.map(lambda field: field * part.weight_scale, at)
