"""Split the information into directions, and tell a flat direction from one that is only badly conditioned."""

from typing import NamedTuple

import numpy as np

from mlejax import trees
from mlejax.solvers.base import EPS, Evaluation
from mlejax.verdicts.findings import Runs, evaluate_around

_WEAK = 1e-9
"""An eigenvalue of the scaled information below this has lost half its digits, and is measured again."""
_FLAT = 1e-23
_TEST_STEPS = np.array([1e-2, 1e-4, 1e-6, 1e-8])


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
        return np.asarray((self.slope**2 * self.variances).sum(1) / 2)

    @property
    def newton_step(self) -> np.ndarray:
        return np.asarray((self.basis @ (self.slope * self.variances)[:, :, None])[:, :, 0])

    def natural_covariance(self, jacobian: np.ndarray) -> np.ndarray:
        """Carrying the directions over first keeps one huge variance from swamping the rest."""
        root = jacobian @ self.basis * np.sqrt(self.variances)[:, None, :]
        return root @ root.mT

    @property
    def convex(self) -> np.ndarray:
        return ~self.flat & (self.curvature < 0)


def analyse(runs: Runs, points: np.ndarray, at: Evaluation) -> Curvature:
    scale = np.sqrt(np.abs(at.information.diagonal(0, 1, 2)))
    dead = ~(scale > 1e-150)
    scale = np.where(dead, 1.0, scale)
    scaled = np.nan_to_num(at.information / scale[:, :, None] / scale[:, None, :], posinf=0.0, neginf=0.0)
    eigenvalues, vectors = np.linalg.eigh(scaled)
    basis = vectors / scale[:, :, None]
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
    information = np.nan_to_num(at.information + at.information.mT, posinf=0.0, neginf=0.0) / 2

    # Take out of each weak direction what it has of the strong ones, then diagonalise the weak ones among themselves.
    coupling = information * np.sign(rough.curvature)[:, :, None]
    change = identity - np.where(~weak[:, :, None] & weak[:, None, :], coupling, 0.0)
    among_weak = np.where(weak[:, :, None] & weak[:, None, :], change.mT @ information @ change, 1e4 * identity)
    eigenvalues, vectors = np.linalg.eigh(among_weak)
    change = change @ vectors
    basis, curvature = basis @ change, (change * (information @ change)).sum(1)
    slope, weak = _along(change, at.score), eigenvalues < 5e3

    flat = weak & (np.abs(curvature) * EPS < _FLAT)
    run, direction = np.nonzero(weak & ~flat)
    if run.size:
        tested = (array[run, ..., direction] for array in (basis, curvature, slope))
        flat[run, direction] = ~_bends_the_score(runs[run], points[run], *tested)
    return Curvature(rough.scale, basis, curvature, slope, flat, rough.refined)


def _bends_the_score(
    runs: Runs, points: np.ndarray, direction: np.ndarray, curvature: np.ndarray, slope: np.ndarray
) -> np.ndarray:
    """Whether a step in each direction changes the score as its curvature predicts. Rounding error does not."""
    steps = _TEST_STEPS / np.sqrt(np.abs(curvature))[:, None]
    trials = points[:, None] + steps[:, :, None] * direction[:, None]
    change = (evaluate_around(runs, trials).score * direction[:, None]).sum(2) - slope[:, None]
    return np.asarray((np.abs(change / (steps * curvature[:, None]) + 1) < 0.25).any(1))


def _along(basis: np.ndarray, score: np.ndarray) -> np.ndarray:
    return np.asarray((score[:, None, :] @ basis)[:, 0])
