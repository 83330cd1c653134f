"""Logarithms and what is made from them. On a CPU, XLA's own call scalar code in float64."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from mlejax.special.derivative_rules import horner, magnitude, patched, with_partials

_SMALLEST_NORMAL = float(np.finfo(np.float64).tiny)
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ATANH_SERIES = [2 / (2 * k + 1) for k in range(10)]


def unchecked_log(x: jax.Array, x_minus_1: jax.Array | None = None) -> jax.Array:
    """From the smallest normal number to 1e307: x = 2^e m with m near 1, and log m = 2 atanh((m - 1) / (m + 1))."""
    bits = lax.bitcast_convert_type(x, np.int64)
    # AVX2 has neither a signed shift nor a conversion to float for 64-bit integers, so the exponent stays biased.
    biased = lax.shift_right_logical(bits + ((1023 << 52) - _ROOT_HALF_BITS), np.int64(52))
    excess = x * lax.bitcast_convert_type((2046 - biased) << 52, np.float64) - 1
    exponent = lax.bitcast_convert_type(biased | 0x4330000000000000, np.float64) - (2.0**52 + 1023)
    if x_minus_1 is not None:
        excess = jnp.where(exponent == 0, x_minus_1, excess)
    s = excess / (excess + 2)
    return exponent * math.log(2) + s * horner(_ATANH_SERIES, s * s)


def log_of_any(x: jax.Array) -> jax.Array:
    """XLA's logarithm, but for subnormal numbers, which it takes as 0."""
    bits = lax.bitcast_convert_type(x, np.int64)
    subnormal = (bits > 0) & (bits < 1 << 52)
    return jnp.log(jnp.where(subnormal, bits.astype(np.float64), x)) - subnormal * (1074 * math.log(2))


def _is_unusual(x: jax.Array) -> jax.Array:
    return ~((x >= _SMALLEST_NORMAL) & (x < 1e300))


@with_partials(lambda x: 1 / x)
def log(x: jax.Array) -> jax.Array:
    """The natural logarithm.

    Examples:
        >>> print(f"{ml.special.log(2.0):.6f}")
        0.693147
    """
    return patched(unchecked_log(x), _is_unusual(x), lambda: log_of_any(x))


@with_partials(lambda x: 1 / (1 + x))
def log1p(x: jax.Array) -> jax.Array:
    """log(1 + x), accurate near 0.

    Examples:
        >>> print(f"{ml.special.log1p(1e-20):.3e}")  # 1 + 1e-20 would round to 1
        1.000e-20
    """
    return patched(_unchecked_log1p(x), _is_unusual(1 + x), lambda: jnp.log(1 + x))


def _unchecked_log1p(x: jax.Array) -> jax.Array:
    return jnp.where(jnp.abs(x) < 1e-17, x, unchecked_log(1 + x, x))


@with_partials(
    lambda x, y: jnp.where(y == 0, 0.0, y * power(x, jnp.where(y == 0, 1.0, y - 1))),
    lambda x, y: power(x, y) * log(jnp.where(x == 0, 1.0, x)),
)
def power(x: jax.Array, y: jax.Array) -> jax.Array:
    """x ** y, with a relative error of about 1e-16 |y log x|.

    Examples:
        >>> print(f"{ml.special.power(4.0, 1.5):.6f}")
        8.000000
    """
    return patched(jnp.exp(y * unchecked_log(x)), _is_unusual(x) | ~jnp.isfinite(y), lambda: jnp.power(x, y))


def _share(x: jax.Array, side: jax.Array) -> jax.Array:
    """Both `sigmoid` and its complement are written in x itself, so that XLA finds their exponential to be the same."""
    small = jnp.exp(-magnitude(x))
    return jnp.where(side, 1.0, small) * (1 / (1 + small))


@with_partials(lambda x: -sigmoid(x) * _complement(x))
def _complement(x: jax.Array) -> jax.Array:
    return _share(x, x <= 0)


@with_partials(lambda x: sigmoid(x) * _complement(x))
def sigmoid(x: jax.Array) -> jax.Array:
    """1 / (1 + exp(-x)), with a derivative that is accurate in both tails.

    Examples:
        >>> print(f"{ml.special.sigmoid(0.0):.3f} {jax.grad(ml.special.sigmoid)(50.0):.3e}")  # 1 / 2, about exp(-50)
        0.500 1.929e-22
    """
    return _share(x, x > 0)


@with_partials(sigmoid)
def softplus(x: jax.Array) -> jax.Array:
    """log(1 + exp(x)), which does not overflow for a large x.

    Examples:
        >>> print(f"{ml.special.softplus(0.0):.6f} {ml.special.softplus(1000.0):.1f}")  # log 2, and about x
        0.693147 1000.0
    """
    return patched(jnp.where(x > 0, x, 0.0) + _unchecked_log1p(jnp.exp(-magnitude(x))), jnp.isnan(x), lambda: x)


@with_partials(lambda x, y: sigmoid(x - y), lambda x, y: _complement(x - y))
def logaddexp(x: jax.Array, y: jax.Array) -> jax.Array:
    """log(exp(x) + exp(y)), even where the exponentials would overflow or underflow.

    Examples:
        >>> print(f"{ml.special.logaddexp(1000.0, 1000.0):.6f}")  # 1000 + log 2
        1000.693147
    """
    value = jnp.where(x > y, x, y) + _unchecked_log1p(jnp.exp(-magnitude(x - y)))
    return patched(value, jnp.isnan(x - y), lambda: x + y)


@with_partials(lambda x, y: sigmoid(x - y), lambda x, y: _complement(x - y))
def unvectorised_logaddexp(x: jax.Array, y: jax.Array) -> jax.Array:
    """Quicker to compile than `logaddexp`. JAX's second derivative is noise where it is small."""
    return jnp.where(jnp.isnan(x - y), x + y, jnp.where(x > y, x, y) + jnp.log1p(jnp.exp(-magnitude(x - y))))


# A graph knows a function by its name.
unvectorised_logaddexp.__name__ = "logaddexp"


def xlogy(x: ArrayLike, y: ArrayLike) -> jax.Array:
    """x log y, which is 0 where x is 0. So are its derivatives there, if y is 0 too.

    Examples:
        >>> print(f"{ml.special.xlogy(2.0, 2.0):.6f} {ml.special.xlogy(0.0, 0.0):.1f}")
        1.386294 0.0
    """
    return jnp.log(jnp.where(is_idle(x, y), 1.0, y)) * x


def xlog1py(x: ArrayLike, y: ArrayLike) -> jax.Array:
    """x log(1 + y), which is 0 where x is 0. So are its derivatives there, if y is -1.

    Examples:
        >>> print(f"{ml.special.xlog1py(2.0, 1.0):.6f} {ml.special.xlog1py(0.0, -1.0):.1f}")
        1.386294 0.0
    """
    return jnp.log1p(jnp.where(is_idle(x, 1 + y), 0.0, y)) * x


def is_idle(factor: Any, argument: Any) -> jax.Array:
    return jnp.equal(factor, 0) & ((argument < 1e-150) | (argument == np.inf))
