"""Attach cluster labels to the rows, so that they stay aligned when rows are dropped or resampled."""

from dataclasses import replace
from typing import Any

import numpy as np

from mlejax.data.columns import Column, Table, common_index, read_column
from mlejax.data.datasets import Datasets, source_of
from mlejax.data.groups import label_codes
from mlejax.data.reading import join_columns


def with_clusters(datasets: Datasets, labels: Any, index: Any, terms: int | None) -> Datasets:
    """`labels` is the name of a column, or is laid out as the data are. `terms` is for a joint model."""
    if isinstance(labels, str):
        column = Table(datasets.template, [source.column for source in datasets.sources]).named(labels, "cluster")
        source = datasets.sources[datasets.template[labels]]
        if source.shape != (() if terms is None else (terms,)) or (source.role == "constant") != (terms is not None):
            raise ValueError(f"{column.title} must hold one cluster label for each {'term' if terms else 'row'}.")
        return replace(datasets, clusters=source_of(labels, label_codes(column), source.role))

    common_index([index, labels])
    codes = label_codes(_read(labels))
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


def _read(labels: Any) -> Column:
    if isinstance(labels, list) and labels and all(np.ndim(each) == 1 for each in labels):
        return join_columns([read_column("cluster", each) for each in labels])
    return read_column("cluster", labels)
