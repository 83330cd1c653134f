"""The forms in which users bring one dataset or many."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mlejax.base.labels import index_of, only_counts, require_same_rows
from mlejax.data.arrangements import Arrangement, Parts, leading_shape
from mlejax.data.columns import Column, common_index, read_column, read_table
from mlejax.data.datasets import Datasets, Source
from mlejax.data.groups import group_rows

Named = dict[str, Column]


class Collection(NamedTuple):
    """Datasets in parts that can each be traced once, with the position of each in the whole."""

    parts: Parts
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


def read_one(data: Any, extras: Extras, arrangement: Arrangement) -> Collection:
    index = common_index([data, extras.weights, extras.shared], arrangement.paired)
    collection = Collection(arrangement.one(data, extras.weights), 1, None, extras.sampled, index)
    constants = {name: [value] for name, value in _mapping(extras.constants, "constants").items()}
    return _with_extras(collection, extras.shared, constants, arrangement)


def read_many(data: Any, by: Any, extras: Extras, arrangement: Arrangement) -> Collection:
    weights, paired, keys, index = extras.weights, arrangement.paired, None, None
    shared = common_index([extras.shared], paired)
    if by is not None:
        table = read_table(data)
        codes, keys = group_rows(table, by, leading_shape(table, 1)[0])
        offsets = np.concatenate([[0], np.cumsum(np.bincount(codes))])
        parts = arrangement.grouped(table, np.argsort(codes, kind="stable"), offsets, weights)
        index = common_index([data, by, weights])
        if index is not None and shared is not None and index.index.isin(shared.index).all():
            require_same_rows([shared.index, *(own.index for _, own in index.groupby(codes))])
    elif isinstance(data, list) or (getattr(data, "dtype", None) == np.dtype(object) and np.ndim(data) == 1):
        parts = arrangement.listed(data, weights) if len(data) else []
        if any(type(each) is not np.ndarray for each in data):
            own = weights if isinstance(weights, list | tuple) and len(weights) == len(data) else [None] * len(data)
            index = [common_index([*pair, extras.shared], paired) for pair in zip(data, own, strict=True)]
            index = index if paired else None
    else:
        parts = arrangement.stacked(read_table(data), weights)
    collection = Collection(parts, sum(len(members) for members, _ in parts), keys, extras.sampled, index)
    if not collection.size:
        raise ValueError("There are no datasets to fit.")
    constants = _mapping(collection.align(extras.constants), "constants")
    constants = {name: collection.align(value) for name, value in constants.items()}
    common_index([constants])
    return _with_extras(collection, extras.shared, constants, arrangement)


def _mapping(columns: Any, option: str) -> Mapping[str, Any]:
    if columns is None or isinstance(columns, Mapping):
        return columns or {}
    table = read_table(columns)
    if not isinstance(table.template, dict):
        raise ValueError(f"{option}= must be a dict of columns or a data frame.")
    return {name: table.columns[position].labels for name, position in table.template.items()}


def _with_extras(
    collection: Collection, shared: Any, constants: Mapping[str, Any], arrangement: Arrangement
) -> Collection:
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
    parts = [(members, _merge(part, members, common, own, arrangement)) for members, part in collection.parts]
    return collection._replace(parts=parts)


def _merge(
    datasets: Datasets, members: np.ndarray, shared: Named, constants: Named, arrangement: Arrangement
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
        else:
            sources.append(arrangement.shared(column, datasets))
    return replace(datasets, template=template, sources=sources, constant_names=tuple(constants))
