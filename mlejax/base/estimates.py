"""The record of a fit. The verdicts begin it, the engine and the fitting add to it, and results show and save it."""

from typing import Any, NamedTuple

import numpy as np

from mlejax.status import Ending, Verdict


class Estimates(NamedTuple):
    """Arrays with an entry for each run, or each dataset, on the first axis. A field is None where it is not known.

    `point` and `origin` are in the solver's free coordinates. All else is on the natural scale.
    """

    point: Any = None
    objective: Any = None
    """What was maximised, at `point`: the log-likelihood with any penalties."""
    rounding: Any = None
    """A bound on its rounding error."""
    cov: Any = None
    """The inverse information, given whatever is at a bound, at a limit or flat. Or the kind that was asked for."""
    steps: Any = None
    ending: Any = None
    verdicts: Any = None
    unknown: Any = None
    """Whether the standard error is withheld."""
    ridge: Any = None
    """A direction in which the likelihood is flat, or zeros."""

    # These serve the search, and are dropped when it ends.
    on_limit: Any = None
    """Whether the element is on the edge of its constraint, as opposed to that of the support."""
    undefined: Any = None
    """Whether a point on the way had a finite value but not finite derivatives."""
    concave: Any = None
    skew: Any = None
    """As in the solver's `Outcome`, as is `concave`."""
    origin: Any = None
    """Where the run began, after any repair."""
    active: Any = None
    """Which constraints bind."""

    # The engine adds these.
    finishing: Any = None
    """The Newton steps that followed those of another method."""
    starts: Any = None
    searched: Any = None
    """Whether the dataset had several runs."""
    passed_over: Any = None
    """How many higher runs were spikes, or artefacts of rounding."""

    # The fitting adds these.
    values: Any = None
    loglik: Any = None
    penalty: Any = None
    nparams: Any = None
    separated: Any = None
    """Whether a divergence has the marks of separated classes."""
    modes: Any = None
    mode_errors: Any = None
    """Of the random parameters. The errors allow for the uncertainty of the other parameters."""

    @property
    def fixed(self) -> np.ndarray:
        return self.verdicts == Verdict.FIXED

    @property
    def reached(self) -> np.ndarray:
        """Whether the log-likelihood is at its supremum."""
        return self.ending <= Ending.FLAT

    def stderr(self) -> np.ndarray:
        variances = np.nan if self.cov is None else np.where(self.unknown, np.nan, self.cov.diagonal(0, 1, 2))
        return np.sqrt(np.where(self.fixed, 0.0, variances))

    def shown_cov(self) -> Any:
        if self.cov is None or not self.unknown.any():
            return self.cov
        cov = np.where(self.unknown[:, :, None] | self.unknown[:, None, :], np.nan, self.cov)
        return np.where(self.fixed[:, :, None] | self.fixed[:, None, :], 0.0, cov)


class Optima(NamedTuple):
    """The distinct maxima of the datasets that had several runs, by dataset and then best first."""

    dataset: np.ndarray
    values: np.ndarray
    loglik: np.ndarray
    ending: np.ndarray
    runs: np.ndarray

    @classmethod
    def none(cls, elements: int) -> "Optima":
        return cls(np.zeros(0, int), np.zeros((0, elements)), np.zeros(0), np.zeros(0, int), np.zeros(0, int))


class Recipe(NamedTuple):
    """What a result's numbers mean. `cov` names the kind of covariance.

    `effect` is the size of a mixed model's random effect, and `points` those of its quadrature. Otherwise both are 0.
    """

    cov: str | None
    sampling_weights: bool
    missing: str
    penalty: str | None
    constraints: str | None
    effect: int
    points: int
    flat_prior: bool = False
    """Whether a random parameter may have no density of its own, which makes the likelihood a restricted one."""
