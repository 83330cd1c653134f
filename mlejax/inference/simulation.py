"""Draw new responses from a fitted model. A draw depends on the seed, its replicate and its row alone."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base import limits, trees
from mlejax.compiler.graph import frozen
from mlejax.compiler.tracing import Traced
from mlejax.data.datasets import Datasets, Role, source_of
from mlejax.inference.fitted import Subset
from mlejax.objective.mapping import RowFunction, map_rows
from mlejax.objective.sampling import Helper


def sampler_of(subset: Subset, purpose: str) -> Helper:
    datasets, traced = subset.part.datasets, subset.part.traced
    if subset.problem.sampled:
        raise ValueError(f"{purpose} simulates from the model, which says nothing of sampling_weights=.")
    if datasets.observations()[subset.dataset].max() > limits.MOST_SIMULATED_ROWS:
        raise ValueError(f"{purpose} is limited to {limits.MOST_SIMULATED_ROWS:,} rows, with counts expanded.")
    sampler = subset.problem.kind.sampler(subset.part, subset.layout.schema, purpose)
    now = subset.problem.kind.trace(subset.layout.schema, datasets)
    if (now.density.as_written.key, frozen(now.captured)) != (
        traced.density.as_written.key,
        frozen(traced.captured),
    ):
        raise ValueError(f"{purpose} runs the model's functions, and what they read has changed. Fit again.")
    return sampler


def simulated_columns(
    sampler: Helper, subset: Subset, values: np.ndarray, number: np.ndarray, seed: int
) -> dict[str, np.ndarray]:
    """What is drawn for the `expanded` datasets of the members, by the name of its column."""
    (graph, reads, captured, writes), datasets = sampler, expanded(subset)

    def of_row(own: Any, captured: Any, place: jax.Array, *row: Any) -> list[jax.Array]:
        values, seeds = own
        return graph(*subset.layout.schema.split(values), *row, jnp.append(seeds, place), *captured)

    task = RowFunction(("sample", graph.key), of_row, reads, captured, 8 * max(node.size for node in graph.nodes))
    own = values, np.column_stack([np.full(len(subset), seed), number])
    drawn = trees.concatenate([rows.results for rows in map_rows(task, datasets, np.arange(len(subset)), own)])
    return {datasets.sources[i].column.name: column for i, column in zip(writes, drawn, strict=True)}


def expanded(subset: Subset) -> Datasets:
    """The members' datasets, with each row repeated as often as it counts."""
    datasets, members = subset.part.datasets, subset.dataset
    rows = datasets.rows_as_counted(members)
    return replace(datasets, weights=None).rebuilt(members, rows, datasets.observations()[members])


def with_draws(subset: Subset, columns: dict[str, np.ndarray]) -> tuple[Datasets, Traced]:
    datasets = expanded(subset)
    role: Role = "rows" if datasets.has_rows else "constant"
    sources = [
        source_of(s.column.name, columns[s.column.name], role) if s.column.name in columns else s
        for s in datasets.sources
    ]
    kinds = [[(source.column.dtype, source.role) for source in each] for each in (sources, datasets.sources)]
    datasets = replace(datasets, sources=sources)
    # A response that was held as whole numbers may be drawn as floats.
    same, schema = kinds[0] == kinds[1], subset.layout.schema
    return datasets, subset.part.traced if same else subset.problem.kind.trace(schema, datasets)
