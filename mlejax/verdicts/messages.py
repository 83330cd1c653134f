"""Say in words what happened to a fit, and what to try."""

from collections.abc import Sequence

import numpy as np

from mlejax.base.estimates import Estimates
from mlejax.base.wording import counted, listing
from mlejax.solvers.common import PROMISED
from mlejax.status import Ending, Verdict

_OPENINGS = {
    Ending.MAXIMUM: "Converged in {steps}{among}: the score is zero and the information is positive definite.",
    Ending.SCORE_ONLY: (
        "Converged in {steps}, judged by the score alone: with so many parameters the information was not formed, so "
        "a saddle or a flat direction is not ruled out."
    ),
    Ending.BOUNDARY: "{Best} is on a boundary.",
    Ending.FINITE_SUPREMUM: "{Best} runs to a limit at infinity. The log-likelihood reported is that of the limit.",
    Ending.FLAT: "{Best} is not a single point.",
    Ending.UNBOUNDED: "{Best} grows without limit.",
    Ending.SPIKE: "{Best} grows without limit, as when a density narrows onto one value or its edge reaches one.",
    Ending.OUT_OF_STEPS: "Not converged after {steps}{among}. Raise max_steps=, or try a better start= or method=.",
    Ending.STALLED: (
        "Stalled after {steps}{among}, at a point that is not a regular maximum. Run model.check(data) to look for "
        "jumps or wrong derivatives, and try a better start=."
    ),
    Ending.UNMET: (
        "The constraints cannot be met: no run came close to satisfying them all. Check that they do not contradict "
        "each other or the parameters' limits, or give a start= that satisfies them."
    ),
    Ending.ROUNDING: (
        "Stopped after {steps}{among}, where rounding error swamps the log-likelihood. Write the density so that large "
        "terms do not cancel, or try a start= of more moderate size."
    ),
    Ending.WALL: (
        "{Best} is still rising at a wall, where the density stops being finite or accurate. Write it in a form that "
        "holds beyond there, or declare the wall as a limit with ml.interval."
    ),
}
_VERDICTS = {
    Verdict.DIVERGING: "{names} {is_} diverging. {cure}",
    Verdict.NEAR_BOUND: "{names} {is_} tending to a bound along a ridge, and {is_} reported just short of it.",
    Verdict.UNIDENTIFIED: "{names} {is_} not identified{ridge}. {hold}",
    Verdict.AT_BOUND: (
        "{names} {is_} at a bound of the parameter space or of the support, where a standard error does not apply. "
        "The other errors take this as given."
    ),
    Verdict.KINK: "{names} {is_} at a kink of the log-likelihood, where a standard error does not apply.",
}
_CURES = {
    Ending.FINITE_SUPREMUM: "Fit the simpler model that is the limit, or bound what diverges with ml.interval.",
    Ending.SPIKE: "Hold it with fixed=, bound it with ml.interval, or give it a penalty= such as ml.prior.",
    Ending.UNBOUNDED: (
        "Check that the function gives the log-likelihood and not its negative: mlejax maximises, so the sign matters."
    ),
}
_SEPARATION = "Separated classes or an empty cell do this. Drop or merge the term, or add a penalty= such as ml.l2."
_MOST_NAMED = 8
"""A direction of more elements is no use to a reader."""


def describe(fit: Estimates, names: Sequence[str], lasso: bool) -> str:
    """For the entries of one dataset. Its `starts` is 0 where that was not recorded."""
    ending, verdicts, steps = fit.ending, fit.verdicts, counted(fit.steps, "step")
    best = f"the best of {counted(fit.starts, 'start')}" if fit.starts else "the best run"
    among = f", as {best}" if fit.starts > 1 else ""
    sentences = [_OPENINGS[ending].format(steps=steps, among=among, Best=best.capitalize())]
    if ending == Ending.MAXIMUM and (lasso or (verdicts == Verdict.KINK).any()):
        reason = (
            "the optimality conditions of the lasso hold" if lasso else "the log-likelihood falls in every direction"
        )
        sentences = [f"Converged in {steps}{among}: {reason}."]
    verdicts = np.where(lasso & (verdicts == Verdict.KINK), Verdict.INTERIOR, verdicts)
    cut_off = np.isin(verdicts, [Verdict.AT_BOUND, Verdict.DIVERGING]).any()
    advice = {
        "cure": _SEPARATION if fit.separated else _CURES.get(ending),
        "hold": "Report the model without it." if cut_off else "Drop a redundant term, or hold one with fixed=.",
        "ridge": _ridge(names, fit.ridge),
    }
    for verdict, template in _VERDICTS.items():
        if involved := [names[i] for i in np.flatnonzero(verdicts == verdict).tolist()]:
            sentences.append(
                template.format(names=listing(involved), is_="is" if len(involved) == 1 else "are", **advice)
            )
    if ending in (Ending.MAXIMUM, Ending.BOUNDARY, Ending.FLAT) and fit.rounding > PROMISED:
        sentences.append(f"The rounding error of the log-likelihood is at most {fit.rounding:.1g}.")
    return " ".join(sentences)


def _ridge(names: Sequence[str], direction: np.ndarray) -> str:
    involved = np.flatnonzero(direction).tolist()
    if not 1 < len(involved) <= _MOST_NAMED:
        return ": the log-likelihood is flat"
    ratios = ", ".join(f"{ratio:.4g}" for ratio in direction[involved] / np.float64(direction[involved[0]]))
    return f": moving ({', '.join(names[i] for i in involved)}) along ({ratios}) leaves the log-likelihood unchanged"
