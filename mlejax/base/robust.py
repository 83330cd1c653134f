"""How users ask for a covariance."""

import numbers
from dataclasses import dataclass
from typing import Any, Literal, get_args

ROBUST = ("sandwich", "cluster", "hac")
CovarianceName = Literal["observed", "expected", "opg", "sandwich"]
_BY_NAME = get_args(CovarianceName)


@dataclass(frozen=True, eq=False)
class Cluster:
    labels: Any


@dataclass(frozen=True)
class Hac:
    lags: int


def cluster(labels: Any) -> Cluster:
    """The sandwich for rows that depend on each other within G clusters, with the factor G / (G - 1).

    `labels` is the name of a column, or has a label for each row as it was given.

    Examples:
        >>> fit = ml.models.normal().fit([1, 2, 3, 6, 8, 10], cov=ml.cluster(["a", "a", "b", "b", "c", "c"]))
        >>> print(f"{fit.stderr['loc']:.2f}")  # sqrt(3 / 2 * (7^2 + 1^2 + 8^2)) / 6, from the summed residuals
        2.18
    """
    return Cluster(labels)


def hac(lags: int) -> Hac:
    """Newey and West's sandwich for rows in the order of time, with Bartlett weights out to `lags`.

    Examples:
        >>> fit = ml.models.normal().fit([1, 2, 3, 6, 8, 10], cov=ml.hac(1))
        >>> print(f"{fit.stderr['loc']:.3f}")  # sqrt(64 + 34) / 6, from the residuals' products at lags 0 and 1
        1.650
    """
    if isinstance(lags, bool) or not isinstance(lags, numbers.Integral) or lags < 0:
        raise ValueError(f"ml.hac needs a whole number of lags from 0, not {lags!r}.")
    return Hac(int(lags))


def name_of(kind: Any) -> str | None:
    if isinstance(kind, Cluster | Hac):
        return type(kind).__name__.lower()
    if kind is None or (isinstance(kind, str) and kind in _BY_NAME):
        return kind
    raise ValueError(
        f"cov= must be one of {', '.join(map(repr, _BY_NAME))}, ml.cluster(labels), ml.hac(lags) or None, not {kind!r}."
    )
