"""How users declare penalties and constraints."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import jax
import numpy as np

Names = str | Sequence[str] | None


@dataclass(frozen=True, eq=False)
class Norm:
    power: Literal[1, 2]
    strength: Any
    on: Names
    standardize: bool

    def __repr__(self) -> str:
        return f"l{self.power}({self.strength:g})"


@dataclass(frozen=True)
class Prior:
    log_prior: Callable[[Any], Any]

    def __repr__(self) -> str:
        return f"prior({getattr(self.log_prior, '__name__', '')})"


@dataclass(frozen=True)
class Constraint:
    function: Callable[[Any], Any]
    is_equality: bool


def _norm(power: Literal[1, 2], strength: Any, on: Names, standardize: bool) -> Norm:
    if not isinstance(strength, jax.core.Tracer):
        strength = np.asarray(strength)[()]
        if not (isinstance(strength, numbers.Real) and 0 <= float(strength) < np.inf):
            raise ValueError(f"The strength of a penalty must be one finite number from 0, not {strength}.")
    return Norm(power, strength, on, standardize)


def l2(strength: Any, on: Names = None, *, standardize: bool = False) -> Norm:
    """Subtract `strength` times the sum of squares of these parameters or elements from the summed log-likelihood.

    A regression's intercept is spared unless it is named by itself. `standardize` first multiplies each of its
    coefficients by the standard deviation of that column.

    Examples:
        >>> model = ml.Model(lambda p, x: stats.norm.logpdf(x, p["mean"]).sum(), {"mean": np.zeros(2)})
        >>> fit = model.fit(np.array([[2.0, 0.2], [4.0, 0.4]]), penalty=ml.l2(1.0))
        >>> print(fit.params["mean"].round(3).tolist())  # each column's sum over n + 2 * strength
        [1.5, 0.15]
    """
    return _norm(2, strength, on, standardize)


def l1(strength: Any, on: Names = None, *, standardize: bool = False) -> Norm:
    """As `l2`, for the sum of their absolute values. Estimates that it removes are exactly 0.

    Examples:
        >>> model = ml.Model(lambda p, x: stats.norm.logpdf(x, p["mean"]).sum(), {"mean": np.zeros(2)})
        >>> fit = model.fit(np.array([[2.0, 0.2], [4.0, 0.4]]), penalty=ml.l1(1.0))
        >>> print(fit.params["mean"].round(3).tolist())  # each mean moves up to strength / n towards 0
        [2.5, 0.0]
    """
    return _norm(1, strength, on, standardize)


def prior(log_prior: Callable[[Any], Any]) -> Prior:
    """Add the sum of `log_prior(params)`. The mode is that on the natural scale.

    Examples:
        >>> fit = ml.models.bernoulli().fit([1, 1, 1], penalty=ml.prior(lambda p: stats.beta.logpdf(p["prob"], 2, 2)))
        >>> print(f"{fit.params['prob']:.3f}")  # (3 + 1) / (3 + 2)
        0.800
    """
    return Prior(log_prior)


def equal(g: Callable[[Any], Any]) -> Constraint:
    """Require every element of `g(params)` to be 0.

    Examples:
        >>> tied = ml.equal(lambda p: p["probs"][0] - p["probs"][1])
        >>> fit = ml.models.categorical(3).fit([0, 1, 1, 2, 2], constraints=tied)
        >>> print(fit.params["probs"].round(3))  # the first two classes share 3 / 5
        [0.3 0.3 0.4]
    """
    return Constraint(g, True)


def at_least(g: Callable[[Any], Any]) -> Constraint:
    """Require every element of `g(params)` to be 0 or more.

    Examples:
        >>> half = ml.at_least(lambda p: p["probs"][0] + p["probs"][1] - 0.5)
        >>> fit = ml.models.categorical(3).fit([0, 1, 2, 2, 2], constraints=half)
        >>> print(fit.params["probs"].round(3).tolist())  # without it, 0.2, 0.2 and 0.6
        [0.25, 0.25, 0.5]
    """
    return Constraint(g, False)


def listed(given: Any, kinds: Any, complaint: str) -> list[Any]:
    """One declaration, several or none, as a list."""
    items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if wrong := [item for item in items if not isinstance(item, kinds)]:
        raise ValueError(f"{complaint}, or a list of them, not {wrong[0]!r}.")
    return items


def penalties_in(given: Any) -> list[Norm | Prior]:
    return listed(given, Norm | Prior, "penalty= must be ml.l2, ml.l1 or ml.prior")


def constraints_in(given: Any) -> list[Constraint]:
    return listed(given, Constraint, "constraints= must be ml.equal(g) or ml.at_least(g)")
