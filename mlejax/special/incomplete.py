"""The regularised incomplete gamma and beta functions, with derivatives in their shapes and sound tails.

The formulas are those of NIST's Digital Library of Mathematical Functions. Each sum runs for a number of terms that
is set in advance: at a whole-number shape a continued fraction stops changing before its derivatives have converged.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from mlejax.base.options import Function
from mlejax.special.derivative_rules import forward_only
from mlejax.special.gamma import betaln, lgamma

_LARGEST_SHAPE = 1e9


def _recur(step: Function, start: jax.Array, size: jax.Array) -> jax.Array:
    """Apply `step(k, value)` for k down to 1, from a k that is enough for the largest shape."""
    terms = 60 + 9 * jnp.sqrt(lax.stop_gradient(jnp.max(size, initial=0.0))).astype(int)
    return lax.fori_loop(0, terms, lambda i, value: step((terms - i).astype(float), value), start)


def _complement(log_probability: jax.Array) -> jax.Array:
    return jnp.log1p(-jnp.exp(log_probability))


def _is_lower(a: jax.Array, x: jax.Array) -> jax.Array:
    return x < jnp.maximum(a + 1, 2)


@forward_only
def _gamma_expansion(stacked: jax.Array) -> jax.Array:
    """8.7.1 for the lower tail, and 8.9.2, contracted, for the upper."""
    a, x = jnp.unstack(stacked, axis=-1)
    lower = _is_lower(a, x)

    def step(k: jax.Array, rest: jax.Array) -> jax.Array:
        return jnp.where(lower, x * (1 + rest), k * (a - k)) / jnp.where(lower, a + k, x + 2 * k + 1 - a + rest)

    rest = _recur(step, jnp.zeros_like(a), a)
    return jnp.where(lower, 1 + rest, 1.0) / jnp.where(lower, a, x + 1 - a + rest)


@forward_only
def _beta_expansion(stacked: jax.Array) -> jax.Array:
    """8.17.22, for an x below the bulk of the distribution."""
    a, b, x = jnp.unstack(stacked, axis=-1)

    def step(m: jax.Array, rest: jax.Array) -> jax.Array:
        even = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
        odd = -(a + m - 1) * (a + b + m - 1) * x / ((a + 2 * m - 2) * (a + 2 * m - 1))
        return 1 + odd / (1 + even / rest)

    return a * _recur(step, jnp.ones_like(a), jnp.maximum(a, b))


def _is_shape(a: Any) -> jax.Array:
    return jnp.greater(a, 0) & jnp.less_equal(a, _LARGEST_SHAPE)


def _log_incomplete_gamma(a: Any, x: Any, lower: bool) -> jax.Array:
    inside = _is_shape(a) & jnp.greater(x, 0) & jnp.less(x, np.inf)
    safe_a, safe_x = jnp.where(inside, a, 1.0), jnp.where(inside, x, 1.0)
    expansion = _gamma_expansion(jnp.stack([safe_a, safe_x], axis=-1))
    tail = safe_a * jnp.log(safe_x) - safe_x - lgamma(jnp.where(_is_shape(a), a, 1.0)) + jnp.log(expansion)
    direct = _is_lower(safe_a, safe_x) == lower
    value = jnp.where(direct, tail, _complement(jnp.where(direct | ~inside, -1.0, tail)))
    # An infinite x, or a shape of 0, leaves everything in the lower tail.
    edge = jnp.where((jnp.equal(x, 0) != lower), 0.0, -np.inf)
    on_edge = _is_shape(a) & (jnp.equal(x, 0) | jnp.equal(x, np.inf)) | jnp.equal(a, 0) & jnp.greater(x, 0)
    return jnp.select([inside, on_edge], [value, edge], np.nan)


def log_gammainc(a: ArrayLike, x: ArrayLike) -> jax.Array:
    """The logarithm of `gammainc`, the probability that a gamma variable of shape a is below x.

    Examples:
        >>> print(f"{ml.special.log_gammainc(2.0, 1e-200):.3f}")  # about log(x^2 / 2), though x^2 underflows
        -921.727
    """
    return _log_incomplete_gamma(a, x, lower=True)


def log_gammaincc(a: ArrayLike, x: ArrayLike) -> jax.Array:
    """The logarithm of `gammaincc`, the probability that a gamma variable of shape a is above x.

    Examples:
        >>> print(f"{ml.special.log_gammaincc(2.0, 1000.0):.3f}")  # log(1 + x) - x
        -993.091
    """
    return _log_incomplete_gamma(a, x, lower=False)


def gammainc(a: ArrayLike, x: ArrayLike) -> jax.Array:
    """The probability that a gamma variable of shape a is below x. NaN for a shape above 1e9.

    Examples:
        >>> print(f"{ml.special.gammainc(2.0, 1.0):.6f}")  # 1 - 2 / e
        0.264241
    """
    return jnp.exp(log_gammainc(a, x))


def gammaincc(a: ArrayLike, x: ArrayLike) -> jax.Array:
    """The probability that a gamma variable of shape a is above x. NaN for a shape above 1e9.

    Examples:
        >>> print(f"{ml.special.gammaincc(2.0, 1.0):.6f}")  # 2 / e
        0.735759
    """
    return jnp.exp(log_gammaincc(a, x))


def log_betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> jax.Array:
    """The logarithm of `betainc`, the probability that a beta variable of shapes a and b is below x.

    Examples:
        >>> print(f"{ml.special.log_betainc(2.0, 1.0, 1e-200):.3f}")  # log(x^2), though x^2 underflows
        -921.034
    """
    shapes = _is_shape(a) & _is_shape(b)
    inside = shapes & jnp.greater(x, 0) & jnp.less(x, 1)
    p, q, y = jnp.where(inside, a, 1.0), jnp.where(inside, b, 1.0), jnp.where(inside, x, 0.25)
    direct = y < (p + 1) / (p + q + 2)
    stacked = jnp.where(direct[..., None], jnp.stack([p, q, y], axis=-1), jnp.stack([q, p, 1 - y], axis=-1))
    normaliser = betaln(jnp.where(shapes, a, 1.0), jnp.where(shapes, b, 1.0))
    tail = p * jnp.log(y) + q * jnp.log1p(-y) - normaliser - jnp.log(_beta_expansion(stacked))
    value = jnp.where(direct, tail, _complement(jnp.where(direct | ~inside, -1.0, tail)))
    none = shapes & jnp.equal(x, 0) | _is_shape(a) & jnp.equal(b, 0) & jnp.less(x, 1)
    everything = shapes & jnp.equal(x, 1) | jnp.equal(a, 0) & _is_shape(b) & jnp.greater(x, 0)
    return jnp.select([inside, none, everything], [value, -np.inf, 0.0], np.nan)


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> jax.Array:
    """The probability that a beta variable of shapes a and b is below x. NaN for a shape above 1e9.

    Examples:
        >>> print(f"{ml.special.betainc(2.0, 3.0, 0.5):.4f}")  # 11 / 16
        0.6875
    """
    return jnp.exp(log_betainc(a, b, x))
