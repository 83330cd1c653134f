"""Promise 1: `loglik` is the likelihood at `params`."""

import numpy as np
from mpmath import mp

from audit.arithmetic import bounded
from audit.arithmetic.exact import to_mpf
from audit.result import Finding, Kind


def suspects(case, batch, results):
    """The positions whose `loglik` the long doubles cannot vouch for."""
    values, errors = bounded.logliks(case.formula, batch | case.shared, np.array([r.params for r in results]))
    with np.errstate(all="ignore"):
        cleared = abs(values - [r.loglik for r in results]) + errors <= [r.tolerance for r in results]
    return [i for i, result in enumerate(results) if not cleared[i] and result.status != "INVALID"]


def check_loglik(exact, result):
    if result.status == "INVALID":
        return
    if not np.isfinite(result.params).all():
        yield Finding(Kind.LOGLIK, "a parameter is not finite")
        return
    value, _ = exact.settle(to_mpf(result.params))
    if mp.isnan(value):
        yield Finding(Kind.LOGLIK, "the formula has no value here, nor a finite limit")
    elif not abs(value - result.loglik) <= result.tolerance:
        yield Finding(Kind.LOGLIK, f"the formula gives {mp.nstr(value, 12)}")
