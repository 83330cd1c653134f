"""Sort the rows of one table into groups."""

from typing import Any, NamedTuple

import numpy as np

from mlejax.data.columns import Column, Table, read_column


class Groups(NamedTuple):
    """`codes` gives each row's group, as a position in the sorted `keys`, which have one array per grouping column."""

    codes: np.ndarray
    keys: dict[str, np.ndarray]


def group_rows(table: Table, by: Any, rows: int) -> Groups:
    """`by` is a column name, a list of names, or an array of labels."""
    is_list = isinstance(by, list | tuple) and all(isinstance(name, str) for name in by)
    # A list with a word for each row is their labels, unless every word names a column.
    if is_list and (len(by) != rows or (isinstance(table.template, dict) and set(by) <= set(table.template))):
        columns = [table.named(name, "by") for name in by]
    else:
        columns = [table.named(by, "by") if isinstance(by, str | int) else read_column("label", by)]
    if not columns:
        raise ValueError("by= is empty. Give a column name, a list of names or an array of labels.")

    codes = np.zeros(rows, np.int64)
    member = np.zeros(0, np.int64)
    for column in columns:
        if column.shape != (rows,):
            raise ValueError(f"by= needs one label for each of the {rows:,} rows, but has shape {column.shape}.")
        ranks = label_codes(column)
        if (ranks < 0).any():
            row = int(np.argmax(ranks < 0))
            raise ValueError(f"{column.title} has no label in row {row}. Fill or drop the rows without a group.")
        _, member, codes = np.unique(codes * (ranks.max(initial=0) + 1) + ranks, return_index=True, return_inverse=True)
    return Groups(codes, {column.name: np.ma.getdata(column.labels)[member] for column in columns})


def label_codes(column: Column) -> np.ndarray:
    """The place of each label among the sorted labels, or -1 where it is missing."""
    values = np.ma.getdata(column.labels)
    present = ~np.ma.getmaskarray(column.labels)
    present[present] = values[present] == values[present]
    codes = np.full(values.shape, -1, np.int64)
    codes[present] = _ranks(values[present], column.title)
    return codes


def _ranks(values: np.ndarray, title: str) -> np.ndarray:
    if values.dtype.kind != "O":
        return np.unique(values, return_inverse=True)[1]
    labels = values.tolist()
    try:
        rank = {label: place for place, label in enumerate(sorted(set(labels)))}
    except TypeError:
        raise ValueError(f"{title} mixes labels of types that cannot be sorted together.") from None
    return np.fromiter(map(rank.__getitem__, labels), np.int64, len(labels))
