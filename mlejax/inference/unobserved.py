"""What the data say of whatever a model leaves unobserved."""

from typing import Any

import numpy as np

from mlejax.inference.fitted import Fitted
from mlejax.kinds.protocol import Feature


def posteriors(fitted: Fitted, feature: Feature) -> list[Any]:
    """The kind's account of each member, or None where its fit failed."""
    kind, results = fitted.problem.kind, dict[int, Any]()
    kind.require(feature)
    for where, subset in fitted.subsets(fitted.estimates.reached):
        params = subset.layout.schema.split(subset.values)
        results |= dict(zip(where.tolist(), kind.posterior(subset.part, subset.dataset, params), strict=True))
    return list(map(results.get, range(len(fitted))))


def class_probabilities(fitted: Fitted) -> list[np.ndarray]:
    """For each dataset, a row for each of its rows as they were given. It is NaN for those that were left out."""
    shares, collection = posteriors(fitted, "class_probabilities"), fitted.problem.collection
    assert collection is not None
    ((_, given),), ((_, used, *_),) = collection.parts, fitted.problem.parts
    results = [np.full((length, fitted.problem.kind.states), np.nan) for length in given.lengths[fitted.members]]
    for result, own, dataset in zip(results, shares, fitted.members, strict=True):
        if own is not None:
            result[... if used.places is None else used.places[slice(*used.offsets[dataset : dataset + 2])]] = own
    return results
