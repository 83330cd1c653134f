"""The variance of the total score, estimated from the rows' scores.

The scores are taken in coordinates in which the observed information is the identity. The sandwich is then this
variance itself, and forming it loses no digits to an ill-conditioned design.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mlejax.base.robust import Cluster, Hac
from mlejax.data.datasets import Datasets
from mlejax.inference.covariance.scores import RowScores, by_member, scores_along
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
    if not isinstance(kind, Cluster | Hac):
        return _outer_products(pieces, len(subset), root.shape[2]), {}
    variances, notes = np.full((len(subset), root.shape[2], root.shape[2]), np.nan), {}
    for owner, own in by_member(pieces):
        try:
            if isinstance(kind, Cluster):
                variances[owner] = _by_clusters(own, cluster_codes(datasets, members[owner]), root.shape[2])
            else:
                rows = subset.part.traced.terms or datasets.lengths[members[owner]]
                variances[owner] = _newey_west(own, kind.lags, rows, root.shape[2])
        except Unavailable as reason:
            notes[owner] = str(reason)
    return variances, notes


def _weighted(pieces: Iterator[Mapped], datasets: Datasets, members: np.ndarray, independent: bool) -> Iterator[Mapped]:
    """A row with a count of w is w independent rows, and adds w s s'. With a sampling weight it adds w^2 s s'."""
    for owner, place, scores in pieces:
        if datasets.weights is not None:
            rows = datasets.rows(datasets.offsets[members[owner]] + place)
            weights = datasets.weights.take(members[owner], rows).astype(np.float64)[:, None, None]
            scores = scores * (np.sqrt(weights) if datasets.has_counts and independent else weights)
        yield Mapped(owner, place, scores)


def _outer_products(pieces: Iterator[Mapped], count: int, size: int) -> np.ndarray:
    """The members that have equally many rows in a piece are summed together."""
    totals = np.zeros((count, size, size))
    for owner, _, scores in pieces:
        first = np.flatnonzero(np.diff(owner, prepend=-1))
        lengths = np.diff(first, append=len(owner))
        for length in np.unique(lengths):
            some = first[lengths == length]
            rows = scores.take(some[:, None] + np.arange(length), 0).reshape(len(some), length * scores.shape[1], size)
            totals[owner[some]] += rows.mT @ rows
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


def _by_clusters(pieces: Iterator[RowScores], codes: np.ndarray, size: int) -> np.ndarray:
    count = codes.max() + 1
    totals = np.zeros((count, size))
    for piece in pieces:
        order = np.argsort(codes[piece.places], kind="stable")
        present, starts = np.unique(codes[piece.places][order], return_index=True)
        totals[present] += np.add.reduceat(piece.scores[order], starts)
    return count / (count - 1) * totals.T @ totals


def _newey_west(pieces: Iterator[RowScores], lags: int, rows: int, size: int) -> np.ndarray:
    """Bartlett's weights are what comes of squaring the sums over every window of `lags + 1` rows."""
    if lags >= rows:
        raise Unavailable(f"ml.hac has {lags:,} lags, but there are only {rows:,} rows.")
    total, recent = np.zeros((size, size)), np.zeros((lags + 1, size))

    def add(scores: np.ndarray) -> np.ndarray:
        running = np.vstack([recent, recent[-1] + np.cumsum(scores, axis=0)])
        windows = running[lags + 1 :] - running[: len(scores)]
        total[:] += windows.T @ windows
        return running[len(scores) :]

    for piece in pieces:
        recent = add(piece.scores)
    add(np.zeros((lags, size)))
    return total / (lags + 1)
