"""Promise 2: the interior parameters are at a strict maximum, and have the right standard errors."""

import numpy as np
from mpmath import mp

from audit.arithmetic.exact import Exact, to_mpf
from audit.judge.local import Chart, climb, directions
from audit.result import Finding, Kind

ERROR_TOLERANCE = 0.01
# The scaled information of a ridge is 0 to about this, after finite differences.
FLAT = 1e-18


def check_interior(case, data, exact, point, result):
    interior = result.having("interior")
    if not interior:
        return
    kind = Kind.FALSE_CONVERGED if result.status == "CONVERGED" else Kind.VERDICT
    if result.status in ("CONVERGED", "BOUNDARY"):
        yield from _check_maximum(exact, point, result, kind)
        return
    value = exact(point)
    reached, _ = climb(exact, point, interior, value + result.tolerance, steps=3)
    if reached >= value + result.tolerance:
        yield Finding(kind, f"not stationary: the interior parameters alone gain {float(reached - value):.3g}")
    elif result.status == "DIVERGED" and case.limit:
        yield from _check_limit(case, data, point, result)


def _check_maximum(exact, point, result, kind):
    interior = result.having("interior")
    fault, accepted = _polish(exact, point, interior, result.tolerance)
    if fault:
        yield Finding(kind, fault)
        return
    # Parameters that near their limits along a ridge leave a combination free, which the others' errors allow for.
    ridge = [i for i in result.having("at_bound") if exact.elements[i].room(point[i]) > 0]
    if ridge:
        chart = Chart(exact, point, interior + ridge, curved=True)
        pairs = directions(chart.derivatives()[2])
        accepted.append(chart.errors(_inverse([(abs(c), d) for c, d in pairs if abs(c) > FLAT])))
    if not any(_agree(result.stderr[interior], errors[interior]) for errors in accepted):
        text = f"errors {result.stderr[interior]} should be {accepted[0][interior]}"
        yield Finding(kind if result.status == "CONVERGED" else Kind.ERRORS, text)


def _polish(exact, point, moving, tolerance):
    """Why there is no strict maximum here, or else the errors at each of Newton's steps to it.

    A small score and a definite information prove nothing: a likelihood that creeps up to a limit has both. There
    Newton's steps never shrink.
    """
    history, first = [], point
    for _ in range(12):
        chart = Chart(exact, point, moving, curved=False)
        if not chart.moving:
            return "an element of a simplex is interior, though all the others are on their limits", []
        _, score, information = chart.derivatives()
        pairs = directions(information)
        if min(curvature for curvature, _ in pairs) <= FLAT:
            return "no strict maximum: the information is not positive definite", []
        covariance = _inverse(pairs)
        step = covariance @ score
        if step @ score / 2 > tolerance:
            return f"not stationary: Newton's step would gain {float(step @ score / 2):.3g}", []
        history.append(chart.errors(covariance))
        if max(abs(step)) < 1e-5:
            return None, history
        point = chart.at(step)
        for i in moving:
            element = exact.elements[i]
            if element.room(point[i]) < 1e-3 * element.room(first[i]):
                return f"no interior maximum: Newton's steps take {element.name} to its limit", []
    return "no strict maximum: Newton's steps do not shrink", []


def _check_limit(case, data, point, result):
    """The errors of a DIVERGED fit, if it is at the model's known limit."""
    names, limit = [e.name for e in case.formula.elements], case.limit
    if {names[i] for i in result.having("diverging", "unidentified", "at_bound")} - set(limit.diverging):
        return
    exact = Exact(limit.formula, data)
    converted = limit.convert(case.formula.named(point))
    there = to_mpf(np.hstack([converted[name] for name in limit.formula.params]))
    if not all(map(mp.isfinite, there)) or not abs(exact(there) - result.loglik) <= result.tolerance:
        return
    fault, accepted = _polish(exact, there, range(len(there)), result.tolerance)
    if fault:
        # The limit is itself irregular, and has no errors to compare.
        return
    kept = [j for j, e in enumerate(exact.elements) if e.name in names]
    reported = result.stderr[[names.index(exact.elements[j].name) for j in kept]]
    if not any(_agree(reported, errors[kept]) for errors in accepted):
        yield Finding(Kind.ERRORS, f"errors {reported} should be the limiting model's, {accepted[-1][kept]}")


def _inverse(pairs):
    return sum(np.outer(direction, direction) / curvature for curvature, direction in pairs)


def _agree(reported, errors):
    return bool(np.all(abs(reported - errors) <= ERROR_TOLERANCE * errors))
