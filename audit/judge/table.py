"""What can be read off a result alone: the table of verdicts (promise 3) and the wording (promise 4)."""

import numpy as np

from audit.result import Finding, Kind

# Where several hold, the first sets the status.
STATUS_OF = {"diverging": "DIVERGED", "unidentified": "UNIDENTIFIED", "at_bound": "BOUNDARY", "interior": "CONVERGED"}


def check_table(case, result):
    if not result.has_verdicts:
        return
    implied = next((status for verdict, status in STATUS_OF.items() if verdict in result.verdicts), None)
    if result.status != implied:
        yield Finding(Kind.VERDICT, f"the verdicts imply {implied}")
    if result.is_unbounded and not case.spike:
        yield Finding(Kind.VERDICT, "this model's likelihood is bounded")
    for element, value, verdict in zip(case.formula.elements, result.params, result.verdicts, strict=True):
        if verdict not in STATUS_OF:
            yield Finding(Kind.VERDICT, f"{element.name} is free and smooth, so it cannot be {verdict}")
        elif verdict == "diverging" and element.is_boxed and not result.is_unbounded:
            yield Finding(Kind.VERDICT, f"{element.name} has two finite limits, so it cannot diverge")
        elif np.isfinite(value) and element.room(value) < 0:
            yield Finding(Kind.VERDICT, f"{element.name} is outside its limits")
        elif np.isfinite(value) and element.room(value) == 0 and verdict == "interior":
            yield Finding(Kind.VERDICT, f"{element.name} is on its limit, so it is not interior")
    # A limit at infinity may pin an interior parameter ever more tightly, which leaves it no error.
    if result.status != "DIVERGED" and not np.isfinite(result.stderr[result.having("interior")]).all():
        kind = Kind.FALSE_CONVERGED if result.status == "CONVERGED" else Kind.ERRORS
        yield Finding(kind, "an interior parameter has no error")


def check_wall(case, data, result):
    if case.wall and result.is_at_a_wall and case.wall(case.formula.named(result.params), data, result.loglik):
        yield Finding(Kind.TRUE_WALL, "the formula overflows on the way to the supremum")


def check_message(result):
    if result.status in ("DIVERGED", "UNIDENTIFIED"):
        for claim in ("no maximum", "no finite maximum"):
            if claim in result.message.lower():
                yield Finding(Kind.MESSAGE, f'a search cannot prove that there is "{claim}"')


def check_same(kind, result, other):
    """Promise 5, for two fits of one dataset."""
    if result.status == other.status and (
        result.status == "INVALID"
        or (result.is_unbounded and other.is_unbounded)
        or (result.is_at_a_wall and other.is_at_a_wall and abs(result.loglik - other.loglik) <= 1e-3)
        or abs(result.loglik - other.loglik) <= result.tolerance
    ):
        return
    yield Finding(kind, f"the other fit is {other.status} with {other.loglik:.12g} at {other.params}")
