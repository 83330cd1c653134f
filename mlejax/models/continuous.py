"""Continuous distributions."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import random
from jax.scipy import stats

from mlejax import special
from mlejax.distribution import Distribution
from mlejax.model import Model
from mlejax.models.frames import labels, like, of_numbers, stacked
from mlejax.parameters.declare import free, positive, positive_definite

_LARGEST_UNROLLED = 6
_of_reals = partial(of_numbers, continuous=True)


def normal() -> Distribution:
    """The normal distribution, with the mean `loc` and the standard deviation `scale`.

    Examples:
        >>> fit = ml.models.normal().fit([2, 4, 4, 4, 5, 5, 7, 9])
        >>> print(f"{fit.params['loc']:.3f} {fit.params['scale']:.3f}")  # the variance has the divisor n
        5.000 2.000
    """
    return _of_reals(
        lambda p, x: stats.norm.logpdf(x, p["loc"], p["scale"]),
        {"loc": 0.0, "scale": positive(1.0)},
        lambda key, p: p["loc"] + p["scale"] * random.normal(key),
        lambda x: {"loc": x.mean(1), "scale": x.std(1)},
        logcdf=lambda p, x: stats.norm.logcdf(x, p["loc"], p["scale"]),
        logsf=lambda p, x: stats.norm.logsf(x, p["loc"], p["scale"]),
    )


def lognormal() -> Distribution:
    """The lognormal distribution. `mu` and `sigma` are the mean and standard deviation of the logarithm.

    Examples:
        >>> fit = ml.models.lognormal().fit(np.exp([1, 1, 5, 5]))
        >>> print(f"{fit.params['mu']:.3f} {fit.params['sigma']:.3f}")
        3.000 2.000
    """
    return _of_reals(
        lambda p, x: stats.norm.logpdf(jnp.log(x), p["mu"], p["sigma"]) - jnp.log(x),
        {"mu": 0.0, "sigma": positive(1.0)},
        lambda key, p: jnp.exp(p["mu"] + p["sigma"] * random.normal(key)),
        lambda x: _moments(np.log(x), "mu", "sigma"),
        logcdf=lambda p, x: stats.norm.logcdf(jnp.log(jnp.maximum(x, 0)), p["mu"], p["sigma"]),
        logsf=lambda p, x: stats.norm.logsf(jnp.log(jnp.maximum(x, 0)), p["mu"], p["sigma"]),
    )


def _moments(x: np.ndarray, mean: str, deviation: str) -> dict[str, np.ndarray]:
    """Over the finite values, since a censored time of 0 has no logarithm."""
    finite = np.isfinite(x)
    centre = np.where(finite, x, 0.0).sum(1) / finite.sum(1)
    return {mean: centre, deviation: np.sqrt((np.where(finite, x - centre[:, None], 0.0) ** 2).sum(1) / finite.sum(1))}


def exponential() -> Distribution:
    """The exponential distribution, whose `rate` is 1 over its mean.

    Examples:
        >>> fit = ml.models.exponential().fit([1.0, 2.0, 3.0])
        >>> print(f"{fit.params['rate']:.3f}")
        0.500
    """
    return _of_reals(
        lambda p, x: stats.expon.logpdf(x, scale=1 / p["rate"]),
        {"rate": positive(1.0)},
        lambda key, p: random.exponential(key) / p["rate"],
        lambda x: {"rate": 1 / x.mean(1)},
        logsf=lambda p, x: -p["rate"] * jnp.maximum(x, 0),
    )


def uniform() -> Distribution:
    """The uniform distribution from 0 to `high`.

    The estimate is the largest value, so the status is always `BOUNDARY`, and the fit warns.

    Examples:
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=ml.FitWarning):
        ...     fit = ml.models.uniform().fit([1.0, 4.0, 2.5])
        >>> print(f"{fit.params['high']:.3f} {fit.status.name}")
        4.000 BOUNDARY
    """
    return _of_reals(
        lambda p, x: jnp.where((x >= 0) & (x <= p["high"]), -jnp.log(p["high"]), -np.inf),
        {"high": positive(1.0)},
        lambda key, p: p["high"] * random.uniform(key),
        lambda x: {"high": x.max(1) * (1 + 1 / x.shape[1])},
        logcdf=lambda p, x: jnp.log(jnp.clip(x / p["high"], 0, 1)),
    )


def gamma() -> Distribution:
    """The gamma distribution, with a `shape` and a `scale` whose product is its mean.

    Examples:
        >>> fit = ml.models.gamma().fit([1.0, 2.0, 3.0, 6.0])
        >>> print(f"{fit.params['shape']:.2f} {fit.params['scale']:.2f}")
        2.62 1.14
    """
    return _of_reals(
        lambda p, x: stats.gamma.logpdf(x, p["shape"], scale=p["scale"]),
        {"shape": positive(1.0), "scale": positive(1.0)},
        lambda key, p: p["scale"] * random.gamma(key, p["shape"]),
        lambda x: {"shape": x.mean(1) ** 2 / x.var(1), "scale": x.var(1) / x.mean(1)},
        logcdf=lambda p, x: special.log_gammainc(p["shape"], jnp.maximum(x, 0) / p["scale"]),
        logsf=lambda p, x: special.log_gammaincc(p["shape"], jnp.maximum(x, 0) / p["scale"]),
    )


def beta() -> Distribution:
    """The beta distribution on (0, 1), with the shapes `a` and `b`. Its mean is a / (a + b).

    Examples:
        >>> fit = ml.models.beta().fit([0.1, 0.2, 0.4, 0.7])
        >>> print(f"{fit.params['a']:.2f} {fit.params['b']:.2f}")
        1.44 2.63
    """

    def starts(x: np.ndarray) -> dict[str, np.ndarray]:
        mean = x.mean(1)
        size = mean * (1 - mean) / x.var(1) - 1
        return {"a": mean * size, "b": (1 - mean) * size}

    return _of_reals(
        lambda p, x: stats.beta.logpdf(x, p["a"], p["b"]),
        {"a": positive(1.0), "b": positive(1.0)},
        lambda key, p: random.beta(key, p["a"], p["b"]),
        starts,
        logcdf=lambda p, x: special.log_betainc(p["a"], p["b"], jnp.clip(x, 0, 1)),
        logsf=lambda p, x: special.log_betainc(p["b"], p["a"], 1 - jnp.clip(x, 0, 1)),
    )


def student_t() -> Distribution:
    """Student's t distribution with `df` degrees of freedom, centred on `loc` and stretched by `scale`.

    Examples:
        >>> fit = ml.models.student_t().fit([-4, 3, 4, 5, 6, 7, 14])
        >>> print(f"{fit.params['df']:.2f} {fit.params['loc']:.2f} {fit.params['scale']:.2f}")
        1.36 5.00 2.08
    """

    def starts(x: np.ndarray) -> dict[str, Any]:
        low, middle, high = np.sort(x)[:, (np.array([1, 2, 3]) * x.shape[1]) // 4].T
        return {"df": 5.0, "loc": middle, "scale": np.where(high > low, (high - low) / 1.45, x.std(1))}

    def logcdf(p: Any, x: Any, sign: int = 1) -> jax.Array:
        z, df = sign * (x - p["loc"]) / p["scale"], p["df"]
        # Near the centre the tail's formula has infinite derivatives, so a series stands in.
        central = jnp.abs(z) < 1e-3
        near, far = jnp.where(central, z, 0.0), jnp.where(central, 1.0, z)
        series = jnp.log(0.5 + stats.t.pdf(0.0, df) * near * (1 - (df + 1) / (6 * df) * near**2))
        tail = special.log_betainc(df / 2, 0.5, df / (df + far**2)) - np.log(2)
        return jnp.where(central, series, jnp.where(z < 0, tail, jnp.log1p(-jnp.exp(tail))))

    return _of_reals(
        lambda p, x: stats.t.logpdf(x, p["df"], p["loc"], p["scale"]),
        {"df": positive(5.0), "loc": 0.0, "scale": positive(1.0)},
        lambda key, p: p["loc"] + p["scale"] * random.t(key, p["df"]),
        starts,
        logcdf=logcdf,
        logsf=lambda p, x: logcdf(p, x, -1),
    )


def weibull() -> Distribution:
    """The Weibull distribution, with a `shape` and a `scale`. The probability beyond x is exp(-(x / scale)^shape).

    Examples:
        >>> fit = ml.models.weibull().fit([1.0, 2.0, 3.0, 6.0])
        >>> print(f"{fit.params['shape']:.3f} {fit.params['scale']:.3f}")
        1.704 3.385
    """

    def logpdf(p: Any, x: Any) -> jax.Array:
        z = x / p["scale"]
        return jnp.log(p["shape"] / p["scale"]) + (p["shape"] - 1) * jnp.log(z) - z ** p["shape"]

    def starts(x: np.ndarray) -> dict[str, np.ndarray]:
        mean, deviation = _moments(np.log(x), "mean", "deviation").values()
        return {"shape": 1.28 / deviation, "scale": np.exp(mean + 0.45 * deviation)}

    return _of_reals(
        logpdf,
        {"shape": positive(1.0), "scale": positive(1.0)},
        lambda key, p: random.weibull_min(key, p["scale"], p["shape"]),
        starts,
        logsf=lambda p, x: jnp.where(x > 0, -((jnp.where(x > 0, x, 1.0) / p["scale"]) ** p["shape"]), 0.0),
    )


def gev() -> Distribution:
    """The generalised extreme value distribution, with `loc`, `scale` and `shape`. The shape is minus SciPy's `c`.

    Examples:
        >>> fit = ml.models.gev().fit([1, 2, 3, 3, 4, 5, 7, 12])
        >>> print(f"{fit.params['loc']:.2f} {fit.params['scale']:.2f} {fit.params['shape']:.2f}")
        2.91 1.91 0.28
    """

    def reduced(p: Any, x: Any) -> tuple[jax.Array, jax.Array]:
        """log(1 + shape z) / shape, which is a standard Gumbel variable, and whether x is in the support."""
        z = (x - p["loc"]) / p["scale"]
        t = p["shape"] * z
        near, inside = jnp.abs(t) < 1e-3, t > -1
        safe = jnp.where(near | ~inside, 1.0, t)
        series = 1 - t * (1 / 2 - t * (1 / 3 - t * (1 / 4 - t * (1 / 5 - t / 6))))
        return z * jnp.where(near, series, jnp.log1p(safe) / safe), inside

    def logpdf(p: Any, x: Any) -> jax.Array:
        y, inside = reduced(p, x)
        return jnp.where(inside, -jnp.log(p["scale"]) - (1 + p["shape"]) * y - jnp.exp(-y), -np.inf)

    def logcdf(p: Any, x: Any) -> jax.Array:
        y, inside = reduced(p, x)
        return jnp.where(inside, -jnp.exp(-y), jnp.where(p["shape"] > 0, -np.inf, 0.0))

    def draw(key: Any, p: Any) -> jax.Array:
        y = random.gumbel(key)
        return p["loc"] + p["scale"] * jnp.where(p["shape"] == 0, y, jnp.expm1(p["shape"] * y) / p["shape"])

    def starts(x: np.ndarray) -> dict[str, np.ndarray]:
        """The Gumbel's, whose support holds every value. Quartiles suit a heavy tail."""
        least, low, middle, high = np.sort(x)[:, (np.arange(4) * x.shape[1]) // 4].T
        scale = np.maximum((high - low) / 1.57, (middle - least) / 4)
        return {"loc": middle - 0.37 * scale, "scale": scale}

    return _of_reals(logpdf, {"loc": 0.0, "scale": positive(1.0), "shape": 0.0}, draw, starts, logcdf=logcdf)


def multivariate_normal() -> Model:
    """The multivariate normal distribution, with the vector `mean` and the covariance matrix `cov`.

    The data are an array with a row for each observation, or a frame whose columns name the elements.

    Examples:
        >>> fit = ml.models.multivariate_normal().fit(np.array([[0, 1], [2, 3], [2, 5], [4, 3]]))
        >>> print(fit.params["mean"].round(3), fit.params["cov"].round(3).tolist())  # with the divisor n
        [2. 3.] [[2.0, 1.0], [1.0, 2.0]]
    """

    def params(data: Any) -> dict[str, Any]:
        size, names = stacked(data, np).shape[-1], labels(data)
        return {"mean": free(np.zeros(size), labels=names), "cov": positive_definite(np.eye(size), labels=names)}

    def logpdf(p: Any, row: Any) -> jax.Array:
        return multivariate_normal_logpdf(stacked(row), p["mean"], p["cov"])

    def starts(data: Any) -> dict[str, np.ndarray]:
        x = stacked(data, np)
        # NumPy's own mean is slow along a middle axis.
        mean = np.full(x.shape[1], 1 / x.shape[1]) @ x
        centred = x - mean[:, None]
        return {"mean": mean, "cov": centred.mT @ centred / x.shape[1] * (1 + 1e-9 * np.eye(x.shape[2]))}

    def sample(key: Any, p: Any, row: Any) -> Any:
        return like(row, random.multivariate_normal(key, p["mean"], p["cov"]))

    return Model(logpdf, params, sample, starts=starts)


def multivariate_normal_logpdf(x: jax.Array, mean: jax.Array, cov: jax.Array) -> jax.Array:
    """JAX's own solves a system for each row. This inverts the matrix once, and a small one without a library call."""
    if len(cov) > _LARGEST_UNROLLED:
        whitener = jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(cov), jnp.eye(len(cov)), lower=True)
        return stats.norm.logpdf(whitener @ (x - mean)).sum() + jnp.log(whitener.diagonal()).sum()
    total, residuals = jnp.zeros(()), jnp.eye(len(cov))
    for j in range(len(cov)):
        # Each element given those before it.
        total += stats.norm.logpdf(residuals[j] @ (x - mean), 0.0, jnp.sqrt(cov[j, j]))
        slopes = cov[:, j, None] / cov[j, j]
        residuals, cov = residuals - slopes * residuals[j], cov - slopes * cov[j]
    return total
