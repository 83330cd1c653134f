"""Correct the estimates of a fit with penalties or constraints."""

import numpy as np

from mlejax.base.estimates import Estimates
from mlejax.fitting.restrictions import Restrictions
from mlejax.status import Verdict

_DEPENDENT, _DETERMINED = 1e-10, 1e-7
"""Shares that count as 0: of a constraint that the others do not imply, and of a variance that they leave."""


def restricted(found: Estimates, active: np.ndarray, restrictions: Restrictions) -> Estimates:
    """`found` has the penalised log-likelihood, and the inverse information of the augmented problem."""
    values, cov, nparams, verdicts = found.values.copy(), found.cov, found.nparams, found.verdicts.copy()
    if restrictions.constrained:
        zeros, shrunk = np.zeros(values.shape, bool), restrictions.shrunk
        # The lasso may also press an element against a limit of 0.
        on_limit = (verdicts[:, shrunk] == Verdict.AT_BOUND) & (values[:, shrunk] == 0)
        active = active & ~np.pad(on_limit, ((0, 0), (len(restrictions.is_equality), 0)))
        zeros[:, shrunk] = active[:, len(restrictions.is_equality) :] & found.reached[:, None]
        zeros = (zeros | zeros[:, restrictions.constrained.parameters.mirrored]) & ~found.fixed
        values[zeros], verdicts[zeros] = 0.0, Verdict.KINK
        slopes = np.where(
            active[:, :, None] & ~found.fixed[:, None], restrictions.constrained.linearised(values)[1], 0.0
        )
        cov, rank = projected(np.nan_to_num(cov), np.nan_to_num(slopes))
        nparams = nparams - rank - on_limit.sum(1)
    penalty = restrictions.cost(values) if restrictions.penalty else found.penalty
    if restrictions.penalty:
        taken = np.nan if cov is None else restrictions.stiffness(values, cov)
        nparams = np.where(found.reached, nparams - taken, np.nan)
    unknown = found.unknown | bool(restrictions.shrunk.size) & ~found.fixed
    changed = {"values": values, "cov": cov, "nparams": nparams, "verdicts": verdicts, "unknown": unknown}
    return found._replace(loglik=found.loglik + penalty, penalty=penalty, **changed)


def projected(cov: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The covariance given that `slopes` times the parameters is known, and how many dimensions that removes."""
    carried = slopes @ cov
    inner = carried @ slopes.mT
    units = np.sqrt(np.abs(inner.diagonal(0, 1, 2)))
    units = np.where(units > 0, units, 1.0)[:, :, None]
    sizes, vectors = np.linalg.eigh(inner / units / units.mT)
    root = (vectors / np.sqrt(np.where(sizes > _DEPENDENT, sizes, np.inf))[:, None, :]).mT @ (carried / units)
    rest = cov - root.mT @ root
    determined = rest.diagonal(0, 1, 2) <= _DETERMINED * cov.diagonal(0, 1, 2)
    return np.where(determined[:, :, None] | determined[:, None, :], 0.0, rest), (sizes > _DEPENDENT).sum(1)
