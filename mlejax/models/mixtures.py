"""Mixtures of normal distributions."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import random
from jax.scipy import stats

from mlejax.model import Model
from mlejax.models.continuous import multivariate_normal_logpdf
from mlejax.models.frames import labels, like, stacked
from mlejax.parameters.declare import free, positive, positive_definite, simplex


def normal_mixture(k: int) -> Model:
    """A mixture of `k` normal distributions, with `weights`, `means` and the standard deviations `sds`.

    For rows that are vectors, `means` has a row for each class, and the list `covs` takes the place of `sds`.
    The classes are in the order of their means, or of the first element of those.

    Examples:
        >>> fit = ml.models.normal_mixture(2).fit([1.0, 2.0, 3.0, 11.0, 13.0])
        >>> print(fit.params["weights"].round(3), fit.params["means"].round(3).tolist())
        [0.6 0.4] [2.0, 12.0]
    """

    def params(data: Any) -> dict[str, Any]:
        x, weights = stacked(data, np), simplex(np.full(k, 1 / k))
        if x.ndim == 1:
            return {"weights": weights, "means": np.arange(1.0 * k), "sds": positive(np.ones(k))}
        names, size = labels(data), x.shape[1]
        means = free(np.repeat(np.arange(1.0 * k)[:, None], size, axis=1), labels=names and [None, names])
        return {"weights": weights, "means": means, "covs": [positive_definite(np.eye(size), labels=names)] * k}

    def starts(data: Any) -> dict[str, Any]:
        """Equal shares of the rows, in the order of the first column."""
        x = 1.0 * stacked(data, np)
        if x.ndim == 2:
            means = np.sort(x)[:, ((np.arange(k) + 0.5) / k * x.shape[1]).astype(int)]
            return {"means": means, "sds": np.repeat(x.std(1, keepdims=True) / k**0.5, k, axis=1)}
        parts = np.array_split(np.take_along_axis(x, np.argsort(x[:, :, :1], axis=1), axis=1), k, axis=1)
        centred = x - x.mean(1, keepdims=True)
        return {"means": np.stack([part.mean(1) for part in parts], 1), "covs": [centred.mT @ centred / x.shape[1]] * k}

    def logpdf(p: Any, z: int, row: Any) -> jax.Array:
        if "sds" in p:
            return jnp.log(p["weights"][z]) + stats.norm.logpdf(row, p["means"][z], p["sds"][z])
        return jnp.log(p["weights"][z]) + multivariate_normal_logpdf(
            stacked(row), p["means"][z], jnp.stack(p["covs"])[z]
        )

    def sample(key: Any, p: Any, row: Any) -> Any:
        first, second = random.split(key)
        z = random.choice(first, k, p=p["weights"])
        if "sds" in p:
            return p["means"][z] + p["sds"][z] * random.normal(second)
        roots = jnp.linalg.cholesky(jnp.stack(p["covs"]))
        return like(row, p["means"][z] + roots[z] @ random.normal(second, p["means"].shape[1:]))

    def relabel(p: Any) -> dict[str, Any]:
        order = np.argsort(p["means"].reshape(len(p["means"]), k, -1)[:, :, 0], axis=1)
        each = np.arange(len(order))[:, None]
        ordered = {name: value[each, order] for name, value in p.items() if name != "covs"}
        return ordered if "sds" in p else ordered | {"covs": list(np.stack(p["covs"], 1)[each, order].swapaxes(0, 1))}

    return Model.latent(logpdf, params, k, sample, starts=starts, relabel=relabel)
