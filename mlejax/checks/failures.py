"""Find the rows at which a test of the density fails."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base import trees
from mlejax.compiler.cache import compiled
from mlejax.compiler.density import Density
from mlejax.data.datasets import Datasets

_ELEMENTS_AT_ONCE = 2**20
_ROWS_AT_ONCE = 4096
_ENTRIES_SHOWN = 6


def first_failures(
    key: Hashable,
    test: Callable[..., jax.Array],
    common: Any,
    density: Density,
    datasets: Datasets,
    reads: Sequence[int],
    members: np.ndarray,
    width: int = 1,
) -> dict[int, tuple[int, int]]:
    """For each member that has one, the first row at which `test(common, *columns)` is not 0, and what it is there.

    `width` is how many times wider the test's arrays are than the density's.
    """
    stored = sum(node.size for node in density.columns) + density.cost.widest * width
    size = int(np.clip(_ELEMENTS_AT_ONCE // stored, 1, _ROWS_AT_ONCE if any(density.per_row) else 1))
    failures: dict[int, tuple[int, int]] = {}
    lengths = datasets.lengths[members]
    ends = np.cumsum(lengths)

    def over_rows(common: Any, *columns: Any) -> jax.Array:
        return jax.vmap(lambda _, *row: test(common, *row))(jnp.arange(size), *columns)

    for span in trees.spans(int(lengths.sum()), size):
        positions = np.minimum(span.start + np.arange(size), span.stop - 1)
        member = np.searchsorted(ends, positions, "right")
        owners = members[member]
        rows = datasets.rows(datasets.offsets[owners] + positions - (ends - lengths)[member])
        args = (common, *entries(datasets, reads, owners, rows))
        codes = np.asarray(compiled((key, density, size), over_rows, *args)(*args))
        for i in np.flatnonzero(codes):
            failures.setdefault(int(owners[i]), (int(rows[i]), int(codes[i])))
        if len(failures) == len(members):
            break
    return failures


def entries(datasets: Datasets, reads: Sequence[int], owners: Any, rows: Any) -> list[np.ndarray]:
    sources = [datasets.sources[i] for i in reads]
    return [np.asarray(source.take(np.asarray(owners), np.asarray(rows)), source.column.dtype) for source in sources]


def describe_row(datasets: Datasets, reads: Sequence[int], dataset: int, row: int) -> str:
    """Such as `row 17 (y = -1)`."""

    def show(position: int, value: np.ndarray) -> str:
        numbers = ", ".join(f"{entry:.10g}" for entry in value.ravel()[:_ENTRIES_SHOWN].tolist())
        text = f"[{numbers}{', ...' * (value.size > _ENTRIES_SHOWN)}]" if value.ndim else numbers
        return f"{datasets.sources[position].column.name or 'value'} = {text}"

    values = ", ".join(map(show, reads, entries(datasets, reads, dataset, row)))
    return f"row {datasets.row_number(dataset, row)} ({values})"
