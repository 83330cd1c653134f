"""The likelihood-ratio test."""

from dataclasses import replace
from typing import Any

import numpy as np

from mlejax.engine.attempts import SAME_LEVEL
from mlejax.fitting.record import Record
from mlejax.fitting.solving import fit_problem
from mlejax.inference.fitted import Fitted, Subset
from mlejax.inference.hypotheses.nesting import Null, by_names, can_embed, embed, holds_by_names, only_grows
from mlejax.inference.hypotheses.pvalues import BY_BOOTSTRAP, UNCONFIRMED, Pvalues, differences, require_regular, tail
from mlejax.inference.replicates import replicates
from mlejax.inference.resampling.bootstrap import check_count, refit_options
from mlejax.inference.simulation import sampler_of, simulated_columns, with_draws
from mlejax.status import Verdict

type Both[Each] = tuple[Each, Each]
"""For the restricted model, and for the full one."""

_MIXTURE = "The null is on a bound, so the distribution is an equal mixture of chi-squares with df and df - 1."
_IRREGULAR = (
    "Under the null, parameters of the full model are on bounds or are not identified, so the chi-square "
    f"distribution does not hold. {BY_BOOTSTRAP}"
)
_NEGATIVE = "The restricted model fits better. The models are not nested, or the full fit is at a local maximum."
_FLAT = (
    "The fits differ in which parameters are not identified, so the degrees of freedom need their models. Give "
    "those with .attach(model, data)."
)
_ASSUMED = "This assumes that the models are nested and that the null is not on a bound, which could not be checked."


def likelihood_ratio(
    records: Both[Record], fitted: Both[Fitted | None], differ: np.ndarray, bootstrap: Any, seed: int, nested: bool
) -> Pvalues:
    """`differ` marks the datasets on which the two fits have different responses."""
    (restricted, full), (null, alternative) = records, fitted
    for record in records:
        require_regular(record, "the likelihood-ratio test", inequalities_too=bootstrap is None)
    reasons = differences(restricted, full, differ)
    gain = full.estimates.loglik - restricted.estimates.loglik
    df = (alternative or full).estimates.nparams - (null or restricted).estimates.nparams
    result = Pvalues.by_chi_square(np.where(gain > SAME_LEVEL / 100, 2 * gain, 0.0), df)
    if "inequalities" not in (full.recipe.constraints, restricted.recipe.constraints):
        reasons.append((df <= 0, "The full model has no more parameters than the restricted one, which comes first."))
    # A supremum at a bound or at infinity is extrapolated, and so is less exact.
    level = np.where(full.estimates.unknown.any(1), 1e-3, SAME_LEVEL) + 1e-12 * np.abs(full.estimates.loglik)
    for where, reason in [*reasons, (gain < -level, _NEGATIVE)]:
        result.refuse(where, reason)
    if bootstrap is not None:
        assert null is not None and alternative is not None
        _by_bootstrap(result, null, alternative, bootstrap, seed)
        return result

    kind, doubt = _kind_of_null(records, fitted, df, result)
    one_sided = (kind == Null.ONE_BOUND) & ~result.refused
    result.pvalue[one_sided] = (result.pvalue + tail(result.statistic, df - 1))[one_sided] / 2
    result.message[one_sided] = _MIXTURE
    result.refuse(kind == Null.IRREGULAR, _IRREGULAR)
    if null is None or alternative is None:
        # A file of format 1 counts what is redundant too.
        result.refuse(_differ_in_flats(restricted, full), _FLAT)
    result.refuse(kind == Null.UNCONFIRMED, f"{UNCONFIRMED} The null may be on a bound. {BY_BOOTSTRAP}")
    if doubt == UNCONFIRMED and not nested:
        result.refuse(result.doubted, f"{UNCONFIRMED} If they are, give nested=True.")
    result.doubted[result.refused | nested] = False
    result.message[result.doubted] += f" {doubt}"
    return result


def _kind_of_null(
    records: Both[Record], fitted: Both[Fitted | None], df: np.ndarray, result: Pvalues
) -> tuple[np.ndarray, str]:
    """The kinds, and the reason for any doubt. It marks those datasets as `doubted` in the result."""
    (restricted, full), (null, alternative), wanted = records, fitted, ~result.refused
    named = by_names(restricted, full.schema, full.limits, full.estimates.fixed).null
    fewer, more = ({leaf for leaf in each.schema.whole.leaves if leaf.kind == "random"} for each in records)
    if fewer != more:
        # The null is that the variance of the added ones is 0, if that is all that was added.
        grows = fewer < more and not restricted.recipe.effect and set(restricted.schema.names) <= set(full.schema.names)
        return np.where(grows & (df == 1) & (named == Null.UNCONFIRMED), Null.ONE_BOUND, Null.IRREGULAR), ""
    if restricted.recipe.effect != full.recipe.effect:
        # The null is that the variances of the added effects are 0.
        return np.where((df == 1) & (full.recipe.effect > restricted.recipe.effect), Null.ONE_BOUND, Null.IRREGULAR), ""
    if null is not None and alternative is not None and can_embed(null) and can_embed(alternative):
        kind = embed(null, alternative, wanted).null
        result.doubted[:] = kind == Null.UNCONFIRMED
        return np.where(result.doubted, named, kind), UNCONFIRMED
    if alternative is None:
        result.doubted[:] = not only_grows(restricted.schema, full.schema)
    else:
        inside = named == Null.INTERIOR
        result.doubted[:] = inside & ~holds_by_names(restricted, alternative, wanted & inside)
    return named, _ASSUMED


def _differ_in_flats(*records: Record) -> np.ndarray:
    flats = [record.estimates.verdicts == Verdict.UNIDENTIFIED for record in records]
    differ = np.zeros(len(flats[0]), bool)
    for i in np.flatnonzero(flats[0].any(1) | flats[1].any(1)):
        a, b = ({r.schema.names[k] for k in np.flatnonzero(flat[i])} for r, flat in zip(records, flats, strict=True))
        differ[i] = a != b
    return differ


def _by_bootstrap(result: Pvalues, restricted: Fitted, full: Fitted, count: int, seed: int) -> None:
    """Both models are refitted to responses drawn from the restricted one."""
    check_count(count, seed)
    beyond, usable = np.zeros(len(full), int), np.zeros(len(full), int)
    for outer, nulls in restricted.subsets(~result.refused):
        sampler = sampler_of(nulls, "A bootstrap test")
        for inner, subset in full[outer].subsets():
            read = {subset.part.datasets.sources[i].column.name for i in subset.part.traced.reads}
            for owner, number in replicates(subset, range(count)):
                null, each, where = nulls[inner[owner]], subset[owner], outer[inner[owner]]
                columns = simulated_columns(sampler, null, null.values, number, seed)
                if unread := columns.keys() - read:
                    raise ValueError(f"The restricted model draws {unread.pop()!r}, which the full one does not read.")
                low = _refitted(null, columns, null.resumed(), None)
                high = _refitted(each, columns, each.resumed(), subset.options.restarts)
                statistic = 2 * np.maximum(high - low, 0.0)
                np.add.at(usable, where, ~np.isnan(statistic))
                np.add.at(beyond, where, statistic >= result.statistic[where] - 2 * SAME_LEVEL)
    for i in np.flatnonzero(~result.refused):
        result.pvalue[i] = (1 + beyond[i]) / (1 + usable[i])
        result.message[i] = f"Parametric bootstrap: {count:,} replicates, of which {count - usable[i]:,} failed."
    result.doubted[:] = ~result.refused & (usable < count)
    result.refuse(usable < count / 2, "Most of the bootstrap's refits failed.")


def _refitted(subset: Subset, columns: dict[str, np.ndarray], starts: np.ndarray, restarts: int | None) -> np.ndarray:
    problem = subset.problem_on(*with_draws(subset, columns), starts, redrawn=True)
    estimates = fit_problem(problem, replace(refit_options(subset), restarts=restarts), many=True).estimates
    return np.where(estimates.reached, estimates.loglik, np.nan)
