"""Plain float64, for the search. Nothing that it finds is believed until mpmath agrees."""

from types import SimpleNamespace

import numpy as np
from scipy import special

from audit.arithmetic.series import scan

NUMPY = SimpleNamespace(
    pi=np.pi,
    log=lambda x: np.maximum(np.log(x), -1e100),
    exp=np.exp,
    sqrt=np.sqrt,
    cos=np.cos,
    lgamma=special.gammaln,
    i0e=special.i0e,
    ndtr=special.ndtr,
    mean=lambda x: x.mean(-1, keepdims=True),
    pick=lambda values, index: sum(value * (index == i) for i, value in enumerate(values)),
    scan=scan,
)


def logliks(formula, data, points):
    """One dataset's log-likelihood at each row of `points`, and -inf where it is not finite."""
    with np.errstate(all="ignore"):
        values = formula.terms(NUMPY, formula.named(points.T[:, :, None]), data).sum(-1)
    return np.where(np.isfinite(values), values, -np.inf)
