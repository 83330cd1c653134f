"""The two ways in which tables become datasets: cut into rows, or each seen whole."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlejax.base.wording import listing
from mlejax.data.columns import Column, Table, read_column, read_table
from mlejax.data.datasets import Datasets, Role, Source

Parts = list[tuple[np.ndarray, Datasets]]
"""Datasets that can share one trace, with their positions among all."""


class ByRows:
    """The first axis of every array is over rows, which may be padded, dropped, weighted and cut into blocks."""

    paired = True
    """Whether the entries of different arrays belong together."""

    def one(self, data: Any, weights: Any) -> Parts:
        _refuse_list_of_columns(data)
        rows = leading_shape(table := read_table(data), 1)
        return _by_rows(table, "rows", np.array([0, *rows]), _weights(weights, table, rows))

    def stacked(self, table: Table, weights: Any) -> Parts:
        count, rows = leading_shape(table, 2)
        return _by_rows(table, "stacked", rows * np.arange(count + 1), _weights(weights, table, (count, rows)))

    def grouped(self, table: Table, order: np.ndarray, offsets: np.ndarray, weights: Any) -> Parts:
        ((members, datasets),) = _by_rows(table, "rows", offsets, _weights(weights, table, order.shape))
        return [(members, replace(datasets, order=order, origins=None))]

    def listed(self, datasets: Sequence[Any], weights: Any) -> Parts:
        # Plain vectors are the usual case, and reading each as a table would take longer than fitting it.
        if all(type(each) is np.ndarray and each.ndim == 1 and each.dtype.kind == "f" for each in datasets):
            return _end_to_end(read_table(np.concatenate(datasets)), list(map(len, datasets)), weights)
        tables = _with_the_same_columns(datasets, self.paired)
        lengths = [leading_shape(table, 1, f"dataset {number}")[0] for number, table in enumerate(tables)]
        return _end_to_end(_joined(tables, stack=False), lengths, weights)

    def shared(self, column: Column, datasets: Datasets) -> Source:
        lengths = np.unique(datasets.lengths)
        if column.shape[:1] != tuple(lengths):
            raise ValueError(
                f"shared= needs datasets of one length and columns of that length, but {column.name!r} has shape "
                f"{column.shape} and the datasets have {listing(lengths)} rows."
            )
        if datasets.order is None:
            return Source(column, "shared")
        # The groups of a table are interleaved, so each row has to be told its place in its group.
        place = np.argsort(datasets.order) % lengths[0]
        return Source(column.mapped((len(place), *column.shape[1:]), lambda values: values[place]), "rows")


class AsWholes:
    """The density sees every array of a dataset as it is. So only datasets with the same shapes share a trace."""

    paired = False

    def one(self, data: Any, weights: Any) -> Parts:
        return [(np.arange(1), _wholes(read_table(data, self.paired), None))]

    def stacked(self, table: Table, weights: Any) -> Parts:
        return [(np.arange(*leading_shape(table, 1)), _wholes(table))]

    def grouped(self, table: Table, order: np.ndarray, offsets: np.ndarray, weights: Any) -> Parts:
        lengths = np.diff(offsets)
        groups = {length: np.flatnonzero(lengths == length) for length in np.unique(lengths)}
        return [(same, _wholes(table, order[offsets[same, None] + np.arange(n)])) for n, same in groups.items()]

    def listed(self, datasets: Sequence[Any], weights: Any) -> Parts:
        tables = _with_the_same_columns(datasets, self.paired)
        by_shape: dict[Any, list[int]] = {}
        for number, table in enumerate(tables):
            by_shape.setdefault(tuple(column.shape for column in table.columns), []).append(number)
        return [(np.array(same), _wholes(_joined([tables[i] for i in same], stack=True))) for same in by_shape.values()]

    def shared(self, column: Column, datasets: Datasets) -> Source:
        def repeated(values: np.ndarray) -> np.ndarray:
            filled = np.ma.filled(values.astype(np.float64), np.nan) if np.ma.is_masked(values) else values
            return np.broadcast_to(filled, (datasets.count, *column.shape))

        return Source(column.mapped((datasets.count, *column.shape), repeated), "constant")


Arrangement = ByRows | AsWholes


def _with_the_same_columns(datasets: Sequence[Any], paired: bool) -> list[Table]:
    tables = [read_table(each, paired) for each in datasets]
    names = [column.name for column in tables[0].columns]
    for number, table in enumerate(tables):
        found = {column.name: column for column in table.columns}
        if found.keys() != set(names):
            raise ValueError(f"Dataset {number} has the columns {list(found)}, but dataset 0 has {names}.")
        tables[number] = Table(tables[0].template, [found[name] for name in names])
    return tables


def _joined(tables: Sequence[Table], stack: bool) -> Table:
    columns = zip(*(table.columns for table in tables), strict=True)
    return Table(tables[0].template, [join_columns(same, stack) for same in columns])


def _refuse_list_of_columns(data: Any) -> None:
    """A few long vectors in a list are far more often columns, or datasets, than rows."""
    if isinstance(data, list) and len(data) > 1 and np.ndim(data[0]) == 1:
        times = 10 if isinstance(data[0], list | tuple) else 1
        if len(data[0]) > times * len(data):
            raise ValueError(
                f"A list of {len(data)} vectors of length {len(data[0]):,} would be read as {len(data)} rows. Give "
                "columns as a tuple or a dict, rows as one array from np.stack, and several datasets to fit_many."
            )


def _end_to_end(table: Table, lengths: list[int], weights: Any) -> Parts:
    if weights is not None and not isinstance(weights, str):
        if [np.shape(each) for each in weights] != [(length,) for length in lengths]:
            raise ValueError("weights= needs one array for each dataset, with one weight for each of its rows.")
        weights = join_columns([read_column("weights", each) for each in weights]).values
    return _by_rows(table, "rows", np.cumsum([0, *lengths]), _weights(weights, table, (sum(lengths),)))


def join_columns(columns: Sequence[Column], stack: bool = False) -> Column:
    """The same column of several datasets, end to end or stacked."""
    filled = columns if stack else [column for column in columns if column.shape[0]] or columns[:1]
    first = filled[0]
    if len(shapes := {column.shape[1:] for column in filled}) > 1:
        raise ValueError(f"{first.title} has rows of different shapes in different datasets: {listing(shapes)}.")
    widest = max(filled, key=lambda column: "bifcO".index(column.kind))

    def load() -> np.ndarray:
        arrays = [column.labels[None] if stack else column.labels for column in filled]
        return (np.ma if any(map(np.ma.is_masked, arrays)) else np).concatenate(arrays)

    shape = (len(filled), *first.shape) if stack else (sum(column.shape[0] for column in filled), *first.shape[1:])
    levels = max((column.levels or [] for column in filled), key=len)
    agree = all(c.levels is not None and [x for x in levels if x in c.levels] == c.levels for c in filled if levels)
    return Column(first.name, shape, widest.kind, load, widest.holds, levels if levels and agree else None)


def leading_shape(table: Table, axes: int, whose: str = "the data") -> tuple[int, ...]:
    if not table.columns:
        raise ValueError(f"There are no arrays in {whose}.")
    for column in table.columns:
        if len(column.shape) >= axes:
            continue
        if axes == 2:
            raise ValueError(
                f"{column.title} has shape {column.shape}, but fit_many needs arrays of shape [datasets, rows, ...], "
                "a list of datasets, or one table with by=. Columns common to all datasets go in shared=, and "
                "those with one value per dataset in constants=."
            )
        raise ValueError(
            f"{column.title} in {whose} is a single value, not an array with a row for each observation. "
            "Pass such values in constants=, and a dataset as an array or a list."
        )
    if len({column.shape[:axes] for column in table.columns}) > 1:
        sizes = listing(f"{c.name} has {' x '.join(map(str, c.shape[:axes]))}" for c in table.columns)
        raise ValueError(f"The columns of {whose} differ in length: {sizes}.")
    return table.columns[0].shape[:axes]


def _by_rows(table: Table, role: Role, offsets: np.ndarray, weights: Column | None) -> Parts:
    sources = [Source(column, role) for column in table.columns]
    weighting = None if weights is None else Source(weights, role)
    datasets = Datasets(table.template, sources, offsets, weights=weighting, origins=offsets[:-1])
    return [(np.arange(datasets.count), datasets)]


def _wholes(table: Table, index: Any = ...) -> Datasets:
    """`index` gives each array a leading axis over the datasets, if it has none yet."""

    def indexed(column: Column) -> Source:
        shape = (1, *column.shape) if index is None else (*np.shape(index), *column.shape[1:])
        return Source(column if index is ... else column.mapped(shape, lambda values: values[index]), "constant")

    sources = list(map(indexed, table.columns))
    return Datasets(table.template, sources, np.arange(1 + (sources[0].column.shape[0] if sources else 1)))


def _weights(weights: Any, table: Table, shape: tuple[int, ...]) -> Column | None:
    if weights is None:
        return None
    column = table.named(weights, "weights") if isinstance(weights, str) else read_column("weights", weights)
    if column.dtype is None:
        raise ValueError(f"weights= must be numbers, but holds {column.holds}.")
    if column.shape == shape:
        return column
    if column.shape != shape[1:] or len(shape) == 1:
        raise ValueError(f"weights= has shape {column.shape}, but needs {shape}: one weight for each row.")
    return column.mapped(shape, lambda values: values[None].repeat(shape[0], axis=0))
