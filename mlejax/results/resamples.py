"""The results of `bootstrap` and `calibrate`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlejax.base.robust import Cluster
from mlejax.fitting.record import on_the_support
from mlejax.inference.covariance.choice import clustered
from mlejax.inference.covariance.wald import wald_interval
from mlejax.inference.resampling.bootstrap import Refits, bootstrap, default_resampling
from mlejax.inference.resampling.percentiles import bca_interval, mean, percentile_interval, spread
from mlejax.objective.quantities import Quantity, trace_quantity
from mlejax.parameters.schema import Schema
from mlejax.results import plots, tables
from mlejax.results.fields import STATUSES
from mlejax.results.state import ResultState, all_quietly, warn
from mlejax.status import Ending


class _Refitted(tables.Summarised):
    _state: ResultState
    _ending: np.ndarray

    @property
    def n(self) -> int:
        """The number of replicates."""
        return self._ending.shape[1]

    @property
    def status(self) -> Any:
        """The `Status` of each refit."""
        return self._state.shown(STATUSES[self._ending])

    @property
    def failed(self) -> Any:
        """How many refits did not converge. Their estimates are NaN, or infinite for a parameter that diverged."""
        return self._state.shown((self._ending > Ending.BOUNDARY).sum(1))

    @property
    def message(self) -> str:
        """How many refits had each status."""
        ending = self._ending[self._state.record.estimates.reached]
        text = f"{ending.size:,} refits: {tables.status_counts(ending)}."
        if (ending > Ending.BOUNDARY).any():
            text += " Estimates that diverged count as infinite, and those that failed are left out of the figures."
        return text

    def _warn_of_failures(self) -> None:
        if (self._ending[self._state.record.estimates.reached] > Ending.BOUNDARY).any():
            warn(self.message)


@all_quietly
@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap(_Refitted):
    """The refits of `bootstrap`. `params` has the replicates on its leading axis, or on the second for a batch.

    Examples:
        >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
        >>> boot = fit.bootstrap(2000)
        >>> boot.params["loc"].shape, boot.failed
        ((2000,), 0)
    """

    kind: str
    _state: ResultState
    _schema: Schema
    _estimate: np.ndarray
    _replicates: np.ndarray
    _influence: np.ndarray
    _ending: np.ndarray

    @property
    def names(self) -> list[str]:
        """The name of every element, in the order of `cov`."""
        return list(self._schema.names)

    @property
    def params(self) -> Any:
        """The estimates of each replicate."""
        return self._tree(self._replicates)

    @property
    def stderr(self) -> Any:
        """The standard deviation of the replicates."""
        return self._tree(spread(self._replicates))

    @property
    def bias(self) -> Any:
        """The mean of the replicates less the estimate."""
        return self._tree(mean(self._replicates) - self._estimate)

    @property
    def cov(self) -> Any:
        """Over the replicates in which every estimate is known."""
        known = ~np.isnan(self._replicates).any(2, keepdims=True)
        centred = np.where(known, self._replicates - mean(np.where(known, self._replicates, np.nan))[:, None], 0.0)
        return self._state.shown(centred.mT @ centred / np.where(known.sum(1) > 1, known.sum(1) - 1, np.nan)[:, None])

    def confint(self, level: float = 0.95, method: str = "percentile") -> tuple[Any, Any]:
        """Lower and upper limits, by "percentile", or by "bca", which corrects for bias and skewness.

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> boot = fit.bootstrap(2000)
            >>> lower, upper = boot.confint()
            >>> print(1 < lower["loc"] < 3 < upper["loc"] < 6)
            True
        """
        lower, upper = self._limits(level, method)
        return self._tree(lower), self._tree(upper)

    def derive(self, g: Callable[[Any], Any]) -> "Bootstrap":
        """The bootstrap of `g(params)`, from the same refits.

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> boot = fit.bootstrap(2000)
            >>> print(f"{boot.derive(lambda p: 2 * p['loc']).stderr / boot.stderr['loc']:.2f}")
            2.00
        """
        return self._through(trace_quantity(g, self._schema))

    def summary(self, level: float = 0.95, method: str = "percentile") -> tables.Summary:
        """A readable table of the estimates, with the bootstrap's standard errors and limits.

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> boot = fit.bootstrap(2000)
            >>> print(boot.summary())
            Bootstrap: rows, percentile limits. 2,000 refits: 2,000 CONVERGED.
            ...
        """
        lines, columns = [f"Bootstrap: {self.kind}, {method} limits. {self.message}"], self._columns(level, method)
        return tables.table(lines, columns) if self._state.many else tables.estimate_table(lines, columns, level)

    def to_frame(self, level: float = 0.95, method: str = "percentile", backend: tables.Backend = "pandas") -> Any:
        """That table as a frame of "pandas", "polars" or "pyarrow".

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> boot = fit.bootstrap(2000)
            >>> list(boot.to_frame())
            ['name', 'estimate', 'stderr', 'lower', 'upper']
        """
        return tables.frame(self._columns(level, method), backend)

    def plot(self, name: str | None = None, level: float = 0.95, method: str = "percentile", ax: Any = None) -> Any:
        """A histogram of one element's replicates. By default it is the first.

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> boot = fit.bootstrap(2000)
            >>> boot.plot().get_xlabel()
            'loc'
        """
        if self._state.many:
            raise ValueError("A plot shows the bootstrap of one dataset. Use fits[i].bootstrap().plot().")
        i = self._schema.position(name or self.names[0], "plot")
        limits = [limit[0, i] for limit in self._limits(level, method)]
        return plots.replicates(self.names[i], self._replicates[0, :, i], self._estimate[0, i], limits, level, ax)

    def _through(self, quantity: Quantity) -> "Bootstrap":
        estimate, slopes = quantity.linearised(self._estimate)
        values = quantity.values(self._replicates.reshape(-1, self._schema.elements)).reshape(*self._ending.shape, -1)
        influence = self._influence @ slopes.mT
        return replace(self, _schema=quantity.schema, _estimate=estimate, _replicates=values, _influence=influence)

    def _limits(self, level: float, method: str) -> tuple[np.ndarray, np.ndarray]:
        if method not in ("percentile", "bca"):
            raise ValueError(f'method must be "percentile" or "bca", not {method!r}.')
        if method == "bca":
            lower, upper = bca_interval(self._replicates, self._estimate, self._influence, level)
        else:
            lower, upper = percentile_interval(self._replicates, level)
        record = self._state.record
        if (irregular := on_the_support(record.schema, record.estimates, record.limits).any(1, keepdims=True)).any():
            warn(
                "The bootstrap's limits are NaN where an estimate is on an edge of the support, since they fail there."
            )
        return np.where(irregular, np.nan, lower), np.where(irregular, np.nan, upper)

    def _columns(self, level: float, method: str) -> dict[str, Any]:
        lower, upper = self._limits(level, method)
        numbers = {"estimate": self._estimate, "stderr": spread(self._replicates), "lower": lower, "upper": upper}
        return tables.long_columns(self._state.key_columns, self.names, numbers)

    def _tree(self, flat: np.ndarray) -> Any:
        return self._schema.unflatten(self._state.shown(flat))


def bootstrap_of(state: ResultState, n: int = 2000, kind: Any = None, seed: int = 0) -> Bootstrap:
    fitted = state.at_supremum("The bootstrap")
    if isinstance(kind, Cluster):
        fitted, kind = replace(fitted, problem=clustered(fitted.problem, kind)), "clusters"
    kind = default_resampling(fitted) if kind is None else kind
    result = Bootstrap(
        kind, state, state.record.schema, state.record.estimates.values, *bootstrap(fitted, n, kind, seed)
    )
    result._warn_of_failures()
    return result


class Calibration(_Refitted, tables.Tabular):
    """How refits of data simulated at the estimates behave. Each figure is shaped like the parameters.

    Attributes:
        bias: The mean refit less the estimate.
        spread: The standard deviation of the refits.
        stderr: The root mean square of the standard errors that they report.
        coverage: The share of their Wald intervals that hold the estimate, among those that have one.
        coverage_error: The Monte Carlo standard error of a coverage of `level`.
        without_interval: How many have none.

    Examples:
        >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
        >>> calibration = fit.calibrate(2000)
        >>> print(f"{calibration.stderr['loc']:.1f} {calibration.spread['loc']:.1f}")  # both are 2 over the root of 4
        1.0 1.0
    """

    def __init__(self, state: ResultState, refits: Refits, level: float) -> None:
        self._state, self._ending, self.level = state, refits.ending, level
        truth, limits = state.record.estimates.values[:, None], state.record.limits[:, None]
        lower, upper = wald_interval(refits.values, refits.companion, limits[:, :, 0], limits[:, :, 1], level)
        known = ~np.isnan(lower + upper)
        self._figures = {
            "estimate": truth[:, 0],
            "bias": mean(refits.values) - truth[:, 0],
            "spread": spread(refits.values),
            "stderr": np.sqrt(mean(refits.companion**2)),
            "coverage": ((lower <= truth) & (truth <= upper)).sum(1) / known.sum(1),
            "coverage_error": np.sqrt(level * (1 - level) / known.sum(1)),
            "without_interval": (~known).sum(1),
        }
        trees = [state.record.schema.unflatten(state.shown(figure)) for figure in self._figures.values()]
        _, self.bias, self.spread, self.stderr, self.coverage, self.coverage_error, self.without_interval = trees
        self.params = state.record.schema.unflatten(state.shown(refits.values))
        self._warn_of_failures()

    def _heading(self) -> list[str]:
        return [f"Calibration of {100 * self.level:g}% Wald intervals. {self.message}"]

    def plot(self, ax: Any = None) -> Any:
        """The coverage of each element, against the range that chance allows.

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> calibration = fit.calibrate(2000)
            >>> calibration.plot().get_xlabel()
            'coverage of 95% intervals'
        """
        moving = ~self._state.record.estimates.fixed[0]
        names, coverage = np.array(self._state.record.schema.names)[moving], self._figures["coverage"][:, moving]
        return plots.coverage(names, coverage, self.level, self.n, ax)

    def _columns(self) -> dict[str, Any]:
        return tables.long_columns(self._state.key_columns, self._state.record.schema.names, self._figures)
