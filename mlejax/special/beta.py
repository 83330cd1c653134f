"""The logarithm of the beta function."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

_LARGE = 10.0
# B(2k) / (2k (2k - 1)), highest order first.
_STIRLING = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)


def betaln(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """log B(a, b), with derivatives that hold at a == b and for very large arguments."""
    a, b = jnp.asarray(a, float), jnp.asarray(b, float)
    # `minimum` and `maximum` would each take half of both derivatives at a tie.
    small, large = jnp.where(a <= b, a, b), jnp.where(a <= b, b, a)
    use_series = (large >= _LARGE) & (small > 0)
    x, y = jnp.where(use_series, small, 1.0), jnp.where(use_series, large, _LARGE)
    rise = (y - 0.5) * jnp.log1p(x / y) + x * (jnp.log(x + y) - 1) + _stirling_tail(x + y) - _stirling_tail(y)
    return lax.lgamma(small) - jnp.where(use_series, rise, lax.lgamma(small + large) - lax.lgamma(large))


def _stirling_tail(x: jax.Array) -> jax.Array:
    inverse, total = 1 / x, jnp.zeros_like(x)
    for coefficient in _STIRLING:
        total = total * inverse**2 + coefficient
    return total * inverse
