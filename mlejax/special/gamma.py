"""The logarithm of the gamma function, its derivatives, and differences of them that do not cancel.

Each is Stirling's series, at an argument raised by 8 where it is below 8.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from mlejax.base.options import Function
from mlejax.special.derivative_rules import horner, patched, with_partials
from mlejax.special.elementary import log_of_any, unchecked_log

_TINY = 1e-150
_BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510]
_LGAMMA_SERIES = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI[:7], 1)]
_DIGAMMA_SERIES = [b / (2 * k) for k, b in enumerate(_BERNOULLI[:7], 1)]


class _Raised(NamedTuple):
    """z = x + shift, the product of the x + k below z, and what each function has beyond its leading term in z.

    A negative x is first reflected to 1 - x.
    """

    z: jax.Array
    shift: jax.Array
    product: jax.Array
    lgamma: jax.Array
    digamma: jax.Array
    trigamma: jax.Array


def _raised(x: jax.Array) -> _Raised:
    x = jnp.where(x < 0, 1 - x, x)
    low = x < 8
    shift = jnp.where(low, 8.0, 0.0)
    # (x + k)(x + 7 - k) is q, q + 6, q + 10 and q + 12, so one division gives all eight reciprocals and 1 / z.
    q, z = x * (x + 7), x + shift
    outer, inner = q * (q + 12), (q + 6) * (q + 10)
    product = jnp.where(low, outer * inner, 1.0)
    both = 1 / (product * z)
    r = both * product
    over_outer, over_inner = both * z * inner, both * z * outer
    reciprocals = [over_outer * (q + 12), over_outer * q, over_inner * (q + 10), over_inner * (q + 6)]
    total, squares = sum(reciprocals), sum(each * each for each in reciprocals)
    return _Raised(
        z,
        shift,
        product,
        r * horner(_LGAMMA_SERIES, r * r),
        -r * (0.5 + r * horner(_DIGAMMA_SERIES, r * r)) - jnp.where(low, (2 * x + 7) * total, 0.0),
        r * r * (0.5 + r * horner(_BERNOULLI, r * r)) + jnp.where(low, (4 * q + 49) * squares - 2 * total, 0.0),
    )


def _is_unusual(x: jax.Array) -> jax.Array:
    return ~((x > _TINY) & (x < 1e300))


def _near_a_pole(x: jax.Array) -> jax.Array:
    """pi x, less the nearest multiple of pi."""
    return np.pi * (x - jnp.round(x))


def _trigamma_of_any(x: jax.Array, at: _Raised) -> jax.Array:
    value = 1 / at.z + at.trigamma
    reflected = (np.pi / jnp.sin(_near_a_pole(x))) ** 2 - value
    return jnp.where(x < 0, reflected, jnp.where(_is_unusual(x), jnp.where(x < 1, 1 / x**2, 1 / x), value))


def _digamma_of_any(x: jax.Array, at: _Raised) -> jax.Array:
    value = jnp.log(at.z) + at.digamma
    reflected = jnp.where(x == jnp.round(x), np.nan, value - np.pi / jnp.tan(_near_a_pole(x)))
    return jnp.where(x < 0, reflected, jnp.where(x <= _TINY, -1 / x, jnp.where(x == np.inf, x, value)))


def _lgamma_of_any(x: jax.Array, at: _Raised) -> jax.Array:
    value = _stirling(at, jnp.log)
    reflected = math.log(np.pi) - jnp.log(jnp.abs(jnp.sin(_near_a_pole(x)))) - value
    return jnp.where(
        jnp.abs(x) <= _TINY,
        -log_of_any(jnp.abs(x)),
        jnp.where(jnp.isinf(x), np.inf, jnp.where(x < 0, reflected, value)),
    )


def _stirling(at: _Raised, log: Function) -> jax.Array:
    return (at.z - 0.5) * (log(at.z) - 1) + (math.log(2 * np.pi) - 1) / 2 + at.lgamma - log(at.product)


def _tetragamma(x: jax.Array) -> jax.Array:
    return lax.polygamma(jnp.full_like(x, 2.0), x)


@with_partials(_tetragamma)
def trigamma(x: jax.Array) -> jax.Array:
    """The trigamma function, which is the second derivative of `lgamma`.

    Examples:
        >>> print(f"{ml.special.trigamma(1.0):.6f}")  # pi^2 / 6
        1.644934
    """
    at = _raised(x)
    return patched(1 / at.z + at.trigamma, _is_unusual(x), lambda: _trigamma_of_any(x, _raised(x)))


@with_partials(trigamma)
def digamma(x: jax.Array) -> jax.Array:
    """The digamma function Gamma'(x) / Gamma(x), which is the derivative of `lgamma`.

    Examples:
        >>> print(f"{ml.special.digamma(1.0):.6f}")  # minus Euler's constant
        -0.577216
    """
    at = _raised(x)
    return patched(unchecked_log(at.z) + at.digamma, _is_unusual(x), lambda: _digamma_of_any(x, _raised(x)))


@with_partials(digamma)
def lgamma(x: jax.Array) -> jax.Array:
    """log |Gamma(x)|. Near its zeros at 1 and 2 the error is absolute, about 1e-14.

    Examples:
        >>> print(f"{ml.special.lgamma(5.0):.6f}")  # log 4!
        3.178054
    """
    return patched(_stirling(_raised(x), unchecked_log), _is_unusual(x), lambda: _lgamma_of_any(x, _raised(x)))


def _rise(x: jax.Array, y: jax.Array) -> tuple[_Raised, _Raised, jax.Array, jax.Array]:
    """Both ends, the exact distance between their z, and the logarithm of their ratio."""
    low, high = _raised(x), _raised(x + y)
    distance, over_low = y + (high.shift - low.shift), 1 / low.z
    return low, high, distance, unchecked_log(high.z * over_low, distance * over_low)


def _patched_rise(value: jax.Array, x: jax.Array, y: jax.Array, of_any: Callable[..., jax.Array]) -> jax.Array:
    def exact() -> jax.Array:
        ends = jnp.stack(jnp.broadcast_arrays(x + y, x))
        return jnp.subtract(*of_any(ends, _raised(ends)))

    return patched(value, _is_unusual(x) | _is_unusual(x + y), exact)


@with_partials(lambda x, y: _tetragamma(x + y) - _tetragamma(x), lambda x, y: _tetragamma(x + y))
def _trigamma_rise(x: jax.Array, y: jax.Array) -> jax.Array:
    low, high, distance, _ = _rise(x, y)
    return _patched_rise(high.trigamma - low.trigamma - distance / (low.z * high.z), x, y, _trigamma_of_any)


@with_partials(_trigamma_rise, lambda x, y: trigamma(x + y))
def _digamma_rise(x: jax.Array, y: jax.Array) -> jax.Array:
    low, high, _, growth = _rise(x, y)
    return _patched_rise(growth + (high.digamma - low.digamma), x, y, _digamma_of_any)


@with_partials(_digamma_rise, lambda x, y: digamma(x + y))
def lgamma_rise(x: jax.Array, y: jax.Array) -> jax.Array:
    """lgamma(x + y) - lgamma(x). It and its derivatives keep their digits however large x is.

    Examples:
        >>> print(f"{ml.special.lgamma_rise(1e20, 1.0):.6f}")  # log 1e20, as Gamma(x + 1) = x Gamma(x)
        46.051702
    """
    low, high, distance, growth = _rise(x, y)
    value = (high.z - 0.5) * growth + distance * (unchecked_log(low.z) - 1) + (high.lgamma - low.lgamma)
    return _patched_rise(value - unchecked_log(high.product * (1 / low.product)), x, y, _lgamma_of_any)


def betaln(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """log B(a, b), with derivatives that hold at a == b and for very large arguments.

    The beta function B(a, b) is Gamma(a) Gamma(b) / Gamma(a + b).

    Examples:
        >>> print(f"{ml.special.betaln(2.0, 3.0):.6f}")  # log(1 / 12)
        -2.484907
    """
    # `minimum` and `maximum` would each take half of both derivatives at a tie.
    in_order = jnp.less_equal(a, b)
    small, large = jnp.where(in_order, a, b), jnp.where(in_order, b, a)
    return lgamma(small) - lgamma_rise(large, small)
