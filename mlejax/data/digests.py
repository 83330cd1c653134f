"""Cheap digests that tell whether data have changed, and whether two fits used the same rows."""

from collections.abc import Sequence

import numpy as np
import xxhash

from mlejax.base import trees
from mlejax.data.datasets import Datasets, places

_BYTES_AT_ONCE = 2**22


def _mixed(numbers: np.ndarray) -> np.ndarray:
    """An odd 64-bit number for each, with no pattern to them."""
    bits = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return (bits ^ bits >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) | np.uint64(1)


def fingerprint(datasets: Datasets, reads: Sequence[int]) -> bytes:
    """Of the columns that are read, and the weights. A cryptographic hash of them all would take longer than a fit."""
    digest = xxhash.xxh3_128()
    for source in [*(datasets.sources[i] for i in reads), *filter(None, [datasets.weights])]:
        values = np.ma.getdata(source.column.values)
        values = values[0] if values.strides[0] == 0 and len(values) else values
        values = np.atleast_1d(values.T if values.flags.f_contiguous else values)
        for span in trees.spans(len(values), max(1, _BYTES_AT_ONCE * len(values) // max(values.nbytes, 1))):
            digest.update(np.ascontiguousarray(values[span]).reshape(-1).view(np.uint8))
    return digest.digest()


def value_signatures(datasets: Datasets, position: int) -> np.ndarray:
    """For each dataset, a digest of a column's values in the rows that count, whatever their order and type."""
    values = datasets.sources[position].take(*datasets.in_use()).astype(np.float64) + 0.0
    by_row = _mixed(values.view(np.uint64).byteswap()).sum(tuple(range(1, values.ndim)), np.uint64)
    return datasets.totals(by_row * datasets.weights_in_use().astype(np.uint64) if datasets.has_counts else by_row)


def row_signatures(datasets: Datasets) -> np.ndarray:
    """For each dataset, a digest of the rows that were dropped and of the weights. It is 0 if there were neither."""
    if datasets.places is None and datasets.weights is None:
        return np.zeros(datasets.count, np.uint64)
    now = places(datasets.lengths)
    before = now if datasets.places is None else datasets.places
    weights, one = (_mixed(each.view(np.uint64).byteswap()) for each in (datasets.weights_in_use(), np.ones(1)))
    return datasets.totals(_mixed(before) * weights - _mixed(now) * one)
