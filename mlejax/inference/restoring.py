"""Bring a saved record together with its model and data again."""

from typing import Any

import numpy as np

from mlejax.base.robust import Cluster, Hac, name_of
from mlejax.data.digests import row_signatures
from mlejax.fitting.preparation import read_problem
from mlejax.fitting.problem import Definition, Problem
from mlejax.fitting.record import Record, invalid_estimates
from mlejax.fitting.solving import fit_problem
from mlejax.inference.covariance.choice import ready_for, with_covariance
from mlejax.inference.fitted import Fitted
from mlejax.status import AT_A_LIMIT, Ending


def _options_of(record: Record, many: bool, given: dict[str, Any]) -> dict[str, Any]:
    """The options that the record can tell, under those that the user gives."""
    given = {name: value for name, value in given.items() if name != "cov" or value != "auto"}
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


def restore(record: Record, many: bool, definition: Definition, data: Any, arguments: dict[str, Any]) -> Fitted:
    """The fit is repeated from the saved estimates, which shows that these are the model and data that gave them."""
    problem, options = read_problem(definition, data, _options_of(record, many, arguments), many, record.codings)
    problem = ready_for(problem, options.cov)
    (layout, starts, spec, *_), saved = problem.starts, record.estimates
    if layout.schema.names != record.schema.names:
        raise ValueError(f"This model's parameters are not the result's: {layout.schema.names[:8]}.")
    if (layout.fixed != saved.fixed[0]).any():
        raise ValueError("This model and its fixed= do not hold the parameters that the result held.")
    _require_its_rows(record, problem)
    astray = layout.coordinates_behind(np.isin(saved.verdicts, AT_A_LIMIT))
    point = layout.unconstrain(saved.values, spec)
    resumed = problem.starts._replace(point=np.where(astray | ~np.isfinite(point), starts, point))
    repeated = fit_problem(problem._replace(starts=resumed), options, many=len(point) > 1)
    found, reach = repeated.estimates, np.where(saved.unknown | (saved.cov is None), np.inf, saved.stderr() / 100)
    differs = ~(np.abs(found.loglik - saved.loglik) < 1e-5 + 1e-9 * np.abs(saved.loglik))
    differs |= (np.abs(found.values - saved.values) > reach + 1e-12 * np.abs(saved.values)).any(1)
    if (wrong := saved.reached & differs).any():
        i = int(np.argmax(wrong))
        raise ValueError(
            "This model, data and options are not those of the result: they give other estimates, with a "
            f"log-likelihood of {found.loglik[i]:.6f} where it has {saved.loglik[i]:.6f}."
        )
    found.ending[~saved.reached], found.unknown[~saved.reached] = Ending.STALLED, saved.unknown[~saved.reached]
    fitted = Fitted.of(problem, options, repeated)
    if isinstance(options.cov, Cluster | Hac):
        errors = with_covariance(repeated, fitted, options.cov)[0].estimates.stderr()
        if (np.abs(errors - saved.stderr()) > reach).any():
            raise ValueError("This cov= is not that of the result: it gives other standard errors.")
    return fitted


def unfitted(record: Record, many: bool, other: Fitted, definition: Definition, data: Any, arguments: Any) -> Fitted:
    """A model standing at its starts, on the rows of the `other` model's fit unless there are `data`."""
    if data is None:
        own, collection = other.problem.definition, other.problem.collection
        same = type(own.kind.arrangement) is type(definition.kind.arrangement)
        same &= definition.prepare in (None, own.prepare) and (
            not definition.columns or definition.columns is own.columns
        )
        if collection is None or not same:
            raise ValueError("The two models read their data differently, so give data= too.")
        data = collection.chosen(other.members)
    problem, options = read_problem(definition, data, {"missing": record.recipe.missing, **arguments}, many)
    _require_its_rows(record, problem)
    return Fitted.of(problem, options, record._replace(estimates=invalid_estimates(problem.starts, with_cov=False)))


def _require_its_rows(record: Record, problem: Problem) -> None:
    if len(problem.starts.point) != len(record.nobs):
        raise ValueError(f"The result has {len(record.nobs):,} datasets, and these data {len(problem.starts.point):,}.")
    if problem.sampled != record.recipe.sampling_weights:
        raise ValueError("These data and the result's differ in having sampling_weights=.")
    for part in problem.parts:
        same = np.nan_to_num(part.nobs) == np.nan_to_num(record.nobs[part.members])
        same &= problem.sampled | (row_signatures(part.datasets) == record.rows[part.members])
        if not (same & ~np.isin(part.members, list(problem.faults)) | ~record.estimates.reached[part.members]).all():
            raise ValueError("These data do not have the result's rows: their number, weights or gaps differ.")
