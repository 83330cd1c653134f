"""Choose the shapes of the compiled programs from the device and the size of the work."""

import math
import os
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mlejax.compiler import one_kernel
from mlejax.compiler.cache import current_device, is_accelerator, usable_devices
from mlejax.compiler.differentiation import COLUMNS_AT_ONCE
from mlejax.compiler.rewrites.lookups import SCATTERS
from mlejax.objective.likelihood import Objective
from mlejax.solvers.information import LARGEST_SWEPT

_CACHE = 2**14
"""In array elements, as are the next six: what the arrays of one operation may take and stay in a core's cache."""
_TILE_MEMORY = 2**23
_SEGMENT_MEMORY = 2**21
"""Of data in one transfer. `_TILE_MEMORY` is for the intermediate arrays of one tile."""
_WORK_PER_CALL = 2**28
"""So that a compiled call returns, and Ctrl-C is heard, within about a second."""
_WORTH_REWRITING = 2**19
_WORTH_OPTIMISING = 2**17
"""With less work than these in a pass, rewriting and XLA's optimiser each take longer than they save."""
_WORTH_LOOPING = 256
"""In runs. The loop compiles the solver's step again for each density, which fewer do not repay on a CPU."""
_WORTH_RESIDING = 1024
"""In runs, before an accelerator's factor. NumPy judges fewer in less time than the verdicts take to compile."""
_STEP_WORK = 16
"""A lane's step, in array elements for each one of an inversion."""
_MOST_RECENT = 8
"""Chunks whose blocks are kept, if they are small."""
_WORTH_THREADS = 2**16
"""An operation on fewer elements gains nothing from threads."""

_ACCELERATOR_FACTOR = 64
"""A card wants so many times more of everything at once."""
_NARROW = 32
"""Lanes that a CPU steps together. A job with no more runs than this has few."""
_RESIDENT_BYTES = 2**29
_KEPT_BYTES = 2**26
"""Of gathered data that a chunk may keep on a CPU, and of raw blocks that are kept to confirm a kernel's results."""
_RESIDENT_SHARE = 8
"""A device that reports its memory gives one part in so many to each of those."""
_THREADS_PER_DEVICE = 2
"""One gathers and sends a chunk while the other's is being solved."""
_NARROWING, _NARROWEST = 16, 512
"""An accelerator's chunks come in widths this many times apart, down to the second. Each is another compilation."""
_PLAIN_ROWS, _PLAIN_TILE = 1024, 8
"""The rows, and the fewest blocks, of a tile without the kernel. Those are mostly for a few runs, in a diagnosis."""
_SMALL_JOB_ROWS = 2**14
"""Up to here compiling is most of the cost, so jobs take standard shapes and share their programs."""
_BLOCK_OVERHEAD = 12
"""What a block costs beyond its rows, in rows."""
_SMALL_BLOCK, _SMALL_CAPACITY, _FEW_RESTARTS, _CHEAP_ROW = 256, 16, 256, 1000
"""Those shapes, and the restarts of one dataset that still count as few. A dearer row is not worth padding so far."""
_LONG_BLOCK, _PRODUCT_BLOCK = 1024, 512
"""Rows that a block may always have, and one that goes into X'WX, for its loops to vectorise."""
_KERNEL_TANGENTS, _PRODUCT_SPEED = 8, 16
"""A kernel keeps only a few arrays for each row, and its matrix products are so many times faster than other work."""
_STATE, _SEGMENT_ROWS, _LEAST_CAPACITY = 2**16, 2**16, 64
"""Elements of the solver's state in a chunk, and the rows and blocks of a segment that repay a call."""
_LOOP_TILE, _WIDEST_TILE = 64, 256
"""In blocks. A loop in the density pays for each operation at each pass, however many blocks share it."""
_WIDEST, _MODEST, _MODEST_JOB = 2048, 128, 512
"""The lanes of a chunk, which repay the host's work in a pass. A job of fewer runs than the last takes the modest
width."""


class Plan(NamedTuple):
    """Datasets are cut into blocks of `rows` rows, and go to the device in segments of `capacity` blocks.

    The objective is evaluated on `tile` blocks at a time, and the solver steps `width` runs at a time, or `narrow` when
    there are few. A `small` job can afford a step more than it needs, and an `unoptimised` one costs less to run than
    to optimise. `fused` says that a block's program is a single kernel, and `serial` that it has no operation that
    would gain from a library or from threads. `windows` says that matrices are read in place.
    """

    rows: int
    tile: int
    capacity: int
    width: int
    narrow: int
    workers: int
    small: bool
    unoptimised: bool
    fused: bool
    serial: bool
    windows: bool
    devices: tuple[Any, ...]
    resident: int
    """Data beyond so many bytes are gathered again at each evaluation, rather than kept."""
    kept: int
    plain_tile: int
    """The tile for any other form of the objective."""
    accelerated: bool
    by_lane: bool
    """Whether a lane's blocks must be summed before they are added to its total, for the order to be fixed."""
    budget: int
    """The blocks that one call may evaluate."""
    looped: bool
    """Whether the loop over passes is on the device, for datasets that fit a segment."""
    recent: int
    """The chunks whose blocks are kept."""
    resides: bool
    """Whether restarts and verdicts are on the device too, unless the runs that need them are as `few` as this."""
    few: int

    def narrowed(self, runs: int, blocks: int) -> "Plan":
        """For a chunk whose runs have so many blocks in all. Padding would be sent to an accelerator and read back."""
        width, capacity = self.width // _NARROWING, self.capacity // _NARROWING
        if not (self.looped and self.accelerated) or width < max(runs, _NARROWEST) or capacity < blocks:
            return self
        narrow, tile = min(self.narrow, width), min(self.tile, capacity)
        return self._replace(width=width, capacity=capacity, narrow=narrow, tile=tile).narrowed(runs, blocks)


def choose_objective(plain: Objective, lengths: np.ndarray, restarts: int, rewrite: bool) -> Objective:
    """Rewrites take longer to compile, so they are for work that takes longer to run."""
    density = plain.density
    if not rewrite or int(lengths.sum()) * restarts * density.cost.work < _WORTH_REWRITING:
        return plain
    graph, kernel, _ = density.rewritten(vectorise=not is_accelerator())
    return replace(plain, graph=graph, kernel=kernel)


def make_plan(objective: Objective, lengths: np.ndarray, restarts: int, hessian: bool) -> Plan:
    density, size = objective.density, objective.layout.size
    factor = _ACCELERATOR_FACTOR if is_accelerator() else 1
    tangents = min(size, COLUMNS_AT_ONCE) + 1 if hessian else 2
    plain_footprint = footprint = density.cost.widest * tangents
    work = density.cost.work * (size + 1 if hessian else 2)
    stored = max(1, sum(node.size for node in density.columns))
    if objective.kernel is not None:
        footprint, tangents, work = (
            stored,
            min(stored, _KERNEL_TANGENTS),
            density.cost.work + size * stored // _PRODUCT_SPEED,
        )
    longest = min(max(2 * _CACHE // tangents, _LONG_BLOCK) * factor, _TILE_MEMORY // footprint, _WORK_PER_CALL // work)
    if objective.kernel is not None and objective.kernel.components:
        # A block is read for its predictors and again for X'WX, and should stay in the cache in between.
        longest = min(longest, max(_CACHE // stored, _PRODUCT_BLOCK) * factor)
    longest = _power_of_two(min(longest, _SEGMENT_MEMORY * factor // stored))

    total = int(lengths.sum())
    few_runs = len(lengths) * restarts <= _NARROW or (len(lengths) == 1 and restarts <= _FEW_RESTARTS and factor == 1)
    small, modest = total <= _SMALL_JOB_ROWS, len(lengths) * restarts < _MODEST_JOB * factor
    if not any(density.per_row) and lengths.max() <= 1:
        rows = 1
    elif few_runs and small:
        rows = min(
            _SMALL_BLOCK,
            longest,
            _SMALL_BLOCK if density.cost.work < _CHEAP_ROW else 2 * _power_of_two(int(lengths.max())),
        )
    else:
        rows = _best_block(lengths, longest, fine=not (few_runs or (modest and total <= 8 * _SMALL_JOB_ROWS)))

    most = max(1, min(_SEGMENT_MEMORY * factor // (rows * stored), _WORK_PER_CALL * factor // (rows * work)))
    lanes = _power_of_two(
        _STATE * factor // size**2 + _NARROW * (size <= COLUMNS_AT_ONCE)
        if hessian and size
        else _STATE * factor // max(size, 1)
    )
    unoptimised = total * restarts * density.cost.work < _WORTH_OPTIMISING
    looped = not few_runs and (
        factor > 1 or (hessian and len(lengths) * restarts >= _WORTH_LOOPING and not unoptimised)
    )
    if few_runs:
        tile, capacity = 1, min(_SMALL_CAPACITY if small else max(_LEAST_CAPACITY, _SEGMENT_ROWS // rows), most)
        width = min(_NARROW, lanes) if hessian and size <= LARGEST_SWEPT else 1
    else:
        wanted = _LOOP_TILE if density.cost.has_loop else _CACHE // (rows * footprint)
        if objective.kernel is not None:
            wanted = _CACHE // 4 // rows if objective.kernel.components else _WIDEST_TILE
        tile = _power_of_two(
            min(wanted * factor**2, _TILE_MEMORY * factor // (rows * footprint), most, _WIDEST_TILE * factor)
        )
        width = min(lanes, (_WIDEST if hessian else _NARROW) * factor, 8 * _power_of_two(max(most, 16)))
        # On a CPU, the loop's work does not grow with the width, and further starts can outnumber the datasets.
        width = min(width, _MODEST * factor) if modest and not (looped and factor == 1) else width
        capacity = min(max(width, _SEGMENT_ROWS // (rows if any(density.per_row) else stored)), most)
        tile = min(tile, _power_of_two(capacity))
    on_a_cpu = min(max(tile, _NARROW), _LOOP_TILE) if looped else _NARROW
    narrow = min(width, on_a_cpu if factor == 1 else _WIDEST_TILE * factor) if hessian else width
    plain_tile = max(_PLAIN_TILE, min(_PLAIN_ROWS * factor**2, _TILE_MEMORY * factor // plain_footprint) // rows)
    devices = usable_devices()
    memory = (current_device().memory_stats() or {}).get("bytes_limit", 0) // _RESIDENT_SHARE
    kept = memory or min(_KEPT_BYTES * factor, _RESIDENT_BYTES)
    workers = _THREADS_PER_DEVICE * len(devices) if factor > 1 else max(_cores(), len(devices))
    primitives = density.primitives - (SCATTERS - objective.graph.names)
    fits_a_kernel = objective.kernel is not None or primitives <= one_kernel.PRIMITIVES
    has_small_arrays = rows * footprint < _WORTH_THREADS
    return Plan(
        rows,
        tile,
        _power_of_two(capacity),
        width,
        narrow,
        workers,
        few_runs and small,
        unoptimised=unoptimised,
        fused=fits_a_kernel and (density.cost.has_loop or (few_runs and has_small_arrays)),
        serial=fits_a_kernel and has_small_arrays and "dot_general" not in density.primitives,
        windows=few_runs and not small and factor == 1,
        devices=devices,
        resident=memory or _RESIDENT_BYTES,
        kept=kept,
        plain_tile=min(tile, _power_of_two(plain_tile)),
        accelerated=factor > 1,
        by_lane=factor > 1 and tile > 1 and bool(lengths.max() > rows),
        budget=max(1, _WORK_PER_CALL * factor // (rows * work + _STEP_WORK * (size + 2) ** 3)),
        looped=looped,
        recent=int(np.clip(kept // (8 * capacity * rows * stored), 1, _MOST_RECENT)) if looped else 1,
        resides=factor > 1 and len(lengths) * restarts >= _WORTH_RESIDING * factor,
        few=_NARROWEST,
    )


def _best_block(lengths: np.ndarray, longest: int, fine: bool) -> int:
    """The block length that wastes least, from a ladder that is coarse unless the work is worth a compilation.

    The coarse ladder goes by factors of 4, and the fine by 9%. Lengths are multiples of 4, which vectorise, and are
    costed on a sample of the datasets.
    """
    exponents = np.arange(0, math.log2(longest) + 1e-9, 1 / 8 if fine else 2)
    ladder = np.unique(np.ceil(np.append(2**exponents, longest) / 4) * 4).clip(max=longest).astype(int)
    sample, counts = np.unique(lengths[:: max(1, len(lengths) // 4096)], return_counts=True)
    costs = counts @ np.maximum(-(-sample[:, None] // ladder), 1) * (ladder + _BLOCK_OVERHEAD * (1 if fine else 8))
    return int(ladder[np.argmin(costs)])


def _power_of_two(limit: int) -> int:
    """The largest that is within `limit`, and at least 1."""
    return 1 << max(int(limit), 1).bit_length() - 1


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
