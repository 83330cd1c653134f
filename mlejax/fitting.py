"""Fit every dataset of a problem, a slice at a time, and collect the results."""

import numpy as np

from mlejax import limits, trees
from mlejax.checks.debugger import explain_invalid
from mlejax.options import Options
from mlejax.problem import Problem
from mlejax.results.estimates import Optima, estimates_of, invalid_estimates, optima_of
from mlejax.results.fit import Record
from mlejax.runner.engine import Engine
from mlejax.runner.search import search
from mlejax.runner.threads import Session
from mlejax.status import Ending

_SLICE_BYTES = 2**25
_EXPLAINED_IN_FULL = 20
_UNEXPLAINED = "No start gives a finite log-likelihood and derivatives. Fit this dataset alone to see the row at fault."


def fit_problem(problem: Problem, options: Options, many: bool) -> Record:
    layout, starts, given = problem.starts[:3]
    count, restarts, with_cov = len(starts), options.restarts or 1, options.cov is not None
    strategy = options.strategy(layout.size)
    elements = layout.schema.elements
    bytes_per_run = 8 * (20 + 6 * elements + (layout.size**2 + with_cov * elements**2 if strategy.hessian else 0))
    limits.check_memory(count, restarts, bytes_per_run, with_cov * elements**2)

    estimates, faults = invalid_estimates(count, layout, with_cov), dict(problem.faults)
    none = np.zeros(0, int)
    optima = [Optima(none, np.zeros((0, elements)), np.zeros(0), none, none)]
    searched, nobs = np.zeros(count, bool), np.zeros(count, np.result_type(*(part.nobs for part in problem.parts)))
    usable, explained = np.ones(count, bool), 0
    usable[list(faults)] = False

    with Session(options.progress, count * restarts if many else None) as session:
        for part in problem.parts:
            nobs[part.members] = part.nobs
            wanted = np.flatnonzero(usable[part.members])
            if not wanted.size:
                continue
            own_given = given if len(problem.parts) == 1 else given[part.members]
            job = part.job(layout, own_given, session, restarts, strategy.hessian, strategy.rewrite)
            for span in trees.spans(len(wanted), max(1, _SLICE_BYTES // (bytes_per_run * restarts))):
                engine, members = Engine(job, wanted[span], options.tol), part.members[wanted[span]]
                result = search(engine, starts[members], strategy)
                trees.put(estimates, members, estimates_of(layout, given[members], result, with_cov))
                if result.owner.size:
                    found = optima_of(layout, given[members], result)
                    optima.append(found._replace(dataset=members[found.dataset]))
                    searched[members[result.owner]] = True
                for run in np.flatnonzero(result.best.findings.ending == Ending.INVALID):
                    explained += 1
                    in_full = explained <= _EXPLAINED_IN_FULL
                    faults[int(members[run])] = (
                        explain_invalid(engine.plain()[[run]], starts[members[run]]) if in_full else _UNEXPLAINED
                    )

    every = trees.concatenate(optima)
    every = trees.take(every, np.argsort(every.dataset, kind="stable"))
    return Record(layout.schema, layout.size, estimates, problem.starts.limits, nobs, every, searched, faults)
