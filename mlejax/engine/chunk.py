"""A group of runs that step together, with their data on the device."""

from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mlejax.base import trees
from mlejax.compiler.cache import Program, compiled, current_device
from mlejax.compiler.one_kernel import as_one_kernel
from mlejax.data.datasets import Datasets, places
from mlejax.engine.plan import Plan
from mlejax.engine.threads import Threads
from mlejax.objective.blocks import BlockIndex, block_counts, gather_blocks, index_blocks
from mlejax.objective.likelihood import Block, Objective
from mlejax.objective.summands import View, packed_length
from mlejax.objective.terms import AddedTerm, SumOfTerms
from mlejax.objective.windows import blocks_at

_KEPT_BYTES = 2**26
"""Of raw blocks, kept so that confirming a kernel's result need not gather them again."""


class Job(NamedTuple):
    """What all the chunks of one call share. `spec` and `observations` have an entry for each dataset."""

    objective: Objective
    datasets: Datasets
    reads: tuple[int, ...]
    captured: tuple[Any, ...]
    spec: np.ndarray
    observations: np.ndarray
    plan: Plan
    threads: Threads
    recent: dict[Any, Any]
    """The blocks of the latest chunk, under the key of its objective."""
    unconfirmed: dict[Any, Block]
    """Blocks that a kernel has read, kept for the plain path to confirm its results on."""
    approximate: tuple[Objective, tuple[Any, ...]] | None = None
    """For scoring and BHHH: the objective that the solver steps on, and what it closes over."""


class Chunk:
    """Up to `plan.width` lanes. Each pair of a lane and a block of its dataset is one unit of work."""

    def __init__(self, job: Job, dataset: np.ndarray, view: View, added: tuple[AddedTerm, ...], workers: int) -> None:
        self.job, self.workers = job, workers
        self.count, self.width = len(dataset), job.plan.width
        self.padding = np.minimum(np.arange(self.width), self.count - 1)
        """An index that fills the chunk's width by repeating the last lane."""
        self.terms = SumOfTerms.of(added, job.objective.layout)
        by_lane = view, tuple(each.setting for each in added)
        self.view, self.settings = jax.device_put(trees.take(by_lane, self.padding))
        self.term_arrays = tuple(each.captured for each in added)
        # A diagnosis comes back to the same few datasets many times over.
        members, index, segments = job.recent.get(job.objective.key, (np.array([-1]), None, {}))
        known = members.take(np.searchsorted(members, dataset), mode="clip") == dataset
        if not (known.all() and (len(segments) == 1 or len(members) == 1)):
            members = dataset if (np.diff(dataset) > 0).all() else np.unique(dataset)
            index, segments = index_blocks(job.datasets, members, job.plan.rows), {}
            job.recent.clear()
            job.recent[job.objective.key] = (members, index, segments)
        self.index: BlockIndex = index
        self._segments: dict[int, Block] = segments
        counts, member = block_counts(job.datasets.lengths[members], job.plan.rows), np.searchsorted(members, dataset)
        self.block_count, self.first_block = counts[member], (np.cumsum(counts) - counts)[member]

        lane = np.repeat(np.arange(len(dataset)), self.block_count)
        place = places(self.block_count)
        block = self.first_block[lane] + place
        by_block = np.argsort(block, kind="stable")
        segment, block = np.divmod(block[by_block], job.plan.capacity)
        starts = np.searchsorted(segment, np.arange(1, segment[-1] + 1))
        self._pairs = np.split(np.stack([lane[by_block], block, place[by_block]]), starts, axis=1)
        self._programs: dict[Hashable, Program] = {}

    def padded(self, array: Any, fill: int = 0) -> Any:
        """An array with a row for each lane in use, at the chunk's width."""
        if len(array) == self.width:
            return array
        result = np.zeros((self.width, *array.shape[1:]), array.dtype)
        result[: len(array)] = array
        if fill:
            result[len(array) :] = fill
        return result

    def cropped[Record](self, record: Record) -> Record:
        """The lanes in use, on the host."""
        return jax.tree.map(lambda array: np.asarray(array)[: self.count], record)

    def sums(self, quantity: str, points: Any, wanted: np.ndarray, stride: int = 1) -> Any:
        """A method of the objective with its added terms, for each wanted lane, from every `stride`-th block."""
        job, points = self.job, self.padded(points)

        # The rows of a chunk that has the threads to itself are spread over the devices.
        devices = job.plan.devices if self.workers > 1 and len(self._pairs) > 1 else (current_device(),)

        def over_segment(number: int) -> Any:
            pairs, device = self._pairs[number], devices[number % len(devices)]
            pairs, total = pairs[:2, wanted[pairs[0]] & (pairs[2] % stride == 0)], None
            for span in trees.spans(pairs.shape[1], job.plan.capacity):
                job.threads.check()
                work = np.full((2, job.plan.capacity), job.plan.width, np.int32)
                work[:, : span.stop - span.start] = pairs[:, span]
                with jax.default_device(device):
                    args = (points, self.view, self._segment(number), job.captured, work)
                    if (quantity, device) not in self._programs:
                        self._programs[quantity, device] = self._summing(job.objective, quantity, args)
                    total = _add(total, self._programs[quantity, device](*args))
            return total if len(self._pairs) == 1 or total is None else np.asarray(total)

        total = None
        # A few segments at a time, so that their partial sums do not pile up. The order of addition is fixed.
        for group in trees.spans(len(self._pairs), 8 * self.workers):
            for part in job.threads.map(over_segment, range(len(self._pairs))[group], self.workers):
                total = _add(total, part)
        if stride > 1:
            blocks = self.block_count[self.padding]
            total = np.asarray(total) * (blocks / -(-blocks // stride))[:, None]
        if self.terms.terms:
            total = _add(total, self._added_terms(quantity, points, np.flatnonzero(wanted)))
        return total

    def _added_terms(self, quantity: str, points: Any, lanes: np.ndarray) -> jax.Array:
        """They have a program of their own, so that a new one does not compile the density again."""
        work = np.full((2, self.job.plan.width), self.job.plan.width, np.int32)
        work[:, : len(lanes)] = lanes
        args = (points, self.view, self.settings, self.term_arrays, work)
        return self._summing(self.terms, quantity, args)(*args)

    @cached_property
    def all_blocks(self) -> Block:
        """Every block in one array, for a solver that evaluates the objective itself."""
        capacity = max(self.job.plan.capacity, 1 << (len(self.index.dataset) - 1).bit_length())
        return self._gather(slice(None), capacity, windows=False)

    def _segment(self, number: int) -> Block:
        if (segment := self._segments.get(number)) is None:
            capacity = self.job.plan.capacity
            segment = self._gather(slice(number * capacity, (number + 1) * capacity), capacity, self.job.plan.windows)
            if number * sum(array.nbytes for array in jax.tree.leaves(segment)) <= self.job.plan.resident * (
                len(self.job.plan.devices) if self.workers > 1 else 1
            ):
                self._segments[number] = segment
        return segment

    def _gather(self, span: slice, capacity: int, windows: bool) -> Block:
        job = self.job
        index = trees.take(self.index, span)
        key = index.dataset.tobytes(), int(index.place[0]), capacity, windows
        blocks = job.unconfirmed.pop(key, None) or jax.device_put(
            gather_blocks(job.datasets, job.reads, index, job.plan.rows, capacity, windows)
        )
        if job.objective.kernel is None:
            return blocks
        if (len(job.unconfirmed) + 1) * sum(array.nbytes for array in jax.tree.leaves(blocks)) < min(
            _KEPT_BYTES, job.plan.resident
        ):
            job.unconfirmed[key] = blocks
        args = (blocks, job.captured, np.int64(len(index.dataset)))
        objective, kernel = job.objective, job.objective.kernel
        program = self._compiled(("prepare", kernel), _prepare_by_tiles, objective.prepare, args, job.plan.fused)
        return objective.prepared(blocks, program(*args))

    def _summing(self, summand: Objective | SumOfTerms, quantity: str, args: Any) -> Program:
        by_tiles, fused = partial(_sum_over_tiles, quantity), self.job.plan.fused or summand is self.terms
        return self._compiled((quantity, summand.key), by_tiles, getattr(summand, quantity), args, fused)

    def _compiled(self, key: Hashable, by_tiles: Program, of_block: Program, args: Any, fused: bool) -> Program:
        """Tiles spread the cost of dispatching each operation. A single kernel has no such cost."""
        plan, has_loop = self.job.plan, self.job.objective.density.cost.has_loop
        tiled: Program = partial(by_tiles, of_block, plan.tile)
        if fused and has_loop:
            serial: Program | None = partial(by_tiles, as_one_kernel(of_block), 1)
        elif fused:
            serial = as_one_kernel(partial(by_tiles, of_block, 1))
        else:
            serial = tiled if plan.serial else None
        return compiled((key, plan.tile, fused, plan.serial), tiled, *args, unoptimised=plan.unoptimised, serial=serial)


def _add(total: Any, part: Any) -> Any:
    if total is None or part is None:
        return part if total is None else total
    return np.asarray(total) + np.asarray(part)


def _prepare_by_tiles(prepare: Callable[..., Any], tile: int, blocks: Block, captured: Any, count: jax.Array) -> Any:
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


def _sum_over_tiles(quantity: str, of_block: Callable[..., jax.Array], tile: int, *args: Any) -> jax.Array:
    """`work` lists pairs of a lane and a block. It ends in pairs with a lane that is out of range."""
    points, view, segment, captured, work = args
    width, size = points.shape
    count = (work[0] < width).sum()

    def of_pair(lane: jax.Array, block: jax.Array) -> jax.Array:
        return of_block(_entry(points, lane), _entry(view, lane), _entry(segment, block), captured)

    def add_tile(number: jax.Array, sums: jax.Array) -> jax.Array:
        if tile == 1:
            lane, block = work[:, number]
            return lax.dynamic_update_index_in_dim(sums, _entry(sums, lane) + of_pair(lane, block), lane, 0)
        position = number * tile + jnp.arange(tile)
        # A last tile that is not full repeats a real pair, since a loop in the density might never end on zeros.
        lanes, blocks = work[:, jnp.minimum(position, count - 1)]
        return sums.at[jnp.where(position < count, lanes, width)].add(jax.vmap(of_pair)(lanes, blocks), mode="drop")

    return lax.fori_loop(0, -(-count // tile), add_tile, jnp.zeros((width, packed_length(quantity, size))))


def _entry(record: Any, index: jax.Array) -> Any:
    return jax.tree.map(lambda array: array[0], blocks_at(record, index, 1))
