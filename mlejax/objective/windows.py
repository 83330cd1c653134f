"""Let a CPU read a large matrix where the user keeps it.

JAX uses an array in place only if it starts at a multiple of 64 bytes, which NumPy's seldom do. So it is given a flat
view that starts a little early, and the program skips the difference.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import lax

_ALIGNMENT = 64
_HUGE_PAGE = 2**21


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Window:
    """Stands for an array of blocks, each of the given `shape`, that begins `skip` elements into `flat`."""

    flat: Any
    skip: Any
    shape: tuple[int, ...] = field(metadata={"static": True})


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    # NumPy asks for huge pages from 4 MiB up, and faulting small ones in takes longer than filling them.
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE else _ALIGNMENT
    memory = np.zeros(size + alignment, np.uint8)
    skip = -memory.ctypes.data % alignment
    return memory[skip : skip + size].view(dtype).reshape(shape)


def blank_window(shape: tuple[int, ...], dtype: np.dtype) -> tuple[Window, np.ndarray]:
    """A window on new memory, and the array through which to fill it."""
    flat = aligned_zeros((math.prod(shape) + _ALIGNMENT // dtype.itemsize,), dtype)
    return Window(flat, np.int64(0), shape[1:]), flat[: math.prod(shape)].reshape(shape)


def window_on(values: np.ndarray, first_row: int, shape: tuple[int, ...]) -> Window | None:
    """Blocks that lie end to end in `values`, or None if they are too near an end or not laid out in that way."""
    if not (values.flags.c_contiguous and values.flags.aligned):
        return None
    flat, begin = values.reshape(-1), first_row * math.prod(shape[2:])
    skip = (flat.ctypes.data % _ALIGNMENT // flat.itemsize + begin) % (_ALIGNMENT // flat.itemsize)
    end = begin - skip + math.prod(shape) + _ALIGNMENT // flat.itemsize
    return Window(flat[begin - skip : end], np.int64(skip), shape[1:]) if skip <= begin and end <= len(flat) else None


def blocks_at(record: Any, first: Any, count: int) -> Any:
    """`count` entries along the leading axis of every array or window in a record."""

    def cut(array: Any) -> jax.Array:
        if not isinstance(array, Window):
            return lax.dynamic_slice_in_dim(array, first, count, allow_negative_indices=False)
        size = math.prod(array.shape)
        flat = lax.dynamic_slice_in_dim(array.flat, array.skip + size * first.astype(int), size * count)
        return flat.reshape(count, *array.shape)

    return jax.tree.map(cut, record, is_leaf=lambda node: isinstance(node, Window))
