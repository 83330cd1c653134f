"""A function of the estimates, with its uncertainty."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from mlejax.base import limits
from mlejax.inference.covariance.delta import linearise, needs_the_model, propagate, with_labels
from mlejax.inference.covariance.random_errors import linearise_at_modes, reads_random, without_random
from mlejax.inference.covariance.wald import critical_value, derived_interval
from mlejax.objective.quantities import trace_quantity
from mlejax.results import plots, profile_results, tables
from mlejax.results.resamples import bootstrap_of
from mlejax.results.state import ResultState, all_quietly


@all_quietly
class Derived(tables.Summarised):
    """`value` and `stderr` are shaped like the function's result, and `cov` is in the order of `names`.

    A standard error is NaN if the function depends on a parameter that has none, unless it is a combination that is
    identified though its parts are not.

    Examples:
        >>> fit = ml.models.exponential().fit([1.0, 2.0, 3.0, 4.0])
        >>> mean = fit.derive(lambda p: 1 / p["rate"])
        >>> print(mean.names, mean.cov.round(4))  # mean^2 / n
        ['g'] [[1.5625]]
    """

    def __init__(self, state: ResultState, function: Callable[[Any], Any]) -> None:
        record, estimates, hidden = state.record, state.record.estimates, state.record.schema.random
        self._state, self._quantity, at = state, trace_quantity(function, record.schema.whole), estimates.values[:1]
        self._given_the_rest: np.ndarray | None = None
        """The covariance that random parameters bring, given the others."""
        if hidden and reads_random(self._quantity):
            fitted = state.with_data("A function of a random parameter")
            self._linearised, self._given_the_rest = linearise_at_modes(self._quantity, record, fitted)
            at = hidden.flat(at, estimates.modes[:1])
        else:
            self._quantity = without_random(self._quantity, record.schema) if hidden else self._quantity
            model = state.with_data("derive on an unidentified fit") if needs_the_model(estimates).any() else None
            self._linearised = linearise(self._quantity, estimates, model)
        values, slopes, unknown = self._linearised
        self._quantity = self._quantity._replace(schema=with_labels(self._quantity, at))
        variances = np.nan if estimates.cov is None else propagate(slopes, estimates.cov, diagonal=True)
        if self._given_the_rest is not None:
            variances += self._given_the_rest.diagonal(0, 1, 2)
        self._stderr = np.sqrt(np.where(unknown, np.nan, variances))
        self.value, self.stderr = self._tree(values), self._tree(self._stderr)

    @property
    def names(self) -> list[str]:
        """The name of every element of the function's result."""
        return list(self._quantity.schema.names)

    @cached_property
    def cov(self) -> Any:
        """The covariance, in the order of `names`."""
        (values, slopes, unknown), cov = self._linearised, self._state.record.estimates.cov
        if cov is None:
            return None
        limits.check_results("This covariance", values.size * values.shape[1])
        cov = propagate(slopes, cov) + (0.0 if self._given_the_rest is None else self._given_the_rest)
        return self._state.shown(np.where(unknown[:, :, None] | unknown[:, None], np.nan, cov))

    def confint(self, level: float = 0.95, method: str = "wald") -> tuple[Any, Any]:
        """Lower and upper limits, each shaped like `value`, by "wald", "profile" or "bootstrap".

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> shifted = fit.derive(lambda p: p["loc"] + 10)
            >>> print(np.round(shifted.confint(), 2))
            [11.04 14.96]
        """
        lower, upper = self._limits(level, method)
        return self._tree(lower), self._tree(upper)

    def summary(self, level: float = 0.95) -> tables.Summary:
        """A readable table of the values, with their standard errors and Wald limits.

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> shifted = fit.derive(lambda p: p["loc"] + 10)
            >>> print(shifted.summary().split()[-5:-2])
            ['g', '13', '1']
        """
        columns = self._columns(level)
        return tables.table([], columns) if self._state.many else tables.estimate_table([], columns, level)

    def to_frame(self, level: float = 0.95, backend: tables.Backend = "pandas") -> Any:
        """That table as a frame of "pandas", "polars" or "pyarrow".

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> shifted = fit.derive(lambda p: p["loc"] + 10)
            >>> list(shifted.to_frame())
            ['name', 'estimate', 'stderr', 'lower', 'upper']
        """
        return tables.frame(self._columns(level), backend)

    def plot(self, x: Any = None, level: float = 0.95, method: str = "wald", ax: Any = None) -> Any:
        """The values as a curve over `x`, with their band. A single number is shown as in `Fits.plot`.

        Examples:
            >>> fit = ml.models.exponential().fit([1.0, 2.0, 3.0, 4.0])
            >>> t = np.linspace(0, 5)
            >>> fit.derive(lambda p: jnp.exp(-p["rate"] * t)).plot(t).get_ylabel()
            'estimate, with 95% band'
        """
        values, (lower, upper) = self._linearised.values, self._limits(level, method)
        if values.shape[1] > 1:
            return plots.band(x, values, lower, upper, level, ax)
        known, labels = np.isfinite(values[:, 0]), self._state.labels if self._state.many else np.array(self.names)
        estimate, lower, upper = (array[known, 0] for array in (values, lower, upper))
        return plots.batch(self.names[0], labels[known], estimate, lower, upper, level, len(known), ax)

    def _limits(self, level: float, method: str) -> tuple[np.ndarray, np.ndarray]:
        if self._given_the_rest is not None:
            if method != "wald":
                raise ValueError(f'A function of a random parameter has only "wald" limits, not {method!r}.')
            reach = critical_value(level) * self._stderr
            return self._linearised.values - reach, self._linearised.values + reach
        if method == "wald":
            return derived_interval(self._quantity, self._linearised, self._stderr, self._state.record, level)
        if method == "profile":
            return profile_results.quantity_limits(self._state, self._quantity, level)
        if method != "bootstrap":
            raise ValueError(f'method must be "wald", "profile" or "bootstrap", not {method!r}.')
        return bootstrap_of(self._state)._through(self._quantity)._limits(level, "percentile")

    def _columns(self, level: float) -> dict[str, Any]:
        lower, upper = self._limits(level, "wald")
        numbers = {"estimate": self._linearised.values, "stderr": self._stderr, "lower": lower, "upper": upper}
        return tables.long_columns(self._state.key_columns, self.names, numbers)

    def _tree(self, flat: np.ndarray) -> Any:
        return self._quantity.schema.unflatten(self._state.shown(flat))
