"""What a diagnosis may ask of the engine, and how its evidence becomes a run's `Estimates`."""

from typing import Any, Protocol

import jax
import numpy as np

from mlejax.base import trees
from mlejax.base.arrays import jit_on_device, xp
from mlejax.base.estimates import Estimates
from mlejax.base.selections import Selectable
from mlejax.parameters.layout import Layout
from mlejax.parameters.transforms import ON_BOUND
from mlejax.solvers.bounds import is_landed
from mlejax.solvers.common import Evaluation, Outcome, Stop
from mlejax.status import Ending, Verdict
from mlejax.verdicts import rules

_TOUCHING = 0.8
"""Of `ON_BOUND`. No float is so close to a limit without being on it."""


class Runs(Selectable, Protocol):
    """A list of runs whose likelihoods can be evaluated and maximised.

    Only a list on the host can be indexed, rotated or smoothed. Under `jit_on_device` it has only the first three.
    """

    @property
    def tol(self) -> float: ...
    @property
    def layout(self) -> Layout: ...
    @property
    def spec(self) -> np.ndarray: ...
    @property
    def lengths(self) -> np.ndarray: ...
    @property
    def can_smooth(self) -> bool: ...
    def __getitem__(self, runs: Any) -> "Runs": ...
    def repeated(self, times: int) -> "Runs": ...
    def loosened(self, tol: float) -> "Runs": ...
    def rotated(self, origin: np.ndarray, basis: np.ndarray) -> "Runs": ...
    def smoothed(self, width: np.ndarray, barrier: np.ndarray) -> "Runs": ...
    def evaluate(self, points: np.ndarray) -> Evaluation: ...
    def values(self, points: np.ndarray) -> np.ndarray: ...
    def values_around(self, trials: np.ndarray) -> np.ndarray: ...
    def bounded_values(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...
    def maximise(self, points: np.ndarray, max_steps: Any, *, bounded: bool = ..., floor: Any = ...) -> Outcome: ...
    def climb(
        self, points: np.ndarray, max_steps: Any, *, free: Any = ..., floor: Any = ..., max_error: Any = ...
    ) -> Outcome: ...


@jit_on_device
def as_solved(runs: Runs, outcome: Outcome) -> Estimates:
    """What can be said from the solver's own account."""
    endings = np.zeros(len(Stop), np.int8)
    endings[[Stop.HALTED, Stop.OUT_OF_STEPS, Stop.NOT_FINITE]] = Ending.STALLED, Ending.OUT_OF_STEPS, Ending.INVALID
    endings[Stop.ABANDONED] = Ending.ABANDONED
    shape = (len(outcome.value), runs.layout.schema.elements)
    covariance = outcome.conditional.full()
    if outcome.solved_for.shape[1] == runs.layout.size:
        covariance = runs.layout.covariance(outcome.point, runs.spec, covariance)
    return Estimates(
        point=outcome.point.copy(),
        objective=outcome.value.copy(),
        rounding=outcome.at.error.copy(),
        cov=covariance,
        steps=outcome.steps.copy(),
        ending=xp.take(endings, outcome.stop),
        verdicts=xp.full_like(outcome.value, Verdict.INTERIOR, np.int8, shape=shape),
        unknown=xp.repeat((outcome.stop != Stop.CERTIFIED)[:, None], shape[1], axis=1),
        on_limit=xp.zeros_like(outcome.value, bool, shape=shape),
        ridge=xp.zeros_like(outcome.value, shape=shape),
        undefined=outcome.undefined.copy(),
    )


def judged(
    found: Estimates, magnitude: np.ndarray, stationary: Any = True, walled: Any = False, **marks: Any
) -> Estimates:
    """The findings with the verdicts of the rules. `marks` are the fields of `Evidence` that hold for any element."""
    none, each = xp.zeros_like(found.unknown), xp.ones_like(magnitude, bool)
    by_element = dict.fromkeys(rules.Evidence._fields[:-4], none) | marks
    seen = rules.Evidence(
        **by_element, stationary=each & stationary, walled=each & walled, error=found.rounding, magnitude=magnitude
    )
    ending, verdicts = rules.ending(seen).astype(np.int8), rules.verdicts(seen).astype(np.int8)
    result = found._replace(
        ending=ending, verdicts=verdicts, unknown=verdicts != Verdict.INTERIOR, on_limit=seen.on_limit
    )
    return withdrawn(result, ending > Ending.SPIKE)


def is_open(findings: Estimates) -> np.ndarray:
    """Whether a run has stopped without a verdict."""
    return (findings.ending == Ending.STALLED) | (findings.ending == Ending.OUT_OF_STEPS)


@jit_on_device
def ended(findings: Estimates, marked: np.ndarray, ending: Ending) -> Estimates:
    return findings._replace(ending=xp.where(marked, int(ending), findings.ending))


def withdrawn(findings: Estimates, marked: np.ndarray) -> Estimates:
    """Without the verdicts and the errors of the marked runs."""
    return findings._replace(
        verdicts=xp.where(marked[:, None], int(Verdict.INTERIOR), findings.verdicts),
        unknown=findings.unknown | marked[:, None],
        on_limit=findings.on_limit & ~marked[:, None],
    )


def evaluate_around(runs: Runs, trials: np.ndarray) -> Evaluation:
    """The objective at points of shape [runs, trials, coordinates]."""
    count, each, size = trials.shape
    flat = runs.repeated(each).evaluate(trials.reshape(-1, size))
    return jax.tree.map(lambda field: field.reshape(count, each, *field.shape[1:]), flat)


def best_of(runs: Runs, trials: np.ndarray) -> np.ndarray:
    """The highest of each run's points, which have the shape [runs, trials, coordinates]."""
    return _highest(trials, runs.values_around(trials))


@jit_on_device
def _highest(trials: np.ndarray, values: np.ndarray) -> np.ndarray:
    return trees.column(trials, xp.nan_to_num(values, nan=-np.inf, posinf=-np.inf).argmax(1))


def elements_moved_by(runs: Runs, points: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Which elements depend on any of the marked coordinates."""
    # The pattern is read at an ordinary point, since at an extreme one the derivatives underflow.
    pattern = runs.layout.jacobian(xp.full_like(points, 0.1), runs.spec) != 0
    return (pattern & coordinates[:, None, :]).any(2)


@jit_on_device
def on_their_limits(runs: Runs, points: np.ndarray) -> np.ndarray:
    """The elements that are exactly on a limit."""
    touches = runs.layout.log_margin(points, runs.spec) < -_TOUCHING * ON_BOUND
    return touches & is_landed(points, runs.layout.limits).any(1, keepdims=True) & ~runs.layout.fixed
