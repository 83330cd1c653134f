"""A group of runs that step together, with their data on the device."""

from collections import deque
from collections.abc import Hashable
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from mlejax.base import trees
from mlejax.base.arrays import first_rows, padded
from mlejax.compiler.cache import Program, compiled, current_device
from mlejax.compiler.one_kernel import as_one_kernel
from mlejax.data.datasets import Datasets, places
from mlejax.engine.plan import Plan
from mlejax.engine.threads import Threads
from mlejax.engine.tiles import prepare_by_tiles, sum_over_list
from mlejax.objective.blocks import BlockIndex, block_counts, gather_blocks, index_blocks
from mlejax.objective.likelihood import Block, Objective
from mlejax.objective.summands import View
from mlejax.objective.terms import AddedTerm, SumOfTerms
from mlejax.objective.total import RunData


class Gathered(NamedTuple):
    """Some datasets in order, their blocks, and those segments of them that are on the device."""

    members: np.ndarray
    blocks: BlockIndex
    segments: dict[int, Block]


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
    recent: deque[tuple[Hashable, Gathered]]
    """The blocks of the latest chunks, each with the key of its objective and their capacity."""
    unconfirmed: dict[Any, Block]
    """Blocks that a kernel has read, kept for the plain path to confirm its results on."""
    approximate: tuple[Objective, tuple[Any, ...]] | None = None
    """For scoring and BHHH: the objective that the solver steps on, and what it closes over."""


class Chunk:
    """Up to `plan.width` lanes. Each pair of a lane and a block of its dataset is one unit of work."""

    def __init__(self, job: Job, dataset: np.ndarray, view: View, added: tuple[AddedTerm, ...]) -> None:
        self.job, self.workers = job, job.plan.workers
        self.count, self.width = len(dataset), job.plan.width
        self.padding = np.minimum(np.arange(self.width), self.count - 1)
        """An index that fills the chunk's width by repeating the last lane."""
        self.terms = SumOfTerms.of(added, job.objective.layout)
        by_lane = view, tuple(each.setting for each in added)
        self.view, self.settings = trees.take(by_lane, self.padding)
        self.term_arrays = tuple(each.captured for each in added)
        members, index, segments = _gathered_for(job, dataset)
        self.index: BlockIndex = index
        self._segments: dict[int, Block] = segments
        counts, member = block_counts(job.datasets.lengths[members], job.plan.rows), np.searchsorted(members, dataset)
        self.block_count, self.first_block = counts[member], (np.cumsum(counts) - counts)[member]
        self._programs: dict[Hashable, Program] = {}

    @property
    def run_data(self) -> RunData:
        return RunData(self.view, self.settings, self.first_block[self.padding], self.block_count[self.padding])

    @cached_property
    def _pairs(self) -> list[np.ndarray]:
        """For each segment, its work: the lanes, the blocks, and each block's place in its dataset."""
        plan, lane, place = self.job.plan, np.repeat(np.arange(self.count), self.block_count), places(self.block_count)
        block = self.first_block[lane] + place
        by_block = np.argsort(block // plan.capacity if plan.by_lane else block, kind="stable")
        segment, block = np.divmod(block[by_block], plan.capacity)
        starts = np.searchsorted(segment, np.arange(1, segment[-1] + 1))
        return np.split(np.stack([lane[by_block], block, place[by_block]]), starts, axis=1)

    def padded(self, array: Any, fill: int = 0) -> Any:
        """An array with a row for each lane in use, at the chunk's width."""
        if len(array) == self.width:
            return array
        result = padded(array, self.width)
        if fill:
            result[len(array) :] = fill
        return result

    def cropped[Record](self, record: Record) -> Record:
        """The lanes in use, on the host."""
        return first_rows(jax.device_get(record), self.count)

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
                with jax.default_device(device):
                    work = self._work(pairs[:, span], job.plan.capacity)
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
        args = (points, self.view, self.settings, self.term_arrays, self._work(lanes, self.width))
        return self._summing(self.terms, quantity, args)(*args)

    def only_segment(self) -> Block:
        assert len(self.index.dataset) <= self.job.plan.capacity
        return self._segment(0)

    def _work(self, pairs: Any, length: int) -> np.ndarray:
        work = np.full((2, length), self.width, np.int32)
        work[:, : pairs.shape[-1]] = pairs
        return work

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
        blocks = job.unconfirmed.pop(key, None) or self._sent(index, capacity, windows)
        if job.objective.kernel is None:
            return blocks
        if (len(job.unconfirmed) + 1) * sum(array.nbytes for array in jax.tree.leaves(blocks)) < job.plan.kept:
            job.unconfirmed[key] = blocks
        args = (blocks, job.captured, np.int64(len(index.dataset)))
        objective, kernel = job.objective, job.objective.kernel
        program = self._compiled(("prepare", kernel), prepare_by_tiles, objective.prepare, args, job.plan.fused)
        return objective.prepared(blocks, program(*args))

    def _sent(self, index: BlockIndex, capacity: int, windows: bool) -> Block:
        """Narrow data go to an accelerator as they are, and are widened there."""
        datasets, reads, plan = self.job.datasets, self.job.reads, self.job.plan
        blocks = jax.device_put(gather_blocks(datasets, reads, index, plan.rows, capacity, windows, plan.accelerated))
        if not plan.accelerated:
            return blocks
        types = (datasets.sources[i].column.dtype for i in reads)
        return blocks._replace(
            columns=tuple(array.astype(wide) for array, wide in zip(blocks.columns, types, strict=True))
        )

    def _summing(self, summand: Objective | SumOfTerms, quantity: str, args: Any) -> Program:
        by_lane, fused = (False, True) if summand is self.terms else (self.job.plan.by_lane, self.job.plan.fused)
        by_tiles = partial(sum_over_list, quantity, by_lane=by_lane)
        return self._compiled((quantity, summand.key, by_lane), by_tiles, getattr(summand, quantity), args, fused)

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


def _gathered_for(job: Job, dataset: np.ndarray) -> Gathered:
    """Further starts and a diagnosis come back to the same datasets many times over."""
    key, capacity = (job.objective.key, job.plan.capacity), job.plan.capacity
    ordered = np.sort(dataset)
    members = ordered[np.diff(ordered, prepend=-1) > 0]
    for own, entry in reversed(job.recent.copy()):
        held, is_small = entry.members, len(entry.blocks.dataset) <= capacity or len(entry.members) == 1
        spans = own == key and is_small and held[0] <= members[0] and members[-1] <= held[-1]
        if spans and (held[np.searchsorted(held, members)] == members).all():
            return entry
    fresh = Gathered(members, index_blocks(job.datasets, members, job.plan.rows), {})
    # A large entry is kept only until the next, since it may hold as much as the device has to spare.
    if any(len(each.blocks.dataset) > capacity for each in (fresh, *(entry for _, entry in job.recent.copy()))):
        job.recent.clear()
    job.recent.append((key, fresh))
    return fresh


def _add(total: Any, part: Any) -> Any:
    if total is None or part is None:
        return part if total is None else total
    return np.asarray(total) + np.asarray(part)
