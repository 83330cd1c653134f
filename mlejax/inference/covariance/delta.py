"""The delta method: a function of the estimates, and its slopes where they can be trusted."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlejax.base import limits
from mlejax.base.estimates import Estimates
from mlejax.inference.fitted import Fitted
from mlejax.objective.quantities import Quantity
from mlejax.parameters.schema import Leaf, Schema
from mlejax.solvers.information import Dense
from mlejax.status import Verdict
from mlejax.verdicts.curvature import analyse

_ORTHOGONAL = 1e-6
"""A slope along a flat direction that is this share of its parts has cancelled."""


class Linearised(NamedTuple):
    """`slopes` has shape [datasets, results, elements]. A result is `unknown` if no standard error applies to it."""

    values: np.ndarray
    slopes: np.ndarray
    unknown: np.ndarray


def needs_the_model(estimates: Estimates) -> np.ndarray:
    return estimates.reached & (estimates.verdicts == Verdict.UNIDENTIFIED).any(1)


def linearise(quantity: Quantity, estimates: Estimates, fitted: Fitted | None) -> Linearised:
    """`fitted` is for the datasets that `needs_the_model` marks."""
    limits.check_results("The slopes", estimates.values.size * quantity.schema.elements)
    values, slopes = quantity.linearised(estimates.values)
    slopes = np.where(estimates.fixed[:, None, :], 0.0, slopes)
    blocked = estimates.unknown.copy()
    unknown = ~np.isfinite(slopes).all(2) | ~np.isfinite(values)
    for where, subset in fitted.subsets(needs_the_model(estimates)) if fitted is not None else ():
        # A function that is level along every flat direction is identified, though its arguments are not.
        engine = subset.engine()
        shape = analyse(engine, subset.point, engine.evaluate(subset.point))
        carried = subset.jacobian() @ np.where(shape.flat[:, None, :], shape.basis, 0.0)
        involved = subset.estimates.verdicts == Verdict.UNIDENTIFIED
        flats = np.where(involved[:, :, None], carried, 0.0)
        unknown[where] |= (np.abs(slopes[where] @ flats) > _ORTHOGONAL * (np.abs(slopes[where]) @ np.abs(flats))).any(2)
        has_errors = estimates.cov is not None and estimates.cov[where].any((1, 2))[:, None]
        blocked[where] &= ~(flats.any(2) & has_errors)
    unknown |= ((slopes != 0) & blocked[:, None, :]).any(2)
    return Linearised(values, np.where(unknown[:, :, None], 0.0, slopes), unknown)


def with_labels(quantity: Quantity, at: np.ndarray) -> Schema:
    """A vector takes the labels of a parameter if each of its elements depends on a different one of that's, alone."""
    parameters = quantity.parameters
    vectors = [pair for pair in zip(parameters.leaves, parameters.spans, strict=True) if len(pair[0].shape) == 1]
    if not (vectors := [(leaf, span) for leaf, span in vectors if leaf.labels[0]]):
        return quantity.schema
    touched = quantity.linearised(np.nan_to_num(at, nan=1.0))[1][0] != 0

    def labelled(result: Leaf, own: slice) -> Leaf:
        for leaf, span in vectors if len(result.shape) == 1 else ():
            block = touched[own, span]
            if (block.sum(1) == 1).all() and (block.sum(0) <= 1).all():
                return replace(result, labels=(tuple(np.array(leaf.labels[0])[block.argmax(1)].tolist()),))
        return result

    return replace(quantity.schema, leaves=tuple(map(labelled, quantity.schema.leaves, quantity.schema.spans)))


def propagate(slopes: np.ndarray, cov: np.ndarray, diagonal: bool = False) -> np.ndarray:
    """G V G', or its diagonal. Entries of V that G does not touch may be void."""
    carried = slopes @ Dense(cov).masked(slopes.any(1)).full()
    return np.maximum((carried * slopes).sum(2), 0.0) if diagonal else carried @ slopes.mT
