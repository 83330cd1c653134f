"""Work on the pattern of a sparse symmetric matrix, on the host: its colouring, and the order of its elimination."""

__lazy_modules__ = ["scipy.sparse"]

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from mlejax.base import limits

_DENSE_SPEED = 7
"""An element that meets more than one in so many of the rest is cheaper to leave to a dense factorisation."""
_CALL_COST = 256
"""What one turn of a loop costs, in updates."""
_LONGEST_TILE = 2**14


class Elimination(NamedTuple):
    """The arrays that `solvers.sparse` runs on. Elements are eliminated in levels whose members do not meet.

    A matrix is a vector of slots: the diagonal in the order of elimination, the entries below it in the sparse
    columns, two for padding, and the dense rest as a square. `order` lists the elements as they are eliminated.
    `pivots` has the diagonal slot for each slot before the rest. `updates` has tiles of a target, two entries of one
    column and their pivot. `entries` has tiles of a slot, its row and its column. `rest` is the slots of the square.
    """

    order: Any
    pivots: Any
    updates: Any
    entries: Any
    rest: Any


def pattern_of(rows: Any, columns: Any, shape: tuple[int, int]) -> Any:
    return scipy.sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape)


def with_diagonal(pattern: Any) -> Any:
    return (pattern + scipy.sparse.eye_array(pattern.shape[0], dtype=bool)).tocsr()


def independent_set(graph: Any, candidates: np.ndarray) -> np.ndarray:
    """Candidates of which no two meet, preferring those with few neighbours (Luby, 1986). `graph` has its diagonal."""
    priority = np.diff(graph.indptr) + np.random.default_rng(0).uniform(size=len(candidates))
    chosen, candidates = np.zeros_like(candidates), candidates.copy()
    while (some := np.flatnonzero(candidates)).size:
        rows = graph[some]
        least = np.minimum.reduceat(np.where(candidates, priority, np.inf)[rows.indices], rows.indptr[:-1])
        chosen[new := some[priority[some] == least]] = True
        candidates[graph[new].indices] = False
    return chosen


def colouring(pattern: Any) -> np.ndarray:
    """A number from 0 for each column, such that no row has two entries of one colour."""
    conflicts = with_diagonal(pattern.T @ pattern)
    colours = np.full(pattern.shape[1], -1)
    while (colours < 0).any():
        colours[independent_set(conflicts, colours < 0)] = colours.max() + 1
    return colours


def plan_elimination(pattern: Any) -> tuple[Elimination, Callable[[Any, Any], np.ndarray]]:
    """Also gives the function from pairs of elements that meet to their slots."""
    size = pattern.shape[0]
    levels, rest, (column, row) = _levels(with_diagonal(pattern + pattern.T))
    order = np.concatenate([*levels, rest])
    rank, sparse = np.argsort(order), size - len(rest)
    keys = np.sort(rank[column] * size + rank[row])
    (column, row), padding = np.divmod(keys, size), sparse + len(keys)

    def slots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        low, high = np.minimum(a, b), np.maximum(a, b)
        result = np.where(low < sparse, low, padding + 2 + (high - sparse) * len(rest) + low - sparse)
        below = (low < sparse) & (low != high)
        result[below] = sparse + np.searchsorted(keys, low[below] * size + high[below])
        return result

    # Each entry of a column is paired with itself and with those above it.
    top = np.searchsorted(column, column)
    counts = np.arange(len(keys)) - top + 1
    first = np.repeat(np.arange(len(keys)), counts)
    second = np.arange(len(first)) - np.repeat(np.cumsum(counts) - counts - top, counts)
    ends = np.cumsum([len(level) for level in levels], dtype=int)
    updates = [slots(row[first], row[second]), sparse + first, sparse + second, column[first]]
    # The first spare slot holds 0 and the second 1, so that padding changes nothing.
    plan = Elimination(
        order=order,
        pivots=np.concatenate([np.arange(sparse), column, [padding + 1] * 2]),
        updates=_tiled(updates, np.searchsorted(updates[3], ends), [padding] * 3 + [padding + 1]),
        entries=_tiled([sparse + np.arange(len(keys)), row, column], np.searchsorted(column, ends), [padding, 0, 0]),
        rest=padding + 2 + np.arange(len(rest) ** 2).reshape(len(rest), len(rest)),
    )
    return Elimination._make(array.astype(np.int32) for array in plan), lambda a, b: slots(rank[a], rank[b])


def _levels(graph: Any) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """The elements of each level, those that are left, and each eliminated one beside those that it met then."""
    levels: list[np.ndarray] = []
    left, meetings, updates = np.arange(graph.shape[0]), [np.zeros((2, 0), int)], 0
    while True:
        degrees = np.diff(graph.indptr) - 1
        # The median lets a level be large, and keeps the fill near that of a minimum-degree order.
        cheap = degrees <= min(np.median(degrees), (len(left) - 1) / _DENSE_SPEED) if len(left) else degrees > 0
        if not cheap.any():
            limits.check_factor(updates, len(left))
            return levels, left, np.hstack(meetings)
        chosen = independent_set(graph, cheap)
        updates += int((degrees[chosen] * (degrees[chosen] + 1.0)).sum()) // 2
        limits.check_factor(updates, 0)
        met = graph[chosen][:, ~chosen]
        levels.append(left[chosen])
        left, graph = left[~chosen], (graph[~chosen][:, ~chosen] + met.T @ met).tocsr()
        meetings.append(np.stack([np.repeat(levels[-1], np.diff(met.indptr)), left[met.indices]]))


def _tiled(fields: list[np.ndarray], ends: np.ndarray, padding: list[int]) -> np.ndarray:
    """With the shape [tiles, fields, length]. No tile spans two of the levels that end at `ends`."""
    counts = np.diff(ends, prepend=0)
    lengths = 1 << np.arange(_LONGEST_TILE.bit_length())
    length = lengths[np.argmin((-(-counts[:, None] // lengths)).sum(0) * (lengths + _CALL_COST))]
    taken = -(-counts // length) * length
    result = np.repeat(np.array(padding, np.int32)[:, None], max(taken.sum(), length), axis=1)
    places = np.arange(counts.sum()) + np.repeat(np.cumsum(taken) - taken - ends + counts, counts)
    for field, values in zip(result, fields, strict=True):
        field[places] = values
    return np.ascontiguousarray(result.reshape(len(fields), -1, length).swapaxes(0, 1))
