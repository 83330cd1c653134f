"""Compositions that keep the digits and the range which their parts would lose. Each equals its textbook form."""

import math

import jax
import jax.numpy as jnp

from mlejax.special.derivative_rules import with_partials
from mlejax.special.elementary import sigmoid, unvectorised_logaddexp

__all__ = [
    "log1mexp",
    "log1p_power",
    "log_power",
    "power1p",
    "power_share",
    "sign_of_power",
    "spared",
    "times_log",
    "versine",
]


def _slope_of_log1mexp(x: jax.Array) -> jax.Array:
    return jnp.exp(x) / jnp.expm1(x)


@with_partials(_slope_of_log1mexp)
def log1mexp(x: jax.Array) -> jax.Array:
    """log(1 - exp(x)), in the two ranges of Mächler (2012)."""
    near = x > -math.log(2)
    return jnp.where(near, jnp.log(-jnp.expm1(jnp.where(near, x, -1.0))), jnp.log1p(-jnp.exp(jnp.where(near, -1.0, x))))


def versine(x: jax.Array) -> jax.Array:
    """1 - cos(x)."""
    return 2 * jnp.sin(x / 2) ** 2


def times_log(factor: jax.Array, log: jax.Array) -> jax.Array:
    """The product, in which 0 times the logarithm of 0 is 0."""
    return factor * jnp.where((factor == 0) & jnp.isinf(log), 0.0, log)


def spared(factor: jax.Array, x: jax.Array, pole: jax.Array) -> jax.Array:
    """x, to go under a logarithm whose pole is at `pole`. At the pole, a factor of 0 is to give 0 and not NaN."""
    return jnp.where((factor == 0) & (x >= pole) & (x - pole < 1e-150), pole + 1, x)


def log_power(x: jax.Array, y: jax.Array) -> jax.Array:
    """log |x ** y|."""
    return y * jnp.log(jnp.where((x == 0) & (y == 0), 1.0, jnp.abs(x)))


def sign_of_power(x: jax.Array, y: jax.Array) -> jax.Array:
    """The sign of x ** y, with 1 for 0."""
    half = y / 2 - jnp.floor(y / 2)
    return jnp.where(x < 0, jnp.where(half == 0, 1.0, jnp.where(half == 0.5, -1.0, jnp.nan)), 1.0)


def log1p_power(x: jax.Array, y: jax.Array) -> jax.Array:
    """log(1 + x ** y)."""
    large = (x > 0) & (log_power(x, y) > 0)
    small = jnp.log1p(jnp.where(large, 1.0, x) ** y)
    return jnp.where(large, unvectorised_logaddexp(log_power(jnp.where(large, x, 1.0), y), 0.0), small)


def power_share(x: jax.Array, y: jax.Array) -> jax.Array:
    """1 / (1 + x ** y), as in Hill's curve."""
    inside, size = x != 0, log_power(jnp.where(x != 0, x, 1.0), y)
    sign = sign_of_power(x, y)
    share = jnp.where(sign == 1, sigmoid(-size), 1 / (1 + sign * jnp.exp(jnp.where(sign == 1, 0.0, size))))
    return jnp.where(inside, share, (1 + jnp.sign(y)) / 2)


def power1p(x: jax.Array, y: jax.Array) -> jax.Array:
    """(1 + x) ** y."""
    near = jnp.abs(x) < 0.5
    return jnp.where(near, jnp.exp(y * jnp.log1p(jnp.where(near, x, 0.0))), (1 + jnp.where(near, 0.0, x)) ** y)
