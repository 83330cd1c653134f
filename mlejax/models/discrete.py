"""Discrete distributions. A value that is not a whole number in range is refused."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random
from jax.scipy import stats
from jax.scipy.special import gammaln, ndtri, xlogy

from mlejax import special
from mlejax.distribution import Distribution
from mlejax.model import Model
from mlejax.models.frames import labels, like, of_numbers, only, stacked
from mlejax.parameters.declare import positive, simplex, unit_interval


def if_count(k: Any, logpmf: Any, most: Any = np.inf) -> jax.Array:
    return jnp.where((k >= 0) & (k <= most) & (k == jnp.floor(1.0 * k)), logpmf, -np.inf)


def poisson_tails(mean: Any, k: Any) -> tuple[jax.Array, jax.Array]:
    """The log probabilities of k or less, and of more."""
    shape = jnp.floor(jnp.maximum(k, 0)) + 1
    below, above = special.log_gammaincc(shape, mean), special.log_gammainc(shape, mean)
    return jnp.where(k < 0, -np.inf, below), jnp.where(k < 0, 0.0, above)


def negative_binomial_logpmf(mean: Any, size: Any, k: Any) -> jax.Array:
    return if_count(k, stats.nbinom.logpmf(k, size, size / (size + mean)))


def negative_binomial_tails(mean: Any, size: Any, k: Any) -> tuple[jax.Array, jax.Array]:
    shape = jnp.floor(jnp.maximum(k, 0)) + 1
    below = special.log_betainc(size, shape, size / (size + mean))
    above = special.log_betainc(shape, size, mean / (size + mean))
    return jnp.where(k < 0, -np.inf, below), jnp.where(k < 0, 0.0, above)


def draw_poisson(key: Any, mean: Any) -> jax.Array:
    """By inversion, from 8 standard deviations below the mean. JAX's sampler is slower, and works in float32.

    For a large mean, a normal corrected for skewness is close enough.
    """
    u, rate = random.uniform(key), jnp.where(mean > 1e4, 1.0, mean)
    first = jnp.floor(jnp.maximum(rate - 8 * jnp.sqrt(rate), 0))

    def next_count(state: Any) -> Any:
        k, chance, left = state
        return k + 1, chance * rate / (k + 1), left - chance

    start = first, stats.poisson.pmf(first, rate), u
    k, _, _ = lax.while_loop(lambda s: (s[2] > s[1]) & ((s[0] < rate) | (s[1] > 1e-17)), next_count, start)
    z = ndtri(u)
    return jnp.where(mean > 1e4, jnp.round(mean + jnp.sqrt(mean) * z + (z**2 - 1) / 6), k).astype(int)


def draw_negative_binomial(key: Any, mean: Any, size: Any) -> jax.Array:
    first, second = random.split(key)
    return draw_poisson(second, mean * random.gamma(first, size) / size)


def bernoulli() -> Distribution:
    """The Bernoulli distribution: a value is 1 with the probability `prob`, and otherwise 0.

    Examples:
        >>> fit = ml.models.bernoulli().fit([1, 0, 1, 1])
        >>> print(f"{fit.params['prob']:.3f}")
        0.750
    """
    return of_numbers(
        lambda p, k: if_count(k, stats.bernoulli.logpmf(k, p["prob"]), 1),
        {"prob": unit_interval(0.5)},
        lambda key, p: random.bernoulli(key, p["prob"]),
        lambda k: {"prob": k.mean(1)},
    )


def binomial(trials: int | str = "trials", successes: str = "successes") -> Model:
    """The binomial distribution, in which each trial is a success with the probability `prob`.

    If `trials` is a number the data are the counts of successes. Otherwise `trials` and `successes` both name columns.

    Examples:
        >>> fit = ml.models.binomial().fit({"successes": [1, 2, 3], "trials": [4, 6, 10]})
        >>> print(f"{fit.params['prob']:.3f}")  # 6 of 20
        0.300
    """

    def both(row: Any) -> tuple[Any, Any]:
        return (row[successes], row[trials]) if isinstance(trials, str) else (only(row), trials)

    def logpdf(p: Any, row: Any) -> jax.Array:
        k, n = both(row)
        return if_count(n, if_count(k, stats.binom.logpmf(k, n, p["prob"]), n))

    def sample(key: Any, p: Any, row: Any) -> Any:
        k = random.binomial(key, 1.0 * both(row)[1], p["prob"]).astype(int)
        return {successes: k} if isinstance(trials, str) else like(row, k[None])

    def starts(data: Any) -> dict[str, np.ndarray]:
        k, n = np.broadcast_arrays(*both(data))
        return {"prob": k.sum(1) / n.sum(1)}

    return Model(logpdf, {"prob": unit_interval(0.5)}, sample, starts=starts)


def categorical(k: int) -> Distribution:
    """The categorical distribution, for codes from 0 to k - 1. `probs` has the probability of each.

    Examples:
        >>> fit = ml.models.categorical(3).fit([0, 1, 1, 2, 2])
        >>> print(fit.params["probs"].round(3))
        [0.2 0.4 0.4]
    """

    def starts(codes: np.ndarray) -> dict[str, np.ndarray]:
        cells = k * np.arange(len(codes))[:, None] + np.clip(np.nan_to_num(codes), 0, k - 1).astype(int)
        return _shares(np.bincount(cells.ravel(), minlength=k * len(codes)).reshape(-1, k))

    return of_numbers(
        lambda p, code: if_count(code, jnp.log(p["probs"])[jnp.clip(1 * code, 0, k - 1).astype(int)], k - 1),
        {"probs": simplex(np.full(k, 1 / k))},
        lambda key, p: random.choice(key, k, p=p["probs"]),
        starts,
    )


def _shares(counts: np.ndarray) -> dict[str, np.ndarray]:
    counts = np.maximum(counts, 0.01)
    return {"probs": counts / counts.sum(1, keepdims=True)}


def multinomial() -> Model:
    """The multinomial distribution, with the probability of each class in `probs`.

    The data are rows of counts: an array, or a frame whose columns name the classes.

    Examples:
        >>> fit = ml.models.multinomial().fit(np.array([[1, 2, 1], [1, 1, 4]]))
        >>> print(fit.params["probs"].round(3))  # each column's share of the total
        [0.2 0.3 0.5]
    """

    def params(data: Any) -> dict[str, Any]:
        size = stacked(data, np).shape[-1]
        return {"probs": simplex(np.full(size, 1 / size), labels=labels(data))}

    def logpdf(p: Any, row: Any) -> jax.Array:
        k = 1.0 * stacked(row)
        return gammaln(k.sum() + 1) + if_count(k, xlogy(k, p["probs"]) - gammaln(k + 1)).sum()

    def sample(key: Any, p: Any, row: Any) -> Any:
        return like(row, random.multinomial(key, 1.0 * stacked(row).sum(), p["probs"]).astype(int))

    return Model(logpdf, params, sample, starts=lambda data: _shares(stacked(data, np).sum(1)))


def poisson() -> Distribution:
    """The Poisson distribution of counts, with the mean `rate`.

    Examples:
        >>> fit = ml.models.poisson().fit([0, 2, 3, 5])
        >>> print(f"{fit.params['rate']:.3f}")
        2.500
    """
    return of_numbers(
        lambda p, k: stats.poisson.logpmf(k, p["rate"]),
        {"rate": positive(1.0)},
        lambda key, p: draw_poisson(key, p["rate"]),
        lambda k: {"rate": k.mean(1)},
        logcdf=lambda p, k: poisson_tails(p["rate"], k)[0],
        logsf=lambda p, k: poisson_tails(p["rate"], k)[1],
    )


def negative_binomial() -> Distribution:
    """The negative binomial distribution of counts, with a `mean` and a `size`. The variance is mean + mean^2 / size.

    Examples:
        >>> fit = ml.models.negative_binomial().fit([0, 1, 2, 4, 8])
        >>> print(f"{fit.params['mean']:.2f} {fit.params['size']:.2f}")
        3.00 1.44
    """
    return of_numbers(
        lambda p, k: negative_binomial_logpmf(p["mean"], p["size"], k),
        {"mean": positive(1.0), "size": positive(1.0)},
        lambda key, p: draw_negative_binomial(key, p["mean"], p["size"]),
        lambda k: {"mean": k.mean(1), "size": k.mean(1) / np.maximum(k.var(1) / k.mean(1) - 1, 0.1)},
        logcdf=lambda p, k: negative_binomial_tails(p["mean"], p["size"], k)[0],
        logsf=lambda p, k: negative_binomial_tails(p["mean"], p["size"], k)[1],
    )
