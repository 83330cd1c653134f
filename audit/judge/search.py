"""A multi-start SciPy search for a higher maximum."""

import numpy as np
from scipy import optimize, special

from audit.arithmetic import fast
from audit.arithmetic.exact import to_mpf
from audit.result import Finding, Kind, spell

MISSED_BY = 1e-3
# Each width gives two starts: the best of a cloud around the declared start, and of one around the fit.
WIDTHS, CLOUD = (1.0, 2.0, 4.0), 40
# Logarithms and logits stay this near the start's. Further out, float64 has more artefacts than maxima.
REACH = 16.0


class Coordinates:
    """Logarithms, logits, and for free parameters an arcsinh, which is as quick to cross decades."""

    def __init__(self, formula):
        self._lower, upper, self._unit, start, self._simplex = (
            np.array([getattr(e, name) for e in formula.elements])
            for name in ("lower", "upper", "unit", "start", "in_simplex")
        )
        self._boxed, self._limited = np.isfinite(upper), np.isfinite(self._lower)
        self.start = self.of(start)

    def of(self, point):
        with np.errstate(all="ignore"):
            share = (point - self._lower) / self._unit
            limited = np.where(self._boxed, special.logit(share), np.log(share))
            return np.nan_to_num(np.where(self._limited, limited, np.arcsinh(point / self._unit)))

    def points(self, u):
        limited = self._lower + self._unit * np.where(self._boxed, special.expit(u), np.exp(u))
        points = np.where(self._limited, limited, self._unit * np.sinh(u))
        if self._simplex.any():
            points[:, self._simplex] /= points[:, self._simplex].sum(1, keepdims=True)
        return points


def search(formula, data, near, held=None, seed=0):
    """The values and points at which the runs end, best first.

    One run starts from `near`, and the element `held` keeps its value there.
    """
    coordinates, rng = Coordinates(formula), np.random.default_rng(seed)
    origin, size, h = coordinates.start, len(near), 1e-5
    stencil = h * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])

    def points(u):
        return np.where(np.arange(size) == held, near, coordinates.points(u))

    def heights(u):
        return fast.logliks(formula, data, points(u))

    def cost(u):
        values = heights(u + stencil)
        if not np.isfinite(values).all():
            return 1e4, np.zeros(size)
        # The arcsinh tames the cliffs at which a line search would give up.
        depth = (reference - values[0]) / 100
        return 100 * np.arcsinh(depth), (values[size + 1 :] - values[1 : size + 1]) / (2 * h * np.hypot(1, depth))

    own = np.clip(coordinates.of(near), origin - REACH, origin + REACH)
    starts = [origin, own]
    for width in WIDTHS:
        for centre in (origin, np.clip(own, origin - 4, origin + 4)):
            cloud = np.clip(centre + width * rng.normal(size=(CLOUD, size)), origin - REACH, origin + REACH)
            starts.append(cloud[heights(cloud).argmax()])
    reference = heights(np.array(starts)).max()
    if not np.isfinite(reference):
        return []
    box, options = optimize.Bounds(origin - REACH, origin + REACH), {"maxfun": 100, "ftol": 1e-9}
    ends = np.array(
        [optimize.minimize(cost, u, jac=True, method="L-BFGS-B", bounds=box, options=options).x for u in starts]
    )
    return sorted(zip(heights(ends), points(ends), strict=True), key=lambda end: -end[0])


def check_best(case, data, exact, result, value):
    """`value` is the true likelihood of the fit, which a wrong `loglik` would hide."""
    for height, point in search(case.formula, data, result.params):
        if height <= value + MISSED_BY:
            return
        if case.spike and case.spike(case.formula.named(point), data):
            continue
        confirmed, _ = exact.settle(to_mpf(point))
        if confirmed > value + MISSED_BY:
            gain = float(confirmed - value)
            yield Finding(Kind.MISSED, f"SciPy finds {gain:.3g} more at {spell(case.formula, point)}")
            return
