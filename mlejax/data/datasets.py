"""Many datasets over one set of columns, without copies."""

import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from mlejax.base import trees
from mlejax.data.columns import Column, read_column

_LARGEST_COPY = 2**20
_MOST_STACKED_ROWS = 2**15
Role = Literal["rows", "stacked", "shared", "constant"]


class Source(NamedTuple):
    """A column, and what its leading axes mean.

    "rows" has one axis over the rows of all datasets. "stacked" has two: dataset and row. "shared" has one over the
    rows of any one dataset. "constant" has one over the datasets.
    """

    column: Column
    role: Role

    @property
    def axes(self) -> int:
        return 2 if self.role == "stacked" else 1

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one entry, as the density sees it."""
        return self.column.shape[self.axes :]

    def take(self, datasets: np.ndarray, rows: np.ndarray, values: Any = None, out: Any = None) -> np.ndarray:
        """The entries in `rows`, which are numbered over all datasets, or a constant's entries for `datasets`.

        `values` may stand in for the column's own, and `out` may receive the result.
        """
        values = np.ma.getdata(self.column.values) if values is None else values
        index: Any = datasets if self.role == "constant" else rows % len(values) if self.role == "shared" else rows
        if self.role == "stacked" and values.flags.c_contiguous:
            values = values.reshape(-1, *values.shape[2:])
        elif self.role == "stacked":
            index = np.divmod(rows, values.shape[1])
        if out is None:
            return values[index]
        # `take` writes straight into `out`, but would first copy a column that is not contiguous.
        if values.flags.c_contiguous and values.dtype == out.dtype:
            return values.take(index, axis=0, out=out, mode="clip")
        out[...] = values[index]
        return out

    def between(self, begin: int, end: int) -> np.ndarray:
        """The entries in a range of rows, as a view where that is possible."""
        values = np.ma.getdata(self.column.values)
        if self.role == "rows":
            return values[begin:end]
        length = values.shape[self.axes - 1]
        first, last = begin // length, -(-end // length)
        whole = np.broadcast_to(values, (last - first, *values.shape)) if self.role == "shared" else values[first:last]
        return whole.reshape((last - first) * length, *self.shape)[begin - first * length : end - first * length]


@dataclass(frozen=True)
class Datasets:
    """Dataset d is the rows `order[offsets[d]:offsets[d + 1]]`, or that range itself where `order` is None.

    A dataset that is seen whole is one row, whose arrays are all constants.
    """

    template: Any
    sources: list[Source]
    offsets: np.ndarray
    order: np.ndarray | None = None
    weights: Source | None = None
    constant_names: tuple[str, ...] = ()
    origins: np.ndarray | None = None
    """Each dataset's first row before any were dropped, or None if the user numbers rows over the whole table."""
    places: np.ndarray | None = None
    """Where each row stood in its dataset before any were dropped, or None if none were."""
    weight_scale: np.ndarray | None = None
    """What each dataset's sampling weights were divided by, or None if its weights are counts."""
    clusters: Source | None = None

    @property
    def count(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def numeric(self) -> list[int]:
        """The sources that a density can use."""
        return [i for i, source in enumerate(self.sources) if source.column.dtype is not None]

    @property
    def has_rows(self) -> bool:
        """Whether any column is cut into rows, as opposed to being seen whole."""
        return any(source.role != "constant" for source in self.sources)

    def in_use(self) -> tuple[np.ndarray, np.ndarray]:
        """For every row that counts, in order: its dataset, and its number among the rows as they were read."""
        return np.repeat(np.arange(self.count), self.lengths), self.rows(np.arange(self.offsets[-1]))

    def rows(self, positions: np.ndarray) -> np.ndarray:
        return positions if self.order is None else self.order[positions]

    def rows_of(self, dataset: int) -> np.ndarray:
        return self.rows(np.arange(self.offsets[dataset], self.offsets[dataset + 1]))

    def row_number(self, dataset: int, row: int) -> int:
        """The position of a row in the array or table that the user gave."""
        return int(row if self.origins is None else row - self.origins[dataset])

    def entries(self, reads: Sequence[int], datasets: Any, rows: Any) -> list[np.ndarray]:
        """Of some sources in some rows, as the density sees them."""
        sources = [self.sources[i] for i in reads]
        return [np.asarray(s.take(np.asarray(datasets), np.asarray(rows)), s.column.dtype) for s in sources]

    def dataset(self, dataset: int) -> Any:
        """One dataset as NumPy arrays, for a function of the user's. They are copies or, if large, read-only."""
        begin, end = self.offsets[dataset : dataset + 2].tolist()

        def array(source: Source) -> Any:
            is_large = (end - begin) * math.prod(source.shape) > _LARGEST_COPY
            if is_large and self.order is None and source.role != "constant":
                values = source.between(begin, end)
                return values if _is_mapped(values) else np.asarray(values, source.column.dtype)
            return np.asarray(source.take(np.asarray(dataset), self.rows_of(dataset)), source.column.dtype)[()]

        return trees.unflatten(self.template, list(map(array, self.sources)))

    def stacks(self, members: np.ndarray) -> Iterator[tuple[np.ndarray, Any]]:
        """Members of one length at a time, with their data as arrays [datasets, rows, ...]. Empty ones are left out.

        A very long dataset gives rows spread through it.
        """
        members = members[np.argsort(self.lengths[members], kind="stable")]
        width = sum(math.prod(source.shape) for source in self.sources)
        for same in np.split(members, np.flatnonzero(np.diff(self.lengths[members])) + 1) if len(members) else ():
            length = int(self.lengths[same[0]])
            for span in trees.spans(len(same), max(1, _LARGEST_COPY // (length * width))) if length else ():
                stacks = [self._stack(source, same[span], length) for source in self.sources]
                yield same[span], trees.unflatten(self.template, stacks)

    def _stack(self, source: Source, members: np.ndarray, length: int) -> Any:
        if source.column.dtype is None:
            return None
        begin = int(self.offsets[members[0]])
        if source.role == "constant":
            return np.asarray(source.take(members, members), source.column.dtype)
        if (every := -(-length // _MOST_STACKED_ROWS)) > 1:
            positions = self.offsets[members, None] + np.arange(0, length, every)
            entries = source.take(members, self.rows(positions.ravel()))
        elif self.order is None and self.offsets[members[-1] + 1] - begin == len(members) * length:
            entries = source.between(begin, begin + len(members) * length)
        else:
            entries = source.take(members, self.rows_of_all(members))
        return np.asarray(entries, source.column.dtype).reshape(len(members), -(-length // every), *source.shape)

    def observations(self) -> np.ndarray:
        """The number of observations in each dataset: its rows, or the sum of their weights."""
        return self.totals(self.weights_in_use().astype(np.int64)) if self.has_counts else self.lengths

    @property
    def has_counts(self) -> bool:
        return self.weights is not None and self.weight_scale is None

    def weights_in_use(self) -> np.ndarray:
        if self.weights is None:
            return np.ones(self.offsets[-1])
        weights = np.ma.getdata(self.weights.column.values).ravel()
        return np.asarray(weights if self.order is None else weights[self.order], np.float64)

    def totals(self, by_row: np.ndarray) -> np.ndarray:
        """Each dataset's sum of a number for each row in use."""
        totals, filled = np.zeros(self.count, by_row.dtype), self.lengths > 0
        totals[filled] = np.add.reduceat(by_row, self.offsets[:-1][filled])
        return totals

    def rows_of_all(self, members: np.ndarray) -> np.ndarray:
        """The rows of these datasets, end to end."""
        lengths = self.lengths[members]
        return self.rows(np.repeat(self.offsets[members], lengths) + places(lengths))

    def rows_as_counted(self, members: np.ndarray) -> np.ndarray:
        """As `rows_of_all`, with each row repeated as often as it counts."""
        rows = self.rows_of_all(members)
        return rows if self.weights is None else np.repeat(rows, self.weights.take(members, rows).astype(int))

    def rebuilt(self, members: np.ndarray, rows: np.ndarray, lengths: np.ndarray) -> "Datasets":
        """New datasets, with the constants of `members` and so many each of `rows`. Columns are copied when read."""

        def copied(source: Source) -> Source:
            constant = source.role == "constant"
            shape = (len(members if constant else rows), *source.shape)
            column = source.column.mapped(shape, lambda values: source.take(members, rows, values))
            return Source(column, "constant" if constant else "rows")

        offsets = np.concatenate([[0], np.cumsum(lengths)])
        scale = None if self.weight_scale is None else self.weight_scale[members]
        copy = self._with_each(copied, list(map(copied, self.sources)))
        return replace(copy, offsets=offsets, order=None, origins=offsets[:-1], places=None, weight_scale=scale)

    def reordered(self, members: np.ndarray, rows: np.ndarray, lengths: np.ndarray) -> "Datasets":
        """As `rebuilt`, but only the constants are copied."""
        copy = self.rebuilt(members, rows, lengths)
        sources = [new if old.role == "constant" else old for old, new in zip(self.sources, copy.sources, strict=True)]
        return replace(copy, sources=sources, order=rows, weights=self.weights, origins=None, clusters=None)

    def detached(self, members: np.ndarray, reads: Sequence[int]) -> "Datasets":
        """A copy of some datasets that can be sent to another process. Columns that are not read hold no values."""

        def copied(source: Source, wanted: bool = True) -> Source:
            old = source.column
            load = partial(np.asarray, np.ma.getdata(old.values)) if wanted else partial(np.zeros, old.shape, old.dtype)
            return Source(Column(old.name, old.shape, old.kind, load, old.holds), source.role)

        some = self.chosen(members)
        return some._with_each(copied, [copied(source, i in reads) for i, source in enumerate(some.sources)])

    def is_on_disk(self, reads: Sequence[int]) -> bool:
        """Whether a column that is read is a memory map."""
        return any(_is_mapped(self.sources[i].column.values) for i in reads)

    def chosen(self, members: np.ndarray) -> "Datasets":
        return self.rebuilt(members, self.rows_of_all(members), self.lengths[members])

    def _with_each(self, copy: Callable[[Source], Source], sources: list[Source]) -> "Datasets":
        weights, clusters = (source and copy(source) for source in (self.weights, self.clusters))
        return replace(self, sources=sources, weights=weights, clusters=clusters)


def _is_mapped(array: Any) -> bool:
    return isinstance(array, mmap.mmap) or (isinstance(array, np.ndarray) and _is_mapped(array.base))


def places(counts: np.ndarray) -> np.ndarray:
    """`range(count)` for each of the counts, end to end."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def source_of(name: str, values: np.ndarray, role: Role = "rows") -> Source:
    return Source(read_column(name, values), role)
