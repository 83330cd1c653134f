"""Split the information into directions, and tell a flat direction from one that is only badly conditioned."""

from typing import Any, NamedTuple

import numpy as np

from mlejax.base import trees
from mlejax.solvers.common import EPS, Evaluation
from mlejax.solvers.information import Dense
from mlejax.verdicts.findings import Runs, evaluate_around

_WEAK = 1e-9
"""An eigenvalue of the scaled information below this has lost half its digits, and is measured again."""
_FLAT = 1e-23
"""Measured again, the information is good to 1e-30 of its size. One below this is that of a flat direction."""
_TEST_STEPS = np.array([1.0, 1e-2, 1e-4, 1e-6, 1e-8])
"""In standard errors. The short ones are for a likelihood that is far from quadratic, and the long for a noisy one."""
_DEAD = 1e-150
"""The root of a curvature that is about to underflow."""
_SET_APART, _ROUGHLY_RIGHT = 1e4, 0.25
"""An eigenvalue that no weak direction has. And the share by which one that is not noise predicts the score."""


class Curvature(NamedTuple):
    """The information is diagonal in `basis`, whose columns are directions. `slope` is the score along each.

    `scale` is the root of the information's diagonal. Dividing by it makes all that follows free of units.
    """

    scale: np.ndarray
    basis: np.ndarray
    curvature: np.ndarray
    slope: np.ndarray
    flat: np.ndarray
    refined: np.ndarray

    @property
    def variances(self) -> np.ndarray:
        return np.where(self.flat, 0.0, 1 / np.abs(self.curvature))

    @property
    def gain_left(self) -> np.ndarray:
        return (self.slope**2 * self.variances).sum(1) / 2

    @property
    def root(self) -> np.ndarray:
        """R with R R' equal to the covariance."""
        return self.basis * np.sqrt(self.variances)[:, None, :]

    @property
    def convex(self) -> np.ndarray:
        return ~self.flat & (self.curvature < 0)


def analyse(runs: Runs, points: np.ndarray, at: Evaluation, free: Any = True) -> Curvature:
    """A coordinate that is not `free` has a direction of zeros."""
    free, size = np.broadcast_to(free, points.shape), points.shape[1]
    scale = np.sqrt(np.abs(at.information.diagonal()))
    dead = ~(scale > _DEAD) & free
    scale = np.where(dead | ~free, 1.0, scale)
    # No eigenvalue of a definite matrix with a unit diagonal is this large, so no direction mixes the two kinds.
    eigenvalues, vectors = at.information.spectrum(scale, free, outside=2 * size)
    is_free = (vectors**2 * free[:, :, None]).sum(1, keepdims=True) > 0.5
    basis = vectors / scale[:, :, None] * (free[:, :, None] & is_free)
    at = at._replace(score=np.where(free, at.score, 0.0))
    weak = np.abs(eigenvalues) < _WEAK
    doubtful = weak.sum(1) > dead.sum(1)
    result = Curvature(scale, basis, eigenvalues, _along(basis, at.score), weak, doubtful)
    if doubtful.any():
        trees.put(result, doubtful, _refine(runs[doubtful], points[doubtful], trees.take(result, doubtful)))
    return result


def _refine(runs: Runs, points: np.ndarray, rough: Curvature) -> Curvature:
    """Differentiate along the weak directions themselves.

    What cancels then does so before it is squared, so the information is good to 1e-30 of its size, not 1e-16.
    """
    weak, identity = rough.flat, np.eye(points.shape[1])
    basis = rough.basis / np.sqrt(np.maximum(np.abs(rough.curvature), EPS))[:, None, :]
    at = runs.rotated(points, basis).evaluate(np.zeros_like(points))
    information = Dense(at.information.full() + at.information.full().mT).finite().full() / 2
    information += identity * ~basis.any(1, keepdims=True)

    # Take out of each weak direction what it has of the strong ones, then diagonalise the weak ones among themselves.
    coupling = information * np.sign(rough.curvature)[:, :, None]
    change = identity - np.where(~weak[:, :, None] & weak[:, None, :], coupling, 0.0)
    among_weak = np.where(weak[:, :, None] & weak[:, None, :], change.mT @ information @ change, _SET_APART * identity)
    eigenvalues, vectors = np.linalg.eigh(among_weak)
    change = change @ vectors
    basis, curvature = basis @ change, (change * (information @ change)).sum(1)
    slope, weak = _along(change, at.score), eigenvalues < _SET_APART / 2

    flat = weak & (np.abs(curvature) * EPS < _FLAT)
    refined = Curvature(rough.scale, basis, curvature, slope, flat, rough.refined)
    return refined._replace(flat=flat | ~bends_the_score(runs, points, refined, weak & ~flat, _ROUGHLY_RIGHT))


def bends_the_score(
    runs: Runs, points: np.ndarray, shape: Curvature, tested: np.ndarray, share: float, reach: float = 0.0
) -> np.ndarray:
    """Whether a step in each direction changes the score as its curvature predicts, to within `share`. Noise does not.

    Directions that are not `tested` pass. The step must be at least `reach` Newton steps long.
    """
    (run, column), bends = np.nonzero(tested), ~tested
    if not run.size:
        return bends
    runs, points, direction = runs[run], points[run], shape.basis[run, :, column]
    curvature, slope = shape.curvature[tested], shape.slope[tested]
    steps = _TEST_STEPS / np.sqrt(np.abs(curvature))[:, None]
    trials = points[:, None] + steps[:, :, None] * direction[:, None]
    scores = np.where(direction[:, None] != 0, evaluate_around(runs, trials).score * direction[:, None], 0.0)
    change = scores.sum(2) - slope[:, None]
    long_enough = np.abs(steps * curvature[:, None]) > reach * np.abs(slope)[:, None]
    bends[tested] = (long_enough & (np.abs(change / (steps * curvature[:, None]) + 1) < share)).any(1)
    return bends


def _along(basis: np.ndarray, score: np.ndarray) -> np.ndarray:
    return (score[:, None, :] @ basis)[:, 0]
