"""Take a start to a verdict: repair it if need be, solve, and diagnose."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mlejax import trees
from mlejax.runner.engine import Engine
from mlejax.runner.methods import FirstOrder
from mlejax.runner.multipliers import enforce, has_slipped
from mlejax.solvers.base import Outcome, Stop
from mlejax.status import Ending
from mlejax.verdicts.curvature import analyse
from mlejax.verdicts.diagnosis import diagnose
from mlejax.verdicts.findings import Findings, as_solved, disbelieve

NEWTON_STEPS = 1000
_NEAR = 0.01
"""An optimiser that comes within this much log-likelihood of a maximum is finished by Newton's method."""


class Strategy(NamedTuple):
    """`optimiser` is None for Newton's method. `hessian` says whether the information may be formed at all."""

    optimiser: Any
    hessian: bool
    max_steps: Any
    restarts: int | None
    seed: int
    default_steps: bool
    rewrite: bool
    curvature: str | None = None

    @property
    def is_exact(self) -> bool:
        """Whether the solver itself sees the observed information."""
        return self.optimiser is None and self.curvature is None


class Attempts(NamedTuple):
    """`start` is where each run began, after any repair. `finishing` counts Newton steps after another method's.

    `active` says which constraints bind.
    """

    findings: Findings
    start: np.ndarray
    concave: np.ndarray
    finishing: np.ndarray
    active: np.ndarray


class Conditions(NamedTuple):
    """For each run, whether to use the solver's other scaling, and a value below which it is not worth a diagnosis."""

    relative: np.ndarray
    to_beat: np.ndarray


Substitutes = Callable[[np.ndarray], Iterator[np.ndarray]]
"""Given the runs whose starts are not finite, yields waves of candidates of shape [those runs, draws, coordinates]."""


def attempt(
    engine: Engine,
    starts: np.ndarray,
    strategy: Strategy,
    substitutes: Substitutes,
    conditions: Conditions | None = None,
) -> Attempts:
    conditions = conditions or Conditions(np.zeros(len(starts), bool), np.full(len(starts), -np.inf))
    result = _within_constraints(engine, starts, strategy, conditions)
    if (invalid := np.flatnonzero(result.findings.ending == Ending.INVALID)).size and engine.layout.size:
        repaired = _repair(engine.plain()[invalid], starts[invalid], substitutes(invalid), strategy)
        if (found := np.isfinite(repaired).all(1)).any():
            again = _within_constraints(
                engine[invalid[found]], repaired[found], strategy, trees.take(conditions, invalid[found])
            )
            trees.put(result, invalid[found], again)
    return result


def _within_constraints(engine: Engine, starts: np.ndarray, strategy: Strategy, conditions: Conditions) -> Attempts:
    if engine.boxed is None:
        return _with_fallbacks(
            engine, solve(engine, starts, strategy, conditions.relative), starts, strategy, conditions
        )
    # The warm start is for a solve from afar, and all but the first of these begin at the end of the last.
    onward = strategy._replace(rewrite=False)
    enforced = enforce(
        engine, starts, lambda some, points, runs: solve(some, points, onward, conditions.relative[runs])
    )
    if engine.has_kernel and (enforced.outcome.stop == Stop.NOT_FINITE).any():
        return _within_constraints(engine.plain(), starts, strategy, conditions)
    result = _with_fallbacks(enforced.engine, enforced.outcome, starts, onward, conditions)
    # A diagnosis may carry a run elsewhere, where the multipliers no longer hold it.
    unmet = enforced.unmet | has_slipped(enforced, result.findings.point)
    disbelieve(result.findings, unmet)
    result.findings.ending[unmet] = np.where(enforced.unmet, Ending.UNMET, Ending.STALLED)[unmet]
    return result._replace(active=enforced.active)


def _with_fallbacks(
    engine: Engine, outcome: Outcome, starts: np.ndarray, strategy: Strategy, conditions: Conditions
) -> Attempts:
    """A rewritten density may be NaN where the plain one is not, and that may have needless NaN derivatives."""
    outdone = (outcome.value < conditions.to_beat) & np.isin(outcome.stop, [Stop.HALTED, Stop.OUT_OF_STEPS])
    result = _judge(engine, outcome._replace(stop=np.where(outdone, Stop.ABANDONED, outcome.stop)), starts, strategy)
    ending = result.findings.ending
    fallback: Engine | None = engine.plain()
    failed = (ending == Ending.STALLED) | (ending == Ending.INVALID)
    if not engine.has_kernel:
        failed = outcome.undefined & (ending >= Ending.OUT_OF_STEPS) & ~outdone
        fallback = engine.guarded() if failed.any() else None
    if fallback is not None and failed.any():
        own = trees.take(conditions, failed)
        again = solve(fallback[failed], starts[failed], strategy, own.relative)
        second = _with_fallbacks(fallback[failed], again, starts[failed], strategy, own)
        better = second.findings.ending <= ending[failed]
        trees.put(result, np.flatnonzero(failed)[better], trees.take(second, better))
    return result


def solve(engine: Engine, starts: np.ndarray, strategy: Strategy, relative: Any) -> Outcome:
    if not engine.layout.size:
        value, count = engine.evaluate(starts, "value").value, len(starts)
        stop, no = np.where(np.isfinite(value), Stop.CERTIFIED, Stop.NOT_FINITE), np.zeros(count, bool)
        return Outcome(starts, value.copy(), np.zeros((count, 0, 0)), np.zeros(count, int), stop, no, no)
    if strategy.optimiser is None:
        return engine.recurved().maximise(
            starts, strategy.max_steps, warm_start=strategy.rewrite and strategy.default_steps, relative=relative
        )
    observations = engine.job.observations[engine.dataset]
    return engine.run(FirstOrder(strategy.optimiser, engine.tol, starts, observations, strategy.max_steps))


def _judge(engine: Engine, outcome: Outcome, starts: np.ndarray, strategy: Strategy) -> Attempts:
    finishing, active = np.zeros(len(starts), int), np.zeros((len(starts), 0), bool)
    if strategy.is_exact or not engine.layout.size:
        return Attempts(
            diagnose(engine, outcome, starts, strategy.max_steps), starts.copy(), outcome.concave, finishing, active
        )

    size = engine.layout.size if strategy.hessian else 0
    findings = as_solved(engine, outcome._replace(covariance=np.zeros((len(starts), size, size))))
    findings.ending[outcome.stop == Stop.CERTIFIED] = Ending.SCORE_ONLY
    result = Attempts(findings, starts.copy(), outcome.concave, finishing, active)
    if not strategy.hessian:
        return result

    examined = (outcome.stop == Stop.CERTIFIED) | (outcome.stop == Stop.HALTED)
    if (unfinished := outcome.stop == Stop.OUT_OF_STEPS).any():
        part, points = engine[unfinished], outcome.point[unfinished]
        examined[unfinished] = analyse(part, points, part.evaluate(points)).gain_left < _NEAR
    if examined.any():
        part = engine[examined]
        ending = part.maximise(outcome.point[examined], NEWTON_STEPS)
        final = diagnose(part, ending, starts[examined], NEWTON_STEPS)
        # An optimiser that gave up short of an ordinary maximum has failed, and Newton's method must not hide that.
        gave_up = (
            (outcome.stop[examined] != Stop.CERTIFIED) & (ending.stop == Stop.CERTIFIED) & (strategy.curvature is None)
        )
        kept = ~(gave_up & (final.value > outcome.value[examined] + 2 * _NEAR))
        extra = np.where(outcome.stop[examined] == Stop.CERTIFIED, 0, final.steps)
        finished = Attempts(
            final._replace(steps=outcome.steps[examined]), starts[examined], ending.concave, extra, active[examined]
        )
        trees.put(result, np.flatnonzero(examined)[kept], trees.take(finished, kept))
    return result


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
