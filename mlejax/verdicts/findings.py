"""What a diagnosis is given, and what it returns."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from mlejax.parameters.layout import Layout
from mlejax.solvers.base import Evaluation, Outcome, Stop
from mlejax.status import Ending, Verdict


class Runs(Protocol):
    """A list of runs whose likelihoods can be evaluated and maximised."""

    @property
    def tol(self) -> float: ...
    @property
    def layout(self) -> Layout: ...
    @property
    def given(self) -> np.ndarray: ...
    @property
    def lengths(self) -> np.ndarray: ...
    @property
    def can_smooth(self) -> bool: ...
    def __getitem__(self, runs: Any) -> "Runs": ...
    def rotated(self, origin: np.ndarray, basis: np.ndarray) -> "Runs": ...
    def smoothed(self, width: np.ndarray, barrier: np.ndarray) -> "Runs": ...
    def evaluate(self, points: np.ndarray) -> Evaluation: ...
    def values(self, points: np.ndarray) -> np.ndarray: ...
    def maximise(self, points: np.ndarray, max_steps: Any, *, free: Any = ..., floor: Any = ...) -> Outcome: ...


class Findings(NamedTuple):
    """The judgement of each run. `point` is in free coordinates, and the rest on the natural scale."""

    point: np.ndarray
    value: np.ndarray
    noise: np.ndarray
    """The rounding error of `value`, where it was measured."""
    covariance: np.ndarray
    """The inverse information, without any flat direction."""
    steps: np.ndarray
    ending: np.ndarray
    verdicts: np.ndarray
    unknown: np.ndarray
    """Whether the standard error is withheld."""
    on_limit: np.ndarray
    """Whether the element is on the edge of its constraint, as opposed to that of the support."""
    ridge: np.ndarray
    """A direction in which the likelihood is flat, or zeros."""


def as_solved(runs: Runs, outcome: Outcome) -> Findings:
    """What can be said from the solver's own account."""
    endings = np.zeros(len(Stop), np.int8)
    endings[[Stop.HALTED, Stop.OUT_OF_STEPS, Stop.NOT_FINITE]] = Ending.STALLED, Ending.OUT_OF_STEPS, Ending.INVALID
    endings[Stop.ABANDONED] = Ending.ABANDONED
    shape = (len(outcome.value), runs.layout.schema.elements)
    formed = outcome.covariance.shape[1] == runs.layout.size
    return Findings(
        point=outcome.point.copy(),
        value=outcome.value.copy(),
        noise=np.zeros(shape[0]),
        covariance=runs.layout.covariance(outcome.point, runs.given, outcome.covariance)
        if formed
        else outcome.covariance,
        steps=outcome.steps.copy(),
        ending=endings[outcome.stop],
        verdicts=np.full(shape, Verdict.INTERIOR, np.int8),
        unknown=np.repeat((outcome.stop != Stop.CERTIFIED)[:, None], shape[1], axis=1),
        on_limit=np.zeros(shape, bool),
        ridge=np.zeros(shape),
    )


def is_open(findings: Findings) -> np.ndarray:
    """Whether a run has stopped without a verdict."""
    return (findings.ending == Ending.STALLED) | (findings.ending == Ending.OUT_OF_STEPS)


def is_drift(findings: Findings) -> np.ndarray:
    """Whether a run is on its way to a bound or to infinity."""
    return (findings.ending == Ending.FINITE_SUPREMUM) | (findings.ending == Ending.BOUNDARY)


def disbelieve(findings: Findings, swamped: np.ndarray) -> None:
    findings.ending[swamped], findings.verdicts[swamped] = Ending.ROUNDING, Verdict.INTERIOR
    findings.unknown[swamped], findings.on_limit[swamped] = True, False


def ending_of(verdicts: np.ndarray) -> np.ndarray:
    """The ending of a run that has reached its supremum, which is set by its worst verdict."""
    worst_first = (Verdict.DIVERGING, Verdict.UNIDENTIFIED, Verdict.AT_BOUND)
    endings = [Ending.FINITE_SUPREMUM, Ending.FLAT, Ending.BOUNDARY]
    return np.select([(verdicts == verdict).any(1) for verdict in worst_first], endings, Ending.MAXIMUM)


def evaluate_around(runs: Runs, trials: np.ndarray) -> Evaluation:
    """The objective at points of shape [runs, trials, coordinates]."""
    count, each, size = trials.shape
    flat = runs[np.repeat(np.arange(count), each)].evaluate(trials.reshape(-1, size))
    return Evaluation(*(field.reshape(count, each, *field.shape[1:]) for field in flat))


def jacobian(runs: Runs, points: np.ndarray) -> np.ndarray:
    """The derivative of each element with respect to each coordinate."""
    size = points.shape[1]
    return runs.layout.push(points, runs.given, np.broadcast_to(np.eye(size), (len(points), size, size)))


def elements_moved_by(runs: Runs, points: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Which elements depend on any of the marked coordinates."""
    # The pattern is read at an ordinary point, since at an extreme one the derivatives underflow.
    pattern = jacobian(runs, np.full_like(points, 0.1)) != 0
    return np.asarray((pattern & coordinates[:, None, :]).any(2))
