"""Wald intervals, and the Wald test."""

from statistics import NormalDist

import numpy as np

from mlejax.inference.delta import Linearised, propagate
from mlejax.inference.fitted import square_root
from mlejax.inference.hypotheses import Outcomes
from mlejax.record import Record


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")


def wald_interval(
    estimate: np.ndarray, stderr: np.ndarray, lo: np.ndarray, hi: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric in the logarithm of the distance to a limit, or in the logit between two, so it never crosses one."""
    check_level(level)
    half_width = NormalDist().inv_cdf((1 + level) / 2) * stderr
    above, below = estimate - lo, hi - estimate

    def limit(shift: np.ndarray) -> np.ndarray:
        between = lo + (hi - lo) / (1 + below / above * np.exp(-shift / above - shift / below))
        cases = [stderr == 0, np.isfinite(lo) & np.isfinite(hi), np.isfinite(lo), np.isfinite(hi)]
        limits = [estimate, between, lo + above * np.exp(shift / above), hi - below * np.exp(-shift / below)]
        return np.select(cases, limits, estimate + shift)

    with np.errstate(all="ignore"):
        return limit(-half_width), limit(half_width)


def wald_test(record: Record, hypothesis: Linearised) -> Outcomes:
    """Of g(params) = 0. Restrictions that repeat each other count once."""
    if record.recipe.penalty:
        raise ValueError("A penalty biases the estimates, so the Wald test has no known distribution.")
    (values, slopes, unknown), estimates = hypothesis, record.estimates
    cov = propagate(slopes, estimates.cov)
    errors = np.sqrt(cov.diagonal(0, 1, 2))
    units = np.where(errors > 0, errors, 1.0)
    whitener = np.linalg.pinv(square_root(cov) / units[:, :, None])
    standardised = np.nan_to_num(values / units)[:, :, None]
    scores, df = whitener @ standardised, np.linalg.matrix_rank(whitener)
    result = Outcomes.by_chi_square((scores**2).sum((1, 2)), df)
    result.refuse(unknown.any(1), "The hypothesis involves a parameter that has no standard error.")
    unexplained = np.abs(standardised - np.linalg.pinv(whitener) @ scores).max((1, 2))
    result.refuse(
        (df == 0) | (unexplained > 1e-5 * (1 + np.abs(standardised).max((1, 2)))),
        "The covariance of the restrictions is singular: they are constant, or contradict each other, or there are "
        "too few clusters.",
    )
    touched = slopes.any(1)
    pull = slopes.mT @ (whitener.mT @ scores / units[:, :, None])
    nearest = estimates.values - np.where(touched, (np.nan_to_num(estimates.cov) @ pull)[:, :, 0], 0.0)
    limits = record.limits.swapaxes(0, 1)
    on_limit = (np.abs(nearest - limits) <= 1e-8 * np.abs(estimates.values - limits)) & np.isfinite(limits) & touched
    result.refuse(on_limit.any((0, 2)), "The null is on a bound, where the Wald test does not hold. Use ml.lr_test.")
    return result
