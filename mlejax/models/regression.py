"""Regressions. Each has the coefficients `beta`, and takes the same arguments.

`y` is the name of the response, or a formula such as "y ~ age + C(site)". `x` is the name of a matrix or a frame, which
by default is used as it is. Or it names a column or a list of them, which like a formula get an intercept by default.
`offset` is added to the linear predictor: the name of a column, or a value for each row.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import random
from jax.scipy import stats

from mlejax.data.coding import response_of
from mlejax.distribution import Distribution
from mlejax.fitting.coefficients import coefficients
from mlejax.models import discrete
from mlejax.parameters.declare import positive

Columns = str | Sequence[str]


def linear_regression(
    y: str = "y", x: Columns = "x", *, intercept: bool | None = None, offset: Any = None
) -> Distribution:
    """Linear regression, with the coefficients `beta` and normal errors of the standard deviation `scale`.

    Examples:
        >>> fit = ml.models.linear_regression().fit({"x": [0, 0, 1, 1], "y": [0, 2, 3, 5]})
        >>> print(fit.params["beta"].round(3), f"{fit.params['scale']:.3f}")  # the intercept comes first
        [1. 3.] 1.000
    """
    return _regression(
        _LinearPredictor(y, x, intercept, offset),
        lambda p, eta, y: stats.norm.logpdf(y, eta, p["scale"]),
        lambda key, p, eta: eta + p["scale"] * random.normal(key),
        lambda y: (y.mean(1), {"scale": y.std(1)}),
        lambda p, eta, y: (stats.norm.logcdf(y, eta, p["scale"]), stats.norm.logsf(y, eta, p["scale"])),
        continuous=True,
        scale=positive(1.0),
    )


def logistic_regression(
    y: str = "y", x: Columns = "x", *, intercept: bool | None = None, offset: Any = None
) -> Distribution:
    """Logistic regression, for a response of 0 or 1. The coefficients `beta` are on the scale of the log odds.

    Examples:
        >>> fit = ml.models.logistic_regression().fit({"x": [0, 0, 0, 1, 1, 1], "y": [0, 0, 1, 0, 1, 1]})
        >>> print(np.exp(fit.params["beta"]).round(3).tolist())  # the odds at x = 0, and the odds ratio
        [0.5, 4.0]
    """
    return _regression(
        _LinearPredictor(y, x, intercept, offset),
        lambda p, eta, y: discrete.if_count(y, y * eta - jax.nn.softplus(eta), 1),
        lambda key, p, eta: random.bernoulli(key, jax.nn.sigmoid(eta)),
        lambda y: (np.log(y.mean(1) / (1 - y.mean(1))), {}),
    )


def poisson_regression(
    y: str = "y", x: Columns = "x", *, intercept: bool | None = None, offset: Any = None
) -> Distribution:
    """Poisson regression, for counts, with the coefficients `beta` and a log link.

    Examples:
        >>> fit = ml.models.poisson_regression().fit({"x": [0, 0, 1, 1], "y": [1, 3, 4, 8]})
        >>> print(np.exp(fit.params["beta"]).round(3))  # the mean at x = 0, and the ratio of the means
        [2. 3.]
    """
    return _regression(
        _LinearPredictor(y, x, intercept, offset),
        lambda p, eta, y: stats.poisson.logpmf(y, jnp.exp(eta)),
        lambda key, p, eta: discrete.draw_poisson(key, jnp.exp(eta)),
        lambda y: (np.log(y.mean(1)), {}),
        lambda p, eta, y: discrete.poisson_tails(jnp.exp(eta), y),
    )


def negative_binomial_regression(
    y: str = "y", x: Columns = "x", *, intercept: bool | None = None, offset: Any = None
) -> Distribution:
    """Negative binomial regression, for counts, with the coefficients `beta` and a log link.

    The variance is mean + mean^2 / `size`.

    Examples:
        >>> fit = ml.models.negative_binomial_regression().fit({"x": [0, 0, 0, 1, 1, 1], "y": [0, 1, 5, 1, 3, 14]})
        >>> print(np.exp(fit.params["beta"]).round(3), f"{fit.params['size']:.2f}")  # the means are 2 and 2 * 3
        [2. 3.] 1.16
    """
    return _regression(
        _LinearPredictor(y, x, intercept, offset),
        lambda p, eta, y: discrete.negative_binomial_logpmf(jnp.exp(eta), p["size"], y),
        lambda key, p, eta: discrete.draw_negative_binomial(key, jnp.exp(eta), p["size"]),
        lambda y: (np.log(y.mean(1)), {}),
        lambda p, eta, y: discrete.negative_binomial_tails(jnp.exp(eta), p["size"], y),
        size=positive(1.0),
    )


class _LinearPredictor:
    def __init__(self, y: str, x: Columns, intercept: bool | None, offset: Any) -> None:
        self.y, self.is_plain, self.designs = y, True, None
        self._names, self._intercept = (x,) if isinstance(x, str) else tuple(x), intercept
        self._are_columns = not isinstance(x, str)
        if "~" in y:
            self.y, self.is_plain = response_of(y)
            self._names, self._intercept = (f"~{y.partition('~')[2]}",), False
            self.designs = {self._names[0]: y + {None: "", True: " + 1", False: " - 1"}[intercept]}
        is_named = isinstance(offset, str | None)
        self.columns = None if is_named else {"offset=": offset}
        self._offsets = [offset if is_named else "offset=", f"{self._names[0]}_offset" if self.designs else None]

    def has_intercept(self, data: Any, axes: int) -> bool:
        """Whether one is added. The data's arrays have so many leading `axes`."""
        if self._intercept is not None or self._are_columns or self._names[0] not in data:
            return self._intercept is not False
        return not isinstance(first := data[self._names[0]], dict) and np.ndim(first) == axes

    def coefficients(self, data: Any) -> Any:
        return coefficients(*self._names, intercept=self.has_intercept(data, 1))

    def parts(self, data: Any, axes: int) -> list[Any]:
        """Columns and matrices, in the order of the coefficients."""
        parts = [data[name] for name in self._names]
        parts = [each for part in parts for each in (part.values() if isinstance(part, dict) else [part])]
        return [np.ones(np.shape(data[self.y]))] * self.has_intercept(data, axes) + parts

    def offset(self, row: Any) -> Any:
        named, in_formula = self._offsets
        return (0.0 if named is None else row[named]) + (row.get(in_formula, 0.0) if in_formula else 0.0)

    def predictor(self, p: Any, row: Any) -> jax.Array:
        parts = [jnp.asarray(1.0 * part) for part in self.parts(row, 0)]
        if len(parts) == 2 and parts[1].ndim and not parts[0].ndim:
            return parts[0] * p["beta"][0] + parts[1] @ p["beta"][1:] + self.offset(row)
        join = jnp.hstack if any(part.ndim for part in parts) else jnp.stack
        columns = parts[0] if len(parts) == 1 and parts[0].ndim else join(parts)
        return columns @ p["beta"] + self.offset(row)


def _regression(
    design: _LinearPredictor,
    logpdf: Callable[..., Any],
    draw: Callable[..., Any],
    null_fit: Callable[[np.ndarray], tuple[np.ndarray, dict[str, Any]]],
    tails: Callable[..., Any] | None = None,
    continuous: bool = False,
    **others: Any,
) -> Distribution:
    """`null_fit` gives the linear predictor and the other parameters of a fit with no covariates."""

    def on_rows(function: Callable[..., Any]) -> Callable[[Any, Any], Any]:
        return lambda p, row: function(p, design.predictor(p, row), row[design.y])

    def starts(data: Any) -> dict[str, Any]:
        level, rest = null_fit(np.asarray(data[design.y], float))
        offset = np.broadcast_to(design.offset(data), data[design.y].shape)
        parts = [np.atleast_3d(part) for part in design.parts(data, 2)]
        beta = np.zeros((len(level), sum(part.shape[2] for part in parts)))
        beta[:, :1] = np.where((parts[0][:, :, :1] == 1).all(1), (level - offset.mean(1))[:, None], 0.0)
        return {"beta": beta, **rest}

    # Limits of censoring might be meant for a transformed response or for its column.
    tails = tails if design.is_plain else None
    return Distribution(
        on_rows(logpdf),
        lambda data: {"beta": design.coefficients(data), **others},
        lambda key, p, row: {design.y: draw(key, p, design.predictor(p, row))},
        starts=starts,
        columns=design.columns,
        designs=design.designs,
        logcdf=tails and on_rows(lambda *args: tails(*args)[0]),
        logsf=tails and on_rows(lambda *args: tails(*args)[1]),
        response=design.y,
        continuous=continuous,
    )
