"""The density of rows that are censored or truncated, from a density and its distribution function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mlejax.base.options import Function
from mlejax.data.cleaning import clean
from mlejax.data.columns import with_gaps_as_nan
from mlejax.data.datasets import Datasets
from mlejax.distribution import Distribution, Tails
from mlejax.model import Model

Limit = str | int | float | Callable[[Any], Any] | None
"""A column's name, a number, a function of the row, or no limit."""

_MOST_TRIES = 100_000
"""To draw a value that is not truncated. After that it is NaN."""


@dataclass(frozen=True, eq=False)
class _Censored:
    """The density of a censored row. With `floor` and `ceiling`, its value is also known to lie between those."""

    exact: Function
    tails: Tails
    lower: Limit
    upper: Limit
    event: Limit

    def __call__(self, params: Any, row: Any, floor: Limit = None, ceiling: Limit = None) -> jax.Array:
        tails, a = self.tails, _limit(self.lower, row, -np.inf)
        b = _limit(self.upper if self.event is None else None, row, np.inf)
        begin = a if floor is None else jnp.maximum(a, _limit(floor, row, -np.inf))
        end = b if ceiling is None else jnp.minimum(b, _limit(ceiling, row, np.inf))
        if self.event is not None and ceiling is None:
            mass, inside = tails.logsf(params, tails.at(row, begin)), a
        else:
            mass, inside = _log_mass(tails, params, row, begin, end)
        seen = a == b if self.event is None else _limit(self.event, row, 1.0)
        exact = self.exact(params, tails.at(row, jnp.where(seen == 1, a, inside)))
        if floor is not None or ceiling is not None:
            exact, mass = _if_within(tails, row, a, floor, ceiling, exact), jnp.where(begin < end, mass, -np.inf)
        return jnp.where(seen == 1, exact, jnp.where(seen == 0, mass, np.nan))

    def check_rows(self, datasets: Datasets) -> None:
        """Other programs' codes for censoring would be read here as gaps, or as impossible rows."""
        counted, _ = clean(datasets, (), "drop", datasets.weights is not None)
        (owner, rows), template = counted.in_use(), datasets.template
        named = dict(zip(("lower", "upper"), template, strict=False)) if isinstance(template, tuple) else template

        def column(name: Limit) -> Any:
            position = named.get(name) if isinstance(name, str) and isinstance(named, dict) else None
            source = datasets.sources[position] if isinstance(position, int) else None
            if source is None or source.shape or source.column.dtype is None:
                return None
            return source.take(owner, rows, with_gaps_as_nan(source.column).values).astype(float)

        def refuse(wrong: np.ndarray, complaint: str) -> None:
            if wrong.any():
                raise ValueError(f"In row {datasets.row_number(owner[wrong][0], rows[wrong][0])}, {complaint}")

        a, event, value = column(self.lower), column(self.event), column(self.tails.response)
        b = column(self.upper) if self.event is None else None
        if event is not None:
            advice = "Write 1 for an event and 0 for a censored row. If they are coded 2 and 1, subtract 1."
            refuse((event != 0) & (event != 1) & ~np.isnan(event), f"{self.event!r} is neither 0 nor 1. {advice}")
        if a is not None and b is not None:
            advice = "For a row with no upper limit write inf, and with no lower one -inf. For a gap, make both NaN."
            refuse(np.isnan(a) != np.isnan(b), f"one limit is missing and the other is not. {advice}")
        if a is not None and value is not None:
            slack = 1e-6 * (np.abs(a) + np.abs(value))
            top = b if b is not None else np.where(event == 1, a, np.inf) if event is not None else np.inf
            # A censored row often has its limit, or a code, in place of its value.
            refuse(
                (a == top) & (np.abs(value - a) > slack),
                f"the value is exact, but {self.lower!r} differs from the response {self.tails.response!r}, which "
                "would be ignored. The limits must be on the scale of the response.",
            )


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

    Examples:
        >>> model = ml.censored(ml.models.exponential(), lower="time", event="failed")
        >>> fit = model.fit({"time": [2.0, 3.0, 5.0], "failed": [1, 0, 1]})
        >>> print(f"{fit.params['rate']:.3f}")  # 2 events in a total time of 10
        0.200
    """
    model, tails = _read(logpdf, logcdf, logsf, response)
    density = _Censored(model.logpdf if model else logpdf, tails, lower, upper, event)

    def typical(data: Any) -> Any:
        a, b = _limit(lower, data, -np.inf, np), _limit(None if event is not None else upper, data, np.inf, np)
        middle = np.where(np.isfinite(a) & np.isfinite(b), (a + b) / 2, np.where(np.isfinite(a), a, b))
        known = np.isfinite(middle)
        return tails.at(data, np.where(known, middle, np.where(known, middle, 0).mean(-1, keepdims=True)))

    return model._with_density(density, typical, None) if model else density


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

    So counts without zeros have `lower=0`. Only a ready-made continuous model accepts a value equal to `lower`.

    The arguments are those of `censored`. `value` says where the row keeps its value, if it is not the row itself or
    the response. For rows that are both, give this the result of `censored`.

    Examples:
        >>> fit = ml.truncated(ml.models.exponential(), lower=1.0).fit([2.0, 3.0, 4.0])
        >>> print(f"{fit.params['rate']:.3f}")  # 1 over the mean excess above the limit
        0.500
    """
    model, tails = _read(logpdf, logcdf, logsf, response)
    whole = model.logpdf if model else logpdf
    if lower is None and upper is None:
        raise ValueError("ml.truncated needs lower=, upper= or both.")

    def plain(row: Any, xp: Any = jnp) -> Any:
        return row if value is None else tails.at(row, _limit(value, row, np.nan, xp))

    def density(params: Any, row: Any) -> jax.Array:
        mass, _ = _log_mass(tails, params, row, _limit(lower, row, -np.inf), _limit(upper, row, np.inf))
        if isinstance(whole, _Censored):
            return whole(params, row, lower, upper) - mass
        return _if_within(tails, row, tails.value(plain(row)), lower, upper, whole(params, plain(row)) - mass)

    def sample(key: jax.Array, params: Any, row: Any) -> Any:
        def draw(tries: Any) -> jax.Array:
            return jnp.asarray(tails.value(model.sample(jax.random.fold_in(key, tries), params, plain(row))), float)

        def is_wanted(x: jax.Array) -> jax.Array:
            return (_limit(lower, row, -np.inf) < x) & (x <= _limit(upper, row, np.inf))

        start = _Draws(jnp.ones((), int), draw(0))
        _, x = lax.while_loop(
            lambda s: ~is_wanted(s.x) & (s.tries < _MOST_TRIES), lambda s: _Draws(s.tries + 1, draw(s.tries)), start
        )
        x = jnp.where(is_wanted(x), x, np.nan)
        if isinstance(value, str) or isinstance(row, Mapping):
            return {value or tails.response or next(iter(row)): x}
        return x

    density.check_rows = getattr(whole, "check_rows", None)  # type: ignore[attr-defined]
    if not model:
        return density
    can_sample = model.sample is not None and (value is None or isinstance(value, str))
    return model._with_density(density, lambda data: plain(data, np), sample if can_sample else None, keep_tails=False)


class _Draws(NamedTuple):
    tries: jax.Array
    x: jax.Array


def _read(logpdf: Any, logcdf: Function | None, logsf: Function | None, response: str | None) -> tuple[Any, Tails]:
    if isinstance(logpdf, Distribution) and logpdf.tails is not None:
        return logpdf, logpdf.tails
    if isinstance(logpdf, Model):
        raise ValueError(
            "This model has no distribution function. Pass a density with its logcdf or logsf. To truncate and "
            "censor, write ml.truncated(ml.censored(model, ...), ...). The left of a formula must be a plain column, "
            "on the same scale as the limits."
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


def _if_within(tails: Tails, row: Any, x: Any, lower: Limit, upper: Limit, logpdf: Any) -> jax.Array:
    """A value on the open end of the interval may have a probability of its own, which the interval leaves out."""
    a, b = _limit(lower, row, -np.inf), _limit(upper, row, np.inf)
    return jnp.where((a <= x if tails.continuous else a < x) & (x <= b), logpdf, -np.inf)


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
    has_a = jnp.isfinite(a) & (below(jnp.where(jnp.isfinite(a), a, 1.0), held) != -np.inf)
    has_b = jnp.isfinite(b) & (above(jnp.where(jnp.isfinite(b), b, 1.0), held) != -np.inf)
    inside = jnp.where(has_a, a, jnp.where(has_b, b, 1.0))
    ends = jnp.stack([jnp.where(has_a, a, inside), jnp.where(has_b, b, inside)])
    (below_a, below_b), (above_a, above_b) = jax.vmap(below)(ends), jax.vmap(above)(ends)
    # The difference is taken in whichever tail is the smaller.
    from_below = jnp.where(has_a & has_b, below_a < above_b, has_b)
    larger = jnp.where(from_below, below_b, above_a)
    ratio = jnp.where(has_a & has_b & (a < b), jnp.where(from_below, below_a, above_b) - larger, -1.0)
    mass = jnp.where(has_a | has_b, larger, 0.0) + jnp.where(has_a & has_b, jnp.log(-jnp.expm1(ratio)), 0.0)
    return jnp.where((a <= b) & (a < np.inf) & (b > -np.inf), mass, np.nan), inside
