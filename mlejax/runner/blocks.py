"""Cut datasets into blocks of one length, so that one compiled program serves any mix of lengths."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mlejax.data.datasets import Datasets, Source
from mlejax.likelihood.objective import Block


class BlockIndex(NamedTuple):
    """For each block, its dataset and its place among that dataset's blocks."""

    dataset: np.ndarray
    place: np.ndarray


def block_counts(lengths: np.ndarray, rows: int) -> np.ndarray:
    """A dataset with no rows still has a block, which carries the extra term."""
    return np.maximum(-(-lengths // rows), 1)


def places(counts: np.ndarray) -> np.ndarray:
    """`range(count)` for each of the counts, end to end."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def index_blocks(datasets: Datasets, members: np.ndarray, rows: int) -> BlockIndex:
    counts = block_counts(datasets.lengths[members], rows)
    return BlockIndex(np.repeat(members, counts), places(counts))


def gather_blocks(datasets: Datasets, reads: Sequence[int], index: BlockIndex, rows: int, capacity: int) -> Block:
    """The blocks as one `Block` of arrays with a leading axis of `capacity`. Entries past the last are zeros."""
    counts = np.clip(datasets.lengths[index.dataset] - index.place * rows, 0, rows)
    begins = datasets.offsets[index.dataset] + index.place * rows
    has_rows = datasets.offsets[-1] > 0
    positions = np.minimum(begins[:, None] + np.arange(rows), np.maximum(begins + counts - 1, 0)[:, None])
    numbers = datasets.rows(positions) if has_rows else positions

    def padded(values: np.ndarray, dtype: type) -> np.ndarray:
        return np.pad(values.astype(dtype), (0, capacity - len(values)))

    def column(source: Source, dtype: Any) -> np.ndarray:
        constant = source.role == "constant"
        array = _aligned_zeros((capacity, *([] if constant else [rows]), *source.shape), np.dtype(dtype))
        if constant or has_rows:
            source.take(index.dataset, numbers, out=array[: len(counts)])
        return array

    return Block(
        tuple(column(datasets.sources[i], datasets.sources[i].column.dtype) for i in reads),
        None if datasets.weights is None else column(datasets.weights, np.float64),
        padded(counts, np.int64),
        padded(index.place == 0, np.bool_),
    )


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """On a CPU, JAX uses an array in place only if it starts at a multiple of 64 bytes."""
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.zeros(size + 64, np.uint8)
    skip = -memory.ctypes.data % 64
    return memory[skip : skip + size].view(dtype).reshape(shape)
