"""Take a start to a verdict: repair it if need be, solve, and diagnose."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mlejax.base import trees
from mlejax.base.estimates import Estimates
from mlejax.engine.methods import FirstOrder
from mlejax.engine.multipliers import are_stale, enforce, is_wide
from mlejax.engine.runs import Engine
from mlejax.engine.strategy import NEWTON_STEPS, Strategy
from mlejax.solvers.common import Outcome, Stop
from mlejax.solvers.information import Dense
from mlejax.status import Ending
from mlejax.verdicts.curvature import analyse
from mlejax.verdicts.diagnosis import confirm, diagnose
from mlejax.verdicts.findings import as_solved, withdraw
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

    Of the runs in one `contest`, only the highest is worth one.
    """

    relative: np.ndarray
    to_beat: np.ndarray
    contest: np.ndarray

    @classmethod
    def usual(cls, count: int) -> "Conditions":
        return cls(np.zeros(count, bool), np.full(count, -np.inf), np.arange(count))


Repairs = Callable[[np.ndarray], Iterator[np.ndarray]]
"""Given the runs whose starts are not finite, yields waves of candidates of shape [those runs, draws, coordinates]."""


def attempt(
    engine: Engine, starts: np.ndarray, strategy: Strategy, repairs: Repairs, conditions: Conditions | None = None
) -> Estimates:
    conditions = conditions or Conditions.usual(len(starts))
    result = _within_constraints(engine, starts, strategy, conditions)
    if (invalid := np.flatnonzero(result.ending == Ending.INVALID)).size and engine.layout.size:
        repaired = _repair(engine.plain()[invalid], starts[invalid], repairs(invalid), strategy)
        if (found := np.isfinite(repaired).all(1)).any():
            runs, own = invalid[found], trees.take(conditions, invalid[found])
            trees.put(result, runs, _within_constraints(engine[runs], repaired[found], strategy, own))
    return result


def _within_constraints(engine: Engine, starts: np.ndarray, strategy: Strategy, conditions: Conditions) -> Estimates:
    if engine.lagrangian is None:
        is_retry = np.isfinite(conditions.to_beat) & (strategy.restarts is None) & strategy.is_exact
        budget = np.where(is_retry, min(_RETRY_STEPS, strategy.max_steps), strategy.max_steps)
        limited = strategy._replace(max_steps=budget) if is_retry.any() else strategy
        return _with_fallbacks(
            engine, solve(engine, starts, limited, conditions.relative), starts, strategy, conditions
        )
    # The warm start is for a solve from afar, and all but the first of these begin at the end of the last.
    onward = strategy._replace(rewrite=False)
    enforced = enforce(
        engine, starts, lambda some, points, runs, free: solve(some, points, onward, conditions.relative[runs], free)
    )
    if engine.has_kernel and (enforced.outcome.stop == Stop.NOT_FINITE).any():
        return _within_constraints(engine.plain(), starts, strategy, conditions)
    result = _with_fallbacks(enforced.engine, enforced.outcome, starts, onward, conditions)
    # A diagnosis may carry a run elsewhere, where the multipliers no longer hold it.
    unmet = enforced.unmet | are_stale(enforced, result.point)
    unmet &= ~(is_wide(engine) & (result.ending == Ending.SPIKE) & np.isfinite(engine.lagrangian.hi).all(1))
    withdraw(result, unmet)
    result.ending[unmet] = np.where(enforced.unmet, Ending.UNMET, Ending.STALLED)[unmet]
    return result._replace(active=enforced.active)


def _with_fallbacks(
    engine: Engine, outcome: Outcome, starts: np.ndarray, strategy: Strategy, conditions: Conditions
) -> Estimates:
    """A density may have needless NaN derivatives."""
    result = _judge(engine, outcome, starts, strategy, conditions)
    ending = result.ending
    failed = result.undefined & (ending >= Ending.OUT_OF_STEPS) & (ending != Ending.ABANDONED)
    if failed.any() and (fallback := engine[failed].guarded()) is not None:
        points, own = trees.take((starts, conditions), failed)
        second = _judge(fallback, solve(fallback, points, strategy, own.relative), points, strategy, own)
        better = (second.ending <= Ending.SPIKE) | ~(second.objective < result.objective[failed])
        better &= second.ending != Ending.INVALID
        trees.put(result, np.flatnonzero(failed)[better], trees.take(second, better))
    return result


def solve(engine: Engine, starts: np.ndarray, strategy: Strategy, relative: Any, free: Any = True) -> Outcome:
    if not engine.layout.size:
        value, count = engine.evaluate(starts, "value").value, len(starts)
        stop = np.where(np.isfinite(value), Stop.CERTIFIED, Stop.NOT_FINITE)
        return Outcome.without_derivatives(starts, value.copy(), np.zeros(count, int), stop, np.zeros(count, bool))
    if strategy.optimiser is None:
        warm = strategy.rewrite and strategy.default_steps
        return engine.approximate().maximise(starts, strategy.max_steps, warm_start=warm, relative=relative, free=free)
    observations = engine.job.observations[engine.dataset]
    return engine.run(FirstOrder(strategy.optimiser, engine.tol, starts, observations, strategy.max_steps))


def _judge(
    engine: Engine, outcome: Outcome, starts: np.ndarray, strategy: Strategy, conditions: Conditions
) -> Estimates:
    plain, count = engine.plain(), len(starts)

    def recorded(found: Estimates, runs: Any, solved: Outcome, finishing: Any = 0) -> Estimates:
        history = {"origin": starts[runs].copy(), "concave": solved.concave, "skew": solved.skew}
        return found._replace(**history, finishing=finishing + 0 * found.steps, active=np.zeros((count, 0), bool)[runs])

    unsettled = np.isin(outcome.stop, [Stop.HALTED, Stop.OUT_OF_STEPS])
    outcome.stop[unsettled & (outcome.value < conditions.to_beat)] = Stop.ABANDONED
    if strategy.is_exact and engine.layout.size:
        outcome = confirm(plain, outcome, starts, strategy.max_steps)
        if engine.has_kernel:
            _solve_where_terms_cancel(plain, outcome, strategy.max_steps)
        engine.job.unconfirmed.clear()
        findings = _diagnose_the_best(plain, outcome, starts, strategy.max_steps, conditions)
        skew = np.where(outcome.stop == Stop.CERTIFIED, outcome.skew, 0.0 if engine.lagrangian else np.inf)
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


def _solve_where_terms_cancel(plain: Engine, outcome: Outcome, max_steps: int) -> None:
    """A kernel's information loses twice as many digits as the value does, so the plain path has the last word."""
    if (some := (outcome.stop == Stop.CERTIFIED) & (outcome.at.error > _CANCELLED * outcome.at.magnitude)).any():
        again, before = plain[some].maximise(outcome.point[some], max_steps, bounded=True), trees.take(outcome, some)
        history = {"steps": again.steps + before.steps, "skew": np.maximum(again.skew, before.skew)}
        trees.put(outcome, some, again._replace(concave=again.concave & before.concave, **history))


def _diagnose_the_best(
    engine: Engine, outcome: Outcome, starts: np.ndarray, max_steps: int, conditions: Conditions
) -> Estimates:
    """The runs that need a diagnosis get it from the top down, until one of each contest reaches a supremum."""
    stop, value = outcome.stop, outcome.value
    waiting = np.isin(stop, [Stop.HALTED, Stop.OUT_OF_STEPS])
    findings = diagnose(engine, outcome._replace(stop=np.where(waiting, Stop.ABANDONED, stop)), starts, max_steps)
    contest = np.unique(conditions.contest, return_inverse=True)[1]
    for turn in itertools.count():
        if not waiting.any():
            break
        reached = np.full(contest.max() + 1, -np.inf)
        np.maximum.at(reached, contest, np.where(findings.reached, findings.objective, -np.inf))
        np.maximum.at(reached, contest, np.where(findings.ending == Ending.WALL, findings.objective + 1, -np.inf))
        waiting &= ~(value < np.maximum(conditions.to_beat, reached[contest] + SAME_LEVEL))
        order = np.flatnonzero(waiting)[np.lexsort((-value[waiting], contest[waiting]))]
        # Where the highest fails, as on a spike, the rest are likely to, and take their turns together.
        chosen = np.sort(order if turn else order[np.diff(contest[order], prepend=-1) != 0])
        if chosen.size:
            trees.put(findings, chosen, diagnose(engine[chosen], *trees.take((outcome, starts), chosen), max_steps))
        waiting[chosen] = False
    return findings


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
