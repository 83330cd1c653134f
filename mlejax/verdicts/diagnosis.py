"""Take runs from where the solver left them to their verdicts."""

from functools import partial

import numpy as np

from mlejax.base.arrays import jit_on_device, xp
from mlejax.base.estimates import Estimates
from mlejax.base.selections import among
from mlejax.solvers.bounds import is_landed
from mlejax.solvers.common import Outcome, Stop
from mlejax.status import Ending
from mlejax.verdicts import rules
from mlejax.verdicts.edges import is_at_an_edge, judge_edges
from mlejax.verdicts.examination import examine, slack_bounds
from mlejax.verdicts.findings import (
    Runs,
    as_solved,
    elements_moved_by,
    ended,
    is_open,
    judged,
    on_their_limits,
    withdrawn,
)
from mlejax.verdicts.walks import SQUARE_OVERFLOWS

_LEAST_STEPS = 100
"""Zigzagging along a kink can use up any number of steps, but a smaller budget is the user's wish to stop."""


def confirm(runs: Runs, outcome: Outcome, starts: np.ndarray, max_steps: int) -> Outcome:
    """The outcome with the plain density's values, and bounds on their rounding errors.

    A run whose value does not stand is made again from its start, with the bound computed at every step.
    """

    def again(some: Runs, starts: np.ndarray) -> Outcome:
        return _with_the_last_step(some, some.maximise(starts, max_steps, bounded=True))

    outcome, wanted = _with_the_last_step(runs, outcome), outcome.stop != Stop.ABANDONED
    claimed = outcome.value, outcome.at.error
    plain = among(runs, wanted, lambda some, points: some.bounded_values(points), outcome.point, otherwise=claimed)
    outcome, stands = _compared(outcome, *plain)
    return among(runs, wanted & ~stands, again, starts, otherwise=outcome)


@jit_on_device
def _compared(outcome: Outcome, value: np.ndarray, error: np.ndarray) -> tuple[Outcome, np.ndarray]:
    error = xp.maximum(error, outcome.at.error)
    stands = rules.is_confirmed(outcome.value, value, error, outcome.at.magnitude)
    # Where the start has no value, there is nothing to make again.
    stands = xp.where(outcome.stop == Stop.NOT_FINITE, ~xp.isfinite(value), stands)
    return outcome._replace(at=outcome.at._replace(value=value, error=error)), stands


@jit_on_device
def _with_the_last_step(runs: Runs, outcome: Outcome) -> Outcome:
    """In a very long sum, the solver stops once rounding hides its gain. The score still shows the rest of the way."""
    point, at = outcome.point, outcome.at
    hidden = ((outcome.stop == Stop.CERTIFIED) & (2 * at.error > runs.tol) & outcome.solved_for.all(1))[:, None]
    point = xp.where(hidden & ~is_landed(point, runs.layout.limits), point + outcome.covariance.times(at.score), point)
    return outcome._replace(point=point, at=at._replace(score=xp.where(hidden, 0.0, at.score)))


def diagnose(runs: Runs, outcome: Outcome, starts: np.ndarray, max_steps: int) -> Estimates:
    """For an outcome that has been confirmed."""
    findings, certified = as_solved(runs, outcome), outcome.stop == Stop.CERTIFIED
    landed = certified & is_landed(outcome.point, runs.layout.limits).any(1)
    findings = among(runs, landed, _on_bounds, findings, outcome, starts)
    findings = ended(findings, certified & ~rules.is_accurate(outcome.at.error, outcome.at.magnitude), Ending.STALLED)
    # Against an edge of the support there is nothing to examine, and carrying on only creeps closer to it.
    findings = _smoothed(runs, findings, starts, outcome.stop == Stop.HALTED)
    troubled = (findings.ending == Ending.STALLED) | is_open(findings) & (max_steps >= _LEAST_STEPS)
    findings = among(runs, troubled, _examined, outcome, starts, max_steps, otherwise=findings)
    # The variance of an estimate below 1e-154, or above its inverse, is no float.
    extreme = runs.layout.logarithmic & (xp.abs(findings.point) > SQUARE_OVERFLOWS)
    extreme &= ~is_landed(findings.point, runs.layout.limits)
    return among(runs, extreme.any(1), _past_the_floats, findings, extreme)


@jit_on_device
def _on_bounds(runs: Runs, findings: Estimates, outcome: Outcome, starts: np.ndarray) -> Estimates:
    findings = judged(findings, outcome.at.magnitude, on_limit=on_their_limits(runs, outcome.point))
    return ended(findings, slack_bounds(runs, outcome, starts).any(1), Ending.STALLED)


def _examined(runs: Runs, outcome: Outcome, starts: np.ndarray, max_steps: int) -> Estimates:
    findings = examine(runs, outcome, starts, max_steps)
    findings = ended(findings, is_open(findings) & (outcome.stop == Stop.OUT_OF_STEPS), Ending.OUT_OF_STEPS)
    return _smoothed(runs, findings, starts, findings.ending == Ending.WALL, is_open(findings))


def _smoothed(
    runs: Runs, findings: Estimates, starts: np.ndarray, suspect: np.ndarray, stuck: np.ndarray | bool = False
) -> Estimates:
    """Smoothing is tried on the runs that are `stuck`, and on those that are `suspect` if they are at an edge."""
    if not runs.can_smooth:
        return findings
    at_an_edge = among(runs, suspect, is_at_an_edge, findings.point, otherwise=suspect)
    return among(runs, stuck | at_an_edge, partial(judge_edges, diagnose=diagnose), findings, starts, host=True)


@jit_on_device
def _past_the_floats(runs: Runs, findings: Estimates, extreme: np.ndarray) -> Estimates:
    walled = (elements_moved_by(runs, findings.point, extreme) & ~findings.unknown).any(1) & findings.reached
    return withdrawn(ended(findings, walled, Ending.WALL), walled)
