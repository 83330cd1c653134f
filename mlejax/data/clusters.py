"""Attach cluster labels to the rows, so that they stay aligned when rows are dropped or resampled."""

from dataclasses import replace
from typing import Any

import numpy as np

from mlejax.data.arrangements import join_columns
from mlejax.data.columns import Column, Table, common_index, read_column
from mlejax.data.datasets import Datasets, source_of
from mlejax.data.groups import label_codes


def with_clusters(datasets: Datasets, labels: Any, index: Any, terms: int | None) -> Datasets:
    """`labels` is the name of a column, or is laid out as the data are. With `terms`, it labels those."""
    if isinstance(labels, str):
        column = Table(datasets.template, [source.column for source in datasets.sources]).named(labels, "cluster")
        source = datasets.sources[datasets.template[labels]]
        if source.shape != (() if terms is None else (terms,)) or (source.role == "constant") != (terms is not None):
            raise ValueError(f"{column.title} must hold one cluster label for each {'term' if terms else 'row'}.")
        return replace(datasets, clusters=source_of(labels, label_codes(column), source.role))

    is_split = isinstance(index, list) and isinstance(labels, list) and len(index) == len(labels)
    for pair in zip(index, labels, strict=True) if is_split else [(index, labels)]:
        common_index(pair)
    codes = label_codes(_read(labels))
    if isinstance(datasets.template, dict) and isinstance(name := getattr(labels, "name", None), str):
        _refuse_reordered(datasets.template.get(name), datasets, codes)
    if terms is not None and codes.shape in ((terms,), (datasets.count, terms)):
        by_term = np.broadcast_to(codes, (datasets.count, terms))
        return replace(datasets, clusters=source_of("cluster", by_term, "constant"))
    by_row = [source for source in datasets.sources if source.role in ("rows", "stacked")]
    shape = (terms,) if terms is not None else by_row[0].column.shape[: by_row[0].axes]
    if terms is None and (codes.shape == shape or (codes.ndim == 1 and codes.size == np.prod(shape))):
        return replace(datasets, clusters=source_of("cluster", codes.ravel()))
    if terms is None and codes.shape == shape[1:]:
        return replace(datasets, clusters=source_of("cluster", codes, "shared"))
    raise ValueError(
        f"ml.cluster needs a column name, or labels of shape {shape}: one for each row as it was given, dropped or "
        f"not. These have shape {codes.shape}."
    )


def _refuse_reordered(position: Any, datasets: Datasets, codes: np.ndarray) -> None:
    """A frame that was sorted in place since the fit may have the same index, but its labels are in another order."""
    if not isinstance(position, int) or (column := datasets.sources[position].column).shape != codes.shape:
        return
    own = label_codes(column)
    if np.array_equal(own, codes) or not np.array_equal(np.sort(own), np.sort(codes)):
        return
    if np.unique(np.stack([own, codes]), axis=1).shape[1] > len(np.unique(own)):
        raise ValueError(
            f"These labels are those of the fit's column {column.name!r} in another order. If the frame has been "
            f"sorted since, use the name {column.name!r}. If the order is meant, use .to_numpy()."
        )


def _read(labels: Any) -> Column:
    if isinstance(labels, list) and labels and all(np.ndim(each) == 1 for each in labels):
        return join_columns([read_column("cluster", each) for each in labels])
    return read_column("cluster", labels)
