"""Replace a record's observed covariance by another kind."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from mlejax.base.robust import ROBUST, Cluster, Hac, name_of
from mlejax.data.clusters import with_clusters
from mlejax.fitting.problem import Problem
from mlejax.fitting.record import Record
from mlejax.inference.covariance.expected import expected_information
from mlejax.inference.covariance.sandwich import score_variances
from mlejax.inference.fitted import Fitted, Subset, square_root
from mlejax.objective.mapping import RowFunction, map_rows
from mlejax.solvers.information import Dense

_SINGULAR = 1e-12
"""An eigenvalue of a matrix with a unit diagonal that has too few digits left to invert."""
_NEGLIGIBLE = 1e-4
"""Beside the observed information, which is 1 in these units."""
_CANCELLED = 1e-8
"""A clustered variance this small, beside both the plain and the sandwich ones, is rounding error."""
_NOT_FINITE = "The score of some row is not finite at the estimates. Run model.check(data) to see which."


def ready_for(problem: Problem, choice: Any) -> Problem:
    """The problem with any cluster labels attached. It raises if the covariance does not apply to it."""
    name, kind = name_of(choice), problem.kind
    if problem.sampled and name not in (*ROBUST, None):
        raise ValueError(f'With sampling_weights=, cov={name!r} would be wrong. Use "sandwich", ml.cluster or ml.hac.')
    if problem.restrictions.penalty and name not in ("observed", None):
        raise ValueError(f"The {name} covariance does not allow for a penalty. Leave cov= out, or use bootstrap().")
    if name in ("opg", *ROBUST):
        kind.require("scores", problem.parts[0], f"The {name} covariance")
    if name == "hac":
        kind.require("dependence")
    if name == "expected" and kind.fisher is None and kind.sample is None:
        raise ValueError('cov="expected" needs a model with sample= or fisher=.')
    if isinstance(choice, Hac) and problem.parts[0].datasets.has_counts:
        raise ValueError("ml.hac needs rows in the order of time, and rows with counts from weights= have none.")
    return clustered(problem, choice) if isinstance(choice, Cluster) else problem


def clustered(problem: Problem, choice: Cluster) -> Problem:
    problem.kind.require("dependence")
    parts = [
        part._replace(datasets=with_clusters(part.datasets, choice.labels, problem.index, part.traced.terms))
        for part in problem.parts
    ]
    return problem._replace(parts=parts)


def with_covariance(record: Record, fitted: Fitted, choice: Any) -> tuple[Record, Fitted]:
    """`fitted` must be `ready_for` the kind."""
    name, observed = name_of(choice), fitted.estimates
    cov, unknown, notes = observed.cov if name else None, observed.unknown, {}
    if name not in ("observed", None) or (name and cov is None):
        cov, unknown = np.zeros((*unknown.shape, unknown.shape[1])), unknown.copy()
        for where, subset in fitted.subsets(~(unknown | observed.fixed).all(1)):
            cov[where], reasons = _covariance(subset, choice)
            for run in np.flatnonzero(~np.isfinite(cov[where]).all((1, 2))).tolist():
                unknown[where[run]], cov[where[run]] = ~observed.fixed[where[run]], 0.0
                notes[int(where[run])] = reasons.get(run, _NOT_FINITE)
            if isinstance(choice, Cluster):
                unknown[where] |= _cancels(subset, cov[where].diagonal(0, 1, 2))
    estimates, recipe = record.estimates._replace(cov=cov, unknown=unknown), record.recipe._replace(cov=name)
    fitted = replace(fitted, options=replace(fitted.options, cov=choice))
    return record._replace(estimates=estimates, recipe=recipe, notes=notes), fitted


def _covariance(subset: Subset, choice: Any) -> tuple[np.ndarray, dict[int, str]]:
    if choice == "observed":
        return subset.bread, {}
    root = square_root(subset.bread)
    notes: dict[int, str] = {}
    if choice == "expected":
        middle = expected_information(subset, subset.values, root)
    else:
        middle, notes = score_variances(subset, root, choice)
        for run in np.flatnonzero(_has_a_measurement(subset)).tolist():
            middle[run] = np.nan
            notes[run] = "The extra term is not linear, so it has a variance that the rows' scores cannot show."
    if choice in ("expected", "opg"):
        live = root.any(1)
        # The rows say next to nothing along a direction that ends on a bound or at infinity, so it is taken as given.
        if (irregular := subset.estimates.unknown.any(1) & np.isfinite(middle).all((1, 2))).any():
            sizes, vectors = np.linalg.eigh(middle[irregular])
            root[irregular], middle[irregular] = root[irregular] @ vectors, vectors.mT @ middle[irregular] @ vectors
            live[irregular] = np.abs(sizes) > _NEGLIGIBLE
        middle, singular = invert_where_live(middle, live)
        notes |= dict.fromkeys(np.flatnonzero(singular).tolist(), f"The {choice} information is not positive definite.")
    cov = root @ middle @ root.mT
    return (cov + cov.mT) / 2, notes


def _cancels(subset: Subset, variances: np.ndarray) -> np.ndarray:
    """A parameter that only one cluster informs has scores that sum to 0 there, and leave only rounding error."""
    tiny = (variances < _CANCELLED * subset.bread.diagonal(0, 1, 2)) & ~subset.estimates.unknown
    if (some := tiny.any(1)).any():
        tiny[some] &= variances[some] < _CANCELLED * _covariance(subset[some], "sandwich")[0].diagonal(0, 1, 2)
    return tiny


def invert_where_live(matrices: np.ndarray, live: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverses within the `live` rows and columns, and which are NaN because they are not positive definite."""
    finite = np.isfinite(matrices).all((1, 2))
    units = np.where(live & finite[:, None], np.sqrt(np.maximum(np.abs(matrices.diagonal(0, 1, 2)), 1e-300)), 1.0)
    eigenvalues, vectors = Dense(matrices).spectrum(units, live & finite[:, None])
    singular = ~(eigenvalues > _SINGULAR).all(1)
    inverses = Dense(vectors / eigenvalues[:, None, :] @ vectors.mT).scaled(units).masked(live).full()
    return np.where((singular | ~finite)[:, None, None], np.nan, inverses), singular


def _has_a_measurement(subset: Subset) -> np.ndarray:
    """A linear extra term, such as minus an extended fit's yield, adds nothing to the variance of the score."""
    density, reads, captured, _ = subset.part.traced
    measured = np.zeros(len(subset), bool)
    if (extra := density.extra) is None:
        return measured

    def is_curved(values: jax.Array, captured: Any, _: jax.Array, *row: Any) -> jax.Array:
        def term(v: jax.Array) -> tuple[jax.Array, Any]:
            return extra(*subset.layout.schema.split(v), *row, *captured)[0], ()

        return density.mode.second_order(term, values)[3].any()

    task = RowFunction(("curved", density), is_curved, reads, captured, subset.layout.schema.elements**2)
    members = subset.dataset[filled := np.flatnonzero((datasets := subset.part.datasets).lengths[subset.dataset])]
    datasets = datasets.rebuilt(members, datasets.rows(datasets.offsets[members]), np.ones(len(filled), int))
    for rows in map_rows(task, datasets, np.arange(len(filled)), subset.values[filled]) if filled.size else ():
        measured[filled[rows.owner]] = rows.results
    return measured
