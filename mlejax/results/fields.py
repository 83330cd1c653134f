"""The fields that `Fit` and `Fits` share. On `Fits`, each has a leading axis over the datasets."""

from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from mlejax.base import trees
from mlejax.base.wording import counted, listing
from mlejax.fitting.record import Record
from mlejax.inference.covariance.wald import wald_interval
from mlejax.parameters.schema import Schema
from mlejax.results.state import ResultState
from mlejax.status import STATUS_OF, Ending, Verdict
from mlejax.verdicts.messages import describe

STATUSES = np.array([STATUS_OF[ending] for ending in Ending], object)
VERDICTS = np.array([verdict.name.lower().replace("near", "at") for verdict in Verdict], object)
_PENALTIES = {
    None: "",
    "smooth": " The covariance is the inverse penalised information, and nparams the effective degrees of freedom.",
    "lasso": " There are no standard errors, since they would ignore that the lasso chose which estimates are 0.",
}


class Fields:
    _state: ResultState

    def __init__(self, state: ResultState) -> None:
        self.__setstate__({"_state": state})

    def __getstate__(self) -> dict[str, Any]:
        return {"_state": self._state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        record = state["_state"].record
        for array in jax.tree.leaves((record.estimates, record.limits, record.nobs, record.optima)):
            array.flags.writeable = False
        self.__dict__.update(state)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A {type(self).__name__} cannot be changed.")

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    @property
    def _record(self) -> Record:
        return self._state.record

    def _shown(self, by_dataset: np.ndarray) -> Any:
        return self._state.shown(by_dataset)

    @property
    def names(self) -> list[str]:
        """The name of every element of the parameters, in the order declared. Random ones are left out."""
        return list(self._record.schema.names)

    @property
    def params(self) -> Any:
        """The estimates, shaped like the declared parameters. For random ones they are the modes."""
        schema, values = self._with_random(self._record.estimates.values, self._record.estimates.modes)
        return schema.labelled(values, self._record.codings)

    @property
    def stderr(self) -> Any:
        """The standard errors, shaped like `params`. NaN where none applies, and 0 for a fixed parameter."""
        schema, errors = self._with_random(self._stderr, self._record.estimates.mode_errors)
        return schema.unflatten(errors)

    @property
    def cov(self) -> Any:
        """The asymptotic covariance in the order of `names`, or None after `cov=None`."""
        return None if self._cov is None else self._shown(self._cov)

    @property
    def cov_kind(self) -> str | None:
        """One of "observed", "expected", "opg", "sandwich", "cluster", "hac" and "penalised", or None."""
        recipe = self._record.recipe
        return "penalised" if recipe.penalty and recipe.cov else recipe.cov

    @property
    def loglik(self) -> Any:
        """The maximised log-likelihood, with every constant."""
        return self._shown(self._record.estimates.loglik)

    @property
    def penalty(self) -> Any:
        """What the penalties subtract from `loglik` at the estimates."""
        return self._shown(self._record.estimates.penalty)

    @property
    def nobs(self) -> Any:
        """The number of observations: the rows used, or the sum of their weights. NaN if it is unknown."""
        return self._shown(self._record.nobs)

    @property
    def nparams(self) -> Any:
        """The free dimensions, less any that are constrained or redundant. With a penalty, the effective number."""
        return self._shown(self._record.estimates.nparams)

    @property
    def aic(self) -> Any:
        """Akaike's criterion. It is NaN with sampling weights, as is `bic`."""
        return self._criterion(2.0)

    @property
    def bic(self) -> Any:
        """Schwarz's criterion, with `nobs`."""
        nobs = self._record.nobs
        return self._criterion(np.log(np.where(nobs > 0, nobs, np.nan)))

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
        words = VERDICTS[self._record.estimates.verdicts]
        return {name: self._shown(words[:, i]) for i, name in enumerate(self._record.schema.names)}

    @property
    def message(self) -> Any:
        """What happened, and what to try."""
        return self._shown(self._messages)

    def _interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        (_, recipe, estimates, limits, *_), stderr = self._record, self._stderr
        if recipe.constraints == "inequalities":
            # In other data the inequality might not bind, so what it pins here is not known exactly.
            stderr = np.where((stderr == 0) & ~estimates.fixed, np.nan, stderr)
        return wald_interval(estimates.values, stderr, limits[:, 0], limits[:, 1], level)

    def _criterion(self, cost: Any) -> Any:
        estimates, applies = self._record.estimates, not self._record.recipe.sampling_weights
        return self._shown(np.where(applies, cost * estimates.nparams - 2 * estimates.loglik, np.nan))

    def _with_random(self, others: np.ndarray, random: Any) -> tuple[Schema, np.ndarray]:
        if (hidden := self._record.schema.random) is None:
            return self._record.schema, self._shown(others)
        return hidden.whole, self._shown(read_only(hidden.flat(others, random)))

    def _tree(self, flat: np.ndarray) -> Any:
        return self._record.schema.unflatten(self._shown(flat))

    @cached_property
    def _tabled(self) -> np.ndarray:
        """The estimates for a table, in which an arbitrary value would be read as a result."""
        estimates = self._record.estimates
        return np.where(estimates.verdicts == Verdict.UNIDENTIFIED, np.nan, estimates.values)

    @cached_property
    def _statuses(self) -> np.ndarray:
        return read_only(STATUSES[self._record.estimates.ending])

    @cached_property
    def _stderr(self) -> np.ndarray:
        return read_only(self._record.estimates.stderr())

    @cached_property
    def _cov(self) -> np.ndarray | None:
        return None if self._record.estimates.cov is None else read_only(self._record.estimates.shown_cov())

    @cached_property
    def _messages(self) -> np.ndarray:
        return read_only(np.array([_message(self._record, i) for i in range(len(self._record.nobs))], object))


def read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def _message(record: Record, dataset: int) -> str:
    estimates, recipe = record.estimates, record.recipe
    if dataset in record.faults and estimates.ending[dataset] == Ending.INVALID:
        return record.faults[dataset]
    own = trees.take(estimates._replace(cov=None), dataset)
    message = describe(own, record.schema.names, recipe.penalty == "lasso")
    message += f" {record.faults[dataset]}" if dataset in record.faults else ""
    if own.reached:
        message += _PENALTIES[recipe.penalty]
        message += " The standard errors take the active constraints as given." * bool(recipe.constraints)
    cancelled = own.unknown & (own.verdicts == Verdict.INTERIOR)
    if recipe.cov == "cluster" and own.reached and cancelled.any() and dataset not in record.notes:
        names = listing(np.array(record.schema.names)[cancelled])
        message += f" The scores for {names} cancel within every cluster, so the clusters show no variance for them."
    if finishing := own.finishing:
        message += f" The optimiser stopped short of the tolerance, and {counted(finishing, 'Newton step')} followed."
    if passed_over := own.passed_over:
        runs = counted(passed_over, "higher run")
        message += f" Passed over: {runs} that ended on an unbounded spike or in rounding."
    return f"{message} No covariance: {record.notes[dataset]}" if dataset in record.notes else message
