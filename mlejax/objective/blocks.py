"""Cut datasets into blocks of one length, so that one compiled program serves any mix of lengths."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mlejax.data.datasets import Datasets, Source, places
from mlejax.objective.likelihood import Block
from mlejax.objective.windows import aligned_zeros, blank_window, window_on


class BlockIndex(NamedTuple):
    """For each block, its dataset and its place among that dataset's blocks."""

    dataset: np.ndarray
    place: np.ndarray


def block_counts(lengths: np.ndarray, rows: int) -> np.ndarray:
    """A dataset with no rows still has a block, which carries the extra term."""
    return np.maximum(-(-lengths // rows), 1)


def index_blocks(datasets: Datasets, members: np.ndarray, rows: int) -> BlockIndex:
    counts = block_counts(datasets.lengths[members], rows)
    return BlockIndex(np.repeat(members, counts), places(counts))


def gather_blocks(
    datasets: Datasets,
    reads: Sequence[int],
    index: BlockIndex,
    rows: int,
    capacity: int,
    windows: bool = False,
    narrow: bool = False,
) -> Block:
    """The blocks as one `Block` of arrays with a leading axis of `capacity`. Entries past the last are unused.

    With `windows`, each column whose rows are arrays is a `Window`. With `narrow`, a column that the user holds in a
    smaller type than the density sees keeps that type.
    """
    counts = np.clip(datasets.lengths[index.dataset] - index.place * rows, 0, rows)
    begins = datasets.offsets[index.dataset] + index.place * rows
    has_rows, first, length = datasets.offsets[-1] > 0, int(begins[0]), int(counts[0])
    # Blocks of one length that lie end to end are a slice, and need no index for each row.
    in_line = datasets.order is None and length and (np.diff(begins) == length).all() and (counts[:-1] == length).all()
    regular = int((counts == length).sum()) if in_line else 0
    positions = np.minimum(begins[regular:, None] + np.arange(rows), np.maximum(begins + counts - 1, 0)[regular:, None])
    numbers = datasets.rows(positions) if has_rows else positions

    def padded(values: np.ndarray, dtype: type) -> np.ndarray:
        return np.pad(values.astype(dtype), (0, capacity - len(values)))

    def fill(array: np.ndarray, source: Source) -> np.ndarray:
        if source.role == "constant":
            source.take(index.dataset, numbers, out=array[: len(counts)])
        elif has_rows:
            source.take(index.dataset, numbers, out=array[regular : len(counts)])
            if regular:
                entries = source.between(first, first + regular * length)
                array[:regular, :length] = entries.reshape(regular, length, *source.shape)
                array[:regular, length:] = array[:regular, length - 1 : length]
        return array

    def column(source: Source, dtype: Any) -> Any:
        shape = (capacity, *([] if source.role == "constant" else [rows]), *source.shape)
        if not (windows and source.shape and source.role != "constant"):
            return fill(aligned_zeros(shape, np.dtype(dtype)), source)
        values = np.ma.getdata(source.column.values)
        as_it_lies = (regular, length) == (capacity, rows) and source.role != "shared" and values.dtype == dtype
        if as_it_lies and (window := window_on(values, first, shape)):
            return window
        window, array = blank_window(shape, np.dtype(dtype))
        fill(array, source)
        return window

    def dtype_of(source: Source) -> Any:
        own = source.column.values.dtype
        return own.newbyteorder("=") if narrow and own.kind in "iuf" and own.itemsize < 8 else source.column.dtype

    return Block(
        tuple(column(datasets.sources[i], dtype_of(datasets.sources[i])) for i in reads),
        None if datasets.weights is None else column(datasets.weights, np.float64),
        padded(counts, np.int64),
        padded(index.place == 0, np.bool_),
    )
