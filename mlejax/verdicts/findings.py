"""What a diagnosis is given, and what it returns."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from mlejax.parameters.layout import Layout
from mlejax.parameters.transforms import ON_BOUND
from mlejax.solvers.bounds import is_landed
from mlejax.solvers.common import Evaluation, Outcome, Stop
from mlejax.status import Ending, Verdict
from mlejax.verdicts import evidence, rules


class Runs(Protocol):
    """A list of runs whose likelihoods can be evaluated and maximised."""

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
    def loosened(self, tol: float) -> "Runs": ...
    def rotated(self, origin: np.ndarray, basis: np.ndarray) -> "Runs": ...
    def smoothed(self, width: np.ndarray, barrier: np.ndarray) -> "Runs": ...
    def evaluate(self, points: np.ndarray) -> Evaluation: ...
    def values(self, points: np.ndarray) -> np.ndarray: ...
    def bounded_values(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...
    def maximise(self, points: np.ndarray, max_steps: Any, *, bounded: bool = ..., floor: Any = ...) -> Outcome: ...
    def climb(
        self, points: np.ndarray, max_steps: Any, *, free: Any = ..., floor: Any = ..., max_error: Any = ...
    ) -> Outcome: ...


class Findings(NamedTuple):
    """The judgement of each run. `point` is in free coordinates, and the rest on the natural scale."""

    point: np.ndarray
    value: np.ndarray
    error: np.ndarray
    """A bound on the rounding error of `value`."""
    covariance: np.ndarray
    """The inverse information, given whatever is at a bound, at a limit or flat."""
    steps: np.ndarray
    ending: np.ndarray
    verdicts: np.ndarray
    unknown: np.ndarray
    """Whether the standard error is withheld."""
    on_limit: np.ndarray
    """Whether the element is on the edge of its constraint, as opposed to that of the support."""
    ridge: np.ndarray
    """A direction in which the likelihood is flat, or zeros."""
    undefined: np.ndarray
    """Whether a point on the way had a finite value but not finite derivatives."""


def as_solved(runs: Runs, outcome: Outcome) -> Findings:
    """What can be said from the solver's own account."""
    endings = np.zeros(len(Stop), np.int8)
    endings[[Stop.HALTED, Stop.OUT_OF_STEPS, Stop.NOT_FINITE]] = Ending.STALLED, Ending.OUT_OF_STEPS, Ending.INVALID
    endings[Stop.ABANDONED] = Ending.ABANDONED
    shape, covariance = (len(outcome.value), runs.layout.schema.elements), outcome.covariance
    if covariance.shape[1] == runs.layout.size:
        if not outcome.solved_for.all():
            covariance = evidence.conditional(covariance, outcome.solved_for)
        covariance = runs.layout.covariance(outcome.point, runs.spec, covariance)
    return Findings(
        point=outcome.point.copy(),
        value=outcome.value.copy(),
        error=outcome.at.error.copy(),
        covariance=covariance,
        steps=outcome.steps.copy(),
        ending=endings[outcome.stop],
        verdicts=np.full(shape, Verdict.INTERIOR, np.int8),
        unknown=np.repeat((outcome.stop != Stop.CERTIFIED)[:, None], shape[1], axis=1),
        on_limit=np.zeros(shape, bool),
        ridge=np.zeros(shape),
        undefined=outcome.undefined.copy(),
    )


def judged(
    found: Findings, magnitude: np.ndarray, stationary: Any = True, walled: Any = False, **marks: Any
) -> Findings:
    """The findings with the verdicts of the rules. `marks` are the fields of `Evidence` that hold for any element."""
    none, each = np.zeros(found.verdicts.shape, bool), np.ones(len(magnitude), bool)
    by_element = dict.fromkeys(rules.Evidence._fields[:-4], none) | marks
    seen = rules.Evidence(
        **by_element, stationary=each & stationary, walled=each & walled, error=found.error, magnitude=magnitude
    )
    ending, verdicts = rules.ending(seen), rules.verdicts(seen)
    result = found._replace(
        ending=ending, verdicts=verdicts, unknown=verdicts != Verdict.INTERIOR, on_limit=seen.on_limit
    )
    withdraw(result, ending > Ending.SPIKE)
    return result


def is_open(findings: Findings) -> np.ndarray:
    """Whether a run has stopped without a verdict."""
    return (findings.ending == Ending.STALLED) | (findings.ending == Ending.OUT_OF_STEPS)


def withdraw(findings: Findings, runs: np.ndarray) -> None:
    """Take back the verdicts and the errors of some runs."""
    findings.verdicts[runs], findings.unknown[runs], findings.on_limit[runs] = Verdict.INTERIOR, True, False


def evaluate_around(runs: Runs, trials: np.ndarray) -> Evaluation:
    """The objective at points of shape [runs, trials, coordinates]."""
    count, each, size = trials.shape
    flat = runs[np.repeat(np.arange(count), each)].evaluate(trials.reshape(-1, size))
    return Evaluation(*(field.reshape(count, each, *field.shape[1:]) for field in flat))


def values_around(runs: Runs, trials: np.ndarray) -> np.ndarray:
    count, each, size = trials.shape
    return runs[np.repeat(np.arange(count), each)].values(trials.reshape(-1, size)).reshape(count, each)


def jacobian(runs: Runs, points: np.ndarray) -> np.ndarray:
    """The derivative of each element with respect to each coordinate."""
    size = points.shape[1]
    return runs.layout.push(points, runs.spec, np.broadcast_to(np.eye(size), (len(points), size, size)))


def elements_moved_by(runs: Runs, points: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Which elements depend on any of the marked coordinates."""
    # The pattern is read at an ordinary point, since at an extreme one the derivatives underflow.
    pattern = jacobian(runs, np.full_like(points, 0.1)) != 0
    return np.asarray((pattern & coordinates[:, None, :]).any(2))


def on_their_limits(runs: Runs, points: np.ndarray) -> np.ndarray:
    """The elements that are exactly on a limit."""
    # No float is this close to a limit without being on it.
    touches = runs.layout.log_margin(points, runs.spec) < -0.8 * ON_BOUND
    return touches & is_landed(points, runs.layout.limits).any(1, keepdims=True) & ~runs.layout.fixed
