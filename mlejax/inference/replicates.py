"""Lay out replicates of some datasets in slices, so that memory does not grow with replicates x rows."""

import math
from collections.abc import Iterator

import numpy as np

from mlejax.inference.fitted import Subset

_ELEMENTS_AT_ONCE = 2**22


def replicates(subset: Subset, numbers: range) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each replicate in a slice, the position of its dataset and its number."""
    datasets, elements = subset.part.datasets, subset.layout.schema.elements
    width = 2 + sum(math.prod(datasets.sources[i].shape) for i in subset.part.traced.reads)
    rows = np.maximum(datasets.observations()[subset.dataset], 1)
    costs = np.cumsum(rows * width + 40 + 4 * elements**2) * len(numbers)
    # Slices are of about one size, so that they share their compiled programs.
    slices = min(math.ceil(costs[-1] / _ELEMENTS_AT_ONCE), len(subset) * len(numbers))
    ends = np.interp(np.arange(1, slices + 1) * costs[-1] / slices, [0, *costs], np.arange(len(subset) + 1))
    begin = 0
    for end in np.unique(np.ceil(np.round(ends * len(numbers), 6)).astype(int)).tolist():
        owner, number = np.divmod(np.arange(begin, end), len(numbers))
        yield owner, numbers.start + number
        begin = end
