"""Regressions. Each has the coefficients `beta`, and takes the same arguments.

`y` is the name of the response, or a formula such as "y ~ age + C(site)". `x` is the name of a matrix or a frame, which
is used as it is. Or it names a column or a list of them, which like a formula get an intercept unless `intercept` is
False. `offset` is the name of a column that is added to the linear predictor.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import random
from jax.scipy import stats

import mlejax as ml
from mlejax.models import discrete
from mlejax.models.columns import labels, stacked
from mlejax.models.formulas import DESIGN, response_of, with_design

Columns = str | Sequence[str]


def linear_regression(
    y: str = "y", x: Columns = "x", *, intercept: bool = True, offset: str | None = None
) -> "ml.Distribution":
    """Normal errors, with the standard deviation `scale`."""
    return _regression(
        _Design(y, x, intercept, offset),
        lambda p, eta, y: stats.norm.logpdf(y, eta, p["scale"]),
        lambda key, p, eta: eta + p["scale"] * random.normal(key),
        lambda y: (y.mean(1), {"scale": y.std(1)}),
        lambda p, eta, y: (stats.norm.logcdf(y, eta, p["scale"]), stats.norm.logsf(y, eta, p["scale"])),
        continuous=True,
        scale=ml.positive(1.0),
    )


def logistic_regression(
    y: str = "y", x: Columns = "x", *, intercept: bool = True, offset: str | None = None
) -> "ml.Distribution":
    """A response of 0 or 1."""
    return _regression(
        _Design(y, x, intercept, offset),
        lambda p, eta, y: discrete.if_count(y, y * eta - jax.nn.softplus(eta), 1),
        lambda key, p, eta: random.bernoulli(key, jax.nn.sigmoid(eta)),
        lambda y: (np.log(y.mean(1) / (1 - y.mean(1))), {}),
    )


def poisson_regression(
    y: str = "y", x: Columns = "x", *, intercept: bool = True, offset: str | None = None
) -> "ml.Distribution":
    """Counts, with a log link."""
    return _regression(
        _Design(y, x, intercept, offset),
        lambda p, eta, y: stats.poisson.logpmf(y, jnp.exp(eta)),
        lambda key, p, eta: discrete.draw_poisson(key, jnp.exp(eta)),
        lambda y: (np.log(y.mean(1)), {}),
        lambda p, eta, y: discrete.poisson_tails(jnp.exp(eta), y),
    )


def negative_binomial_regression(
    y: str = "y", x: Columns = "x", *, intercept: bool = True, offset: str | None = None
) -> "ml.Distribution":
    """Counts, with a log link and the variance mean + mean^2 / `size`."""
    return _regression(
        _Design(y, x, intercept, offset),
        lambda p, eta, y: discrete.negative_binomial_logpmf(jnp.exp(eta), p["size"], y),
        lambda key, p, eta: discrete.draw_negative_binomial(key, jnp.exp(eta), p["size"]),
        lambda y: (np.log(y.mean(1)), {}),
        lambda p, eta, y: discrete.negative_binomial_tails(jnp.exp(eta), p["size"], y),
        size=ml.positive(1.0),
    )


class _Design:
    def __init__(self, y: str, x: Columns, intercept: bool, offset: str | None) -> None:
        self.prepare = partial(with_design, y if intercept else f"{y} - 1") if "~" in y else None
        self.y, self.is_plain = response_of(y) if self.prepare else (y, True)
        self._x, self._intercept, self._offset = DESIGN if self.prepare else x, intercept, offset

    def columns(self, row: Any) -> Any:
        """A matrix, or a dict of columns."""
        names = [self._x] if isinstance(self._x, str) else self._x
        if isinstance(self._x, str) and (isinstance(row[self._x], dict) or row[self._x].ndim > row[self.y].ndim):
            return row[self._x]
        ones = {"Intercept": np.ones(np.shape(row[self.y]))} if self._intercept else {}
        return ones | {name: row[name] for name in names}

    def offset(self, row: Any) -> Any:
        return 0.0 if self._offset is None else row[self._offset]

    def predictor(self, p: Any, row: Any) -> jax.Array:
        return stacked(self.columns(row)) @ p["beta"] + self.offset(row)


def _regression(
    design: _Design,
    logpdf: Callable[..., Any],
    draw: Callable[..., Any],
    null_fit: Callable[[np.ndarray], tuple[np.ndarray, dict[str, Any]]],
    tails: Callable[..., Any] | None = None,
    continuous: bool = False,
    **others: Any,
) -> "ml.Distribution":
    """`null_fit` gives the linear predictor and the other parameters of a fit with no covariates."""

    def on_rows(function: Callable[..., Any]) -> Callable[[Any, Any], Any]:
        return lambda p, row: function(p, design.predictor(p, row), row[design.y])

    def params(data: Any) -> dict[str, Any]:
        names = labels(columns := design.columns(data))
        return {"beta": ml.free(np.zeros(len(names) if names else columns.shape[-1]), labels=names), **others}

    def starts(data: Any) -> dict[str, Any]:
        level, rest = null_fit(np.asarray(data[design.y], float))
        offset, columns = np.broadcast_to(design.offset(data), data[design.y].shape), design.columns(data)
        first = next(iter(columns.values())) if isinstance(columns, dict) else columns[..., 0]
        beta = np.zeros((len(level), len(columns) if isinstance(columns, dict) else columns.shape[-1]))
        beta[:, 0] = np.where((first == 1).all(1), level - offset.mean(1), 0.0)
        return {"beta": beta, **rest}

    # Limits of censoring might be meant for a transformed response or for its column.
    tails = tails if design.is_plain else None
    return ml.Distribution(
        on_rows(logpdf),
        params,
        lambda key, p, row: {design.y: draw(key, p, design.predictor(p, row))},
        starts=starts,
        prepare=design.prepare,
        logcdf=tails and on_rows(lambda *args: tails(*args)[0]),
        logsf=tails and on_rows(lambda *args: tails(*args)[1]),
        response=design.y,
        continuous=continuous,
    )
