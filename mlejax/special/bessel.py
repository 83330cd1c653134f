"""The scaled Bessel function of the von Mises and Rice densities, with derivatives that hold for large arguments."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from mlejax.special.derivative_rules import horner

_LARGE = 100.0
"""JAX's second derivative is a difference that has lost four digits by here, and the series below has all of them."""
_SERIES = [math.prod((2 * j - 1) ** 2 / (8 * j) for j in range(1, k + 1)) for k in range(11)]
_SMALL_SERIES = [1 / math.factorial(k) ** 2 for k in range(5)]


def i0e(x: jax.Array) -> jax.Array:
    """exp(-|x|) I0(x). The series are 10.25.2 and 10.40.1 of NIST's Digital Library of Mathematical Functions."""
    # At 0 the derivatives are those from the right, where a parameter that is on its bound has its other values.
    size = jnp.where(x < 0, -x, x)
    small, large = size < 0.01, size > _LARGE
    near, far = jnp.where(small, size, 0.0), jnp.where(large, size, _LARGE)
    ends = jnp.exp(-near) * horner(_SMALL_SERIES, near**2 / 4), horner(_SERIES, 1 / far) * lax.rsqrt(2 * math.pi * far)
    return jnp.where(small, ends[0], jnp.where(large, ends[1], lax.bessel_i0e(jnp.where(small | large, 1.0, size))))
