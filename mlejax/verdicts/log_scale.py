"""A scale on which one unit is a factor of e for every coordinate, so that a limit at infinity is a straight line."""

from typing import NamedTuple

import numpy as np

from mlejax.base.arrays import xp
from mlejax.parameters.layout import Layout
from mlejax.parameters.transforms import ON_BOUND

_BELOW_SIZE, _BELOW_ERROR, _SMALLEST = 100, 30, 1e-30
"""The scale turns linear so many times below a coordinate's size or its standard error, whichever is further from 0."""
_SMALL_MOVE = 1e-6
"""The round trip through asinh would lose the digits of a smaller one."""


class LogScale(NamedTuple):
    """A logarithm or a logit is its own position. That of a free coordinate x is asinh(x / linear).

    `linear` is the size below which x is taken as it is, and NaN for the others. `start` is the run's.
    """

    linear: np.ndarray
    start: np.ndarray

    @classmethod
    def at(cls, layout: Layout, points: np.ndarray, curvature: np.ndarray, starts: np.ndarray) -> "LogScale":
        # An estimate that is a small part of its standard error is near 0 by chance, and its size means nothing.
        errors = 1 / xp.sqrt(curvature)
        most = xp.where(starts != 0, xp.minimum(xp.abs(starts), 1.0), 1.0)
        linear = xp.fmax(xp.minimum(xp.abs(points), most) / _BELOW_SIZE, xp.minimum(errors / _BELOW_ERROR, 1.0)).clip(
            _SMALLEST
        )
        return cls(xp.where(layout.logarithmic, np.nan, linear), layout.off_bounds(starts, starts, 0.0))

    def position(self, points: np.ndarray) -> np.ndarray:
        """It is 0 on a bound, where it has no meaning."""
        on_bound = xp.abs(points) == ON_BOUND
        return xp.where(xp.isnan(self.linear), xp.where(on_bound, 0.0, points), xp.arcsinh(points / self.linear))

    def unit(self, points: np.ndarray) -> np.ndarray:
        """The move in each coordinate for a move of 1 in its position."""
        return xp.where(xp.isnan(self.linear), 1.0, xp.hypot(points, self.linear))

    def moved(self, points: np.ndarray, by: np.ndarray) -> np.ndarray:
        far = self.linear * xp.sinh(xp.arcsinh(points / self.linear) + by)
        return xp.where(xp.isnan(self.linear) | (xp.abs(by) < _SMALL_MOVE), points + by * self.unit(points), far)

    def derivatives(
        self, points: np.ndarray, slope: np.ndarray, curvature: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A slope and a curvature in the coordinates, as those in the positions."""
        unit = self.unit(points)
        return slope * unit, curvature * unit * unit - xp.where(xp.isnan(self.linear), 0.0, slope * points)
