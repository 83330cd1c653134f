"""Pack the rows of groups of any sizes into arrays of one shape, so that a pack is an ordinary row of a likelihood.

A group is cut into strips of one length, and a pack has room for as many strips as the largest group needs. Smaller
groups share a pack. Where the groups are alike, a pack is one group.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlejax.data.datasets import Datasets, Source, places, source_of

_STRIP_OVERHEAD = 6
"""What a strip costs beyond its rows, in rows."""


class Packing(NamedTuple):
    """The sources of `datasets` are those that are read, then each row's weight, and each strip's slot in its pack.

    The other fields have an entry for each group, by dataset and then by label: its dataset, its position among all
    the slots of that dataset's packs, and one of its rows.
    """

    datasets: Datasets
    owner: np.ndarray
    slot: np.ndarray
    row: np.ndarray


def pack(datasets: Datasets, reads: Sequence[int]) -> Packing:
    assert datasets.clusters is not None
    members, rows = datasets.in_use()
    codes = datasets.clusters.take(members, rows)
    order = np.lexsort((codes, members))
    first = np.flatnonzero(np.diff(codes[order], prepend=-2) | np.diff(members, prepend=-1))
    sizes, owner = np.diff(first, append=len(rows)), members[first]
    rows, weights = rows[order], datasets.weights_in_use()[order]
    length = _strip_length(sizes)
    strips = -(-sizes // length)
    room = 1 << int(strips.max(initial=1) - 1).bit_length()

    # In order of decreasing size, strips rounded up to a power of two fill the packs without a gap.
    taken = 1 << np.ceil(np.log2(strips)).astype(int)
    by_size = np.lexsort((-taken, owner))
    counts = -(-np.bincount(owner, taken, datasets.count).astype(int) // room)
    offsets, ends, slot = np.concatenate([[0], np.cumsum(counts)]), np.cumsum(taken[by_size]), np.zeros_like(sizes)
    slot[by_size] = ends - taken[by_size] - np.append(0, ends)[np.searchsorted(owner, owner[by_size])]
    begin = offsets[owner] * room + slot

    # Padding repeats a real row of its dataset, with a weight of 0.
    position = np.repeat(datasets.offsets[:-1], counts * room * length)
    spots = np.repeat(begin * length, sizes) + places(sizes)
    position[spots] = np.arange(len(rows))
    padded_weights, slots = np.zeros(len(position)), np.arange(offsets[-1] * room)
    padded_weights[spots] = weights
    slots[np.repeat(begin, strips) + places(strips)] = np.repeat(begin, strips)
    shape = (offsets[-1], room, length)

    def packed(source: Source) -> Source:
        if source.role == "constant":
            return source
        return source_of(source.column.name, source.take(members, rows[position]).reshape(*shape, *source.shape))

    own = source_of("weights", padded_weights.reshape(shape)), source_of("slots", slots.reshape(shape[:2]) % room)
    sources = [*(packed(datasets.sources[i]) for i in reads), *own]
    result = Datasets(list(range(len(sources))), sources, offsets, origins=offsets[:-1])
    return Packing(result, owner, slot, rows[first])


def _strip_length(sizes: np.ndarray) -> int:
    distinct, counts = np.unique(sizes, return_counts=True)
    longest = int(sizes.max(initial=1))
    ladder = np.unique(np.append(np.ceil(2 ** np.arange(0, np.log2(longest), 0.5)), longest).astype(int))
    taken = 2 ** np.ceil(np.log2(-(-distinct[:, None] // ladder)))
    return int(ladder[np.argmin(counts @ taken * (ladder + _STRIP_OVERHEAD))])
