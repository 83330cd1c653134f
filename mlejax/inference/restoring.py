"""Bring a saved record together with its model and data again."""

from typing import Any

import numpy as np

from mlejax.base.options import Options
from mlejax.base.robust import name_of
from mlejax.data.digests import row_signatures
from mlejax.fitting.problem import Problem
from mlejax.fitting.record import Record, invalid_estimates
from mlejax.fitting.solving import Solution, fit_problem
from mlejax.inference.fitted import Fitted
from mlejax.status import AT_A_LIMIT, Ending


def options_of(record: Record, many: bool, given: dict[str, Any]) -> dict[str, Any]:
    """The options that the record can tell, under those that the user gives."""
    if record.recipe.cov in ("cluster", "hac") and "cov" not in given:
        raise ValueError(f"This result has a {record.recipe.cov} covariance. Give its cov= again too.")
    if name_of(given.get("cov", record.recipe.cov)) != record.recipe.cov:
        raise ValueError(f"This result has cov={record.recipe.cov!r}. For another, call with_cov after attach.")
    for name in ("penalty", "constraints"):
        if bool(getattr(record.recipe, name)) != bool(given.get(name)):
            raise ValueError(f"Give {name}= as it was given for this result.")
    estimates = record.estimates
    values = estimates.values.T if many else estimates.values[0]
    fixed = {record.schema.names[i]: values[i] for i in np.flatnonzero(estimates.fixed[0]).tolist()}
    return {"fixed": fixed or None, "missing": record.recipe.missing, "cov": record.recipe.cov} | given


def restore(record: Record, problem: Problem, options: Options) -> Fitted:
    """The fit is repeated from the saved estimates, which shows that these are the model and data that gave them."""
    (layout, starts, spec, *_), saved = problem.starts, record.estimates
    if layout.schema.names != record.schema.names:
        raise ValueError(f"This model's parameters are not the result's: {layout.schema.names[:8]}.")
    require_same_rows(record, problem)
    astray = layout.coordinates_behind(np.isin(saved.verdicts, AT_A_LIMIT))
    point = layout.unconstrain(saved.values, spec)
    resumed = problem.starts._replace(point=np.where(astray | ~np.isfinite(point), starts, point))
    solution = fit_problem(problem._replace(starts=resumed), options, many=len(point) > 1)
    found, reach = (
        solution.record.estimates,
        np.where(saved.unknown | (saved.cov is None), np.inf, saved.stderr() / 100),
    )
    differs = ~(np.abs(found.loglik - saved.loglik) < 1e-5 + 1e-9 * np.abs(saved.loglik))
    if (
        wrong := saved.reached
        & (differs | (np.abs(found.values - saved.values) > reach + 1e-12 * np.abs(saved.values)).any(1))
    ).any():
        i = int(np.argmax(wrong))
        raise ValueError(
            "This model, data and options are not those of the result: they give other estimates, with a "
            f"log-likelihood of {found.loglik[i]:.6f} where it has {saved.loglik[i]:.6f}."
        )
    found.ending[~saved.reached], found.unknown[~saved.reached] = Ending.STALLED, saved.unknown[~saved.reached]
    return Fitted.of(problem, options, solution)


def unfitted(record: Record, problem: Problem, options: Options) -> Fitted:
    """A problem on the record's rows, standing at its starts."""
    require_same_rows(record, problem)
    layout, starts = problem.starts[:2]
    estimates = invalid_estimates(len(starts), layout, with_cov=False)
    return Fitted.of(
        problem, options, Solution(record._replace(estimates=estimates), np.array(starts), estimates.loglik)
    )


def require_same_rows(record: Record, problem: Problem) -> None:
    if len(problem.starts.point) != len(record.nobs):
        raise ValueError(f"The result has {len(record.nobs):,} datasets, and these data {len(problem.starts.point):,}.")
    if problem.sampled != record.recipe.sampling_weights:
        raise ValueError("These data and the result's differ in having sampling_weights=.")
    for part in problem.parts:
        same = np.nan_to_num(part.nobs) == np.nan_to_num(record.nobs[part.members])
        same &= problem.sampled | (row_signatures(part.datasets) == record.rows[part.members])
        if not (same & ~np.isin(part.members, list(problem.faults)) | ~record.estimates.reached[part.members]).all():
            raise ValueError("These data do not have the result's rows: their number, weights or gaps differ.")
