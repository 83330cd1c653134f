"""The score test."""

import numpy as np

from mlejax.base import trees
from mlejax.fitting.record import Record
from mlejax.inference.covariance.choice import invert_where_live
from mlejax.inference.covariance.expected import expected_information
from mlejax.inference.covariance.sandwich import score_variances
from mlejax.inference.fitted import Fitted, Subset
from mlejax.inference.hypotheses.nesting import Null, by_names, can_embed, embed, holds_by_names
from mlejax.inference.hypotheses.pvalues import NOT_REACHED, UNCONFIRMED, Pvalues, require_regular, require_same_points
from mlejax.status import Verdict


def by_score(record: Record, restricted: Fitted, full: Fitted) -> Pvalues:
    """`full` stands at its starts. The information is of the restricted fit's kind, and is taken at the null."""
    require_regular(record, "the score test")
    estimates, count = record.estimates, len(full)
    require_same_points(record.recipe.points, full.problem.kind.quadrature[1])
    embedding = by_names(record, full.layout.schema, full.problem.starts.limits, full.estimates.fixed)
    inside = embedding.null == Null.INTERIOR
    embedding.null[inside & ~holds_by_names(record, full, estimates.reached & inside)] = Null.UNCONFIRMED
    if can_embed(restricted) and can_embed(full):
        unknown = estimates.reached & ((embedding.null == Null.UNCONFIRMED) | np.isnan(embedding.values).any(1))
        trees.put(embedding, unknown, trees.take(embed(restricted, full, unknown), unknown))
    statistic, null = np.full(count, np.nan), embedding.null
    usable = estimates.reached & (null == Null.INTERIOR) & np.isfinite(embedding.values).all(1)
    for where, subset in full.subsets(usable):
        statistic[where] = _score_statistic(
            subset, embedding.values[where], embedding.irregular[where], record.recipe.cov
        )
    # What is redundant in the restricted model is left out of the statistic too.
    redundant = (estimates.verdicts == Verdict.UNIDENTIFIED).any(1) & (record.recipe.constraints is None)
    df = full.layout.size - np.where(redundant, restricted.layout.size, estimates.nparams)
    result = Pvalues.by_chi_square(statistic, df)
    result.refuse(~estimates.reached, NOT_REACHED)
    result.refuse(result.df <= 0, "The full model has no more parameters than the restricted one.")
    result.refuse(
        np.isin(null, [Null.ONE_BOUND, Null.IRREGULAR]), "The null is on a bound or is not identified. Use ml.lr_test."
    )
    result.refuse(~usable, UNCONFIRMED)
    result.refuse(
        np.isnan(statistic),
        'The information at the null is not positive definite. Use with_cov("expected") or with_cov("opg") on the '
        "restricted fit, or ml.lr_test.",
    )
    return result


def _score_statistic(subset: Subset, values: np.ndarray, irregular: np.ndarray, kind: str | None) -> np.ndarray:
    """On the natural scale, since away from a maximum the observed information depends on the coordinates."""
    subset = subset.with_estimates(point=np.nan_to_num(subset.layout.just_inside(values, subset.spec)))
    live = ~subset.layout.coordinates_behind(irregular)
    directions = subset.jacobian() * live[:, None, :] * ~irregular[:, :, None]
    at = subset.likelihood(natural=True).evaluate(subset.values)
    if kind == "expected":
        information = expected_information(subset, subset.values, directions)
    elif kind == "opg":
        information = score_variances(subset, directions, kind)[0]
    else:
        information = at.information.along(directions)
    gradient = directions.mT @ np.where(directions.any(2), at.score, 0.0)[:, :, None]
    return (gradient.mT @ invert_where_live(information, live)[0] @ gradient)[:, 0, 0]
