"""Examine the runs that the solver could not certify, and carry on with those that can still gain."""

import numpy as np

from mlejax import trees
from mlejax.solvers.base import Outcome
from mlejax.solvers.newton import DRIFT_FLOOR
from mlejax.status import Ending, Verdict
from mlejax.verdicts.edges import is_at_an_edge, judge_edges
from mlejax.verdicts.examination import Examination, examine
from mlejax.verdicts.findings import Findings, Runs, as_solved, disbelieve, is_drift, is_open
from mlejax.verdicts.level import without_effect

_ROUNDS = 10


def diagnose(runs: Runs, outcome: Outcome, starts: np.ndarray, max_steps: int) -> Findings:
    findings = as_solved(runs, outcome)
    halted = np.flatnonzero(findings.ending == Ending.STALLED)
    # Against an edge of the support there is nothing to examine, and carrying on only creeps closer to it.
    if halted.size and runs.can_smooth and (walled := halted[is_at_an_edge(runs[halted], findings.point[halted])]).size:
        trees.put(findings, walled, judge_edges(runs[walled], *trees.take((findings, starts), walled), diagnose))
    if (troubled := np.flatnonzero(is_open(findings))).size:
        trees.put(findings, troubled, _settle(runs[troubled], *trees.take((findings, starts), troubled), max_steps))
    return findings


def _settle(runs: Runs, findings: Findings, starts: np.ndarray, max_steps: int) -> Findings:
    pending = np.arange(len(starts))
    drifts, confirmed = trees.take(findings, pending), np.zeros(len(starts), bool)
    misled = np.zeros(len(starts), bool)
    for rounds_left in reversed(range(_ROUNDS)):
        seen = examine(runs[pending], trees.take(findings, pending), starts[pending], max_steps)
        trees.put((findings, confirmed), pending, (seen.found, seen.confirmed))
        clear = is_drift(seen.outlook) & is_open(seen.found)
        trees.put(drifts, pending[clear], trees.take(seen.outlook, clear))
        misled[pending] |= (seen.found.ending == Ending.ROUNDING) & (seen.onward != seen.found.point).any(1)
        again = np.isfinite(seen.onward).all(1) & (seen.found.steps < max_steps)
        if not (again.any() and rounds_left):
            break
        later, has_gained = _carry_on(
            runs[pending[again]], trees.take(seen, again), is_drift(drifts)[pending[again]], max_steps
        )
        pending = pending[again][has_gained]
        trees.put(findings, pending, trees.take(later, has_gained))
        if not (pending := pending[is_open(findings)[pending]]).size:
            break

    # A leap that was chosen by values swamped in rounding may land where they are nothing else, and seem unbounded.
    disbelieve(findings, misled & np.isin(findings.ending, [Ending.UNBOUNDED, Ending.SPIKE]))

    # A drift that was seen clearly leads to where derivatives are unreliable. Only good evidence there overturns it.
    is_higher = findings.value > drifts.value + 10 * DRIFT_FLOOR * np.maximum(np.abs(drifts.value), 1)
    agrees = (findings.verdicts == drifts.verdicts).all(1) & (findings.noise < 1e-6)
    sharper = (findings.ending == drifts.ending) & (agrees | (findings.noise <= np.maximum(100 * drifts.noise, 1e-9)))
    overturned = sharper | (findings.ending != Ending.ROUNDING) & (confirmed | is_higher)
    restored = is_drift(drifts) & ~overturned
    # The bound that it led to may have cut other parameters off, and those only seemed to have bounds of their own.
    suspects = runs.layout.coordinates_behind(drifts.on_limit)
    suspects &= (restored & (drifts.ending == Ending.BOUNDARY) & (suspects.sum(1) > 1))[:, None]
    idle = without_effect(runs, findings, suspects) & drifts.on_limit
    drifts.verdicts[idle], drifts.on_limit[idle], drifts.ending[idle.any(1)] = Verdict.UNIDENTIFIED, False, Ending.FLAT
    trees.put(findings, restored, trees.take(drifts, restored))

    # Zigzagging along a kink can use up any number of steps, but a small budget is the user's wish to stop.
    stuck = np.flatnonzero((findings.ending == Ending.STALLED) | is_open(findings) & (max_steps >= 100))
    if stuck.size and runs.can_smooth:
        trees.put(findings, stuck, judge_edges(runs[stuck], trees.take(findings, stuck), starts[stuck], diagnose))
    return findings


def _carry_on(runs: Runs, seen: Examination, has_drifted: np.ndarray, max_steps: int) -> tuple[Findings, np.ndarray]:
    """A certificate does not count for a run that has drifted or is noisy. Also gives whether each run gained."""
    before = seen.found
    budget = np.where(seen.arrived, 0, max_steps - before.steps)
    later = as_solved(runs, runs.maximise(seen.onward, budget, floor=seen.floor))
    has_gained = (later.ending == Ending.MAXIMUM) | (later.value > before.value + before.noise)
    later.steps[:] += before.steps
    doubted = (later.ending != Ending.MAXIMUM) | has_drifted | (seen.floor > 0) | (before.noise > 1e-9)
    later.ending[doubted] = np.where(later.steps < max_steps, Ending.STALLED, Ending.OUT_OF_STEPS)[doubted]
    later.unknown[doubted] = True
    return later, has_gained
