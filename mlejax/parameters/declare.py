"""How users declare a parameter's start and its constraint."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

Domain = Literal["interval", "simplex", "ordered", "positive_definite", "correlation", "fixed"]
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
    """Any real numbers. `labels` names the elements, as in `beta[age]`."""
    return interval(value, -np.inf, np.inf, labels=labels)


def positive(value: ArrayLike, *, labels: Labels = None) -> Parameter:
    """Numbers above 0."""
    return interval(value, 0.0, np.inf, labels=labels)


def unit_interval(value: ArrayLike, *, labels: Labels = None) -> Parameter:
    """Numbers between 0 and 1."""
    return interval(value, 0.0, 1.0, labels=labels)


def interval(value: ArrayLike, lo: ArrayLike, hi: ArrayLike, *, labels: Labels = None) -> Parameter:
    """Numbers between `lo` and `hi`. Either end may be infinite, or an array."""
    return _declare("interval", value, lo, hi, labels)


def simplex(value: ArrayLike, *, labels: Labels = None) -> Parameter:
    """Positive numbers that sum to 1 along the last axis."""
    return _declare("simplex", value, 0.0, 1.0, labels)


def ordered(value: ArrayLike, *, labels: Labels = None) -> Parameter:
    """An increasing vector."""
    return _declare("ordered", value, -np.inf, np.inf, labels)


def positive_definite(value: ArrayLike, *, labels: Labels = None) -> Parameter:
    """A symmetric positive definite matrix, such as a covariance."""
    diagonal = np.subtract(*np.indices(np.shape(value))) == 0 if np.ndim(value) == 2 else np.False_
    return _declare("positive_definite", value, np.where(diagonal, 0.0, -np.inf), np.inf, labels)


def correlation(value: ArrayLike, *, labels: Labels = None) -> Parameter:
    """A positive definite matrix with ones on its diagonal."""
    return _declare("correlation", value, -1.0, 1.0, labels)


def fixed(value: ArrayLike, *, labels: Labels = None) -> Parameter:
    """A value that is held, not estimated."""
    return _declare("fixed", value, -np.inf, np.inf, labels)
