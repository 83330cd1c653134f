"""Long doubles that carry a first-order bound on their rounding error, to screen a whole batch at once.

Long doubles alone would not do: `1 + 1e-30` is 1 in them too, so they would confirm the very artefacts that are sought.
"""

from functools import partial
from types import SimpleNamespace

import numpy as np
from scipy import special

from audit.arithmetic import series

LONG = np.finfo(np.longdouble)
# Stands for an infinite value or error, but gives 0 when multiplied by an exact 0.
HUGE = LONG.max**0.25
# The relative error allowed to SciPy's functions, which are in float64.
SCIPY_ERROR = 1e-13


class Bounded:
    __array_ufunc__ = None

    def __init__(self, value, error=0.0):
        self.value, self.error = np.broadcast_arrays(np.asarray(value, np.longdouble), np.asarray(error, np.longdouble))
        self.shape = self.value.shape

    def __getitem__(self, index):
        return Bounded(self.value[index], self.error[index])

    def __neg__(self):
        return Bounded(-self.value, self.error)

    def __add__(self, other):
        other = _lift(other)
        return _rounded(self.value + other.value, self.error + other.error)

    def __mul__(self, other):
        other = _lift(other)
        error = abs(self.value) * other.error + abs(other.value) * self.error + self.error * other.error
        return _rounded(self.value * other.value, error)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    def __truediv__(self, other):
        return self * _reciprocal(_lift(other))

    def __rtruediv__(self, other):
        return other * _reciprocal(self)

    def __pow__(self, power):
        return self * self if isinstance(power, int) and power == 2 else _exp(power * _log(self))

    def sum(self):
        error = self.error.sum(-1) + self.shape[-1] * LONG.eps * abs(self.value).sum(-1)
        return Bounded(self.value.sum(-1), error)


def _lift(x):
    return x if isinstance(x, Bounded) else Bounded(x)


def _rounded(value, error, relative=2 * LONG.eps):
    return Bounded(value, error + relative * abs(value))


def _relative_error(x):
    """Huge where too few digits are left for a first-order bound to hold."""
    ratio = x.error / abs(x.value)
    return np.where(ratio < 0.1, 1.25 * ratio, HUGE)


def _reciprocal(x):
    return _rounded(1 / x.value, _relative_error(x) / abs(x.value))


def _log(x):
    x = _lift(x)
    return _rounded(np.maximum(np.log(x.value), -HUGE), _relative_error(x))


def _exp(x):
    value = np.exp(x.value)
    return _rounded(value, np.where(x.error < 0.1, 1.25 * x.error * value, np.exp(x.value + x.error)) + LONG.tiny)


def _lgamma(x):
    """Stirling's series at x + 16. SciPy's float64 would send every large size to mpmath."""
    x = _lift(x)
    z = x.value + 16
    tail = sum(c / z ** (2 * i + 1) for i, c in enumerate([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188]))
    main = (z - 0.5) * np.log(z)
    value = main - z + np.log(2 * np.pi) / 2 + tail - np.log(np.prod([x.value + i for i in range(16)], 0))
    slope_error = _relative_error(x) * (1 + abs(x.value) * (1 + np.log(z)))
    return _rounded(np.where(x.value > 0, value, np.nan), slope_error + 8 * LONG.eps * main + 1e-15)


def _in_float64(function, log_slope):
    """`log_slope` bounds the size of the derivative of the function's logarithm."""

    def apply(x):
        value = function(x.value.astype(float))
        moved = (x.error + np.finfo(float).eps * abs(x.value)) * log_slope(x.value)
        return _rounded(value, abs(value) * np.expm1(moved) + np.finfo(float).tiny, SCIPY_ERROR)

    return apply


def _join(parts):
    return Bounded(series.join([part.value for part in parts]), series.join([part.error for part in parts]))


BOUNDED = SimpleNamespace(
    pi=Bounded(np.pi, 2e-16),
    log=_log,
    exp=_exp,
    sqrt=lambda x: _lift(x) ** 0.5,
    cos=lambda x: _rounded(np.cos(x.value), x.error),
    lgamma=_lgamma,
    i0e=_in_float64(special.i0e, lambda x: 2 / (1 + abs(x))),
    ndtr=_in_float64(special.ndtr, lambda x: np.where(x < 10, 1 + abs(x), 1e-20)),
    mean=lambda x: x.sum()[..., None] / x.shape[-1],
    pick=lambda values, index: sum(value * (index.value == i) for i, value in enumerate(values)),
    scan=partial(series.scan, join=_join),
)


def logliks(formula, columns, points):
    """Each dataset's log-likelihood at its own row of `points`, and a bound on its error. Either may be NaN."""
    with np.errstate(all="ignore"):
        p = formula.named(Bounded(values[:, None]) for values in points.T)
        total = formula.terms(BOUNDED, p, {name: Bounded(column) for name, column in columns.items()}).sum()
    return total.value, total.error
