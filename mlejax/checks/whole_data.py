"""Refuse a formula for a whole dataset that was passed as the density of one row. It would fit, and wrongly."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from mlejax import trees
from mlejax.cache import compiled
from mlejax.checks.rows import entries
from mlejax.data.datasets import Datasets
from mlejax.likelihood.graph import Node, trace
from mlejax.likelihood.slips import WHOLE_DATASET
from mlejax.likelihood.source import line_of
from mlejax.likelihood.tracing import Formula, Traced, fill_row
from mlejax.parameters.schema import Schema

_ROWS = 7


def refuse_whole_data_formula(
    formula: Formula, schema: Schema, traced: Traced, datasets: Datasets, members: np.ndarray, params: Sequence[Any]
) -> None:
    """The sign is a sum or mean over nothing. The proof is that several rows at once do not give the rows' sum."""
    density, reads = traced.density, traced.reads
    by_row = [node for node, per_row in zip(density.columns, density.per_row, strict=True) if per_row]
    from_rows = density.row.dependents(by_row)
    idle = [node for node in density.row.nodes if node in from_rows and _reduces_nothing(node)]
    dataset = int(members[np.argmax(datasets.lengths[members])])
    if not idle or not datasets.lengths[dataset]:
        return

    numeric = [i for i, source in enumerate(datasets.sources) if source.column.dtype is not None]
    positions = datasets.offsets[dataset] + np.linspace(0, datasets.lengths[dataset] - 1, _ROWS).astype(int)
    sample = entries(datasets, numeric, dataset, datasets.rows(positions))
    count = len(params)

    def whole(*arrays: Any) -> Any:
        row = trees.unflatten(datasets.template, fill_row(datasets, numeric, arrays[count:]))
        return formula.logpdf(trees.unflatten(schema.template, arrays[:count]), row)

    # At the start, a term such as n log(sigma) may well be 0.
    params = [np.asarray(value * 1.013 + 0.007 * (value == 0)) for value in params]
    try:
        at_once, captured = trace(whole, *params, *sample)
    except (TypeError, ValueError, IndexError):
        return

    def both(params: Any, sample: Any, captured: Any, own_captured: Any) -> Any:
        axes = [0 if per_row else None for per_row in density.per_row]
        row_by_row = jax.vmap(lambda *row: density.row(*params, *row, *own_captured)[0], axes)
        return at_once(*params, *sample, *captured)[0].sum(), row_by_row(
            *(sample[numeric.index(i)] for i in reads)
        ).sum()

    args = jax.device_put((params, sample, captured, traced.captured))
    together, apart = map(float, compiled(("whole", at_once.key, density, reads), both, *args)(*args))
    if np.isfinite(together - apart) and abs(together - apart) > 1e-9 * (abs(together) + abs(apart)):
        raise ValueError(
            f"At {line_of(idle[0])}, the density sums or averages over the data, but it is given a single value there. "
            f"{WHOLE_DATASET} If it is meant for one row, remove the sum."
        )


def _reduces_nothing(node: Node) -> bool:
    return node.name.startswith("reduce_") and node.is_float and node.inputs[0].size == 1
