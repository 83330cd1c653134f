"""The Wald test."""

import numpy as np

from mlejax.fitting.record import Record
from mlejax.inference.covariance.delta import Linearised, propagate
from mlejax.inference.fitted import square_root
from mlejax.inference.hypotheses.pvalues import Pvalues

_UNEXPLAINED, _ON_LIMIT = 1e-5, 1e-8
"""Shares that count as 0: of a restriction outside the covariance's range, and of the way from the null to a limit."""


def wald_test(record: Record, hypothesis: Linearised, more: np.ndarray | None) -> Pvalues:
    """Of g(params) = 0. Restrictions that repeat each other count once. Random parameters add `more` covariance."""
    if record.recipe.penalty:
        raise ValueError("A penalty biases the estimates, so the Wald test has no known distribution.")
    (values, slopes, unknown), estimates = hypothesis, record.estimates
    cov = propagate(slopes, estimates.cov) + (0.0 if more is None else more)
    errors = np.sqrt(cov.diagonal(0, 1, 2))
    units = np.where(errors > 0, errors, 1.0)
    whitener = np.linalg.pinv(square_root(cov) / units[:, :, None])
    standardised = np.nan_to_num(values / units)[:, :, None]
    scores, df = whitener @ standardised, np.linalg.matrix_rank(whitener)
    result = Pvalues.by_chi_square((scores**2).sum((1, 2)), df)
    result.refuse(unknown.any(1), "The hypothesis involves a parameter that has no standard error.")
    unexplained = np.abs(standardised - np.linalg.pinv(whitener) @ scores).max((1, 2))
    result.refuse(
        (df == 0) | (unexplained > _UNEXPLAINED * (1 + np.abs(standardised).max((1, 2)))),
        "The covariance of the restrictions is singular: they are constant, or contradict each other, or there are "
        "too few clusters.",
    )
    touched = slopes.any(1)
    pull = slopes.mT @ (whitener.mT @ scores / units[:, :, None])
    nearest = estimates.values - np.where(touched, (np.nan_to_num(estimates.cov) @ pull)[:, :, 0], 0.0)
    limits = record.limits.swapaxes(0, 1)
    on_limit = (
        (np.abs(nearest - limits) <= _ON_LIMIT * np.abs(estimates.values - limits)) & np.isfinite(limits) & touched
    )
    result.refuse(on_limit.any((0, 2)), "The null is on a bound, where the Wald test does not hold. Use ml.lr_test.")
    return result
