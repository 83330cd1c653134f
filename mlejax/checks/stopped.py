"""Name the user's line behind a wall: where the density stops being finite, or where it loses its digits."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base import trees
from mlejax.checks.debugger import explain
from mlejax.compiler import rounding
from mlejax.compiler.cache import compiled
from mlejax.compiler.source import line_of
from mlejax.engine.runs import Engine
from mlejax.objective.blocks import gather_blocks, index_blocks
from mlejax.verdicts import rules
from mlejax.verdicts.findings import evaluate_around

_REACHES = np.array([1e-12, 1e-9, 1e-6, 1e-4, 1e-2, 0.1, 1.0])
"""Shares of each coordinate's size, nearest first, at which to look for what is not finite."""
_MOST_COORDINATES = 50


def explain_wall(engine: Engine, point: np.ndarray) -> str:
    """For the only run of `engine`, which stopped at `point`."""
    at = engine.evaluate(point[None])
    if rules.is_accurate(engine.bounded_values(point[None])[1], at.magnitude).all():
        sizes = np.where(engine.layout.logarithmic, np.maximum(np.abs(point) / 10, 1.0), np.abs(point))
        axes = np.diag(sizes)[np.argsort(-np.abs(np.nan_to_num(at.score[0]) * sizes))[:_MOST_COORDINATES]]
        trials = point + (_REACHES[:, None, None] * np.vstack([axes, -axes])).reshape(-1, len(point))
        outside = ~evaluate_around(engine, trials[None]).is_finite()[0]
        if outside.any() and (cause := explain(engine, trials[outside.argmax()], "at")):
            return f"Just beyond: {cause}"
    return f"Most of the digits are lost at {_largest_rounding(engine, point)}."


def _largest_rounding(engine: Engine, point: np.ndarray) -> str:
    """The line whose operation adds most to the bound on the rounding error, in the dataset's first block of rows."""
    job = engine.job
    density, numbers = job.objective.density, {node: i for i, node in enumerate(job.objective.density.row.nodes)}
    moving, axes = density.row.dependents(density.parameters), density.axes
    if density.mode.forward_gradient:
        return line_of(density.row.outputs[0])

    def errors(point: jax.Array, spec: jax.Array, columns: Any, captured: Any) -> Any:
        def total(charge: rounding.Charge, accounts: jax.Array) -> tuple[jax.Array, Any]:
            def term(*row: Any) -> Any:
                args = [*engine.layout.leaves(point, spec), *row, *captured]
                return rounding.evaluate(density.row, args, moving, charge, lambda node: accounts[numbers[node]])[0]

            return jnp.sum((jax.vmap(term, axes) if any(density.per_row) else term)(*columns)), ()

        return rounding.value_and_bound(total, jnp.zeros(len(numbers)), forward=False)[1]

    index = trees.take(index_blocks(job.datasets, engine.dataset, job.plan.rows), slice(1))
    columns = trees.take(gather_blocks(job.datasets, job.reads, index, job.plan.rows, 1).columns, 0)
    args = point, engine.spec[0], columns, job.captured
    by_node = compiled(("rounding", job.objective.key), errors, *args, unoptimised=True)(*args)
    return line_of(density.row.nodes[int(np.argmax(by_node))])
