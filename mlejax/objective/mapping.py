"""Apply a function to every row of some datasets, a piece at a time."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base import trees
from mlejax.base.options import Function
from mlejax.compiler.cache import compiled
from mlejax.compiler.tracing import Traced
from mlejax.data.datasets import Datasets, places
from mlejax.objective.blocks import BlockIndex, block_counts, gather_blocks

_ELEMENTS_AT_ONCE = 2**18
_FEW_BLOCKS = 8


class Mapped(NamedTuple):
    """For each row, the position of its dataset among the members, its place in that dataset, and the results."""

    owner: np.ndarray
    place: np.ndarray
    results: Any


class RowFunction(NamedTuple):
    """`function(own, common, place, *columns)`, where `own` belongs to the row's dataset.

    `key` stands for all that it closes over, and `width` is about the size of its arrays.
    """

    key: Hashable
    function: Function
    reads: Sequence[int]
    common: Any
    width: int


def map_rows(task: RowFunction, datasets: Datasets, members: np.ndarray, own: Any) -> Iterator[Mapped]:
    """The rows come in order. `own` has an entry for each member."""
    lengths, sources = datasets.lengths[members], [datasets.sources[i] for i in task.reads]
    most = max(1, _ELEMENTS_AT_ONCE // (task.width + sum(math.prod(source.shape) for source in sources)))
    rows = min(1 if lengths.max() <= 1 else 16 if lengths.mean() < 64 else 128, 1 << most.bit_length() - 1)
    counts = block_counts(lengths, rows)
    owner, place = np.repeat(np.arange(len(members)), counts), places(counts)
    most = max(1, most // rows)
    capacity = min(most, 1 if len(owner) == 1 else _FEW_BLOCKS if len(owner) <= 4 * _FEW_BLOCKS else 512)
    axes = (None, None, 0, *(None if source.role == "constant" else 0 for source in sources))

    def of_block(common: Any, own: Any, first: jax.Array, columns: Any) -> Any:
        return jax.vmap(task.function, axes)(own, common, first + jnp.arange(rows), *columns)

    common, program = jax.device_put(task.common), None
    for span, each in trees.full_spans(len(owner), capacity):
        block = gather_blocks(datasets, task.reads, BlockIndex(members[owner[each]], place[each]), rows, capacity)
        args = (common, trees.take(own, owner[each]), place[each] * rows, block.columns)
        program = program or compiled((task.key, rows, axes), jax.vmap(of_block, (None, 0, 0, 0)), *args)
        number, row = np.nonzero(np.arange(rows) < block.rows[: span.stop - span.start, None])
        results = trees.take(jax.device_get(program(*args)), (number, row))
        yield Mapped(owner[span][number], place[span][number] * rows + row, results)


def map_at(
    key: Hashable, function: Function, traced: Traced, datasets: Datasets, members: np.ndarray, params: Any
) -> Any:
    """`function` takes the inputs of the density's graph. `params` are the parameter arrays of each member."""

    def of_row(own: Any, captured: Any, _: jax.Array, *row: Any) -> Any:
        return function(*own, *row, *captured)

    task = RowFunction((key, traced.density), of_row, traced.reads, traced.captured, traced.density.cost.widest)
    return trees.concatenate([rows.results for rows in map_rows(task, datasets, members, params)])
