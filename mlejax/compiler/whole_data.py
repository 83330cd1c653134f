"""Refuse a formula for a whole dataset that was passed as the density of one row. It would fit, and wrongly."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from mlejax.base import trees
from mlejax.base.options import Function
from mlejax.compiler.cache import compiled
from mlejax.compiler.graph import Node, trace
from mlejax.compiler.mistakes import WHOLE_DATASET
from mlejax.compiler.source import line_of
from mlejax.compiler.tracing import Traced, fill_row
from mlejax.data.datasets import Datasets
from mlejax.parameters.schema import Schema

_ROWS = 7
_LINEAR = {"add", "sub", "neg", "mul", "div", "reshape", "squeeze", "convert_element_type"}


def refuse_whole_data_formula(
    logpdf: Function, schema: Schema, traced: Traced, datasets: Datasets, members: np.ndarray, params: Sequence[Any]
) -> None:
    """The sign is a sum, a product or a shift of one number.

    The proof is that several rows at once do not give the rows' sum.
    """
    density, reads = traced.density, traced.reads
    by_row, from_rows = density.row_columns, density.row.dependents(density.row_columns)
    if not by_row and density.extra is None and density.row.outputs[0] in density.row.dependents(density.parameters):
        raise ValueError(
            "The density reads no column of its row, so it would count the same value once for each. Take the data "
            f"from its second argument. {WHOLE_DATASET}"
        )
    idle = [node for node in density.row.nodes if node in from_rows and _reduces_nothing(node)]
    dataset = int(members[np.argmax(datasets.lengths[members])])
    if not idle or not datasets.lengths[dataset]:
        return

    positions = datasets.offsets[dataset] + np.linspace(0, datasets.lengths[dataset] - 1, _ROWS).astype(int)
    sample = datasets.entries(datasets.numeric, dataset, datasets.rows(positions))
    # At the start, a term such as n log(sigma) may well be 0.
    params = [np.asarray(value * 1.013 + 0.007 * (value == 0)) for value in params]
    try:
        at_once, captured = trace(partial(_on_rows, logpdf, schema, datasets), *params, *sample)
    except (TypeError, ValueError, IndexError):
        return

    def both(params: Any, sample: Any, captured: Any, own_captured: Any) -> Any:
        row_by_row = jax.vmap(lambda *row: density.row(*params, *row, *own_captured)[0], density.axes)
        columns = [sample[datasets.numeric.index(i)] for i in reads]
        return at_once(*params, *sample, *captured)[0].sum(), row_by_row(*columns).sum()

    args = jax.device_put((params, sample, captured, traced.captured))
    together, apart = map(float, compiled(("whole", at_once.key, density, reads), both, *args)(*args))
    if np.isfinite(together - apart) and abs(together - apart) > 1e-9 * (abs(together) + abs(apart)):
        raise ValueError(
            f"At {line_of(idle[0])}, the density sums, averages or shifts along the data, but it is given a single "
            f"value. {WHOLE_DATASET} If it is meant for one row, remove that step."
        )


def refuse_closed_over_rows(
    logpdf: Function, schema: Schema, traced: Traced, datasets: Datasets, lengths: Collection[int]
) -> None:
    """The sign is a sum, in which one row meets an array that is closed over, of one of the `lengths` of the data.

    A normaliser is the logarithm of such a sum, and a one-hot choice compares with the array. The proof is that as many
    rows at once give one number, where quadrature in a row would give one for each.
    """
    density, graph = traced.density, traced.density.as_written
    long = {n for n in density.captured if max(n.shape, default=0) > 1 and not set(n.shape).isdisjoint(lengths)}
    if not long:
        return
    from_rows = set(density.row_columns)
    for node in graph.nodes:
        if not from_rows.isdisjoint(node.inputs) and (node.dtype != bool or node.size == 1):
            from_rows.add(node)
    mixed = from_rows & graph.dependents(long) & graph.dependents(density.parameters)
    pending, seen = [graph.outputs[0]], set()
    while pending:
        if (node := pending.pop()) not in mixed or node in seen:
            continue
        seen.add(node)
        if node.name in _LINEAR or (node.name == "reduce_sum" and node.inputs[0].size == 1):
            pending += node.inputs
        elif node.name in ("reduce_sum", "dot_general"):
            for length in {each.size for each in node.inputs if each in mixed}.intersection(lengths):
                if _gives_one_number(logpdf, schema, datasets, length):
                    raise ValueError(
                        f"At {line_of(node)}, the density of one row sums over an array that it closes over, and that "
                        f"has an entry for each of the {length:,} rows. Put that array in the data. {WHOLE_DATASET}"
                    )


def _gives_one_number(logpdf: Function, schema: Schema, datasets: Datasets, length: int) -> bool:
    sources = [datasets.sources[i] for i in datasets.numeric]
    columns = [jax.ShapeDtypeStruct((length,) * (s.role != "constant") + s.shape, s.column.dtype) for s in sources]
    params = [jax.ShapeDtypeStruct(leaf.shape, np.float64) for leaf in schema.leaves]
    try:
        return trace(partial(_on_rows, logpdf, schema, datasets), *params, *columns)[0].outputs[0].size == 1
    except (TypeError, ValueError, IndexError):
        return False


def _on_rows(logpdf: Function, schema: Schema, datasets: Datasets, *arrays: Any) -> Any:
    count = len(schema.leaves)
    row = trees.unflatten(datasets.template, fill_row(datasets, arrays[count:]))
    return logpdf(trees.unflatten(schema.template, arrays[:count]), row)


def _reduces_nothing(node: Node) -> bool:
    along = node.name.startswith(("reduce_", "cum")) or node.name in ("dot_general", "concatenate", "rev", "sort")
    return along and node.is_float and node.size == 1 and all(each.size <= 1 for each in node.inputs)
