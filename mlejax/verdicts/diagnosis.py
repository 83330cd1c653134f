"""Take runs from where the solver left them to their verdicts."""

import numpy as np

from mlejax.base import trees
from mlejax.base.estimates import Estimates
from mlejax.solvers.bounds import is_landed
from mlejax.solvers.common import Outcome, Stop
from mlejax.status import Ending
from mlejax.verdicts import rules
from mlejax.verdicts.edges import is_at_an_edge, judge_edges
from mlejax.verdicts.examination import examine, slack_bounds
from mlejax.verdicts.findings import Runs, as_solved, elements_moved_by, is_open, judged, on_their_limits, withdraw
from mlejax.verdicts.walks import SQUARE_OVERFLOWS

_LEAST_STEPS = 100
"""Zigzagging along a kink can use up any number of steps, but a smaller budget is the user's wish to stop."""


def confirm(runs: Runs, outcome: Outcome, starts: np.ndarray, max_steps: int) -> Outcome:
    """The outcome with the plain density's values, and bounds on their rounding errors.

    A run whose value does not stand is made again from its start, with the bound computed at every step.
    """
    if not (wanted := np.flatnonzero(outcome.stop != Stop.ABANDONED)).size:
        return outcome
    _take_the_last_step(runs, outcome)
    value, error = runs[wanted].bounded_values(outcome.point[wanted])
    error = np.maximum(error, outcome.at.error[wanted])
    stands = rules.is_confirmed(outcome.value[wanted], value, error, outcome.at.magnitude[wanted])
    stands &= outcome.stop[wanted] != Stop.NOT_FINITE
    outcome.at.value[wanted], outcome.at.error[wanted] = value, error
    # Where the start has no value, there is nothing to make again.
    if (lost := wanted[~stands & (np.isfinite(value) | (outcome.stop[wanted] != Stop.NOT_FINITE))]).size:
        again = runs[lost].maximise(starts[lost], max_steps, bounded=True)
        _take_the_last_step(runs[lost], again)
        trees.put(outcome, lost, again)
    return outcome


def _take_the_last_step(runs: Runs, outcome: Outcome) -> None:
    """In a very long sum, the solver stops once rounding hides its gain. The score still shows the rest of the way."""
    hidden = (outcome.stop == Stop.CERTIFIED) & (2 * outcome.at.error > runs.tol) & outcome.solved_for.all(1)
    if hidden.any():
        step = trees.take(outcome.covariance, hidden).times(outcome.at.score[hidden])
        outcome.point[hidden] += np.where(is_landed(outcome.point[hidden], runs.layout.limits), 0.0, step)
        outcome.at.score[hidden] = 0.0


def diagnose(runs: Runs, outcome: Outcome, starts: np.ndarray, max_steps: int) -> Estimates:
    """For an outcome that has been confirmed."""
    findings, certified = as_solved(runs, outcome), outcome.stop == Stop.CERTIFIED
    doubted = certified & ~rules.is_accurate(outcome.at.error, outcome.at.magnitude)
    if (landed := np.flatnonzero(certified & is_landed(outcome.point, runs.layout.limits).any(1))).size:
        some, found, solved = runs[landed], *trees.take((findings, outcome), landed)
        trees.put(findings, landed, judged(found, solved.at.magnitude, on_limit=on_their_limits(some, solved.point)))
        doubted[landed] |= slack_bounds(some, solved, starts[landed]).any(1)
    findings.ending[doubted] = Ending.STALLED

    def try_smoothing(stuck: np.ndarray) -> None:
        if stuck.size:
            trees.put(findings, stuck, judge_edges(runs[stuck], *trees.take((findings, starts), stuck), diagnose))

    def against_edges(marked: np.ndarray) -> np.ndarray:
        (some,) = np.nonzero(marked & (marked.any() and runs.can_smooth))
        return some[is_at_an_edge(runs[some], findings.point[some])] if some.size else some

    # Against an edge of the support there is nothing to examine, and carrying on only creeps closer to it.
    try_smoothing(against_edges(outcome.stop == Stop.HALTED))
    troubled = np.flatnonzero((findings.ending == Ending.STALLED) | is_open(findings) & (max_steps >= _LEAST_STEPS))
    if troubled.size:
        trees.put(findings, troubled, examine(runs[troubled], *trees.take((outcome, starts), troubled), max_steps))
        findings.ending[is_open(findings) & (outcome.stop == Stop.OUT_OF_STEPS)] = Ending.OUT_OF_STEPS
        if runs.can_smooth:
            try_smoothing(
                np.union1d(troubled[is_open(findings)[troubled]], against_edges(findings.ending == Ending.WALL))
            )
    # The variance of an estimate below 1e-154, or above its inverse, is no float.
    extreme = runs.layout.logarithmic & (np.abs(findings.point) > SQUARE_OVERFLOWS)
    if (extreme := extreme & ~is_landed(findings.point, runs.layout.limits)).any():
        walled = (elements_moved_by(runs, findings.point, extreme) & ~findings.unknown).any(1)
        findings.ending[walled := walled & findings.reached] = Ending.WALL
        withdraw(findings, walled)
    return findings
