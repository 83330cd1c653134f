"""Six more batches, written after the engine was tuned on those in workloads.py."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats

import mlejax as ml
from benchmarks.workloads import FREE, POSITIVE, UNIT, Workload, minuit


def beta(rng):
    def logpdf(p, x):
        return stats.beta.logpdf(x, p["a"], p["b"])

    def cost(p, x):
        normaliser = math.lgamma(p[0]) + math.lgamma(p[1]) - math.lgamma(p[0] + p[1])
        return len(x) * normaliser - np.sum((p[0] - 1) * np.log(x) + (p[1] - 1) * np.log1p(-x))

    def scipy_fit():
        import scipy.stats

        return lambda x: np.array(scipy.stats.beta.fit(x, floc=0, fscale=1)[:2])

    data = rng.beta(rng.uniform(1, 6, (8192, 1)), rng.uniform(1, 6, (8192, 1)), (8192, 150))
    loops = {"SciPy": scipy_fit, "iminuit": minuit(cost, [1, 1], [POSITIVE] * 2)}
    return Workload(logpdf, {"a": ml.positive(1.0), "b": ml.positive(1.0)}, data, loops)


def probit(rng):
    def logpdf(p, row):
        return stats.norm.logcdf((2 * row["y"] - 1) * (row["x"] @ p["beta"]))

    def cost(p, x, y):
        total = 0.0
        for i in range(len(y)):
            total -= math.log(math.erfc((1 - 2 * y[i]) * np.sum(x[i] * p) / math.sqrt(2)) / 2 + 1e-300)
        return total

    def statsmodels_fit():
        from statsmodels.discrete.discrete_model import Probit

        return lambda d: Probit(d["y"], d["x"]).fit(disp=False).params

    x = np.concatenate([np.ones((4096, 300, 1)), rng.normal(size=(4096, 300, 5))], -1)
    y = 1.0 * (x @ [0.2, 0.5, -0.4, 0.3, 0, 0.1] > rng.normal(size=(4096, 300)))
    loops = {"statsmodels": statsmodels_fit, "iminuit": minuit(cost, [0] * 6, [FREE] * 6)}
    return Workload(logpdf, {"beta": np.zeros(6)}, {"x": x, "y": y}, loops)


def zero_inflated(rng):
    def logpdf(p, row):
        counted = jnp.log1p(-p["zero"]) + stats.poisson.logpmf(row["y"], jnp.exp(p["a"] + p["b"] * row["dose"]))
        return jnp.where(row["y"] == 0, jnp.logaddexp(jnp.log(p["zero"]), counted), counted)

    def cost(p, dose, y):
        eta = p[0] + p[1] * dose
        counted = math.log1p(-p[2]) + y * eta - np.exp(eta)
        return -np.sum(np.where(y == 0, np.logaddexp(math.log(p[2]), counted), counted))

    dose = rng.uniform(-1, 1, (4096, 250))
    y = 1.0 * rng.poisson(np.exp(1.2 + 0.6 * dose)) * (rng.uniform(size=dose.shape) > 0.3)
    loops = {"iminuit": minuit(cost, [0, 0, 0.5], [FREE, FREE, (1e-9, 1 - 1e-9)])}
    return Workload(logpdf, {"a": 0.0, "b": 0.0, "zero": ml.unit_interval(0.5)}, {"dose": dose, "y": y}, loops)


def mixture(rng):
    def logpdf(p, x):
        weights = jnp.array([p["share"], 1 - p["share"]])
        return special.logsumexp(jnp.log(weights) + stats.norm.logpdf(x, p["means"], p["sds"]))

    def cost(p, x):
        low = p[0] / p[3] * np.exp(-(((x - p[1]) / p[3]) ** 2) / 2)
        return -np.sum(np.log(low + (1 - p[0]) / p[4] * np.exp(-(((x - p[2]) / p[4]) ** 2) / 2) + 1e-300))

    def restarted():
        draws = np.random.default_rng(0).normal([0.5, -1, 1, 1.5, 1.5], [0.1, 1, 1, 0.3, 0.3], (64, 5))
        fit_from = minuit(cost, None, [UNIT, FREE, FREE, (0.05, None), (0.05, None)])()

        def fit(x):
            share, *rest = min((fit_from(x, start) for start in draws), key=lambda p: cost(p, x))
            return np.array([share, *rest] if rest[0] < rest[1] else [1 - share, *np.array(rest)[[1, 0, 3, 2]]])

        return fit

    data = np.where(rng.uniform(size=(64, 300)) < 0.35, rng.normal(-2, 0.8, (64, 300)), rng.normal(1.5, 1.2, (64, 300)))
    params = {"share": ml.unit_interval(0.5), "means": ml.ordered([-1, 1]), "sds": ml.positive([1.5, 1.5])}
    return Workload(logpdf, params, data, {"iminuit": restarted}, restarts=64)


def local_level(rng):
    def loglik(p, y):
        def update(state, observed):
            level, variance = state
            error, total = observed - level, variance + p["noise"]
            gain = variance / total
            return (level + gain * error, variance * (1 - gain) + p["drift"]), (error, total)

        errors, totals = jax.lax.scan(update, (y[0], p["noise"] + p["drift"]), y[1:])[1]
        return stats.norm.logpdf(errors, 0, jnp.sqrt(totals))

    def cost(p, y):
        level, variance, result = y[0], p[0] + p[1], 0.0
        for observed in y[1:]:
            error, total = observed - level, variance + p[0]
            result += math.log(total) + error**2 / total
            level, variance = level + variance / total * error, variance * p[0] / total + p[1]
        return result / 2

    data = np.cumsum(rng.normal(0, 0.7, (2048, 300)), axis=1) + rng.normal(0, 1.5, (2048, 300))
    loops = {"iminuit": minuit(cost, [1, 1], [POSITIVE] * 2)}
    return Workload(loglik, {"noise": ml.positive(1.0), "drift": ml.positive(1.0)}, data, loops, joint=True)


def ragged_gumbel(rng):
    def logpdf(p, x):
        z = (x - p["loc"]) / p["scale"]
        return -jnp.log(p["scale"]) - z - jnp.exp(-z)

    def cost(p, x):
        z = (x - p[0]) / p[1]
        return len(x) * math.log(p[1]) + np.sum(z + np.exp(-z))

    def scipy_fit():
        import scipy.stats

        return lambda x: np.array(scipy.stats.gumbel_r.fit(x))

    data = [rng.gumbel(1, 2, n) for n in 10 + rng.lognormal(4, 1.3, 8192).astype(int)]
    loops = {"SciPy": scipy_fit, "iminuit": minuit(cost, [0, 1], [FREE, POSITIVE])}
    return Workload(logpdf, {"loc": 0.0, "scale": ml.positive(1.0)}, data, loops)


HELD_OUT = [beta, probit, zero_inflated, mixture, local_level, ragged_gumbel]
