"""The results of `Model.fit` and `Model.fit_many`."""

import numbers
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mlejax.base.wording import listing
from mlejax.inference.ascent import ascent
from mlejax.results import plots, tables
from mlejax.results.after_fit import Result
from mlejax.results.fields import STATUSES, VERDICTS, read_only
from mlejax.results.state import quietly
from mlejax.status import Status


@dataclass(frozen=True)
class Optimum:
    """One of the distinct maxima that the restarts found. `count` is how many found it.

    Examples:
        >>> fit = ml.models.exponential().fit([1.0, 2.0, 3.0, 4.0])
        >>> (best,) = fit.optima
        >>> print(f"{best.params['rate']:.2f} {best.status}")
        0.40 CONVERGED
    """

    loglik: float
    params: Any
    count: int
    status: Status


class Fit(Result, tables.Summarised):
    """The result of fitting one dataset. It is immutable, and holds NumPy values.

    Examples:
        >>> fit = ml.models.exponential().fit([1.0, 2.0, 3.0, 4.0])
        >>> print(f"{fit.params['rate']:.2f} {fit.stderr['rate']:.2f} {fit.loglik:.3f}")  # 4 log(0.4) - 4
        0.40 0.20 -7.665
        >>> fit.names, fit.verdicts, fit.nobs
        (['rate'], {'rate': 'interior'}, 4)
    """

    @property
    def optima(self) -> list[Optimum]:
        """The distinct maxima that the starts found, best first."""
        record = self._record
        if not record.estimates.searched[0]:
            reached = record.estimates.reached[0]
            return [Optimum(self.loglik, self.params, 1, self.status)] if reached else []
        rows = zip(record.optima.loglik, record.optima.values, record.optima.runs, record.optima.ending, strict=True)
        return [Optimum(ll, record.schema.labelled(v, record.codings), int(n), STATUSES[end]) for ll, v, n, end in rows]

    def summary(self, level: float = 0.95) -> tables.Summary:
        """A readable table of the estimates. It is a string that shows as HTML in a notebook.

        Examples:
            >>> fit = ml.models.exponential().fit([1.0, 2.0, 3.0, 4.0])
            >>> print(fit.summary())
            CONVERGED. ...
            rate  0.4  0.2  0.150...  1.06...  interior
        """
        facts = {"log-likelihood": self.loglik, "AIC": self.aic, "BIC": self.bic, "observations": self.nobs}
        notes = [f"The starts found {len(self.optima)} distinct maxima: see .optima."] * (len(self.optima) > 1)
        notes += [f"Covariance: {self.cov_kind}."] * (self.cov_kind not in ("observed", "penalised", None))
        if points := self._record.recipe.points:
            method = f"quadrature with {points} points" if points > 1 else "the Laplace approximation"
            notes.append(f"The effects are integrated by {method}.")
        if hidden := self._record.schema.random:
            notes.append(f"Integrated out by Laplace's method: {listing([leaf.name for leaf in hidden.own.leaves])}.")
        lines = [f"{self.status}. {self.message}", *notes, tables.figures(facts)]
        return tables.estimate_table(lines, self._columns(level), level)

    def to_frame(self, level: float = 0.95, backend: tables.Backend = "pandas") -> Any:
        """A row for each name, with its estimate, standard error, Wald limits and verdict.

        `backend` is "pandas", "polars" or "pyarrow".

        Examples:
            >>> fit = ml.models.exponential().fit([1.0, 2.0, 3.0, 4.0])
            >>> list(fit.to_frame())
            ['name', 'estimate', 'stderr', 'lower', 'upper', 'verdict']
        """
        return tables.frame(self._columns(level), backend)

    def plot(self, names: Any = None, level: float = 0.95, ax: Any = None) -> Any:
        """The estimates, or those in `names`, with their Wald intervals.

        Examples:
            >>> fit = ml.models.exponential().fit([1.0, 2.0, 3.0, 4.0])
            >>> fit.plot(level=0.9).get_xlabel()
            'estimate, with 90% interval'
        """
        columns, chosen = self._columns(level), self._record.schema.positions(names, "plot")
        names, estimate, lower, upper = (np.array(columns[k])[chosen] for k in ("name", "estimate", "lower", "upper"))
        return plots.intervals(names, estimate, lower, upper, level, ax)

    @quietly
    def plot_ascent(self, ax: Any = None) -> Any:
        """How far below the fit each of the first 100 runs was, step by step. It runs the fit again.

        Examples:
            >>> fit = ml.models.exponential().fit([1.0, 2.0, 3.0, 4.0])
            >>> fit.plot_ascent().get_xlabel()
            'steps'
        """
        (runs,) = [ascent(subset) for _, subset in self._state.with_data("plot_ascent").subsets()]
        return plots.ascent(*runs, ax)

    def _columns(self, level: float) -> dict[str, Any]:
        estimates, (lower, upper) = self._record.estimates, self._interval(level)
        numbers = {"estimate": self._tabled[0], "stderr": self._stderr[0], "lower": lower[0], "upper": upper[0]}
        return {"name": self.names, **numbers, "verdict": VERDICTS[estimates.verdicts[0]].tolist()}


class Fits(Result, tables.Summarised):
    """The results of fitting many datasets. `fits[i]` is the `Fit` at position i.

    A mask, a slice or an array of positions gives `Fits` of those, which keep their labels.

    Examples:
        >>> fits = ml.models.exponential().fit_many([[1.0, 3.0], [2.0, 4.0, 6.0]])
        >>> print(len(fits), fits.params["rate"].round(2), fits[1].nobs)
        2 [0.5  0.25] 3
    """

    def __len__(self) -> int:
        return len(self._record.nobs)

    def __getitem__(self, positions: Any) -> Any:
        if isinstance(positions, numbers.Integral):
            return Fit(self._state.chosen(np.array([range(len(self))[operator.index(positions)]]), many=False))
        index = positions if isinstance(positions, slice) else np.asarray(positions)
        if not (isinstance(index, slice) or (index.ndim == 1 and index.dtype.kind in "biu")):
            raise TypeError(f"fits[i] takes positions or a mask, not {positions!r}. For a label, use fits.get(label).")
        return Fits(self._state.chosen(np.arange(len(self))[index], many=True))

    def __iter__(self) -> Iterator[Fit]:
        return map(self.__getitem__, range(len(self)))

    @cached_property
    def labels(self) -> np.ndarray:
        """The groups' labels, which are tuples if there were several grouping columns. Without `by=`, the positions."""
        return read_only(self._state.labels)

    def get(self, label: Any) -> Fit:
        """The `Fit` of the group with this label.

        Examples:
            >>> fits = ml.models.exponential().fit_many([1.0, 3.0, 2.0, 6.0], by=["a", "a", "b", "b"])
            >>> print(f"{fits.get('b').params['rate']:.2f}")
            0.25
        """
        columns = self._state.key_columns.values()
        parts = list(label) if isinstance(label, tuple) and len(columns) > 1 else [label]
        if len(parts) == len(columns):
            parts = [np.datetime64(p) if c.dtype.kind == "M" else p for c, p in zip(columns, parts, strict=True)]
            (matches,) = np.nonzero(np.all([c == part for c, part in zip(columns, parts, strict=True)], axis=0))
            if matches.size:
                return self[matches[0]]
        raise KeyError(f"No dataset has the label {label!r}.")

    @property
    def optima(self) -> list[list[Optimum]]:
        """For each dataset, the distinct maxima that the starts found."""
        return [fit.optima for fit in self]

    def summary(self) -> tables.Summary:
        """The count of each status, and how each estimate is spread over the datasets that converged.

        Examples:
            >>> fits = ml.models.exponential().fit_many([[1.0, 3.0], [2.0, 4.0, 6.0]])
            >>> print(fits.summary())
            2 datasets: 2 CONVERGED.
            ...
        """
        estimates = self._record.estimates
        return tables.batch_summary(
            estimates.ending, self.names, estimates.values[self.converged], self._stderr[self.converged]
        )

    def to_frame(self, backend: tables.Backend = "pandas") -> Any:
        """A row for each dataset: its keys, each estimate and standard error, and how the fit went.

        `backend` is "pandas", "polars" or "pyarrow".

        Examples:
            >>> fits = ml.models.exponential().fit_many([[1.0, 3.0], [2.0, 4.0, 6.0]])
            >>> fits.to_frame()["nobs"].tolist()
            [2, 3]
        """
        columns: list[tuple[str, Any]] = list(self._state.key_columns.items())
        for i, name in enumerate(self.names):
            columns += [(name, self._tabled[:, i]), (f"{name}_stderr", self._stderr[:, i])]
        columns += [(name, getattr(self, name)) for name in ("loglik", "nobs", "aic", "bic", "converged")]
        return tables.frame(
            tables.distinct([*columns, ("status", [status.value for status in self._statuses])]), backend
        )

    def plot(self, name: str | None = None, level: float = 0.95, ax: Any = None) -> Any:
        """One parameter's estimates in order of size, with their Wald intervals. By default it is the first.

        Examples:
            >>> fits = ml.models.exponential().fit_many([[1.0, 3.0], [2.0, 4.0, 6.0]])
            >>> fits.plot().get_xlabel()
            'rate, with 95% interval'
        """
        (i, *_), (lower, upper) = self._record.schema.positions(name or self.names[0], "plot"), self._interval(level)
        known = self.converged
        estimate, lower, upper = (array[known, i] for array in (self._record.estimates.values, lower, upper))
        return plots.batch(self.names[i], self.labels[known], estimate, lower, upper, level, len(self), ax)
