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
    """
    return _norm(2, strength, on, standardize)


def l1(strength: Any, on: Names = None, *, standardize: bool = False) -> Norm:
    """As `l2`, for the sum of their absolute values. Estimates that it removes are exactly 0."""
    return _norm(1, strength, on, standardize)


def prior(log_prior: Callable[[Any], Any]) -> Prior:
    """Add the sum of `log_prior(params)`. The mode is that on the natural scale."""
    return Prior(log_prior)


def equal(g: Callable[[Any], Any]) -> Constraint:
    """Require every element of `g(params)` to be 0."""
    return Constraint(g, True)


def at_least(g: Callable[[Any], Any]) -> Constraint:
    """Require every element of `g(params)` to be 0 or more."""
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
