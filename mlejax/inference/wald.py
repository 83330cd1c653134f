"""Wald intervals."""

from statistics import NormalDist

import numpy as np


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
