"""The results of `Model.fit` and `Model.fit_many`."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from mlejax import trees
from mlejax.inference.wald import wald_interval
from mlejax.parameters.schema import Schema
from mlejax.results import tables
from mlejax.results.estimates import Estimates, Optima
from mlejax.status import STATUS_OF, Ending, Status, Verdict
from mlejax.verdicts.messages import describe
from mlejax.wording import counted

_STATUSES = np.array([STATUS_OF[ending] for ending in Ending], object)
_VERDICTS = np.array([verdict.name.lower() for verdict in Verdict], object)


@dataclass(frozen=True)
class Optimum:
    """One of the distinct maxima that the restarts found. `count` is how many found it."""

    loglik: float
    params: Any
    count: int
    status: Status


class Record(NamedTuple):
    """All that a result holds. `limits` has shape [datasets, 2, elements], and `faults` explains invalid datasets."""

    schema: Schema
    nparams: int
    estimates: Estimates
    limits: np.ndarray
    nobs: np.ndarray
    optima: Optima
    searched: np.ndarray
    faults: Mapping[int, str]

    def one(self, dataset: int) -> "Record":
        only = slice(dataset, dataset + 1)
        optima = trees.take(self.optima, slice(*np.searchsorted(self.optima.dataset, [dataset, dataset + 1])))
        return self._replace(
            estimates=trees.take(self.estimates, only),
            limits=self.limits[only],
            nobs=self.nobs[only],
            optima=optima._replace(dataset=optima.dataset - dataset),
            searched=self.searched[only],
            faults={0: self.faults[dataset]} if dataset in self.faults else {},
        )


class _Result:
    """What `Fit` and `Fits` share. On `Fits`, every field has a leading axis over the datasets."""

    _record: Record

    def __init__(self, record: Record) -> None:
        self.__setstate__({"_record": record})

    def __setstate__(self, state: dict[str, Any]) -> None:
        record = state["_record"]
        for array in jax.tree.leaves((record.estimates, record.limits, record.nobs, record.optima)):
            array.flags.writeable = False
        self.__dict__.update(state)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A {type(self).__name__} cannot be changed.")

    def _shown(self, by_dataset: np.ndarray) -> Any:
        return by_dataset

    @property
    def names(self) -> list[str]:
        """The name of every element of the parameters, in the order declared."""
        return list(self._record.schema.names)

    @property
    def params(self) -> Any:
        """The estimates, shaped like the declared parameters."""
        return self._tree(self._record.estimates.values)

    @property
    def stderr(self) -> Any:
        """The standard errors, shaped like `params`. NaN where none applies, and 0 for a fixed parameter."""
        return self._tree(self._record.estimates.stderr)

    @property
    def cov(self) -> Any:
        """The asymptotic covariance in the order of `names`, or None after `cov=None`."""
        cov = self._record.estimates.cov
        return None if cov is None else self._shown(cov)

    @property
    def loglik(self) -> Any:
        """The maximised log-likelihood, with every constant."""
        return self._shown(self._record.estimates.loglik)

    @property
    def nobs(self) -> Any:
        """The number of observations: the rows used, or the sum of their weights. NaN if it is unknown."""
        return self._shown(self._record.nobs)

    @property
    def nparams(self) -> Any:
        """The number of free dimensions."""
        return self._shown(np.full(len(self._record.nobs), self._record.nparams))

    @property
    def aic(self) -> Any:
        return 2 * self.nparams - 2 * self.loglik

    @property
    def bic(self) -> Any:
        nobs = self._record.nobs
        return self.nparams * self._shown(np.log(np.where(nobs > 0, nobs, np.nan))) - 2 * self.loglik

    @property
    def steps(self) -> Any:
        """The steps taken by the run that gave the result."""
        return self._shown(self._record.estimates.steps)

    @property
    def status(self) -> Any:
        """A `Status`."""
        return self._shown(self._statuses)

    @property
    def converged(self) -> Any:
        """Whether the status is `CONVERGED` or `BOUNDARY`."""
        return self._shown(self._record.estimates.ending <= Ending.BOUNDARY)

    @property
    def verdicts(self) -> dict[str, Any]:
        """For each name: "interior", "at_bound", "diverging", "unidentified", "kink" or "fixed"."""
        words = _VERDICTS[self._record.estimates.verdicts]
        return {name: self._shown(words[:, i]) for i, name in enumerate(self._record.schema.names)}

    @property
    def message(self) -> Any:
        """What happened, and what to try."""
        return self._shown(self._messages)

    def confint(self, level: float = 0.95, method: str = "wald") -> tuple[Any, Any]:
        """Lower and upper confidence limits, each shaped like `params`. They respect the constraints."""
        if method != "wald":
            raise ValueError(f'method must be "wald", not {method!r}.')
        lower, upper = self._interval(level)
        return self._tree(lower), self._tree(upper)

    def _interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        estimates, limits = self._record.estimates, self._record.limits
        return wald_interval(estimates.values, estimates.stderr, limits[:, 0], limits[:, 1], level)

    def _tree(self, flat: np.ndarray) -> Any:
        return self._record.schema.unflatten(self._shown(flat))

    @cached_property
    def _statuses(self) -> np.ndarray:
        statuses = _STATUSES[self._record.estimates.ending]
        statuses.flags.writeable = False
        return np.asarray(statuses)

    @cached_property
    def _messages(self) -> np.ndarray:
        messages = np.array([_message(self._record, i) for i in range(len(self._record.nobs))], object)
        messages.flags.writeable = False
        return messages


def _message(record: Record, dataset: int) -> str:
    if dataset in record.faults:
        return record.faults[dataset]
    estimates = record.estimates
    ending, steps = Ending(estimates.ending[dataset]), estimates.steps[dataset]
    message = describe(ending, steps, record.schema.names, estimates.verdicts[dataset], estimates.ridge[dataset])
    if finishing := estimates.finishing[dataset]:
        message += f" The optimiser stopped short of the tolerance, and {counted(finishing, 'Newton step')} followed."
    if passed_over := estimates.passed_over[dataset]:
        message += (
            f" Passed over: {counted(passed_over, 'higher run')} that ended on an unbounded spike or in rounding."
        )
    return message


class Fit(_Result):
    """The result of fitting one dataset. It is immutable, and holds NumPy values."""

    def _shown(self, by_dataset: np.ndarray) -> Any:
        return by_dataset[0] if by_dataset.ndim > 1 or by_dataset.dtype.kind == "f" else by_dataset.item(0)

    @property
    def optima(self) -> list[Optimum]:
        """The distinct maxima that the starts found, best first."""
        record = self._record
        if not record.searched[0]:
            reached = record.estimates.ending[0] <= Ending.FLAT
            return [Optimum(self.loglik, self.params, 1, self.status)] if reached else []
        rows = zip(record.optima.loglik, record.optima.values, record.optima.runs, record.optima.ending, strict=True)
        return [Optimum(loglik, record.schema.unflatten(v), int(n), _STATUSES[end]) for loglik, v, n, end in rows]

    def summary(self, level: float = 0.95) -> tables.Summary:
        """A readable table of the estimates. It is a string that shows as HTML in a notebook."""
        facts = {"log-likelihood": self.loglik, "AIC": self.aic, "BIC": self.bic, "observations": self.nobs}
        return tables.fit_summary(self.status, self.message, facts, self._columns(level), level, len(self.optima))

    def to_frame(self, level: float = 0.95, backend: str = "pandas") -> Any:
        """A row for each name, with its estimate, standard error, Wald limits and verdict.

        `backend` is "pandas", "polars" or "pyarrow".
        """
        return tables.frame(self._columns(level), backend)

    def _columns(self, level: float) -> dict[str, Any]:
        estimates, (lower, upper) = self._record.estimates, self._interval(level)
        numbers = {"estimate": estimates.values[0], "stderr": estimates.stderr[0], "lower": lower[0], "upper": upper[0]}
        return {"name": self.names, **numbers, "verdict": _VERDICTS[estimates.verdicts[0]].tolist()}

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


class Fits(_Result):
    """The results of fitting many datasets. `fits[i]` is the `Fit` at position i."""

    _keys: dict[str, np.ndarray] | None

    def __init__(self, record: Record, keys: dict[str, np.ndarray] | None) -> None:
        self.__setstate__({"_record": record, "_keys": keys})

    def __len__(self) -> int:
        return len(self._record.nobs)

    def __getitem__(self, position: int) -> Fit:
        if not hasattr(position, "__index__"):
            raise TypeError(f"fits[i] takes a position, not {position!r}. For a label, use fits.get(label).")
        return Fit(self._record.one(range(len(self))[operator.index(position)]))

    def __iter__(self) -> Iterator[Fit]:
        return map(self.__getitem__, range(len(self)))

    @cached_property
    def labels(self) -> np.ndarray:
        """The groups' labels, which are tuples if there were several grouping columns. Without `by=`, the positions."""
        columns = list(self._key_columns().values())
        labels = (
            columns[0].view()
            if len(columns) == 1
            else np.fromiter(zip(*(c.tolist() for c in columns), strict=True), object)
        )
        labels.flags.writeable = False
        return labels

    def get(self, label: Any) -> Fit:
        """The `Fit` of the group with this label."""
        columns = self._key_columns().values()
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
        """The count of each status, and how each estimate is spread over the datasets that converged."""
        estimates = self._record.estimates
        return tables.batch_summary(
            self._statuses, self.names, estimates.values[self.converged], estimates.stderr[self.converged]
        )

    def to_frame(self, backend: str = "pandas") -> Any:
        """A row for each dataset: its keys, each estimate and standard error, and how the fit went.

        `backend` is "pandas", "polars" or "pyarrow".
        """
        estimates = self._record.estimates
        columns: list[tuple[str, Any]] = list(self._key_columns().items())
        for i, name in enumerate(self.names):
            columns += [(name, estimates.values[:, i]), (f"{name}_stderr", estimates.stderr[:, i])]
        columns += [(name, getattr(self, name)) for name in ("loglik", "nobs", "aic", "bic", "converged")]
        return tables.frame(
            tables.distinct([*columns, ("status", [status.value for status in self._statuses])]), backend
        )

    def _key_columns(self) -> dict[str, np.ndarray]:
        return self._keys or {"dataset": np.arange(len(self))}

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
