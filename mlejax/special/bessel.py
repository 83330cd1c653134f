"""The scaled Bessel function of the von Mises and Rice densities, with derivatives that hold for large arguments.

The series are 10.25.2 and 10.40.1 of NIST's Digital Library of Mathematical Functions. Each derivative has its own,
since a difference of Bessel functions cancels.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mlejax.special.derivative_rules import horner, partial_derivative, patched, with_partials

_LARGE = 20.0
"""From here on, the asymptotic series has every digit."""
_NEAR = np.array([1 / math.factorial(k) ** 2 for k in range(36)])
_FAR = np.array([math.prod((2 * j - 1) ** 2 / (8 * j) for j in range(1, k + 1)) for k in range(30)])
_POWERS = np.arange(len(_FAR)) + 0.5


def _derivative(order: int) -> Callable[[jax.Array], jax.Array]:
    def series(x: jax.Array) -> jax.Array:
        # At 0 the derivatives are those from the right, where a parameter that is on its bound has its other values.
        size = jnp.where(x < 0, -x, x)
        large = size > _LARGE
        near, far = jnp.where(large, 0.0, size), jnp.where(large, size, _LARGE)
        quarter_square, k = near**2 / 4, np.arange(len(_NEAR))
        # I0, or I0 + I0'', less the odd part: I0' or twice that.
        even = _NEAR * (1 + (order == 2) * (k + 0.5) / (k + 1))
        small = horner(even.tolist(), quarter_square)
        if order:
            small -= order * near / 2 * horner((_NEAR / (k + 1)).tolist(), quarter_square)
        tail = _FAR * math.prod(_POWERS + j for j in range(order)) / math.sqrt(2 * math.pi)
        inverse = 1 / far
        value = jnp.where(
            large, horner(tail.tolist(), inverse) * inverse**order * lax.rsqrt(far), small * jnp.exp(-near)
        )
        value = jnp.where(x < 0, value, -value) if order == 1 else value
        return patched(value, jnp.isnan(x), lambda: x)

    return series


_second = with_partials(partial_derivative(_derivative(2), 0))(_derivative(2))
_first = with_partials(_second)(_derivative(1))


@with_partials(_first)
def i0e(x: jax.Array) -> jax.Array:
    """exp(-|x|) I0(x)."""
    return _derivative(0)(x)
