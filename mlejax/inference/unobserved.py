"""What the data say of each row's class, and of each group's effect."""

from typing import Any, NamedTuple

import jax
import numpy as np

from mlejax.base import trees
from mlejax.inference.fitted import Fitted, Subset
from mlejax.objective.mapping import RowFunction, map_rows


class Effects(NamedTuple):
    """For each group, in the order of its label: the mode of its effect at the estimates, and the spread about that.

    `stderr` is shaped like `mode`, and `cov` is over its flat elements. Both take the estimates as given.
    """

    labels: np.ndarray
    mode: np.ndarray
    stderr: np.ndarray
    cov: np.ndarray


def class_probabilities(fitted: Fitted) -> list[np.ndarray]:
    """For each dataset, a row for each of its rows as they were given. It is NaN for those that were left out."""
    latent, collection = fitted.problem.definition.latent, fitted.problem.collection
    if latent is None or collection is None:
        raise ValueError("Only a fit of Model.latent has class probabilities.")
    ((_, given),) = collection.parts
    results = [np.full((length, latent.states), np.nan) for length in given.lengths[fitted.members]]
    for where, subset in fitted.subsets(fitted.estimates.reached):
        datasets, shares = subset.part.datasets, _shares(subset)
        for position, dataset, own in zip(where, subset.dataset, shares, strict=True):
            in_use = slice(*datasets.offsets[dataset : dataset + 2])
            results[position][slice(None) if datasets.places is None else datasets.places[in_use]] = own
    return results


def _shares(subset: Subset) -> list[np.ndarray]:
    assert subset.part.classes is not None
    density, reads, captured, _ = subset.part.classes

    def of_row(values: jax.Array, captured: Any, _: jax.Array, *row: Any) -> jax.Array:
        return jax.nn.softmax(density.graph(*subset.layout.schema.split(values), *row, *captured)[0])

    task = RowFunction(("classes", density), of_row, reads, captured, density.cost.widest)
    return _by_dataset(task, subset.part.datasets, subset)


def group_effects(fitted: Fitted) -> list[Effects | None]:
    """None for a dataset whose fit failed."""
    if (mixed := fitted.problem.definition.mixed) is None:
        raise ValueError("Only a fit of Model.mixed has effects.")
    results: list[Effects | None] = [None] * len(fitted)
    for where, subset in fitted.subsets(fitted.estimates.reached):
        assert subset.part.packed is not None
        packing, datasets = subset.part.packed.packing, subset.part.datasets
        labels = datasets.sources[datasets.template[mixed.group]]
        for position, dataset, by_pack in zip(where, subset.dataset, _modes(subset), strict=True):
            groups = slice(*np.searchsorted(packing.owner, [dataset, dataset + 1]))
            mode, cov = (array.reshape(-1, *array.shape[2:])[packing.slot[groups]] for array in by_pack)
            shape = (len(mode), *mixed.effect.shape)
            stderr = np.sqrt(cov.diagonal(0, 1, 2)).reshape(shape)
            results[position] = Effects(labels.take(dataset, packing.row[groups]), mode.reshape(shape), stderr, cov)
    return results


def _modes(subset: Subset) -> list[Any]:
    assert subset.part.packed is not None
    density, (datasets, (_, reads, captured, _)) = subset.part.packed.density, subset.part.summed

    def of_pack(values: jax.Array, captured: Any, _: jax.Array, *pack: Any) -> Any:
        return density.integral.effects(*subset.layout.schema.split(values), *pack, *captured)

    return _by_dataset(
        RowFunction(("effects", density), of_pack, reads, captured, density.cost.widest), datasets, subset
    )


def _by_dataset(task: RowFunction, datasets: Any, subset: Subset) -> list[Any]:
    every = trees.concatenate([rows.results for rows in map_rows(task, datasets, subset.dataset, subset.values)])
    ends = np.cumsum(datasets.lengths[subset.dataset])
    return [
        trees.take(every, slice(end - n, end)) for end, n in zip(ends, datasets.lengths[subset.dataset], strict=True)
    ]
