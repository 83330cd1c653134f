"""The log-likelihood and its derivatives at parameters that the user chose."""

from typing import Any

import jax
import numpy as np

from mlejax.base import limits
from mlejax.base.wording import listing
from mlejax.engine.strategy import Strategy
from mlejax.engine.threads import Threads
from mlejax.fitting.problem import Problem
from mlejax.parameters.starts import assign
from mlejax.solvers.common import Evaluation


def logliks_at(problem: Problem, values: np.ndarray) -> np.ndarray:
    """Of each dataset, at its own row of natural values. It is NaN for one that cannot be fitted."""
    result = np.full(len(values), np.nan)
    with Threads() as threads:
        for part in problem.parts:
            if (usable := np.flatnonzero(~np.isin(part.members, list(problem.faults)))).size:
                engine = problem.engine(part, threads, Strategy(hessian=False), natural=True)[usable]
                scale = np.broadcast_to(part.weight_scale, part.members.shape)[usable]
                result[part.members[usable]] = scale * engine.evaluate(values[part.members[usable]], "value").value
    return result


def evaluate_at(problem: Problem, params: Any, fixed: Any, quantity: str) -> Evaluation:
    """The log-likelihood of the only dataset, and its derivatives on the natural scale."""
    (declared, _, spec, *_), (part,) = problem.starts, problem.parts
    schema = declared.schema
    spec, assigned = assign(schema, spec.copy(), params, "params")
    if fixed is not None and (assign(schema, spec.copy(), fixed, "fixed")[0] != spec).any():
        raise ValueError("params and fixed= give different values to the same parameter.")
    if not (known := assigned | declared.fixed).all():
        raise ValueError(f"params has no value for {listing(np.array(schema.names)[~known])}.")
    if quantity == "second_order":
        limits.check_hessian(schema.elements)
    engine = problem.engine(part, Threads(), Strategy(hessian=quantity == "second_order"), natural=True)
    at = engine.evaluate(spec[:, 0], quantity)
    if np.isfinite(at.value).all() and not at.is_finite().all() and (guarded := engine.guarded()):
        at = guarded.evaluate(spec[:, 0], quantity)
    return jax.tree.map(lambda field: field * part.weight_scale, at)
