"""All that a result shows, and how a search's estimates are finished for it."""

from typing import NamedTuple

import numpy as np

from mlejax.base import trees
from mlejax.base.estimates import Estimates, Optima, Recipe
from mlejax.data.cleaning import Faults
from mlejax.data.coding import Codings
from mlejax.data.datasets import places
from mlejax.engine.attempts import SAME_LEVEL
from mlejax.parameters.layout import Layout
from mlejax.parameters.schema import Schema
from mlejax.parameters.starts import Starts
from mlejax.status import Ending, Verdict

_JUST_INSIDE = 25.0
"""Inference needs logarithms, so it sees an estimate that is on a bound as this many factors of e inside its start."""


class Record(NamedTuple):
    """A problem's `Estimates`, with what it takes to read them. This is all that a result shows, and all that is saved.

    `limits` has shape [datasets, 2, elements], and `rows` is from `row_signatures`. `faults` says why a dataset is
    invalid or what wall stopped it, and `notes` why one has no covariance. `codings` are those of the formulas.
    """

    schema: Schema
    recipe: Recipe
    estimates: Estimates
    limits: np.ndarray
    nobs: np.ndarray
    rows: np.ndarray
    optima: Optima
    faults: Faults
    notes: Faults
    codings: Codings

    def chosen(self, datasets: np.ndarray) -> "Record":
        begin, end = np.searchsorted(self.optima.dataset, [datasets, datasets + 1])
        optima = trees.take(self.optima, np.repeat(begin, end - begin) + places(end - begin))
        faults, notes = (
            {new: texts[old] for new, old in enumerate(datasets.tolist()) if old in texts}
            for texts in (self.faults, self.notes)
        )
        by_dataset = trees.take((self.estimates, self.limits, self.nobs, self.rows), datasets)
        optima = optima._replace(dataset=np.repeat(np.arange(len(datasets)), end - begin))
        return Record(self.schema, self.recipe, *by_dataset, optima, faults, notes, self.codings)


def on_the_support(schema: Schema, estimates: Estimates, limits: np.ndarray) -> np.ndarray:
    """The estimates that are on an edge of the support, where neither a chi-square nor the bootstrap holds."""
    return (estimates.verdicts == Verdict.AT_BOUND) & (estimates.values[:, None] != limits).all(1) & schema.separate


def invalid_estimates(starts: Starts, with_cov: bool) -> Estimates:
    """What a dataset has until it is fitted."""
    layout, count = starts.layout, len(starts.point)
    shape = (count, layout.schema.elements)
    return Estimates(
        point=np.array(starts.point),
        objective=np.full(count, np.nan),
        searched=np.zeros(count, bool),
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


def finished(layout: Layout, spec: np.ndarray, found: Estimates) -> Estimates:
    """With the values on the natural scale, and without what only the search needed."""
    invalid, has_ridge = np.isin(found.ending, [Ending.INVALID, Ending.UNMET]), found.ridge.any()
    if found.cov.size:
        found.cov[:, layout.fixed] = found.cov[:, :, layout.fixed] = 0.0
    # Separation is a concave likelihood of probabilities, in which only unconstrained coefficients diverge.
    limited = ((found.verdicts == Verdict.DIVERGING) & np.isfinite(spec[:, 1:]).any(1)).any(1)
    return found._replace(
        point=layout.off_bounds(found.point, found.origin, _JUST_INSIDE),
        values=np.where(invalid[:, None], np.nan, layout.snapped(found.point, spec, found.on_limit)),
        unknown=found.unknown & ~layout.fixed,
        loglik=np.where(invalid, np.nan, found.objective),
        penalty=np.zeros(len(invalid)),
        nparams=np.full(len(invalid), layout.size),
        verdicts=np.where(layout.fixed, Verdict.FIXED, found.verdicts),
        ridge=np.nan_to_num(found.ridge / np.abs(found.ridge).max(1, keepdims=True)) if has_ridge else found.ridge,
        separated=(found.ending == Ending.FINITE_SUPREMUM) & found.concave & (found.objective <= SAME_LEVEL) & ~limited,
        **dict.fromkeys(("on_limit", "undefined", "concave", "skew", "origin", "active")),
    )
