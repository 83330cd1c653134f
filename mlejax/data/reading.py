"""The forms in which users bring one dataset or many."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mlejax.base.labels import index_of, only_counts, require_same_rows
from mlejax.base.wording import listing
from mlejax.data.columns import Column, Table, common_index, read_column, read_table
from mlejax.data.datasets import Datasets, Role, Source
from mlejax.data.groups import group_rows


class Collection(NamedTuple):
    """Datasets in parts that can each be traced once, with the position of each in the whole."""

    parts: list[tuple[np.ndarray, Datasets]]
    size: int
    keys: dict[str, np.ndarray] | None = None
    sampled: bool = False
    """Whether the weights are sampling weights."""
    index: Any = None
    """From `common_index`, or a list of those for a list of datasets."""

    def chosen(self, members: np.ndarray) -> "Collection":
        """Some of the datasets."""
        if np.array_equal(members, np.arange(self.size)):
            return self
        parts = []
        for own, datasets in self.parts:
            if (wanted := np.flatnonzero(np.isin(members, own))).size:
                parts.append((wanted, datasets.chosen(np.searchsorted(own, members[wanted]))))
        return Collection(parts, len(members), sampled=self.sampled)

    def align(self, value: Any) -> Any:
        """Put a pandas series or frame that is indexed by the datasets' labels in the order of the datasets."""
        if (index := index_of(value)) is None:
            return value
        pandas, arrays = sys.modules["pandas"], list(self.keys.values()) if self.keys else [np.arange(self.size)]
        labels = pandas.Index(arrays[0]) if len(arrays) == 1 else pandas.MultiIndex.from_arrays(arrays)
        if index.is_unique and labels.isin(index).all() and (self.keys or len(index) == self.size):
            return value.loc[labels]
        if self.keys and not only_counts(index):
            raise ValueError("Values for each dataset must be indexed by the labels of all the groups, once each.")
        return value


class Extras(NamedTuple):
    """The options that add columns to the data."""

    weights: Any = None
    shared: Any = None
    constants: Any = None
    sampled: bool = False


def read_one(data: Any, extras: Extras, joint: bool) -> Collection:
    if not joint:
        _refuse_list_of_columns(data)
    table = read_table(data, not joint)
    index = common_index([data, extras.weights, extras.shared], not joint)
    if joint:
        columns = [column.mapped((1, *column.shape), lambda values: values[None]) for column in table.columns]
        datasets = _whole(Table(table.template, columns), 1)
    else:
        rows = _leading_shape(table, 1)
        datasets = _by_rows(table, "rows", np.array([0, *rows]), _weights(extras.weights, table, rows))
    constants = {name: [value] for name, value in _mapping(extras.constants, "constants").items()}
    collection = Collection([(np.arange(1), datasets)], 1, sampled=extras.sampled, index=index)
    return _with_extras(collection, extras.shared, constants, joint)


def _refuse_list_of_columns(data: Any) -> None:
    """A few long vectors in a list are far more often columns, or datasets, than rows."""
    if isinstance(data, list) and len(data) > 1 and np.ndim(data[0]) == 1:
        times = 10 if isinstance(data[0], list | tuple) else 1
        if len(data[0]) > times * len(data):
            raise ValueError(
                f"A list of {len(data)} vectors of length {len(data[0]):,} would be read as {len(data)} rows. Give "
                "columns as a tuple or a dict, rows as one array from np.stack, and several datasets to fit_many."
            )


def read_many(data: Any, by: Any, extras: Extras, joint: bool) -> Collection:
    if by is not None:
        collection = _read_grouped(data, by, extras.weights, joint)
    elif isinstance(data, list) or (getattr(data, "dtype", None) == np.dtype(object) and np.ndim(data) == 1):
        collection = _read_list(data, extras, joint)
    else:
        collection = _read_stacked(read_table(data), extras.weights, joint)
    if not collection.size:
        raise ValueError("There are no datasets to fit.")
    constants = _mapping(collection.align(extras.constants), "constants")
    constants = {name: collection.align(value) for name, value in constants.items()}
    common_index([constants])
    index, shared = collection.index, common_index([extras.shared], not joint)
    if by is not None:
        index = common_index([data, by, extras.weights])
        if index is not None and shared is not None and index.index.isin(shared.index).all():
            codes = group_rows(read_table(data), by, len(index)).codes
            require_same_rows([shared.index, *(own.index for _, own in index.groupby(codes))])
    return _with_extras(collection._replace(sampled=extras.sampled, index=index), extras.shared, constants, joint)


def _read_stacked(table: Table, weights: Any, joint: bool) -> Collection:
    if joint:
        (count,) = _leading_shape(table, 1)
        return Collection([(np.arange(count), _whole(table, count))], count)
    count, rows = _leading_shape(table, 2)
    datasets = _by_rows(table, "stacked", rows * np.arange(count + 1), _weights(weights, table, (count, rows)))
    return Collection([(np.arange(count), datasets)], count)


def _read_grouped(data: Any, by: Any, weights: Any, joint: bool) -> Collection:
    table = read_table(data)
    (rows,) = _leading_shape(table, 1)
    codes, keys = group_rows(table, by, rows)
    order = np.argsort(codes, kind="stable")
    lengths = np.bincount(codes)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    if not joint:
        datasets = _by_rows(table, "rows", offsets, _weights(weights, table, (rows,)))
        return Collection([(np.arange(len(lengths)), replace(datasets, order=order, origins=None))], len(lengths), keys)

    def gather(column: Column, index: np.ndarray) -> Column:
        return column.mapped((*index.shape, *column.shape[1:]), lambda values: values[index])

    parts = []
    for length in np.unique(lengths):
        members = np.flatnonzero(lengths == length)
        index = order[offsets[members, None] + np.arange(length)]
        parts.append((members, _whole(Table(table.template, [gather(c, index) for c in table.columns]), len(members))))
    return Collection(parts, len(lengths), keys)


def _read_list(datasets: Sequence[Any], extras: Extras, joint: bool) -> Collection:
    weights = extras.weights
    if not len(datasets):
        return Collection([], 0)
    # Plain vectors are the usual case, and reading each as a table would take longer than fitting it.
    if not joint and all(type(each) is np.ndarray and each.ndim == 1 and each.dtype.kind == "f" for each in datasets):
        return _end_to_end(read_table(np.concatenate(datasets)), list(map(len, datasets)), weights)

    tables = [read_table(each, not joint) for each in datasets]
    own = weights if isinstance(weights, list | tuple) and len(weights) == len(datasets) else [None] * len(datasets)
    indexes = [common_index([*pair, extras.shared], not joint) for pair in zip(datasets, own, strict=True)]
    template, names = tables[0].template, [column.name for column in tables[0].columns]
    for number, table in enumerate(tables):
        found = {column.name: column for column in table.columns}
        if found.keys() != set(names):
            raise ValueError(f"Dataset {number} has the columns {list(found)}, but dataset 0 has {names}.")
        table.columns[:] = [found[name] for name in names]

    if joint:
        by_shape: dict[Any, list[int]] = {}
        for number, table in enumerate(tables):
            by_shape.setdefault(tuple(column.shape for column in table.columns), []).append(number)
        parts = []
        for members in by_shape.values():
            columns = [
                join_columns(same, stack=True) for same in zip(*(tables[i].columns for i in members), strict=True)
            ]
            parts.append((np.array(members), _whole(Table(template, columns), len(members))))
        return Collection(parts, len(tables))

    lengths = [_leading_shape(table, 1, f"dataset {number}")[0] for number, table in enumerate(tables)]
    table = Table(template, [join_columns(same) for same in zip(*(table.columns for table in tables), strict=True)])
    return _end_to_end(table, lengths, weights)._replace(index=indexes)


def _end_to_end(table: Table, lengths: list[int], weights: Any) -> Collection:
    if weights is not None and not isinstance(weights, str):
        if [np.shape(each) for each in weights] != [(length,) for length in lengths]:
            raise ValueError("weights= needs one array for each dataset, with one weight for each of its rows.")
        weights = join_columns([read_column("weights", each) for each in weights]).values
    datasets = _by_rows(table, "rows", np.cumsum([0, *lengths]), _weights(weights, table, (sum(lengths),)))
    return Collection([(np.arange(len(lengths)), datasets)], len(lengths))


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


def _leading_shape(table: Table, axes: int, whose: str = "the data") -> tuple[int, ...]:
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


def _by_rows(table: Table, role: Role, offsets: np.ndarray, weights: Column | None) -> Datasets:
    sources = [Source(column, role) for column in table.columns]
    weighting = None if weights is None else Source(weights, role)
    return Datasets(table.template, sources, offsets, weights=weighting, origins=offsets[:-1])


def _whole(table: Table, count: int) -> Datasets:
    return Datasets(table.template, [Source(column, "constant") for column in table.columns], np.arange(count + 1))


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


def _mapping(columns: Any, option: str) -> Mapping[str, Any]:
    if columns is None or isinstance(columns, Mapping):
        return columns or {}
    table = read_table(columns)
    if not isinstance(table.template, dict):
        raise ValueError(f"{option}= must be a dict of columns or a data frame.")
    return {name: table.columns[position].labels for name, position in table.template.items()}


def _with_extras(collection: Collection, shared: Any, constants: Mapping[str, Any], joint: bool) -> Collection:
    common = {name: read_column(name, value) for name, value in _mapping(shared, "shared").items()}
    own = {name: read_column(name, value) for name, value in constants.items()}
    for name, column in own.items():
        if not column.shape:
            own[name] = column.mapped((collection.size,), lambda value: np.repeat(value, collection.size))
        elif column.shape[:1] != (collection.size,):
            needs = f"one value for each of the {collection.size:,} datasets"
            raise ValueError(f"constants= needs {needs}, but {column.name!r} has shape {column.shape}.")
    if not (common or own):
        return collection
    parts = [(members, _merge(part, members, common, own, joint)) for members, part in collection.parts]
    return collection._replace(parts=parts)


def _merge(
    datasets: Datasets, members: np.ndarray, shared: dict[str, Column], constants: dict[str, Column], joint: bool
) -> Datasets:
    template, sources = datasets.template, list(datasets.sources)
    if not isinstance(template, dict) and shared:
        raise ValueError("shared= is merged into each row by name, so the data must be a dict or a data frame.")
    template = dict(template) if isinstance(template, dict) else template
    for name, column in [*shared.items(), *constants.items()]:
        if isinstance(template, dict):
            if name in template:
                raise ValueError(f"The column {name!r} is given twice, among the data, shared= and constants=.")
            template[name] = len(sources)
        if name in constants:
            shape = (len(members), *column.shape[1:])
            sources.append(Source(column.mapped(shape, lambda values: values[members]), "constant"))
        elif joint:
            sources.append(Source(_repeated(column, len(members)), "constant"))
        else:
            sources.append(_shared_source(column, datasets))
    return replace(datasets, template=template, sources=sources, constant_names=tuple(constants))


def _repeated(column: Column, count: int) -> Column:
    def view(values: np.ndarray) -> np.ndarray:
        filled = np.ma.filled(values.astype(np.float64), np.nan) if np.ma.is_masked(values) else values
        return np.broadcast_to(filled, (count, *column.shape))

    return column.mapped((count, *column.shape), view)


def _shared_source(column: Column, datasets: Datasets) -> Source:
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
