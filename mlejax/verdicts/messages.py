"""Say in words what happened to a fit, and what to try."""

from collections.abc import Sequence

import numpy as np

from mlejax.status import Ending, Verdict
from mlejax.wording import counted, listing

_SIGN = "Check that the function gives the log-likelihood and not its negative: mlejax maximises, so the sign matters."
_OPENINGS = {
    Ending.MAXIMUM: "Converged in {steps}: the score is zero and the information is positive definite.",
    Ending.SCORE_ONLY: (
        "Converged in {steps}, judged by the score alone: with so many parameters the information was not formed, so "
        "a saddle or a flat direction is not ruled out."
    ),
    Ending.BOUNDARY: "The maximum is on a boundary.",
    Ending.FINITE_SUPREMUM: "There is no finite maximum. The log-likelihood reported is its supremum.",
    Ending.FLAT: "The maximum is not unique.",
    Ending.UNBOUNDED: "There is no maximum: the log-likelihood grows without limit. " + _SIGN,
    Ending.SPIKE: (
        "There is no maximum: the log-likelihood grows without limit, as it does when a density narrows onto one "
        "value or an edge of its support reaches one. Bound the parameter, give it a penalty= such as ml.prior, or "
        "use more data. " + _SIGN
    ),
    Ending.OUT_OF_STEPS: (
        "Not converged after {steps}. Raise max_steps=, or try a better start=, more restarts= or another method=. "
        + _SIGN
    ),
    Ending.STALLED: (
        "Stalled after {steps}, at a point that is not a maximum. Try a better start= or more restarts=, and run "
        "model.check(data) to look for jumps or wrong derivatives. " + _SIGN
    ),
    Ending.UNMET: (
        "The constraints cannot be met: no run came close to satisfying them all. Check that they do not contradict "
        "each other or the parameters' limits, or give a start= that satisfies them."
    ),
    Ending.ROUNDING: (
        "Stopped after {steps} where rounding error swamps the log-likelihood. Try a start= of more moderate size, "
        "write the density so that large terms do not cancel, or run model.check(data) to test its derivatives."
    ),
}
_VERDICTS = {
    Verdict.DIVERGING: (
        "{names} {is_} diverging. Separated classes do this, as does a model that tends to a simpler one, such as a "
        "Student-t to the normal. Drop or fix what diverges, bound it with ml.interval, or give it a penalty= "
        "such as ml.l2."
    ),
    Verdict.UNIDENTIFIED: "{names} {is_} not identified{ridge}. Drop a redundant term, or hold one with fixed=.",
    Verdict.AT_BOUND: (
        "{names} {is_} at a bound of the parameter space or of the support, where a standard error does not apply. "
        "The other errors take this as given."
    ),
    Verdict.KINK: "{names} {is_} at a kink of the log-likelihood, where a standard error does not apply.",
}


def describe(
    ending: Ending, steps: int, names: Sequence[str], verdicts: np.ndarray, ridge: np.ndarray, lasso: bool
) -> str:
    sentences = [_OPENINGS[ending].format(steps=counted(steps, "step"))]
    if ending == Ending.MAXIMUM and (verdicts == Verdict.KINK).any():
        sentences = [f"Converged in {counted(steps, 'step')}: the log-likelihood falls in every direction."]
    if lasso and ending == Ending.MAXIMUM:
        sentences = [f"Converged in {counted(steps, 'step')}: the optimality conditions of the lasso hold."]
    verdicts = np.where(lasso & (verdicts == Verdict.KINK), Verdict.INTERIOR, verdicts)
    for verdict, template in _VERDICTS.items():
        if involved := [names[i] for i in np.flatnonzero(verdicts == verdict).tolist()]:
            if ending in (Ending.SPIKE, Ending.UNBOUNDED):
                template = "{names} {is_} diverging."
            verb = "is" if len(involved) == 1 else "are"
            sentences.append(template.format(names=listing(involved), is_=verb, ridge=_ridge(names, ridge)))
    return " ".join(sentences)


def _ridge(names: Sequence[str], direction: np.ndarray) -> str:
    involved = np.flatnonzero(direction).tolist()
    if not 1 < len(involved) <= 8:
        return ": the log-likelihood is flat"
    ratios = ", ".join(f"{ratio:.4g}" for ratio in direction[involved] / direction[involved[0]])
    return f": moving ({', '.join(names[i] for i in involved)}) along ({ratios}) leaves the log-likelihood unchanged"
