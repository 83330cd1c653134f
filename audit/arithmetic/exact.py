"""mpmath, which has the last word."""

from functools import lru_cache
from types import SimpleNamespace

import numpy as np
from mpmath import mp, mpf

from audit.arithmetic.series import scan

HUGE = mpf("1e400")
MOST_DIGITS = 3000
# Two precisions whose values are this close have found the exact one.
AGREEMENT = 1e-12


def _elementwise(function):
    # Counts repeat, and a finite difference leaves most arguments as they were.
    cached = lru_cache(4096)(lambda x, precision: function(mpf(x)))
    return np.frompyfunc(lambda x: cached(x, mp.prec), 1, 1)


def _log(x):
    return mp.log(x) if x > 0 else -HUGE if x == 0 else mp.nan


def _exp(x):
    # mpmath would need as many digits as the argument has.
    return mpf(0) if x < -HUGE else mp.inf if x > HUGE else mp.exp(x)


def _ndtr(x):
    return mp.ncdf(x) if abs(x) < 1e100 else mpf(int(x > 0))


MPMATH = SimpleNamespace(
    pi=mp.pi,
    log=_elementwise(_log),
    exp=_elementwise(_exp),
    sqrt=_elementwise(mp.sqrt),
    cos=_elementwise(mp.cos),
    lgamma=_elementwise(mp.loggamma),
    i0e=_elementwise(lambda x: mp.besseli(0, x) * _exp(-abs(x))),
    ndtr=_elementwise(_ndtr),
    mean=lambda x: x.sum(keepdims=True) / len(x),
    pick=lambda values, index: np.concatenate([values[int(i)] for i in index]),
    scan=scan,
)


def to_mpf(values):
    with mp.workprec(53):
        return np.array([mpf(float(value)) for value in values], object)


class Exact:
    """One dataset's log-likelihood. Points are arrays of mpf, with a value for each element."""

    def __init__(self, formula, data):
        self.formula, self.elements = formula, formula.elements
        self._data = {name: to_mpf(column) for name, column in data.items()}

    def __call__(self, point):
        """The value at the working precision, or on a bound its limit. It is -inf where there is none."""
        value = self._plain(point)
        on_limit = [i for i, e in enumerate(self.elements) if e.room(point[i]) == 0]
        if value == -mp.inf and on_limit:
            point = point.copy()
            for i in on_limit:
                point[i] += self.elements[i].inward(point[i]) * mpf(10) ** (-mp.dps // 3)
            value = self._plain(point)
        return value

    def settle(self, point):
        """The value, and digits that are enough for it. The value is NaN if no precision settles it."""
        # A large parameter can multiply what a sum has dropped, at two precisions alike: so start beyond its size.
        digits, last = 30 + 2 * self.magnitude(point), None
        while digits <= MOST_DIGITS:
            with mp.workdps(digits):
                value = self(point)
                if last is not None and abs(value - last) <= AGREEMENT * max(1, abs(value)) < mp.inf:
                    return value, digits // 2
            digits, last = 2 * digits, value
        return last if last == -mp.inf else mp.nan, MOST_DIGITS

    def magnitude(self, point):
        """The decades by which the most extreme element is large, or near a limit."""
        sizes = [max(abs(x), 1) for x in point]
        sizes += [1 / room for e, x in zip(self.elements, point, strict=True) if (room := e.room(x)) > 0]
        return int(mp.log10(max(sizes)))

    def _plain(self, point):
        try:
            with np.errstate(all="ignore"):
                value = mp.fsum(self.formula.terms(MPMATH, self.formula.named(point[:, None]), self._data))
        except (ZeroDivisionError, ValueError, OverflowError):
            return -mp.inf
        return value if isinstance(value, mpf) and abs(value) < mp.sqrt(HUGE) else -mp.inf
