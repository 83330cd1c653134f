"""Loops on the device that take a block's function over many blocks, a tile at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from mlejax.objective.likelihood import Block
from mlejax.objective.summands import packed_length
from mlejax.objective.windows import blocks_at

_FEW_LANES = 256
"""Up to here, comparing with them all is faster than bisection."""


class Work(NamedTuple):
    """`length` pairs of a lane and a block. `at` gives the lanes and the blocks at some positions in that list."""

    length: jax.Array
    at: Callable[[jax.Array], Any]

    @classmethod
    def of_ranges(cls, first: jax.Array, counts: jax.Array) -> "Work":
        """Each lane in turn, with so many blocks from its `first` on."""
        ends = jnp.cumsum(counts)

        def at(position: jax.Array) -> tuple[jax.Array, jax.Array]:
            method = "compare_all" if len(ends) <= _FEW_LANES else "scan_unrolled"
            lane = jnp.searchsorted(ends, position, "right", method=method)
            return lane, (first - ends + counts)[lane] + position

        return cls(ends[-1], at)


def prepare_by_tiles(prepare: Callable[..., Any], tile: int, blocks: Block, captured: Any, count: jax.Array) -> Any:
    """Only the first `count` blocks hold data."""

    def of_tile(number: Any) -> Any:
        return jax.vmap(prepare, (0, None))(blocks_at(blocks, number * tile, tile), captured)

    def store(number: jax.Array, results: Any) -> Any:
        return jax.tree.map(
            lambda all_, some: lax.dynamic_update_slice_in_dim(all_, some, number * tile, 0), results, of_tile(number)
        )

    empty = jax.tree.map(
        lambda like: jnp.zeros((len(blocks.rows), *like.shape[1:]), like.dtype), jax.eval_shape(of_tile, count)
    )
    return lax.fori_loop(0, -(-count // tile), store, empty)


def sum_over_list(quantity: str, of_block: Callable[..., jax.Array], tile: int, *args: Any, by_lane: bool) -> jax.Array:
    """As `sum_over_tiles`, where the work is an array of pairs that ends in some whose lane is past the last."""
    points, *data, pairs = args
    work = Work((pairs[0] < len(points)).sum(), lambda position: pairs[:, position])
    return sum_over_tiles(quantity, of_block, tile, points, *data, work, by_lane=by_lane)


def sum_over_tiles(
    quantity: str, of_block: Callable[..., jax.Array], tile: int, *args: Any, by_lane: bool
) -> jax.Array:
    """Each lane's sum over its part of the `Work`, which is the last argument.

    A card adds to one place from many threads in no fixed order. With `by_lane`, each lane's pairs lie together in
    the work, and are summed before they are added.
    """
    points, view, segment, captured, (count, pairs_at) = args
    width, size = points.shape

    def of_pair(lane: jax.Array, block: jax.Array) -> jax.Array:
        return of_block(_entry(points, lane), _entry(view, lane), _entry(segment, block), captured)

    def add_tile(number: jax.Array, sums: jax.Array) -> jax.Array:
        if tile == 1:
            lane, block = pairs_at(number)
            return lax.dynamic_update_index_in_dim(sums, _entry(sums, lane) + of_pair(lane, block), lane, 0)
        position = number * tile + jnp.arange(tile)
        # A last tile that is not full repeats a real pair, since a loop in the density might never end on zeros.
        lanes, blocks = pairs_at(jnp.minimum(position, count - 1))
        terms, lanes = jax.vmap(of_pair)(lanes, blocks), jnp.where(position < count, lanes, width)
        if by_lane:
            terms = _running_sums(terms, lanes)
            lanes = jnp.where(jnp.diff(lanes, append=width) != 0, lanes, width)
        return sums.at[lanes].add(terms, mode="drop")

    return lax.fori_loop(0, -(-count // tile), add_tile, jnp.zeros((width, packed_length(quantity, size))))


def _running_sums(terms: jax.Array, lanes: jax.Array) -> jax.Array:
    """Cumulative sums that begin again at each new lane, by doubling (Hillis and Steele, 1986)."""

    def double(power: jax.Array, sums: jax.Array) -> jax.Array:
        earlier = jnp.arange(len(lanes)) - (1 << power)
        return sums + jnp.where(((earlier >= 0) & (lanes[earlier] == lanes))[:, None], sums[earlier], 0.0)

    return lax.fori_loop(0, (len(lanes) - 1).bit_length(), double, terms)


def _entry(record: Any, index: jax.Array) -> Any:
    return jax.tree.map(lambda array: array[0], blocks_at(record, index, 1))
