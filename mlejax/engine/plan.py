"""Choose the shapes of the compiled programs from the device and the size of the work."""

import math
import os
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mlejax.compiler import one_kernel
from mlejax.compiler.cache import is_accelerator, usable_devices
from mlejax.objective.likelihood import Objective

# All in array elements.
_CACHE = 2**14
_TILE_MEMORY = 2**23
_SEGMENT_MEMORY = 2**21
_WORK_PER_CALL = 2**28
_WORTH_REWRITING = 2**19
_WORTH_OPTIMISING = 2**17
_WORTH_THREADS = 2**16

_ACCELERATOR_FACTOR = 64
_NARROW = 32
_RESIDENT_BYTES = 2**29
_SMALL_JOB_ROWS = 2**14
_BLOCK_OVERHEAD = 12
"""What a block costs beyond its rows, in rows."""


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
    tangents = min(size, 64) + 1 if hessian else 2
    footprint = density.cost.widest * tangents
    work = density.cost.work * (size + 1 if hessian else 2)
    stored = max(1, sum(node.size for node in density.columns))
    if objective.kernel is not None:
        # A kernel keeps no tangents, and its matrix products are many times faster than other work.
        footprint, tangents, work = stored, min(stored, 8), density.cost.work + size * stored // 16
    longest = min(max(2 * _CACHE // tangents, 1024) * factor, _TILE_MEMORY // footprint, _WORK_PER_CALL // work)
    if objective.kernel is not None and objective.kernel.components:
        # A block is read for its predictors and again for X'WX, and should stay in the cache in between.
        longest = min(longest, max(_CACHE // stored, 512) * factor)
    longest = _power_of_two(min(longest, _SEGMENT_MEMORY * factor // stored))

    total = int(lengths.sum())
    few_runs = len(lengths) * restarts <= 32 or (len(lengths) == 1 and restarts <= 256 and factor == 1)
    small = total <= _SMALL_JOB_ROWS
    if not any(density.per_row) and lengths.max() <= 1:
        rows = 1
    elif few_runs and small:
        rows = min(256, longest, 256 if density.cost.work < 1000 else 2 * _power_of_two(int(lengths.max())))
    else:
        rows = _best_block(lengths, longest, fine=total > 8 * _SMALL_JOB_ROWS and not few_runs)

    most = max(1, min(_SEGMENT_MEMORY * factor // (rows * stored), _WORK_PER_CALL * factor // (rows * work)))
    lanes = _power_of_two(
        2**16 * factor // size**2 + 32 * (size <= 64) if hessian and size else 2**16 * factor // max(size, 1)
    )
    if few_runs:
        tile, capacity = 1, min(16 if small else max(64, 2**16 // rows), most)
        width = min(_NARROW, lanes) if hessian and size <= 24 else 1
    else:
        # A loop in the density pays for each operation at each pass, however many blocks share it.
        wanted = 64 if density.cost.has_loop else _CACHE // (rows * footprint)
        if objective.kernel is not None:
            wanted = _CACHE // 4 // rows if objective.kernel.components else 256
        tile = _power_of_two(min(wanted * factor**2, _TILE_MEMORY * factor // (rows * footprint), most, 256 * factor))
        width = min(lanes, (2048 if hessian else 32) * factor, 8 * _power_of_two(max(most, 16)))
        width = min(width, 128 * factor) if len(lengths) * restarts < 512 * factor else width
        capacity = min(max(width, 2**16 // rows), most)
        tile = min(tile, _power_of_two(capacity))
    narrow = min(width, _NARROW) if hessian and factor == 1 else width
    devices = usable_devices()
    workers = len(devices) if factor > 1 else max(_cores(), len(devices))
    fits_a_kernel = objective.kernel is not None or density.primitives <= one_kernel.PRIMITIVES
    has_small_arrays = rows * footprint < _WORTH_THREADS
    return Plan(
        rows,
        tile,
        _power_of_two(capacity),
        width,
        narrow,
        workers,
        few_runs and small,
        unoptimised=total * restarts * density.cost.work < _WORTH_OPTIMISING,
        fused=fits_a_kernel and (density.cost.has_loop or (few_runs and has_small_arrays)),
        serial=fits_a_kernel and has_small_arrays and "dot_general" not in density.primitives,
        windows=few_runs and not small and factor == 1,
        devices=devices,
        resident=_RESIDENT_BYTES,
    )


def _best_block(lengths: np.ndarray, longest: int, fine: bool) -> int:
    """The block length that wastes least, from a ladder that is coarse unless the work is worth a compilation."""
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
