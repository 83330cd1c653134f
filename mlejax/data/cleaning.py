"""Decide which rows count, given the weights and the missing values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlejax.data.columns import gaps, with_gaps_as_nan
from mlejax.data.datasets import Datasets, Source, places, source_of

NO_ROWS = "There are no rows to fit: the data are empty, or all dropped."
Faults = dict[int, str]
"""Why each of some datasets cannot be fitted."""


def show_gaps(datasets: Datasets) -> Datasets:
    """Make every gap a NaN, for a density that handles them itself."""
    return replace(datasets, sources=[Source(with_gaps_as_nan(s.column), s.role) for s in datasets.sources])


def clean(datasets: Datasets, reads: Sequence[int], missing: str, sampled: bool) -> tuple[Datasets, Faults]:
    """The datasets without the rows that do not count, and the reason why any of them cannot be fitted.

    `sampled` says that the weights are sampling weights.
    """
    datasets = _without_unweighted_rows(datasets, missing, sampled)
    faults: dict[int, str] = {}
    for source in (datasets.sources[position] for position in reads if missing != "keep"):
        absent = gaps(source.column.values, source.axes)
        if absent is None:
            continue
        if source.role == "constant":
            for dataset in np.flatnonzero(absent).tolist():
                faults.setdefault(
                    dataset, _constant_fault(source, dataset, source.column.name in datasets.constant_names)
                )
            continue
        in_use = _in_use(datasets, source, absent)
        if missing == "drop":
            datasets = _without(datasets, in_use)
            continue
        positions = np.flatnonzero(in_use)
        owners, first = np.unique(np.searchsorted(datasets.offsets, positions, "right") - 1, return_index=True)
        for dataset, row in zip(owners.tolist(), datasets.rows(positions[first]), strict=True):
            faults.setdefault(
                dataset,
                f"{source.column.title} has a missing value (NaN) in row {datasets.row_number(dataset, row)}. "
                'Use missing="drop" to leave such rows out, or missing="keep" if the density handles them.',
            )
    if sampled:
        datasets = _with_unit_weights(datasets)
        upside_down = np.flatnonzero((datasets.totals(datasets.weights_in_use()) <= 0) & (datasets.lengths > 0))
        faults |= dict.fromkeys(upside_down.tolist(), "sampling_weights= may be signed, but must have a positive sum.")
    return datasets, faults


def without_unlabelled(datasets: Datasets, missing: str) -> tuple[Datasets, Faults]:
    """A row without a group is a missing value."""
    assert datasets.clusters is not None
    positions = np.flatnonzero(absent := _in_use(datasets, datasets.clusters, datasets.clusters.column.values < 0))
    owners = np.searchsorted(datasets.offsets, positions, "right") - 1
    faults = {
        dataset: f'Row {datasets.row_number(dataset, row)} has no group. Use missing="drop" to leave such rows out.'
        for dataset, row in zip(owners[::-1].tolist(), datasets.rows(positions[::-1]), strict=True)
    }
    return _without(datasets, absent) if positions.size else datasets, {} if missing == "drop" else faults


def _with_unit_weights(datasets: Datasets) -> Datasets:
    """The solver's tolerances are in units of log-likelihood, which suit weights whose mean size is 1."""
    assert datasets.weights is not None
    weights = datasets.weights_in_use()
    scale = datasets.totals(np.abs(weights)) / np.maximum(datasets.lengths, 1)
    scaled = np.zeros(datasets.weights.column.values.size)
    scaled[datasets.rows(np.arange(len(weights)))] = weights / np.repeat(scale, datasets.lengths)
    return replace(datasets, weights=source_of("weights", scaled), weight_scale=scale)


def _constant_fault(source: Source, dataset: int, is_constant: bool) -> str:
    values = source.column.values[dataset : dataset + 1]
    absent = gaps(values, 2) if source.shape and not is_constant else None
    where = "" if absent is None else f" in row {int(np.argmax(absent))}"
    return f'{source.column.title} has a missing value (NaN){where}. Use missing="keep" if the density handles it.'


def _without_unweighted_rows(datasets: Datasets, missing: str, sampled: bool) -> Datasets:
    if (source := datasets.weights) is None:
        return datasets
    weights = with_gaps_as_nan(source.column).values
    ignored = (weights == 0) | (np.isnan(weights) if missing == "drop" else False)
    valid = np.isfinite(weights) if sampled else (weights > 0) & (weights < 2.0**53) & (np.floor(weights) == weights)
    if (wrong := ~(ignored | valid)).any():
        where = np.unravel_index(np.argmax(wrong), wrong.shape)
        if sampled:
            raise ValueError(f"sampling_weights= must be finite, but row {where[-1]} has {weights[where]:g}.")
        raise ValueError(
            f"weights= are counts of repeated rows, so they must be whole numbers >= 0, but row {where[-1]} has "
            f"{weights[where]:g}. Survey or inverse-probability weights need the robust errors of sampling_weights=."
        )
    return _without(datasets, _in_use(datasets, source, ignored)) if ignored.any() else datasets


def _in_use(datasets: Datasets, source: Source, flags: np.ndarray) -> np.ndarray:
    """Flags on a source's entries, as flags on the rows that are in use."""
    if datasets.order is None and source.role != "shared":
        return flags.ravel()
    return source.take(np.arange(0), datasets.rows(np.arange(datasets.offsets[-1])), flags)


def _without(datasets: Datasets, unwanted: np.ndarray) -> Datasets:
    kept = np.flatnonzero(~unwanted)
    stood = places(datasets.lengths) if datasets.places is None else datasets.places
    offsets = np.searchsorted(kept, datasets.offsets)
    return replace(datasets, order=datasets.rows(kept), offsets=offsets, places=stood[kept])
