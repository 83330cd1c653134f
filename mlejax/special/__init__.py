"""Special functions that vectorise and have right derivatives, to any order and in every argument.

A density need not use them: mlejax puts them in place of JAX's own.
"""

from mlejax.special.elementary import log, log1p, logaddexp, power, sigmoid, softplus, xlog1py, xlogy
from mlejax.special.gamma import betaln, digamma, lgamma, lgamma_rise, trigamma
from mlejax.special.incomplete import betainc, gammainc, gammaincc, log_betainc, log_gammainc, log_gammaincc
from mlejax.special.normal import log_ndtr

__all__ = [
    "betainc",
    "betaln",
    "digamma",
    "gammainc",
    "gammaincc",
    "lgamma",
    "lgamma_rise",
    "log",
    "log1p",
    "log_betainc",
    "log_gammainc",
    "log_gammaincc",
    "log_ndtr",
    "logaddexp",
    "power",
    "sigmoid",
    "softplus",
    "trigamma",
    "xlog1py",
    "xlogy",
]
