"""Wald intervals, and the Wald test."""

from statistics import NormalDist

import numpy as np

from mlejax.base import trees
from mlejax.fitting.record import Record
from mlejax.inference.covariance.delta import Linearised, propagate
from mlejax.inference.fitted import square_root
from mlejax.inference.hypotheses.pvalues import Outcomes
from mlejax.objective.quantities import Quantity

_PATH = np.array([-1, -0.99, -0.67, -0.33, 0.33, 0.67, 0.99, 1])
_ELEMENTS_AT_ONCE = 2**22


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")


def wald_interval(
    estimate: np.ndarray, stderr: np.ndarray, lo: np.ndarray, hi: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric in the logarithm of the distance to a limit, or in the logit between two, so it never crosses one."""
    half_width = _quantile(level) * stderr
    return _shifted(estimate, -half_width, lo, hi), _shifted(estimate, half_width, lo, hi)


def derived_interval(
    quantity: Quantity, linearised: Linearised, stderr: np.ndarray, record: Record, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """The function's values at the two points where its Wald statistic would reach the level if it were linear.

    So a monotone function of a linear combination has that function of the combination's limits. Where it is not
    monotone between the two, the limits are symmetric.
    """
    (values, slopes, _), estimates, z = linearised, record.estimates, _quantile(level)
    lower, upper = values - z * stderr, values + z * stderr
    if estimates.cov is None:
        return lower, upper
    (lo, hi), cov = record.limits.swapaxes(0, 1), np.nan_to_num(estimates.cov, posinf=0.0, neginf=0.0)
    elsewhere = estimates.values + np.sqrt(cov.diagonal(0, 1, 2)) * np.sin(1 + np.arange(len(lo.T)))
    is_linear = np.isclose(quantity.linearised(elsewhere)[1], slopes, 1e-12, 0).all(2)
    is_bounded = ((slopes != 0) & (np.isfinite(lo) | np.isfinite(hi))[:, None]).any(2)
    dataset, result = np.nonzero((stderr > 0) & (is_bounded | ~is_linear))
    for span in trees.spans(len(dataset), max(1, _ELEMENTS_AT_ONCE // (len(_PATH) * cov[0].size))):
        d, r = dataset[span], result[span]
        shifts = z * _PATH[:, None, None] * np.matvec(cov[d], slopes[d, r]) / stderr[d, r, None]
        points = _shifted(estimates.values[d], shifts, lo[d], hi[d])
        path = quantity.elements(points.reshape(-1, points.shape[2]), np.tile(r, len(_PATH))).reshape(len(_PATH), -1)
        # A function that saturates, as a probability does, is level to rounding.
        rises = (np.diff(path, axis=0) >= 0).all(0)
        lower[d[rises], r[rises]], upper[d[rises], r[rises]] = path[0, rises], path[-1, rises]
    return lower, upper


def _quantile(level: float) -> float:
    check_level(level)
    return NormalDist().inv_cdf((1 + level) / 2)


@np.errstate(all="ignore")
def _shifted(estimate: np.ndarray, shift: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
    above, below = estimate - lo, hi - estimate
    between = lo + (hi - lo) / (1 + below / above * np.exp(-shift / above - shift / below))
    cases = [shift == 0, np.isfinite(lo) & np.isfinite(hi), np.isfinite(lo), np.isfinite(hi)]
    limits = [estimate, between, lo + above * np.exp(shift / above), hi - below * np.exp(-shift / below)]
    return np.select(cases, limits, estimate + shift)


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
