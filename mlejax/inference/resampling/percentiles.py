"""Bootstrap intervals. The replicates are on the second axis from the end, and NaN where they failed."""

__lazy_modules__ = ["scipy.special"]

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from mlejax.base.limits import check_level
from mlejax.inference.covariance.wald import critical_value


def percentile_interval(replicates: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    check_level(level)
    return _quantile(replicates, (1 - level) / 2), _quantile(replicates, (1 + level) / 2)


def bca_interval(
    replicates: np.ndarray, estimate: np.ndarray, influence: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """Efron (1987). The acceleration is a sixth of the skewness of each replicate's linear approximation."""
    estimate, count = estimate[..., None, :], (~np.isnan(replicates)).sum(-2)
    bias = ndtri(((replicates < estimate).sum(-2) + (replicates == estimate).sum(-2) / 2) / count)
    centred = influence - mean(influence)[..., None, :]
    acceleration = np.nan_to_num(mean(centred**3) / mean(centred**2) ** 1.5 / 6)

    def limit(z: float) -> np.ndarray:
        shrinking = 1 - acceleration * (bias + z)
        return _quantile(replicates, np.where(shrinking > 0, ndtr(bias + (bias + z) / shrinking), np.nan))

    return limit(-critical_value(level)), limit(critical_value(level))


def mean(replicates: np.ndarray) -> np.ndarray:
    known = ~np.isnan(replicates)
    return np.where(known, replicates, 0.0).sum(-2) / known.sum(-2)


def spread(replicates: np.ndarray) -> np.ndarray:
    """The standard deviation, which is infinite if any replicate is."""
    count = (~np.isnan(replicates)).sum(-2)
    deviation = np.sqrt(mean((replicates - mean(replicates)[..., None, :]) ** 2) * count / (count - 1))
    return np.where(np.isinf(replicates).any(-2), np.inf, deviation)


def _quantile(replicates: np.ndarray, share: Any) -> np.ndarray:
    ordered, count = np.sort(replicates, axis=-2), (~np.isnan(replicates)).sum(-2)
    place = np.nan_to_num(share) * np.maximum(count - 1, 0)
    below, above = (
        np.take_along_axis(ordered, f(place).astype(int)[..., None, :], -2)[..., 0, :] for f in (np.floor, np.ceil)
    )
    between = np.where(np.isinf(below) | (below == above), below, below + place % 1 * (above - below))
    return np.where(np.isnan(share), np.nan, between)
