"""Read arrays, series, containers and data frames as named columns."""

__lazy_modules__ = ["narwhals"]

import decimal
import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from mlejax.base import trees
from mlejax.base.labels import index_of, require_same_rows
from mlejax.base.wording import listing

# Narrow integers overflow, and make JAX compute in float32.
_WIDE = {"f": np.float64, "i": np.int64, "u": np.int64, "b": np.bool_, "c": np.complex128}


class Column:
    """One array of the user's data, converted only if it is used.

    `dtype` is what the density sees, or None if it cannot use the column, and then `holds` says what is in it. Gaps in
    a column that cannot hold NaN are a mask on its values. `levels` is the order that the user gave its categories.
    """

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        kind: str,
        load: Callable[[], np.ndarray],
        holds: str = "text",
        levels: list[Any] | None = None,
    ) -> None:
        self.name, self.shape, self.holds, self.levels, self._load = name, shape, holds, levels, load
        self.dtype = np.dtype(_WIDE[kind]) if kind in _WIDE else None

    @cached_property
    def labels(self) -> np.ndarray:
        """The entries exactly, however large."""
        return self._load()

    @cached_property
    def values(self) -> np.ndarray:
        values = self.labels.view()
        if values.dtype == np.uint64 and values.size and values.max() > np.iinfo(np.int64).max:
            raise ValueError(f"{self.title} has integers too large for int64. Convert it to floats.")
        if values.dtype.hasobject and self.dtype is not None:
            values = values.astype(np.float64)
        values.flags.writeable = False
        return values

    @property
    def title(self) -> str:
        return f"Column {self.name!r}" if self.name else "The data array"

    @property
    def kind(self) -> str:
        return "O" if self.dtype is None else self.dtype.kind

    def mapped(self, shape: tuple[int, ...], function: Callable[[np.ndarray], np.ndarray]) -> "Column":
        return Column(self.name, shape, self.kind, lambda: function(self.labels), self.holds, self.levels)


class Table(NamedTuple):
    """Columns, and the structure in which the density receives them."""

    template: Any
    columns: list[Column]

    def named(self, name: Any, option: str) -> Column:
        if not (isinstance(self.template, dict) and isinstance(self.template.get(name), int)):
            known = list(self.template) if isinstance(self.template, dict) else "not named"
            raise ValueError(f"{option}= names the column {name!r}, but the columns of the data are {known}.")
        return self.columns[self.template[name]]


def with_columns(data: Any, added: Mapping[str, Any]) -> Any:
    if (columns := data if isinstance(data, Mapping) else _fields(data)) is None:
        raise ValueError(f"With {listing(added)} the data must be a dict or a data frame.")
    return {name: nw.to_native(each, pass_through=True) for name, each in columns.items()} | dict(added)


def read_table(data: Any, paired: bool = True) -> Table:
    """`paired` says that the columns' rows belong together."""
    if type(data) is np.ndarray and not data.dtype.names:
        return Table(0, [read_column("", data)])
    leaves, template = trees.flatten(data, is_column)
    common_index([data], paired)
    columns: list[Column] = []
    parts: list[Any] = []
    for path, leaf in leaves:
        fields = _fields(leaf)
        if fields is None:
            parts.append(len(columns))
            columns.append(read_column(path, leaf))
        else:
            parts.append({name: len(columns) + i for i, name in enumerate(fields)})
            columns += [read_column(f"{path}.{name}" if path else str(name), field) for name, field in fields.items()]
    return Table(trees.unflatten(template, parts), columns)


def common_index(arrays: Sequence[Any], paired: bool = True) -> Any:
    """An empty frame with the rows' pandas index, if any."""
    if (pandas := sys.modules.get("pandas")) is None:
        return None
    leaves = [leaf for array in arrays for _, leaf in trees.flatten(array, is_column)[0]]
    indexes = [index for index in map(index_of, leaves) if index is not None]
    require_same_rows(indexes, paired)
    return pandas.DataFrame(index=indexes[0]) if indexes else None


def is_column(node: Any) -> bool:
    return not isinstance(node, Mapping | tuple | None)


def _is_plain(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic | list | numbers.Number | str)


def _fields(leaf: Any) -> dict[Any, Any] | None:
    """The columns of a data frame or a structured array."""
    if _is_plain(leaf):
        names = getattr(getattr(leaf, "dtype", None), "names", None)
        return {name: leaf[name] for name in names} if names else None
    if hasattr(leaf, "__dask_graph__") and not hasattr(leaf, "chunks"):
        raise ValueError("The data are a lazy Dask frame. Call .compute() on it first.")
    frame = nw.from_native(leaf, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("The data are a lazy frame. Call .collect() on it first.")
    if frame is leaf and hasattr(leaf, "column_names") and hasattr(leaf, "__arrow_c_stream__"):
        frame = nw.from_arrow(leaf, backend="pyarrow")
    return {name: frame.get_column(name) for name in frame.columns} if isinstance(frame, nw.DataFrame) else None


def read_column(name: str, leaf: Any) -> Column:
    if not _is_plain(leaf):
        series = nw.from_native(leaf, allow_series=True, pass_through=True)
        if isinstance(series, nw.Series):
            return _from_series(name, series)
    try:
        is_masked = isinstance(leaf, list) and any(isinstance(item, np.ma.MaskedArray) for item in leaf)
        array = np.ma.stack(leaf) if is_masked else leaf if isinstance(leaf, np.ma.MaskedArray) else np.asarray(leaf)
    except ValueError:
        array = np.fromiter(leaf, object, len(leaf))
    if isinstance(leaf, list) and not is_masked and (array.dtype.kind == "U" or _is_beyond_floats(array)):
        # NumPy would make text of a NaN among words, and floats of large integers.
        array = np.array(leaf, object)
    return _from_array(name, array)


def _is_beyond_floats(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" and bool((np.abs(array) >= 2.0**53).any())


def _from_array(name: str, array: np.ndarray) -> Column:
    if array.dtype.kind == "O":
        return _from_objects(name, array)
    holds = "dates or durations" if array.dtype.kind in "Mm" else "text"
    return Column(name, array.shape, array.dtype.kind, lambda: array, holds)


def _from_series(name: str, series: Any) -> Column:
    dtype = series.dtype

    def load() -> np.ndarray:
        if getattr(dtype, "time_zone", None):
            # NumPy's dates have no zone, and keys without theirs would not join back.
            return np.ma.MaskedArray(np.fromiter(series.to_list(), object), series.is_null().to_numpy())
        if dtype.is_float() or not series.null_count():
            return np.asarray(series.to_numpy())
        gaps = series.is_null().to_numpy()
        present = np.asarray(series.drop_nulls().to_numpy())
        values = np.zeros(len(series), present.dtype)
        values[~gaps] = present
        return np.ma.MaskedArray(values, gaps)

    if dtype in (nw.Int128, nw.UInt128):
        return _from_objects(name, np.array(series.to_list(), object))
    if dtype.is_float() or dtype.is_integer() or dtype == nw.Boolean:
        return Column(name, (len(series),), "f" if dtype.is_float() else "i" if dtype.is_integer() else "b", load)
    if dtype == nw.String or dtype.is_temporal() or dtype in (nw.Categorical, nw.Enum):
        holds = "text" if dtype == nw.String else "dates or durations" if dtype.is_temporal() else "categories"
        return Column(name, (len(series),), "O", load, holds, _categories(series) if holds == "categories" else None)
    array = np.asarray(series.to_numpy())
    return _from_array(name, np.ma.MaskedArray(array, series.is_null().to_numpy()) if array.ndim == 1 else array)


def _categories(series: Any) -> list[Any] | None:
    """Their order is the user's choice in pandas, and elsewhere only where it is marked as such."""
    if series.implementation.is_pandas():
        return list(getattr(series.to_native().dtype, "categories", ())) or None
    if series.dtype == nw.Enum:
        return list(series.dtype.categories)
    return (
        list(series.to_native().combine_chunks().dictionary.to_pylist()) if nw.is_ordered_categorical(series) else None
    )


def _from_objects(name: str, array: np.ndarray) -> Column:
    """Python objects that are all numbers, or all arrays of one shape, are a numeric column."""
    objects = np.ma.getdata(array)
    gaps = np.ma.getmaskarray(array) | np.reshape([item is None for item in objects.flat], array.shape).astype(bool)
    present = objects[~gaps].tolist()
    types = set(map(type, present))
    nested = bool(types) and all(issubclass(t, np.ndarray | list | tuple) for t in types)
    if nested and len(set(map(np.shape, present))) > 1:
        return Column(name, array.shape, "O", lambda: array, "arrays of unequal lengths")
    if not (nested or all(issubclass(t, numbers.Real | decimal.Decimal | np.bool_) for t in types)):
        holds = "text" if str in types else "objects that are not numbers"
        gaps |= np.reshape([isinstance(x, float) and x != x for x in objects.flat], array.shape).astype(bool)
        return Column(name, array.shape, "O", lambda: np.ma.MaskedArray(objects, gaps), holds)
    known = np.array(present)
    known = known.astype(np.float64) if known.dtype.kind == "O" else known
    if not nested and _is_beyond_floats(known) and float not in types:
        return Column(name, array.shape, "f", lambda: np.ma.MaskedArray(objects, gaps))
    values = np.ma.masked_all((*array.shape, *known.shape[1:]), known.dtype)
    values[~gaps] = known
    return _from_array(name, values)


def with_gaps_as_nan(column: Column) -> Column:
    if column.dtype is None or not np.ma.is_masked(column.values):
        return column
    return Column(column.name, column.shape, "f", lambda: np.ma.filled(column.values.astype(np.float64), np.nan))


def gaps(values: np.ndarray, axes: int) -> np.ndarray | None:
    """Which entries along the first `axes` axes have a missing value, or None if none has."""
    data = np.ma.getdata(values)
    has_nan = data.dtype.kind in "fcMm" and data.size > 0 and bool(np.isnan(data.min()))
    if not (has_nan or np.ma.is_masked(values)):
        return None
    missing = np.ma.getmask(values) | np.isnan(data) if has_nan else np.ma.getmaskarray(values)
    return np.asarray(missing.reshape(*values.shape[:axes], -1).any(-1))
