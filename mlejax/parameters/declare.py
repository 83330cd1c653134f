"""How users declare a parameter's start and its constraint."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

Domain = Literal["interval", "simplex", "ordered", "positive_definite", "correlation", "fixed", "random"]
Labels = Iterable[Any] | None


@dataclass(frozen=True, eq=False)
class Parameter:
    """A starting value with its constraint. `lo` and `hi` bound each element.

    Coefficients have the positions of the `columns` that they multiply, with None for an intercept.
    """

    kind: Domain
    value: np.ndarray
    lo: np.ndarray
    hi: np.ndarray
    labels: tuple[Any, ...] | None
    columns: tuple[int | None, ...] = ()


def _declare(kind: Domain, value: ArrayLike, lo: ArrayLike, hi: ArrayLike, labels: Labels) -> Parameter:
    start, low, high = np.broadcast_arrays(*(np.array(array, np.float64) for array in (value, lo, hi)))
    return Parameter(kind, start, low, high, None if labels is None else tuple(labels))


def free(value: ArrayLike, *, labels: Labels = None) -> Parameter:
    """Any real numbers. `labels` names the elements, as in `beta[age]`.

    Examples:
        >>> params = {"mean": ml.free([0.0, 0.0], labels=["left", "right"])}
        >>> model = ml.Model(lambda p, x: stats.norm.logpdf(x, p["mean"]).sum(), params)
        >>> fit = model.fit(np.array([[-1.0, 2.0], [-3.0, 4.0]]))
        >>> print(*fit.names, fit.params["mean"].round(3))
        mean[left] mean[right] [-2.  3.]
    """
    return interval(value, -np.inf, np.inf, labels=labels)


def positive(value: ArrayLike, *, labels: Labels = None) -> Parameter:
    """Numbers above 0.

    Examples:
        >>> model = ml.Model(lambda p, x: jnp.log(p["rate"]) - p["rate"] * x, {"rate": ml.positive(1.0)})
        >>> print(f"{model.fit([1.0, 2.0, 3.0]).params['rate']:.3f}")  # 1 over the mean
        0.500
    """
    return interval(value, 0.0, np.inf, labels=labels)


def unit_interval(value: ArrayLike, *, labels: Labels = None) -> Parameter:
    """Numbers between 0 and 1.

    Examples:
        >>> model = ml.Model(lambda p, k: stats.bernoulli.logpmf(k, p["prob"]), {"prob": ml.unit_interval(0.5)})
        >>> print(f"{model.fit([1, 0, 1, 1]).params['prob']:.3f}")
        0.750
    """
    return interval(value, 0.0, 1.0, labels=labels)


def interval(value: ArrayLike, lo: ArrayLike, hi: ArrayLike, *, labels: Labels = None) -> Parameter:
    """Numbers between `lo` and `hi`. Either end may be infinite, or an array.

    Examples:
        >>> model = ml.Model(lambda p, x: jnp.log((1 + p["slope"] * x) / 2), {"slope": ml.interval(0.0, -1.0, 1.0)})
        >>> print(f"{model.fit([-0.5, 0.5, 0.5]).params['slope']:.3f}")  # 2 / 3
        0.667
    """
    return _declare("interval", value, lo, hi, labels)


def simplex(value: ArrayLike, *, labels: Labels = None) -> Parameter:
    """Positive numbers that sum to 1 along the last axis.

    Examples:
        >>> model = ml.Model(lambda p, k: jnp.log(p["probs"])[k], {"probs": ml.simplex([0.3, 0.3, 0.4])})
        >>> print(model.fit([0, 1, 1, 2, 2]).params["probs"].round(3))
        [0.2 0.4 0.4]
    """
    return _declare("simplex", value, 0.0, 1.0, labels)


def ordered(value: ArrayLike, *, labels: Labels = None) -> Parameter:
    """An increasing vector.

    Examples:
        >>> def logpdf(p, k):  # the class between two cut points of a logistic variable
        ...     return jnp.log(jnp.diff(jax.nn.sigmoid(p["cuts"]), prepend=0.0, append=1.0)[k])
        >>> fit = ml.Model(logpdf, {"cuts": ml.ordered([0.0, 1.0])}).fit([0, 1, 1, 2])
        >>> print(fit.params["cuts"].round(3))  # -log 3 and log 3
        [-1.099  1.099]
    """
    return _declare("ordered", value, -np.inf, np.inf, labels)


def positive_definite(value: ArrayLike, *, labels: Labels = None) -> Parameter:
    """A symmetric positive definite matrix, such as a covariance.

    Examples:
        >>> params = {"cov": ml.positive_definite(np.eye(2))}
        >>> model = ml.Model(lambda p, x: stats.multivariate_normal.logpdf(x, np.zeros(2), p["cov"]), params)
        >>> x = np.array([[1.0, 2.0], [3.0, 2.0]])
        >>> print(model.fit(x).params["cov"].round(3).tolist())  # x.T @ x / 2
        [[5.0, 4.0], [4.0, 4.0]]
    """
    diagonal = np.subtract(*np.indices(np.shape(value))) == 0 if np.ndim(value) == 2 else np.False_
    return _declare("positive_definite", value, np.where(diagonal, 0.0, -np.inf), np.inf, labels)


def correlation(value: ArrayLike, *, labels: Labels = None) -> Parameter:
    """A positive definite matrix with ones on its diagonal.

    Examples:
        >>> params = {"corr": ml.correlation(np.eye(2))}
        >>> model = ml.Model(lambda p, x: stats.multivariate_normal.logpdf(x, np.zeros(2), p["corr"]), params)
        >>> x = np.array([[1.0, 1.0], [1.0, 1.0], [-1.0, -1.0], [1.0, -1.0]])
        >>> print(model.fit(x).params["corr"].round(3).tolist())  # x.T @ x / 4, as that has ones on its diagonal
        [[1.0, 0.5], [0.5, 1.0]]
    """
    return _declare("correlation", value, -1.0, 1.0, labels)


def fixed(value: ArrayLike, *, labels: Labels = None) -> Parameter:
    """A value that is held, not estimated.

    Examples:
        >>> params = {"loc": ml.fixed(0.0), "scale": ml.positive(1.0)}
        >>> fit = ml.Model(lambda p, x: stats.norm.logpdf(x, p["loc"], p["scale"]), params).fit([1.0, 7.0])
        >>> print(f"{fit.params['loc']:.3f} {fit.params['scale']:.3f}")  # the scale is the root mean square
        0.000 5.000
    """
    return _declare("fixed", value, -np.inf, np.inf, labels)


def random(value: ArrayLike, labels: Labels = None) -> Parameter:
    """Real numbers that are integrated out by Laplace's method. The search for their mode begins at `value`.

    Their own density is part of the log-likelihood that you write.

    Examples:
        >>> model = ml.Model(
        ...     lambda p, row: stats.norm.logpdf(row["y"], p["mean"] + p["u"][row["site"]]),
        ...     {"mean": 0.0, "u": ml.random(np.zeros(2))}, extra=lambda p, _: stats.norm.logpdf(p["u"]).sum(),
        ... )
        >>> fit = model.fit({"y": [1.0, 7.0], "site": [0, 1]})
        >>> print(f"{fit.params['mean']:.2f}", fit.params["u"].round(2))
        4.00 [-1.5  1.5]
    """
    return _declare("random", value, -np.inf, np.inf, labels)
