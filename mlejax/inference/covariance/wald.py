"""Wald intervals, of the parameters and of functions of them."""

from statistics import NormalDist

import numpy as np

from mlejax.base import trees
from mlejax.base.limits import check_level
from mlejax.fitting.record import Record
from mlejax.inference.covariance.delta import Linearised
from mlejax.objective.quantities import Quantity
from mlejax.parameters.transforms import inverse_link, link, link_slope

_PATH = np.array([-1, -0.99, -0.67, -0.33, 0.33, 0.67, 0.99, 1])
"""Shares of the way to either limit, at which a function is tested for being monotone."""
_ELEMENTS_AT_ONCE = 2**22


def wald_interval(
    estimate: np.ndarray, stderr: np.ndarray, lo: np.ndarray, hi: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric in the logarithm of the distance to a limit, or in the logit between two, so it never crosses one."""
    half_width = critical_value(level) * stderr
    return _shifted(estimate, -half_width, lo, hi), _shifted(estimate, half_width, lo, hi)


def derived_interval(
    quantity: Quantity, linearised: Linearised, stderr: np.ndarray, record: Record, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """The function's values at the two points where its Wald statistic would reach the level if it were linear.

    So a monotone function of a linear combination has that function of the combination's limits. Where it is not
    monotone between the two, the limits are symmetric.
    """
    (values, slopes, _), estimates, z = linearised, record.estimates, critical_value(level)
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


def critical_value(level: float) -> float:
    """The normal quantile for a two-sided interval. A profile has fallen by half its square there."""
    check_level(level)
    return NormalDist().inv_cdf((1 + level) / 2)


@np.errstate(all="ignore")
def _shifted(estimate: np.ndarray, shift: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
    moved = inverse_link(link(estimate, lo, hi) + shift * link_slope(estimate, lo, hi), lo, hi)
    return np.where(shift == 0, estimate, moved)
