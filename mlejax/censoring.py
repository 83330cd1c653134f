"""The density of rows that are censored or truncated, from a density and its distribution function."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mlejax.distribution import Distribution, Tails
from mlejax.model import Model

Function = Callable[[Any, Any], Any]
Limit = str | int | float | Callable[[Any], Any] | None
"""A column's name, a number, a function of the row, or no limit."""

_MOST_TRIES = 100_000


def censored(
    logpdf: Any,
    logcdf: Function | None = None,
    logsf: Function | None = None,
    *,
    lower: Limit = "lower",
    upper: Limit = "upper",
    event: Limit = None,
    response: str | None = None,
) -> Any:
    """For values known only to lie in (lower, upper]. A limit may be infinite, and equal limits are an exact value.

    Args:
        logpdf: A ready-made model, which gives a model. Or `logpdf(params, x)`, which gives the density of a row.
        logcdf: `logcdf(params, x)` is the log probability of x or less.
        logsf: That of more than x. One of the two is enough, but each keeps its own far tail accurate.
        lower: The name of a column, a number, or a function of the row.
        upper: Likewise.
        event: For right censoring, in place of `upper`: true where `lower` is an exact value.
        response: If the functions take a whole row instead of x, as in a regression, the name that x has in it.
    """
    model, tails = _read(logpdf, logcdf, logsf, response)
    exact = model.logpdf if model else logpdf

    def density(params: Any, row: Any) -> jax.Array:
        a = _limit(lower, row, -np.inf)
        if event is not None:
            seen = _limit(event, row, 1.0)
            tail = tails.logsf(params, tails.at(row, a))
            return jnp.where(seen == 1, exact(params, tails.at(row, a)), jnp.where(seen == 0, tail, np.nan))
        b = _limit(upper, row, np.inf)
        mass, inside = _log_mass(tails, params, row, a, b)
        return jnp.where(a == b, exact(params, tails.at(row, jnp.where(a == b, a, inside))), mass)

    def typical(data: Any) -> Any:
        a, b = _limit(lower, data, -np.inf, np), _limit(None if event is not None else upper, data, np.inf, np)
        middle = np.where(np.isfinite(a) & np.isfinite(b), (a + b) / 2, np.where(np.isfinite(a), a, b))
        known = np.isfinite(middle)
        return tails.at(data, np.where(known, middle, np.where(known, middle, 0).mean(-1, keepdims=True)))

    return model.with_density(density, typical, None) if model else density


def truncated(
    logpdf: Any,
    logcdf: Function | None = None,
    logsf: Function | None = None,
    *,
    lower: Limit = None,
    upper: Limit = None,
    value: Limit = None,
    response: str | None = None,
) -> Any:
    """For rows that are only ever seen if their value lies in (lower, upper].

    The arguments are those of `censored`. `value` says where the row keeps its value, if it is not the row itself or
    the response. For rows that are both, give this the result of `censored`.
    """
    model, tails = _read(logpdf, logcdf, logsf, response)
    whole = model.logpdf if model else logpdf
    if lower is None and upper is None:
        raise ValueError("ml.truncated needs lower=, upper= or both.")

    def plain(row: Any, xp: Any = jnp) -> Any:
        return row if value is None else tails.at(row, _limit(value, row, np.nan, xp))

    def is_seen(row: Any, x: Any) -> jax.Array:
        return (_limit(lower, row, -np.inf) <= x) & (x <= _limit(upper, row, np.inf))

    def density(params: Any, row: Any) -> jax.Array:
        mass, _ = _log_mass(tails, params, row, _limit(lower, row, -np.inf), _limit(upper, row, np.inf))
        x, result = tails.value(plain(row)), whole(params, plain(row)) - mass
        return result if x is None else jnp.where(is_seen(row, x), result, -np.inf)

    def sample(key: jax.Array, params: Any, row: Any) -> Any:
        def draw(tries: Any) -> jax.Array:
            return jnp.asarray(tails.value(model.sample(jax.random.fold_in(key, tries), params, plain(row))), float)

        def is_wanted(x: jax.Array) -> jax.Array:
            return is_seen(row, x) & (x != _limit(lower, row, -np.inf))

        start = _Draws(jnp.ones((), int), draw(0))
        _, x = lax.while_loop(
            lambda s: ~is_wanted(s.x) & (s.tries < _MOST_TRIES), lambda s: _Draws(s.tries + 1, draw(s.tries)), start
        )
        x = jnp.where(is_wanted(x), x, np.nan)
        return {value: x} if isinstance(value, str) else tails.at(row, x)

    if not model:
        return density
    can_sample = model.sample is not None and (value is None or isinstance(value, str))
    return model.with_density(density, lambda data: plain(data, np), sample if can_sample else None, keep_tails=False)


class _Draws(NamedTuple):
    tries: jax.Array
    x: jax.Array


def _read(logpdf: Any, logcdf: Function | None, logsf: Function | None, response: str | None) -> tuple[Any, Tails]:
    if isinstance(logpdf, Distribution) and logpdf.tails is not None:
        return logpdf, logpdf.tails
    if isinstance(logpdf, Model):
        raise ValueError(
            "This model has no distribution function. Pass a density with its logcdf or logsf. To truncate and "
            "censor, write ml.truncated(ml.censored(model, ...), ...)."
        )
    return None, Tails.of(logcdf, logsf, response)


def _limit(limit: Limit, row: Any, absent: float, xp: Any = jnp) -> Any:
    if isinstance(limit, str) and isinstance(row, tuple) and len(row) == 2 and limit in ("lower", "upper"):
        limit = row[limit == "upper"]
    elif isinstance(limit, str):
        if not isinstance(row, Mapping):
            raise ValueError(f"The column {limit!r} is needed, so the data must be a dict or a data frame.")
        limit = row[limit]
    elif callable(limit):
        limit = limit(row)
    return xp.asarray(absent if limit is None else limit, float)


def _log_mass(tails: Tails, params: Any, row: Any, a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The log probability of (a, b], and a value inside the support. It is NaN if a > b, and void if a == b.

    A branch that is not chosen must still be given arguments at which its derivatives are finite.
    """

    def below(x: jax.Array, params: Any = params) -> jax.Array:
        return tails.logcdf(params, tails.at(row, x))

    def above(x: jax.Array, params: Any = params) -> jax.Array:
        return tails.logsf(params, tails.at(row, x))

    # A limit at or beyond the edge of the support is as good as infinite.
    held = lax.stop_gradient(params)
    has_a = jnp.isfinite(a) & (below(jnp.where(jnp.isfinite(a), a, 1.0), held) > -np.inf)
    has_b = jnp.isfinite(b) & (above(jnp.where(jnp.isfinite(b), b, 1.0), held) > -np.inf)
    inside = jnp.where(has_a, a, jnp.where(has_b, b, 1.0))
    ends = jnp.stack([jnp.where(has_a, a, inside), jnp.where(has_b, b, inside)])
    (below_a, below_b), (above_a, above_b) = jax.vmap(below)(ends), jax.vmap(above)(ends)
    # The difference is taken in whichever tail is the smaller.
    from_below = jnp.where(has_a & has_b, below_a < above_b, has_b)
    larger = jnp.where(from_below, below_b, above_a)
    ratio = jnp.where(has_a & has_b & (a < b), jnp.where(from_below, below_a, above_b) - larger, -1.0)
    mass = jnp.where(has_a | has_b, larger, 0.0) + jnp.where(has_a & has_b, jnp.log(-jnp.expm1(ratio)), 0.0)
    return jnp.where((a <= b) & (a < np.inf) & (b > -np.inf), mass, np.nan), inside
