"""The variance of the total score, estimated from the rows' scores.

The scores are taken in coordinates in which the observed information is the identity. The sandwich is then this
variance itself, and forming it loses no digits to an ill-conditioned design.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mlejax.base import trees
from mlejax.base.robust import Cluster, Hac
from mlejax.data.datasets import Datasets
from mlejax.inference.covariance.scores import scores_along
from mlejax.inference.fitted import Subset
from mlejax.objective.mapping import Mapped


class Unavailable(Exception):
    """One dataset cannot have this covariance. The message says why."""


def score_variances(subset: Subset, root: np.ndarray, kind: Any) -> tuple[np.ndarray, dict[int, str]]:
    """A matrix for each member, and the reasons for those that are NaN."""
    variances, notes = _variances(subset, root, kind, guarded=False)
    spoiled = np.flatnonzero(~np.isfinite(variances).all((1, 2)) & ~np.isin(np.arange(len(subset)), list(notes)))
    if spoiled.size and subset.part.summed[1].density.guarded:
        variances[spoiled] = _variances(subset[spoiled], root[spoiled], kind, guarded=True)[0]
    return variances, notes


def _variances(subset: Subset, root: np.ndarray, kind: Any, guarded: bool) -> tuple[np.ndarray, dict[int, str]]:
    datasets, members = subset.part.summed[0], subset.dataset
    pieces = _weighted(scores_along(subset, root, guarded), datasets, members, not isinstance(kind, Cluster))
    size, rows = root.shape[2], datasets.lengths[members] * (subset.part.summed[1].terms or 1)
    if isinstance(kind, Cluster):
        return _by_clusters(pieces, datasets, members, rows, size)
    if isinstance(kind, Hac):
        return _newey_west(pieces, kind.lags, rows, size)
    return _outer_products(pieces, len(subset), size), {}


def _weighted(pieces: Iterator[Mapped], datasets: Datasets, members: np.ndarray, independent: bool) -> Iterator[Mapped]:
    """A row with a count of w is w independent rows, and adds w s s'. With a sampling weight it adds w^2 s s'."""
    for owner, place, scores in pieces:
        if datasets.weights is not None:
            rows = datasets.rows(datasets.offsets[members[owner]] + place)
            weights = datasets.weights.take(members[owner], rows).astype(np.float64)[:, None, None]
            scores = scores * (np.sqrt(weights) if datasets.has_counts and independent else weights)
        yield Mapped(owner, place, scores)


def _stretches(pieces: Iterable[Mapped]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Members that have equally many rows in a piece, and their scores as [members, rows, directions]."""
    for owner, _, scores in pieces:
        first = np.flatnonzero(np.diff(owner, prepend=-1))
        lengths, (_, terms, size) = np.diff(first, append=len(owner)), scores.shape
        for length in np.unique(lengths):
            some = first[lengths == length]
            yield (
                owner[some],
                scores.take(some[:, None] + np.arange(length), 0).reshape(len(some), length * terms, size),
            )


def _outer_products(pieces: Iterable[Mapped], count: int, size: int) -> np.ndarray:
    totals = np.zeros((count, size, size))
    for owners, scores in _stretches(pieces):
        totals[owners] += scores.mT @ scores
    return totals


def cluster_codes(datasets: Datasets, dataset: int) -> np.ndarray:
    """The cluster of each row in use, numbered from 0."""
    assert datasets.clusters is not None
    rows = datasets.rows_of(dataset)
    labels = datasets.clusters.take(np.asarray(dataset), rows)
    if (labels < 0).any():
        place = int(np.argmax(labels < 0))
        row = place if datasets.clusters.role == "constant" else datasets.row_number(dataset, rows[place])
        raise Unavailable(f"Row {row} has no cluster label. Fill it in, or drop the row.")
    distinct, codes = np.unique(labels, return_inverse=True)
    if len(distinct) < 2:
        raise Unavailable("There is only one cluster, and a variance between clusters needs several.")
    return codes


def _by_clusters(
    pieces: Iterable[Mapped], datasets: Datasets, members: np.ndarray, rows: np.ndarray, size: int
) -> tuple[np.ndarray, dict[int, str]]:
    """Each member has so many `rows`, or terms."""
    assert datasets.clusters is not None
    labels = datasets.clusters.take(members, datasets.rows_of_all(members)).ravel()
    owner, first, span = np.repeat(np.arange(len(members)), rows), np.cumsum(rows) - rows, labels.max(initial=0) + 1
    keys, codes = np.unique(owner * span + labels.clip(0), return_inverse=True)
    totals = np.zeros((len(keys), size))
    for own, place, scores in pieces:
        terms = scores.shape[1]
        present = codes[(first[own] + place * terms)[:, None] + np.arange(terms)].ravel()
        order = np.argsort(present, kind="stable")
        starts = np.flatnonzero(np.diff(present[order], prepend=-1))
        totals[present[order[starts]]] += np.add.reduceat(scores.reshape(len(present), size)[order], starts)
    counts, notes = np.bincount(keys // span, minlength=len(members)), {}
    variances = _outer_products([Mapped(keys // span, keys % span, totals[:, None])], len(members), size)
    variances *= (counts / (counts - 1))[:, None, None]
    for member in np.union1d(owner[labels < 0], np.flatnonzero(counts < 2)).tolist():
        try:
            cluster_codes(datasets, members[member])
        except Unavailable as reason:
            variances[member], notes[member] = np.nan, str(reason)
    return variances, notes


def _newey_west(pieces: Iterable[Mapped], lags: int, rows: np.ndarray, size: int) -> tuple[np.ndarray, dict[int, str]]:
    """Bartlett's weights are what comes of squaring the sums over every window of `lags + 1` rows."""
    short, long = np.flatnonzero(rows <= lags), np.flatnonzero(rows > lags)
    notes = {int(i): f"ml.hac has {lags:,} lags, but there are only {rows[i]:,} rows." for i in short}
    totals, recent = np.full((len(rows), size, size), np.nan), np.zeros((len(long), lags + 1, size))
    totals[long] = 0.0

    def add(owners: np.ndarray, scores: np.ndarray) -> None:
        before = recent[places := np.searchsorted(long, owners)]
        running = np.concatenate([before, before[:, -1:] + np.cumsum(scores, axis=1)], axis=1)
        windows = running[:, lags + 1 :] - running[:, : scores.shape[1]]
        totals[owners] += windows.mT @ windows
        recent[places] = running[:, scores.shape[1] :]

    for owners, scores in _stretches(pieces):
        add(*trees.take((owners, scores), rows[owners] > lags))
    add(long, np.zeros_like(recent[:, 1:]))
    return totals / (lags + 1), notes
