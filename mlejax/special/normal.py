"""The logarithm of the normal distribution function, with derivatives that hold far into the tail."""

import math
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.special.derivative_rules import horner, magnitude, patched, with_partials
from mlejax.special.elementary import unchecked_log

_CENTRE = 5.0


@cache
def _coefficients() -> list[float]:
    """A polynomial for (t + 1) times the excess, in (t - 5) / (t + 5), which maps all t >= 0 to [-1, 1)."""

    def scaled_excess(s: Any) -> Any:
        t = _CENTRE * (1 + s) / (1 - s)
        near = [math.sqrt(2 / math.pi) * math.exp(-v * v / 2) / math.erfc(v / math.sqrt(2)) - v for v in t.clip(max=1)]
        # Laplace's continued fraction.
        tail = np.zeros_like(t)
        for k in range(2000, 0, -1):
            tail = k / (t + tail)
        return (t + 1) * np.where(t < 1, near, tail)

    return np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(scaled_excess, 26)).tolist()


def _excess(t: jax.Array) -> jax.Array:
    """For t >= 0, how far the normal hazard at t lies above t."""
    t = jnp.minimum(t, 1e150)
    both = 1 / ((t + _CENTRE) * (t + 1))
    return horner(_coefficients(), (t - _CENTRE) * (t + 1) * both) * ((t + _CENTRE) * both)


def _parts(x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The excess and the hazard at |x|, and the probability beyond |x|."""
    excess = _excess(magnitude(x))
    hazard = magnitude(x) + excess
    return excess, hazard, jnp.exp(-x * x / 2) / (math.sqrt(2 * math.pi) * hazard)


@with_partials(lambda x: 1 - _slope(x) * _slope_plus_x(x))
def _slope_plus_x(x: jax.Array) -> jax.Array:
    excess, hazard, beyond = _parts(x)
    return patched(jnp.where(x <= 0, excess, x + beyond * hazard / (1 - beyond)), jnp.isinf(x), lambda: 1e300 * (x > 0))


@with_partials(lambda x: -_slope(x) * _slope_plus_x(x))
def _slope(x: jax.Array) -> jax.Array:
    _, hazard, beyond = _parts(x)
    return patched(jnp.where(x <= 0, hazard, beyond * hazard / (1 - beyond)), x == np.inf, lambda: jnp.zeros_like(x))


@with_partials(_slope)
def log_ndtr(x: jax.Array) -> jax.Array:
    """The logarithm of the probability that a standard normal variable is below x.

    Examples:
        >>> print(f"{ml.special.log_ndtr(-40.0):.3f}")  # the probability itself underflows
        -804.608
    """
    _, hazard, beyond = _parts(x)
    left = x <= 0
    logarithm = unchecked_log(jnp.where(left, hazard, 1 - beyond), jnp.where(left, hazard - 1, -beyond))
    value = jnp.where(left, -(x * x + math.log(2 * math.pi)) / 2 - logarithm, logarithm)
    return patched(value, ~jnp.isfinite(x), lambda: jnp.minimum(x, 0.0))
