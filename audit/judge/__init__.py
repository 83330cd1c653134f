"""Judges results by NumPy, SciPy and mpmath alone."""

import numpy as np
from mpmath import mp

from audit.arithmetic.exact import Exact, to_mpf
from audit.judge.local import NoDerivatives, digits_for_derivatives, is_inside
from audit.judge.maxima import check_interior
from audit.judge.profiles import check_irregular
from audit.judge.search import check_best
from audit.judge.table import check_message, check_table
from audit.judge.values import check_loglik
from audit.result import Finding, Kind


def glance(case, result):
    """The checks that cost nothing."""
    return [*check_table(case, result), *check_message(result)]


def examine(case, data, result):
    """Every finding against one result that needs no second fit."""
    exact = Exact(case.formula, data)
    findings = [*check_loglik(exact, result), *glance(case, result)]
    if not result.has_verdicts or result.is_unbounded or not np.isfinite(result.params).all():
        return findings
    point = to_mpf(result.params)
    value, digits = exact.settle(point)
    if not mp.isfinite(value) or not is_inside(exact, point):
        return findings
    findings += check_best(case, data, exact, result, value)
    # One fault is enough: the local checks take the table and the value as right.
    if any(finding.kind in (Kind.LOGLIK, Kind.VERDICT) for finding in findings):
        return findings
    try:
        with mp.workdps(digits_for_derivatives(exact, point, digits)):
            findings += check_interior(case, data, exact, point, result)
            findings += check_irregular(exact, data, point, result)
    except NoDerivatives:
        findings.append(Finding(Kind.UNDECIDED, "the likelihood has no derivatives here"))
    return findings
