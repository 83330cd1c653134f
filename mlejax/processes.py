"""Log-densities for random parameters that are correlated with their neighbours."""

__lazy_modules__ = ["scipy.sparse"]

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.scipy.stats import norm

from mlejax.solvers.ordering import pattern_of, plan_elimination
from mlejax.solvers.sparse import assembled, log_determinant

__all__ = ["ar1", "random_walk", "sparse_normal"]


def ar1(u: Any, phi: Any, sd: Any) -> jax.Array:
    """A stationary autoregression along the first axis, with mean 0 and innovations of standard deviation `sd`.

    Examples:
        >>> print(f"{ml.processes.ar1(np.zeros(2), 0.6, 1.0):.4f}")  # -log(2 pi) + log(0.8)
        -2.0610
    """
    u = jnp.asarray(u)
    return norm.logpdf(u[0], 0, sd / jnp.sqrt((1 - phi) * (1 + phi))).sum() + norm.logpdf(u[1:], phi * u[:-1], sd).sum()


def random_walk(u: Any, sd: Any) -> jax.Array:
    """A walk along the first axis that sets out from 0, with normal steps of standard deviation `sd`.

    Examples:
        >>> print(f"{ml.processes.random_walk(np.array([1.0, 1.0]), 1.0):.4f}")  # -log(2 pi) - 1 / 2
        -2.3379
    """
    return norm.logpdf(jnp.diff(jnp.asarray(u), axis=0, prepend=0.0), 0, sd).sum()


def sparse_normal(u: Any, precision: Sequence[tuple[Any, Any]]) -> jax.Array:
    """A normal vector with mean 0, whose precision is a sum of known symmetric matrices times numbers.

    Args:
        u: The vector. An array is read row by row.
        precision: Pairs of a number, which may depend on parameters, and a matrix of SciPy's or NumPy's. The density is
            NaN unless their sum is positive definite.

    Examples:
        >>> print(f"{ml.processes.sparse_normal(np.zeros(2), [(4.0, np.eye(2))]):.4f}")  # -log(2 pi) + log(4)
        -0.4516
    """
    u, matrices = jnp.ravel(u), [scipy.sparse.csr_array(matrix, dtype=float) for _, matrix in precision]
    for matrix in matrices:
        if matrix.shape != (len(u),) * 2 or not abs(matrix - matrix.T).max() <= 1e-12 * abs(matrix).max():
            raise ValueError(f"Each matrix of a precision must be symmetric and of shape {(len(u),) * 2}.")
    lower = [scipy.sparse.tril(matrix, format="coo") for matrix in matrices]
    i, j = (np.concatenate([each.coords[axis] for each in lower]).astype(int) for axis in (0, 1))
    values = jnp.concatenate(
        [jnp.asarray(weight) * each.data for (weight, _), each in zip(precision, lower, strict=True)]
    )
    plan, slots = plan_elimination(pattern_of(i, j, (len(u),) * 2))
    spread = log_determinant(plan, assembled(plan, slots(i, j), values))
    return (spread - (values * np.where(i == j, 1, 2) * u[i] * u[j]).sum() - len(u) * math.log(2 * math.pi)) / 2
