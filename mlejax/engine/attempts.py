"""Take a start to a verdict: repair it if need be, solve, and diagnose."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mlejax.base import trees
from mlejax.base.arrays import highest_in_group, jit_on_device, xp
from mlejax.base.estimates import Estimates
from mlejax.base.selections import among
from mlejax.engine.methods import FirstOrder
from mlejax.engine.multipliers import are_stale, enforce, is_wide
from mlejax.engine.random_starts import repairs, retreats
from mlejax.engine.runs import Engine
from mlejax.engine.strategy import NEWTON_STEPS, Strategy
from mlejax.solvers.common import Outcome, Stop
from mlejax.solvers.information import Dense
from mlejax.status import Ending
from mlejax.verdicts.curvature import analyse
from mlejax.verdicts.diagnosis import confirm, diagnose
from mlejax.verdicts.findings import as_solved, withdrawn
from mlejax.verdicts.rules import is_accurate

SAME_LEVEL = 1e-6
"""Runs whose log-likelihoods are closer than this have found the same."""
_CANCELLED = 1e-11
"""A value with an error of this share of its terms has lost five digits."""
_RETRY_STEPS = 100
"""A retry that is still behind after so many steps is given up. One that is ahead goes on in its diagnosis."""
_NEAR = 0.01
"""An optimiser that comes within this much log-likelihood of a maximum is finished by Newton's method."""


class Conditions(NamedTuple):
    """For each run, whether to use the solver's other scaling, and a value below which it is not worth a diagnosis.

    Of the runs in one `contest`, which lie together, only the highest is worth one.
    """

    relative: np.ndarray
    to_beat: np.ndarray
    contest: np.ndarray

    @classmethod
    def usual(cls, starts: np.ndarray) -> "Conditions":
        zeros = xp.zeros_like(starts, shape=len(starts))
        return cls(zeros != 0, zeros - np.inf, xp.cumsum(zeros == 0))


def attempt(
    engine: Engine,
    starts: np.ndarray,
    safe: np.ndarray | None = None,
    conditions: Conditions | None = None,
    *,
    strategy: Strategy,
) -> Estimates:
    """A start that is not finite retreats toward one that is `safe`, or else is drawn again."""
    conditions = conditions or Conditions.usual(starts)
    result = _within_constraints(engine, starts, conditions, strategy)
    invalid = (result.ending == Ending.INVALID) & (engine.layout.size > 0)
    return among(
        engine, invalid, partial(_from_repairs, strategy=strategy), result, starts, safe, conditions, host=True
    )


def _from_repairs(
    engine: Engine, result: Estimates, starts: np.ndarray, safe: Any, conditions: Conditions, strategy: Strategy
) -> Estimates:
    layout = engine.layout
    waves = repairs(layout, starts, strategy.seed) if safe is None else retreats(layout, starts, safe)
    repaired, again = _repair(engine.plain(), starts, waves, strategy), partial(_within_constraints, strategy=strategy)
    return among(engine, np.isfinite(repaired).all(1), again, repaired, conditions, otherwise=result)


def _within_constraints(engine: Engine, starts: np.ndarray, conditions: Conditions, strategy: Strategy) -> Estimates:
    if engine.lagrangian is None:
        budget = strategy.max_steps
        if strategy.restarts is None and strategy.is_exact:
            budget = xp.where(xp.isfinite(conditions.to_beat), min(_RETRY_STEPS, budget), budget)
        outcome = solve(engine, starts, strategy._replace(max_steps=budget), conditions.relative)
        return _with_fallbacks(engine, outcome, starts, strategy, conditions)
    # The warm start is for a solve from afar, and all but the first of these begin at the end of the last.
    onward = strategy._replace(rewrite=False)
    enforced = enforce(
        engine, starts, lambda some, points, runs, free: solve(some, points, onward, conditions.relative[runs], free)
    )
    if engine.has_kernel and (enforced.outcome.stop == Stop.NOT_FINITE).any():
        return _within_constraints(engine.plain(), starts, conditions, strategy)
    result = _with_fallbacks(enforced.engine, enforced.outcome, starts, onward, conditions)
    # A diagnosis may carry a run elsewhere, where the multipliers no longer hold it.
    unmet = enforced.unmet | are_stale(enforced, result.point)
    unmet &= ~(is_wide(engine) & (result.ending == Ending.SPIKE) & np.isfinite(engine.lagrangian.hi).all(1))
    result = withdrawn(result, unmet)
    result.ending[unmet] = np.where(enforced.unmet, Ending.UNMET, Ending.STALLED)[unmet]
    return result._replace(active=enforced.active)


def _with_fallbacks(
    engine: Engine, outcome: Outcome, starts: np.ndarray, strategy: Strategy, conditions: Conditions
) -> Estimates:
    """A density may have needless NaN derivatives."""

    def again(some: Engine, first: Estimates, starts: np.ndarray, own: Conditions) -> Estimates:
        if (guarded := some.guarded()) is None:
            return first
        second = _judge(guarded, solve(guarded, starts, strategy, own.relative), starts, strategy, own)
        better = (second.ending <= Ending.SPIKE) | ~(second.objective < first.objective)
        return trees.where(better & (second.ending != Ending.INVALID), second, first)

    result = _judge(engine, outcome, starts, strategy, conditions)
    failed = result.undefined & (result.ending >= Ending.OUT_OF_STEPS) & (result.ending != Ending.ABANDONED)
    return among(engine, failed, again, result, starts, conditions, host=True)


def solve(engine: Engine, starts: np.ndarray, strategy: Strategy, relative: Any, free: Any = True) -> Outcome:
    if not engine.layout.size:
        value, count = engine.evaluate(starts, "value").value, len(starts)
        stop = np.where(np.isfinite(value), Stop.CERTIFIED, Stop.NOT_FINITE)
        return Outcome.without_derivatives(starts, value.copy(), np.zeros(count, int), stop, np.zeros(count, bool))
    if strategy.optimiser is None:
        warm = strategy.rewrite and strategy.default_steps
        return engine.approximate().maximise(starts, strategy.max_steps, warm_start=warm, relative=relative, free=free)
    return engine.run(FirstOrder(strategy.optimiser, engine.tol, starts, engine.observations, strategy.max_steps))


def _judge(
    engine: Engine, outcome: Outcome, starts: np.ndarray, strategy: Strategy, conditions: Conditions
) -> Estimates:
    plain, count = engine.plain(), len(starts)

    def recorded(found: Estimates, runs: Any, solved: Outcome, finishing: Any = 0) -> Estimates:
        history = {"origin": starts[runs].copy(), "concave": solved.concave, "skew": solved.skew}
        return found._replace(**history, finishing=finishing + 0 * found.steps, active=found.unknown[:, :0])

    outcome = _abandoned(outcome, _is_unsettled(outcome) & (outcome.value < conditions.to_beat))
    if strategy.is_exact and engine.layout.size:
        outcome = confirm(plain, outcome, starts, strategy.max_steps)
        if engine.has_kernel:
            # A kernel's information loses twice as many digits as the value does, so the plain path has the last word.
            cancels = (outcome.stop == Stop.CERTIFIED) & (outcome.at.error > _CANCELLED * outcome.at.magnitude)
            outcome = among(plain, cancels, _solved_plainly, outcome, strategy.max_steps)
        engine.job.unconfirmed.clear()
        findings = _diagnose_the_best(plain, outcome, starts, strategy.max_steps, conditions)
        skew = xp.where(outcome.stop == Stop.CERTIFIED, outcome.skew, 0.0 if engine.lagrangian else np.inf)
        return recorded(findings, ..., outcome._replace(skew=skew))

    size = engine.layout.size if strategy.hessian else 0
    blank = outcome._replace(covariance=Dense(np.zeros((count, size, size))), solved_for=np.ones((count, size), bool))
    findings = recorded(as_solved(engine, blank), ..., outcome)
    examined = np.isin(outcome.stop, [Stop.CERTIFIED, Stop.HALTED]) & bool(size)
    if size and (unfinished := outcome.stop == Stop.OUT_OF_STEPS).any():
        part, points = engine[unfinished], outcome.point[unfinished]
        examined[unfinished] = analyse(part, points, part.evaluate(points)).gain_left < _NEAR
    if (bare := ~examined & (outcome.stop == Stop.CERTIFIED)).any():
        findings.objective[bare], findings.rounding[bare] = plain[bare].bounded_values(outcome.point[bare])
        kept_digits = is_accurate(findings.rounding[bare], np.abs(findings.objective[bare]) + engine.lengths[bare])
        findings.ending[bare] = np.where(kept_digits, Ending.SCORE_ONLY, Ending.ROUNDING) if engine.layout.size else 0
    if examined.any():
        part = plain[examined]
        ending = confirm(part, part.maximise(outcome.point[examined], NEWTON_STEPS), starts[examined], NEWTON_STEPS)
        final = diagnose(part, ending, starts[examined], NEWTON_STEPS)
        # An optimiser that gave up short of an ordinary maximum has failed, and Newton's method must not hide that.
        gave_up = (outcome.stop[examined] != Stop.CERTIFIED) & (final.ending == Ending.MAXIMUM)
        gave_up &= (ending.stop == Stop.CERTIFIED) & (strategy.approximation is None)
        kept = ~(gave_up & (final.objective > outcome.value[examined] + 2 * _NEAR))
        extra = np.where(outcome.stop[examined] == Stop.CERTIFIED, 0, final.steps)
        final = final._replace(steps=outcome.steps[examined], undefined=final.undefined | outcome.undefined[examined])
        trees.put(findings, np.flatnonzero(examined)[kept], trees.take(recorded(final, examined, ending, extra), kept))
    return findings


def _solved_plainly(plain: Engine, before: Outcome, max_steps: int) -> Outcome:
    again = plain.maximise(before.point, max_steps, bounded=True)
    history = {"steps": again.steps + before.steps, "skew": xp.maximum(again.skew, before.skew)}
    return again._replace(concave=again.concave & before.concave, **history)


def _diagnose_the_best(
    engine: Engine, outcome: Outcome, starts: np.ndarray, max_steps: int, conditions: Conditions
) -> Estimates:
    """Of the runs that need a diagnosis, the highest of each contest gets one. If it fails, as on a spike, the rest are
    likely to, and take their turns together."""
    waiting = _is_unsettled(outcome)
    findings = diagnose(engine, _abandoned(outcome, waiting), starts, max_steps)
    for highest_only in (True, False):
        chosen = _worth_a_diagnosis(findings, outcome.value, waiting, conditions, np.int64(len(engine)), highest_only)
        findings = among(engine, chosen, diagnose, outcome, starts, max_steps, otherwise=findings)
        waiting = waiting & ~chosen
    return findings


def _is_unsettled(outcome: Outcome) -> np.ndarray:
    return (outcome.stop == Stop.HALTED) | (outcome.stop == Stop.OUT_OF_STEPS)


def _abandoned(outcome: Outcome, marked: np.ndarray) -> Outcome:
    return outcome._replace(stop=xp.where(marked, int(Stop.ABANDONED), outcome.stop))


@jit_on_device
def _worth_a_diagnosis(
    findings: Estimates, value: np.ndarray, waiting: np.ndarray, conditions: Conditions, in_use: Any, highest_only: bool
) -> np.ndarray:
    """The waiting runs that are above any supremum of their contest. Only the first `in_use` rows take part."""
    row, contest = np.arange(len(value)), conditions.contest
    contest = xp.cumsum((xp.diff(contest, prepend=contest[:1] - 1) != 0) | (row == in_use)) - 1
    reached = xp.where(findings.reached, findings.objective, -np.inf)
    reached = highest_in_group(xp.where(findings.ending == Ending.WALL, findings.objective + 1, reached), contest)
    waiting = waiting & ~(value < xp.maximum(conditions.to_beat, reached + SAME_LEVEL))
    if highest_only:
        for rank in (xp.nan_to_num(value, nan=-np.inf), -1.0 * row):
            waiting &= rank == highest_in_group(xp.where(waiting, rank, -np.inf), contest)
    return waiting


def _repair(engine: Engine, starts: np.ndarray, waves: Iterator[np.ndarray], strategy: Strategy) -> np.ndarray:
    """For each start, the best candidate in the first wave that has a finite likelihood and derivatives, or NaN."""
    repaired, pending = np.full_like(starts, np.nan), np.arange(len(starts))
    quantity = "second_order" if strategy.optimiser is None else "first_order"
    for wave in waves:
        candidates = wave[pending]
        at = engine[np.repeat(pending, wave.shape[1])].evaluate(candidates.reshape(-1, wave.shape[2]), quantity)
        values = np.where(at.is_finite(), at.value, -np.inf).reshape(len(pending), -1)
        found = np.isfinite(values.max(1))
        repaired[pending[found]] = candidates[found, values[found].argmax(1)]
        if not (pending := pending[~found]).size:
            break
    return repaired
