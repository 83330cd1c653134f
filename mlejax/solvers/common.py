"""What all solvers share: their settings, the test of convergence, and the loop."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from mlejax.base.arrays import xp
from mlejax.solvers.information import Dense, Information

EPS = float(np.finfo(np.float64).eps)
ACCURATE = 3e-7
"""A bound on the rounding error of a log-likelihood that keeps the promised 1e-6, with room for what it leaves out."""
PROMISED = 1e-6
"""How far a reported log-likelihood may be from the exact one."""


class Stop(enum.IntEnum):
    RUNNING = 0
    CERTIFIED = 1
    """The test of convergence is met, and nothing suggests that the point is other than a regular maximum."""
    HALTED = 2
    """No more progress can be made, for a reason that is yet to be diagnosed."""
    OUT_OF_STEPS = 3
    NOT_FINITE = 4
    """The start has no finite value or derivatives."""
    ABANDONED = 5
    """Set by the caller, for a run that is not worth a diagnosis."""


class Evaluation(NamedTuple):
    """The objective at a point. `magnitude` sums the sizes of its terms, and `information` is minus its Hessian.

    `error` is the rounding error of the value: a bound where one was computed, and otherwise that of the sum alone.
    """

    value: Any
    magnitude: Any
    score: Any
    information: Information
    error: Any

    def is_finite(self) -> np.ndarray:
        """For NumPy arrays with the runs on the first axis. The information is None if it was not asked for."""
        rows = 0.0 if self.information is None else self.information.times(np.ones_like(self.score))
        return np.isfinite(self.value + (self.score + rows).sum(-1))


class Outcome(NamedTuple):
    """Where runs ended, with the runs on the first axis. `covariance` is the inverse information, if it was formed.

    That holds among the coordinates `solved_for`, which are none if the information was not definite. `concave` says
    that no point on the way had negative curvature, and `undefined` that one had a finite value but not finite
    derivatives. `skew` is the share by which a variance changed near the end, for each standard error moved.
    """

    point: np.ndarray
    at: Evaluation
    covariance: Information
    solved_for: np.ndarray
    steps: np.ndarray
    stop: np.ndarray
    concave: np.ndarray
    skew: np.ndarray
    undefined: np.ndarray

    @property
    def value(self) -> np.ndarray:
        return self.at.value

    @property
    def conditional(self) -> Information:
        """The covariance, with zeros for the coordinates that were not solved for."""
        return self.covariance.masked(self.solved_for)

    @classmethod
    def without_derivatives(
        cls, point: np.ndarray, value: np.ndarray, steps: Any, stop: Any, undefined: Any
    ) -> "Outcome":
        count = len(value)
        vector, matrix = np.zeros((count, 0)), Dense(np.zeros((count, 0, 0)))
        magnitude, error, skew = np.zeros((3, count))
        at = Evaluation(value, magnitude, vector, matrix, error)
        return cls(point, at, matrix, vector > 0, steps, stop, np.zeros(count, bool), skew, undefined)


def first_that_holds(not_finite: Any, certified: Any, halted: Any, out_of_steps: Any) -> Any:
    """The reason to stop, as a `Stop`."""
    stop = jnp.where(halted, int(Stop.HALTED), jnp.where(out_of_steps, int(Stop.OUT_OF_STEPS), int(Stop.RUNNING)))
    return jnp.where(not_finite, int(Stop.NOT_FINITE), jnp.where(certified, int(Stop.CERTIFIED), stop))


def tolerance(tol: Any, error: Any) -> Any:
    """A solver has converged when the gain left, score' inverse(information) score / 2, is no more than this."""
    return xp.maximum(tol, 2 * error)


def resolution(point: Any, curvature: Any) -> Any:
    """The gain that may be out of reach because the coordinates, on the first axis, have only so many digits."""
    return (curvature * (EPS * point) ** 2).sum(0)


def iterate[State: Any](
    advance: Callable[[State, np.ndarray], State], state: State, stragglers: int, tick: Callable[[], None]
) -> State:
    """Advance until no more than `stragglers` lanes are running.

    The loop is in Python and each pass is compiled. So the solver is compiled once for all densities, finished lanes
    cost no evaluations, and Ctrl-C is heard between passes.
    """
    while np.count_nonzero(running := np.asarray(state.stop) == Stop.RUNNING) > stragglers:
        tick()
        state = advance(state, running)
    return state
