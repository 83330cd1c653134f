"""Fit every dataset of a problem, a slice at a time, and collect the results."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from mlejax import limits, trees
from mlejax.checks.debugger import explain, explain_invalid
from mlejax.data.digests import row_signatures
from mlejax.mixing import put_in_order, relabelled, starts_from_data
from mlejax.options import Options
from mlejax.parameters.starts import assign
from mlejax.problem import Part, Problem
from mlejax.record import Estimates, Optima, Recipe, Record, estimates_of, invalid_estimates, optima_of
from mlejax.restricted import restricted
from mlejax.runner.attempts import Strategy
from mlejax.runner.engine import Engine
from mlejax.runner.search import Search, search
from mlejax.runner.threads import Session
from mlejax.solvers.base import Evaluation
from mlejax.status import Ending
from mlejax.wording import listing

_SLICE_BYTES = 2**25
_EXPLAINED_IN_FULL = 20
_UNEXPLAINED = "No start gives a finite log-likelihood and derivatives. Fit this dataset alone to see the row at fault."


class Solution(NamedTuple):
    """The record, with the observed covariance. And each dataset's coordinates, with the objective's value there."""

    record: Record
    point: np.ndarray
    value: np.ndarray


def fit_problem(problem: Problem, options: Options, many: bool) -> Solution:
    layout, starts, given = problem.starts[:3]
    count, restarts, with_cov = len(starts), options.restarts or 1, options.cov is not None
    strategy = options.strategy(layout.size)
    elements = layout.schema.elements
    bytes_per_run = 8 * (20 + 6 * elements + (layout.size**2 + with_cov * elements**2 if strategy.hessian else 0))
    limits.check_memory(count, restarts, bytes_per_run, with_cov * elements**2)

    estimates, faults = invalid_estimates(count, layout, with_cov), dict(problem.faults)
    restrictions = problem.restrictions
    is_symmetric = not (layout.fixed.any() or restrictions.penalty or restrictions.constraints)
    estimates = estimates._replace(nparams=estimates.nparams * np.nan) if restrictions.penalty else estimates
    none = np.zeros(0, int)
    optima = [Optima(none, np.zeros((0, elements)), np.zeros(0), none, none)]
    searched, nobs = np.zeros(count, bool), np.zeros(count, np.result_type(*(part.nobs for part in problem.parts)))
    point, value, rows, scale = np.array(starts), np.full(count, np.nan), np.zeros(count, np.uint64), np.ones(count)
    usable, explained = np.ones(count, bool), 0
    usable[list(faults)] = False

    with Session(options.progress, count * restarts if many else None) as session:
        for part in problem.parts:
            nobs[part.members], rows[part.members] = part.nobs, row_signatures(part.datasets)
            scale[part.members] = part.weight_scale
            wanted = np.flatnonzero(usable[part.members])
            if not wanted.size:
                continue
            job = problem.solving_job(part, session, restarts, strategy)
            for span in trees.spans(len(wanted), max(1, _SLICE_BYTES // (bytes_per_run * restarts))):
                engine, members = Engine(job, wanted[span], options.tol), part.members[wanted[span]]
                result = _search(problem, part, restrictions.applied_to(engine), starts[members], strategy)
                trees.put(estimates, members, _estimates(problem, given[members], result, with_cov))
                point[members], value[members] = result.best.findings[:2]
                if result.owner.size:
                    found = optima_of(layout, given[members], result, by_level=part.classes is not None)
                    found = found._replace(values=relabelled(problem, found.values) if is_symmetric else found.values)
                    penalty = restrictions.cost(found.values) if restrictions.penalty and found.runs.size else 0.0
                    optima.append(found._replace(dataset=members[found.dataset], loglik=found.loglik + penalty))
                    searched[members[result.owner]] = True
                for run in np.flatnonzero(result.best.findings.ending == Ending.INVALID):
                    explained += 1
                    in_full = explained <= _EXPLAINED_IN_FULL
                    faults[int(members[run])] = (
                        _explained(problem, part, engine.plain()[[run]], starts[members[run]])
                        if in_full
                        else _UNEXPLAINED
                    )

    every = trees.concatenate(optima)
    every = trees.take(every, np.argsort(every.dataset, kind="stable"))
    estimates.loglik[:] *= scale
    every.loglik[:] *= scale[every.dataset]
    recipe = Recipe(
        "observed" if with_cov else None,
        problem.sampled,
        options.missing,
        restrictions.penalty,
        restrictions.constraints,
    )
    record = Record(layout.schema, recipe, estimates, problem.starts.limits, nobs, rows, searched, every, faults, {})
    return Solution(record, point, value)


def _search(problem: Problem, part: Part, engine: Engine, starts: np.ndarray, strategy: Strategy) -> Search:
    if part.classes is None:
        return search(engine, starts, strategy)
    result = search(
        engine,
        starts,
        strategy,
        partial(starts_from_data, problem, part, engine, strategy) if strategy.hessian else None,
    )
    put_in_order(problem, engine, result, strategy)
    return result


def _estimates(problem: Problem, given: np.ndarray, result: Search, with_cov: bool) -> Estimates:
    layout, restrictions = problem.starts.layout, problem.restrictions
    if not (restrictions.penalty or restrictions.constraints):
        return estimates_of(layout, given, result, with_cov)
    formed = bool(result.best.findings.covariance.size)
    found = restricted(estimates_of(layout, given, result, formed), result.best.active, restrictions)
    return found if with_cov else found._replace(cov=None)


def _explained(problem: Problem, part: Part, engine: Engine, start: np.ndarray) -> str:
    if part.packed is not None:
        by_rows = Engine(problem.job(part._replace(packed=None), engine.job.session), engine.dataset, engine.tol)
        return explain(by_rows, start) or "At no start that was tried did every group's effect have a regular mode."
    restrictions = problem.restrictions
    if (restrictions.prior or restrictions.boxed) and engine.evaluate(start[None], "first_order").is_finite().all():
        return "A prior or a constraint, or one of its derivatives, is not finite at any start that was tried."
    return explain_invalid(engine, start)


def evaluate_at(problem: Problem, params: Any, quantity: str) -> Evaluation:
    """The log-likelihood of the only dataset, and its derivatives on the natural scale."""
    (declared, _, given, *_), (part,) = problem.starts, problem.parts
    schema = declared.schema
    given, assigned = assign(schema, given.copy(), params, "params")
    if not (known := assigned | declared.fixed).all():
        raise ValueError(f"params has no value for {listing(np.array(schema.names)[~known])}.")
    if quantity == "second_order":
        limits.check_hessian(schema.elements)
    job = problem.on_natural_scale().job(part, Session(), hessian=quantity == "second_order")
    engine = Engine(job, np.arange(1), Options.tol)
    at = engine.evaluate(given[:, 0], quantity)
    if np.isfinite(at.value).all() and not at.is_finite().all() and (guarded := engine.guarded()):
        at = guarded.evaluate(given[:, 0], quantity)
    return jax.tree.map(lambda field: field * part.weight_scale, at)
