"""Batches of small fits, each written as a plain log-density, with its data and the peers that apply to it.

`size` multiplies a workload's number of datasets.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

import mlejax as ml


class Workload(NamedTuple):
    """`loops` maps a peer's name to a function that fits one dataset and gives its flat estimates."""

    logpdf: Callable
    params: dict
    data: Any
    loops: dict[str, Callable[[], Callable]]
    shared: dict | None = None
    joint: bool = False
    restarts: int | None = None

    def fit_many(self, **options):
        model = (ml.Model.joint if self.joint else ml.Model)(self.logpdf, self.params)
        return model.fit_many(self.data, shared=self.shared, restarts=self.restarts, **options)


def minuit(cost, start, limits):
    """A loop over iminuit's MIGRAD and HESSE, on a negative log-likelihood compiled by numba."""

    def make():
        import numba
        from iminuit import Minuit

        compiled = numba.njit(cost)

        def fit(data, start=start):
            columns = tuple(data.values()) if isinstance(data, dict) else (data,)
            fitter = Minuit(lambda p: compiled(p, *columns), np.array(start, float))
            fitter.errordef, fitter.limits = Minuit.LIKELIHOOD, limits
            return np.array(fitter.migrad().hesse().values)

        return fit

    return make


POSITIVE, UNIT, FREE = (1e-9, None), (0, 1), (None, None)


def gamma(rng, size=1):
    def logpdf(p, x):
        return stats.gamma.logpdf(x, p["shape"], scale=p["scale"])

    def cost(p, x):
        return -np.sum((p[0] - 1) * np.log(x) - x / p[1]) + len(x) * (math.lgamma(p[0]) + p[0] * math.log(p[1]))

    def scipy_fit():
        import scipy.stats

        return lambda x: np.array(scipy.stats.gamma.fit(x, floc=0))[[0, 2]]

    loops = {"SciPy": scipy_fit, "iminuit": minuit(cost, [1, 1], [POSITIVE] * 2)}
    count = math.ceil(4096 * size)
    data = rng.gamma(rng.uniform(1, 5, (count, 1)), 2, (count, 200))
    return Workload(logpdf, {"shape": ml.positive(1.0), "scale": ml.positive(1.0)}, data, loops)


def weibull(rng, size=1):
    def logpdf(p, row):
        k, z = p["shape"], row["time"] / p["scale"]
        return row["event"] * (jnp.log(k / p["scale"]) + (k - 1) * jnp.log(z)) - z**k

    def cost(p, time, event):
        z = np.log(time / p[1])
        return -np.sum(event * (math.log(p[0] / p[1]) + (p[0] - 1) * z) - np.exp(p[0] * z))

    def scipy_fit():
        from scipy.stats import CensoredData, weibull_min

        return lambda d: np.array(weibull_min.fit(CensoredData.right_censored(d["time"], d["event"] == 0), floc=0))[::2]

    count = math.ceil(4096 * size)
    life, censor = 2 * rng.weibull(1.5, (count, 200)), rng.uniform(0, 6, (count, 200))
    data = {"time": np.minimum(life, censor), "event": 1.0 * (life < censor)}
    loops = {"SciPy": scipy_fit, "iminuit": minuit(cost, [1, 1], [POSITIVE] * 2)}
    return Workload(logpdf, {"shape": ml.positive(1.0), "scale": ml.positive(1.0)}, data, loops)


def negative_binomial_logpdf(p, row):
    mean = jnp.exp(row["x"] @ p["beta"])
    return stats.nbinom.logpmf(row["y"], p["size"], p["size"] / (p["size"] + mean))


def negative_binomial(rng, size=1):
    def cost(p, x, y):
        total, r = 0.0, p[4]
        for i in range(len(y)):
            eta = x[i, 0] * p[0] + x[i, 1] * p[1] + x[i, 2] * p[2] + x[i, 3] * p[3]
            total += math.lgamma(y[i] + r) + y[i] * eta - (y[i] + r) * math.log(r + math.exp(eta))
        return -total - len(y) * (r * math.log(r) - math.lgamma(r))

    def statsmodels_fit():
        from statsmodels.discrete.discrete_model import NegativeBinomial

        def fit(d):
            *beta, alpha = NegativeBinomial(d["y"], d["x"]).fit(disp=False, maxiter=200).params
            return np.array([*beta, 1 / alpha])

        return fit

    count = math.ceil(4096 * size)
    x = np.concatenate([np.ones((count, 200, 1)), rng.normal(size=(count, 200, 3))], -1)
    y = 1.0 * rng.negative_binomial(3, 3 / (3 + np.exp(x @ [1.5, 0.3, -0.2, 0.1])))
    loops = {"statsmodels": statsmodels_fit, "iminuit": minuit(cost, [1, 0, 0, 0, 1], [FREE] * 4 + [POSITIVE])}
    return Workload(
        negative_binomial_logpdf, {"beta": [1.0, 0, 0, 0], "size": ml.positive(1.0)}, {"x": x, "y": y}, loops
    )


def student_t(rng, size=1):
    def logpdf(p, x):
        return stats.t.logpdf(x, p["df"], p["loc"], p["scale"])

    def cost(p, x):
        constant = math.lgamma((p[0] + 1) / 2) - math.lgamma(p[0] / 2) - math.log(p[0]) / 2 - math.log(p[2])
        return (p[0] + 1) / 2 * np.sum(np.log1p(((x - p[1]) / p[2]) ** 2 / p[0])) - len(x) * constant

    def scipy_fit():
        import scipy.stats

        return lambda x: np.array(scipy.stats.t.fit(x))

    params = {"df": ml.positive(math.exp(1.5)), "loc": 0.0, "scale": ml.positive(1.0)}
    loops = {"SciPy": scipy_fit, "iminuit": minuit(cost, [math.exp(1.5), 0, 1], [POSITIVE, FREE, POSITIVE])}
    return Workload(logpdf, params, 1 + 2 * rng.standard_t(4, (math.ceil(4096 * size), 200)), loops)


def garch(rng, size=1):
    def loglik(p, returns):
        def update(variance, r):
            return p["omega"] + p["alpha"] * r**2 + p["beta"] * variance, variance

        _, variances = jax.lax.scan(update, returns.var(), returns)
        return stats.norm.logpdf(returns, 0, jnp.sqrt(variances))

    def cost(p, returns):
        total, variance = 0.0, returns.var()
        for r in returns:
            total += math.log(variance) + r * r / variance
            variance = p[0] + p[1] * r * r + p[2] * variance
        return total / 2

    count = math.ceil(512 * size)
    returns, variance = np.zeros((count, 1000)), np.ones(count)
    for i in range(1000):
        returns[:, i] = np.sqrt(variance) * rng.normal(size=count)
        variance = 0.1 + 0.1 * returns[:, i] ** 2 + 0.8 * variance
    start = [math.exp(-2), 1 / (1 + math.exp(2)), 1 / (1 + math.exp(-1))]
    params = {"omega": ml.positive(start[0]), "alpha": ml.unit_interval(start[1]), "beta": ml.unit_interval(start[2])}
    return Workload(loglik, params, returns, {"iminuit": minuit(cost, start, [POSITIVE, UNIT, UNIT])}, joint=True)


def spot_rate(p, pixel):
    distance = (pixel["x"] - p["x0"]) ** 2 + (pixel["y"] - p["y0"]) ** 2
    return p["height"] * jnp.exp(-distance / (2 * p["width"] ** 2)) + p["background"]


def spot(rng, size=1, side=7):
    def logpdf(p, pixel):
        return stats.poisson.logpmf(pixel["photons"], spot_rate(p, pixel))

    x, y = (1.0 * axis.ravel() for axis in np.mgrid[:side, :side])

    def cost(p, photons):
        rate = p[0] * np.exp(-((x - p[1]) ** 2 + (y - p[2]) ** 2) / (2 * p[3] ** 2)) + p[4]
        return np.sum(rate - photons * np.log(rate))

    start = {"height": 100.0, "x0": side // 2, "y0": side // 2, "width": math.exp(0.2), "background": 10.0}
    shifts = dict(zip(start, rng.uniform(-0.3, 0.3, (5, math.ceil(16384 * size), 1)), strict=True))
    truth = {name: v + shifts[name] if name in ("x0", "y0") else v * np.exp(shifts[name]) for name, v in start.items()}
    photons = 1.0 * rng.poisson(np.asarray(spot_rate(truth, {"x": x, "y": y})))
    params = {name: v if name in ("x0", "y0") else ml.positive(v) for name, v in start.items()}
    loops = {"iminuit": minuit(cost, list(start.values()), [POSITIVE, FREE, FREE, POSITIVE, POSITIVE])}
    return Workload(logpdf, params, {"photons": photons}, loops, shared={"x": x, "y": y})


TUNED = [gamma, weibull, negative_binomial, student_t, garch, spot]
