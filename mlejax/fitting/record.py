"""The arrays behind a result, and how they are made from a search."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mlejax.base import trees
from mlejax.data.coding import Coding
from mlejax.data.datasets import places
from mlejax.engine.search import Search, same_level
from mlejax.parameters.layout import Layout
from mlejax.parameters.schema import Schema
from mlejax.status import Ending, Verdict
from mlejax.verdicts.findings import Findings


class Estimates(NamedTuple):
    """Everything is on the natural scale, with the datasets on the first axis.

    `cov` is None if it was not wanted. Users see NaN in it for the elements that are `unknown`. `rounding`
    bounds the error of `loglik`, and `separated` says that a divergence has the marks of separated classes.
    """

    values: np.ndarray
    cov: Any
    unknown: np.ndarray
    loglik: np.ndarray
    penalty: np.ndarray
    nparams: np.ndarray
    steps: np.ndarray
    finishing: np.ndarray
    passed_over: np.ndarray
    ending: np.ndarray
    verdicts: np.ndarray
    ridge: np.ndarray
    starts: np.ndarray
    rounding: np.ndarray
    separated: np.ndarray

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


class Record(NamedTuple):
    """All that a result shows, and all that is saved.

    `limits` has shape [datasets, 2, elements], and `rows` is from `row_signatures`. `faults` says why a dataset is
    invalid or what wall stopped it, and `notes` why one has no covariance. `codings` are those of the formulas.
    """

    schema: Schema
    recipe: Recipe
    estimates: Estimates
    limits: np.ndarray
    nobs: np.ndarray
    rows: np.ndarray
    searched: np.ndarray
    optima: Optima
    faults: Mapping[int, str]
    notes: Mapping[int, str]
    codings: Mapping[str, Coding]

    def chosen(self, datasets: np.ndarray) -> "Record":
        begin, end = np.searchsorted(self.optima.dataset, [datasets, datasets + 1])
        optima = trees.take(self.optima, np.repeat(begin, end - begin) + places(end - begin))
        faults, notes = (
            {new: texts[old] for new, old in enumerate(datasets.tolist()) if old in texts}
            for texts in (self.faults, self.notes)
        )
        by_dataset = trees.take((self.estimates, self.limits, self.nobs, self.rows, self.searched), datasets)
        optima = optima._replace(dataset=np.repeat(np.arange(len(datasets)), end - begin))
        return Record(self.schema, self.recipe, *by_dataset, optima, faults, notes, self.codings)


def on_the_support(schema: Schema, estimates: Estimates, limits: np.ndarray) -> np.ndarray:
    """The estimates that are on an edge of the support, where neither a chi-square nor the bootstrap holds."""
    return (estimates.verdicts == Verdict.AT_BOUND) & (estimates.values[:, None] != limits).all(1) & schema.separate


def invalid_estimates(count: int, layout: Layout, with_cov: bool) -> Estimates:
    """What a dataset has until it is fitted."""
    shape = (count, layout.schema.elements)
    return Estimates(
        values=np.full(shape, np.nan),
        cov=np.zeros((*shape, shape[1])) if with_cov else None,
        unknown=np.full(shape, ~layout.fixed),
        loglik=np.full(count, np.nan),
        penalty=np.zeros(count),
        nparams=np.full(count, layout.size),
        steps=np.zeros(count, np.int64),
        finishing=np.zeros(count, np.int32),
        passed_over=np.zeros(count, np.int32),
        ending=np.full(count, Ending.INVALID, np.int8),
        verdicts=np.full(shape, np.where(layout.fixed, Verdict.FIXED, Verdict.INTERIOR), np.int8),
        ridge=np.zeros(shape, np.float32),
        starts=np.zeros(count, np.int32),
        rounding=np.zeros(count),
        separated=np.zeros(count, bool),
    )


def estimates_of(layout: Layout, spec: np.ndarray, result: Search, with_cov: bool) -> Estimates:
    found = result.best.findings
    invalid = np.isin(found.ending, [Ending.INVALID, Ending.UNMET])
    if with_cov:
        found.covariance[:, layout.fixed] = found.covariance[:, :, layout.fixed] = 0.0
    return Estimates(
        values=np.where(invalid[:, None], np.nan, _values(layout, spec, found)),
        cov=found.covariance if with_cov else None,
        unknown=found.unknown & ~layout.fixed,
        loglik=np.where(invalid, np.nan, found.value),
        penalty=np.zeros(len(invalid)),
        nparams=np.full(len(invalid), layout.size),
        steps=found.steps,
        finishing=result.best.finishing,
        passed_over=result.passed_over,
        ending=found.ending,
        verdicts=np.where(layout.fixed, Verdict.FIXED, found.verdicts),
        ridge=np.nan_to_num(found.ridge / np.abs(found.ridge).max(1, keepdims=True))
        if found.ridge.any()
        else found.ridge,
        starts=np.maximum(np.bincount(result.owner, minlength=len(invalid)), 1),
        rounding=found.error,
        separated=_is_separation(spec, result),
    )


def _is_separation(spec: np.ndarray, result: Search) -> np.ndarray:
    """A concave likelihood of probabilities, in which only unconstrained coefficients diverge."""
    found = result.best.findings
    limited = (found.verdicts == Verdict.DIVERGING) & np.isfinite(spec[:, 1:]).any(1)
    return (found.ending == Ending.FINITE_SUPREMUM) & result.best.concave & (found.value <= 1e-6) & ~limited.any(1)


def optima_of(layout: Layout, spec: np.ndarray, result: Search, by_level: bool) -> Optima:
    """Two runs found the same maximum if they are level and, unless `by_level`, within a tenth of a standard error."""
    runs, none = result.runs.findings, np.zeros(0, int)
    if not result.owner.size:
        return Optima(none, np.zeros((0, layout.schema.elements)), np.zeros(0), none, none)
    reached = np.flatnonzero(runs.ending <= Ending.FLAT)
    order = reached[np.lexsort((-runs.value[reached], result.owner[reached]))]
    runs, owner = trees.take(runs, order), result.owner[order]
    values = _values(layout, spec[owner], runs)
    reach = 1e-3 * (np.abs(values) + np.abs(values).mean(1, keepdims=True))
    if runs.covariance.size:
        reach = np.sqrt(runs.covariance.diagonal(0, 1, 2)) / 10

    leader, pending = np.zeros(len(owner), int), np.arange(len(owner))
    while pending.size:
        lead = pending[np.searchsorted(owner[pending], owner[pending])]
        close = ~(np.abs(values[pending] - values[lead]) > reach[lead]) | runs.unknown[lead] | runs.unknown[pending]
        noise = np.maximum(runs.error[lead], runs.error[pending])
        same = (by_level | close.all(1)) & same_level(runs.value[lead], runs.value[pending], noise)
        leader[pending[same]] = lead[same]
        pending = pending[~same]
    leaders, counts = np.unique(leader, return_counts=True)
    return Optima(owner[leaders], values[leaders], runs.value[leaders], runs.ending[leaders], counts)


def _values(layout: Layout, spec: np.ndarray, found: Findings) -> np.ndarray:
    values = layout.constrain(found.point, spec)
    return layout.snap(values, spec, found.on_limit) if found.on_limit.any() else values
