"""Each row's log-density and score, a piece at a time, so that memory does not grow with the rows."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.compiler.differentiation import FORWARD
from mlejax.inference.fitted import Subset
from mlejax.objective.mapping import Mapped, RowFunction, map_at, map_rows


def log_densities(subset: Subset) -> np.ndarray:
    """For every row of every member, end to end. Where a dataset is seen whole, a row of terms for each member."""
    (_, datasets, traced, *_), params = subset.part, subset.layout.schema.split(subset.values)
    return map_at("log-density", traced.density.corrected_terms, traced, datasets, subset.dataset, params)[0]


def scores_along(subset: Subset, directions: np.ndarray, guarded: bool = False) -> Iterator[Mapped]:
    """The scores along the columns of `directions`, which are on the natural scale, as [rows, terms, directions]."""
    datasets, (density, reads, captured, _) = subset.part.summed
    graph, mode = (density.guarded_terms, FORWARD) if guarded else (density.corrected_terms, density.mode)
    size = directions.shape[2]
    forward = mode.forward_gradient or (bool(density.terms.outputs[0].shape) and mode.forward_hessian)
    differentiate: Any = jax.jacfwd if forward else jax.jacrev

    def of_row(own: Any, captured: Any, _: jax.Array, *row: Any) -> jax.Array:
        values, directions = own
        scores = differentiate(lambda v: graph(*subset.layout.schema.split(v), *row, *captured)[0])(values)
        return jnp.where(directions.any(1), scores, 0.0).reshape(-1, len(values)) @ directions

    width = density.cost.widest * (size if forward else 1) + size * density.terms.outputs[0].size
    task = RowFunction(("scores", density, guarded), of_row, reads, captured, width)
    return map_rows(task, datasets, subset.dataset, (subset.values, directions))
