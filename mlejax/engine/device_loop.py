"""Newton's method as one loop on the device, in which a lane that finishes takes the next run.

A pass is the same sums and the same step as in `methods.Newton`. The host sends the starts, and reads the outcomes.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mlejax.base import trees
from mlejax.base.arrays import first_rows, is_on_device, jit_on_device, padded
from mlejax.compiler.cache import compiled
from mlejax.compiler.one_kernel import as_one_kernel
from mlejax.engine import lanes
from mlejax.engine.chunk import Chunk
from mlejax.engine.tiles import Work, sum_over_tiles
from mlejax.objective.likelihood import Objective
from mlejax.objective.terms import SumOfTerms
from mlejax.objective.total import CommonData, RunData
from mlejax.solvers import newton
from mlejax.solvers.common import Outcome, Stop
from mlejax.solvers.information import runs_first


class _Pass(NamedTuple):
    """What a pass is compiled for. The last three are as in the `Plan`."""

    objective: Objective
    terms: SumOfTerms
    can_bound: bool
    tile: int
    by_lane: bool
    fused: bool


class _Inputs(NamedTuple):
    """What a pass reads. The first `length` rows of `starts` and `runs` are in use."""

    starts: Any
    runs: RunData
    common: CommonData
    settings: newton.Settings
    length: Any
    budget: Any
    bounded: Any
    as_evaluated: Any


class _Progress(NamedTuple):
    """`state` has a column for each lane, and `run` says whose it is. `outcomes` has a row for each run."""

    state: Any
    run: Any
    issued: Any
    outcomes: Any


class NewtonOnDevice(NamedTuple):
    """For runs whose blocks are on the device all at once. See `methods.Newton` for `bounded`.

    With `as_evaluated`, an outcome has the last evaluation, even if that is not finite. So one program does for both.
    """

    settings: newton.Settings
    start: newton.Setup
    bounded: bool
    as_evaluated: bool

    def solve(self, chunk: Chunk, runs: RunData, count: int) -> Outcome:
        """For the first `count` starts. The outcome is on the device if they are."""
        job, plan, (size, rows) = chunk.job, chunk.job.plan, self.start.point.shape
        # The lanes read the next starts as one slice, which may reach past the last run.
        starts = _as_table(self.start, plan.width + plan.narrow)
        switches = np.int64(count), np.int64(plan.budget), np.bool_(self.bounded), np.bool_(self.as_evaluated)
        inputs = _Inputs(starts, runs, _common(chunk), self.settings, *switches)
        # The loop may be resumed many times.
        inputs = jax.device_put(inputs) if plan.accelerated else inputs
        sizes = size, plan.narrow, plan.width
        progress = compiled(("idle", sizes), partial(_idle, *sizes))()

        # An examination of the plain path will want the bounds, and is spared a second compilation.
        can_bound = self.bounded or (job.objective.kernel is None and type(job.objective) is Objective)
        shape = _Pass(job.objective, chunk.terms, can_bound, min(plan.tile, plan.narrow), plan.by_lane, plan.fused)
        key = "newton loop", job.objective.key, chunk.terms.key, *shape[2:]
        function, serial = (partial(_passes, shape, is_serial) for is_serial in (False, True))
        program, unfinished = compiled(key, function, progress, inputs, serial=serial, donated=1), True
        while jax.device_get(unfinished):
            job.threads.tick()
            progress, unfinished = program(progress, inputs)
        return _as_outcome(progress.outcomes if is_on_device(starts) else jax.device_get(progress.outcomes), size, rows)


def sums_at(chunk: Chunk, runs: RunData, points: jax.Array, count: int, quantity: str) -> jax.Array:
    """As `Chunk.sums`, for the first `count` of some points that are on the device."""
    plan = chunk.job.plan
    shape = _Pass(chunk.job.objective, chunk.terms, False, plan.tile, plan.by_lane, plan.fused)

    def of_the_first(common: CommonData, runs: RunData, points: jax.Array, count: jax.Array) -> jax.Array:
        return _sums(shape, False, common, runs, points, quantity, jnp.arange(len(points)) < count)

    args = _common(chunk), runs, padded(points, plan.width), np.int64(count)
    key = quantity, "on the device", shape.objective.key, shape.terms.key, *shape[2:]
    return first_rows(compiled(key, of_the_first, *args)(*args), len(points))


def _common(chunk: Chunk) -> CommonData:
    return CommonData(chunk.only_segment(), chunk.job.captured, chunk.term_arrays)


def _idle(size: int, count: int, runs: int) -> _Progress:
    state = jnp.full((lanes.length(lanes.state_like(size)), count), float(Stop.HALTED), float)
    return _Progress(
        state, jnp.zeros(count, int), jnp.zeros((), int), jnp.zeros((runs, lanes.length(_outcome_like(size))))
    )


@jit_on_device
def _as_table(start: newton.Setup, rows: int) -> Any:
    return padded(lanes.columns(start.of(slice(None))).T, rows)


@jit_on_device
def _as_outcome(table: Any, size: int, rows: int) -> Outcome:
    return runs_first(lanes.columns_as(_outcome_like(size), table[:rows].T))


@cache
def _start_like(size: int) -> newton.Setup:
    return newton.Setup(np.zeros((size, 0)), 0).of(np.arange(0))


def _outcome_like(size: int) -> Outcome:
    return newton.outcome_by_lane(lanes.state_like(size))


def _passes(shape: _Pass, serial: bool, progress: _Progress, inputs: _Inputs) -> tuple[_Progress, jax.Array]:
    """Until no run is left, or the budget of blocks is spent. Also gives whether any run is left."""
    size, count = len(inputs.settings.logarithmic), len(progress.run)
    step = as_one_kernel(_step_and_refill) if serial else _step_and_refill

    def one_pass(carry: tuple[_Progress, Any]) -> tuple[_Progress, Any]:
        (state, run, issued, outcomes), spent = carry
        own, running = trees.take(inputs.runs, run), state.stop == int(Stop.RUNNING)
        sums = partial(_sums, shape, serial, inputs.common, own, state.trial.T)
        bounds = sums("bounded_value", running & inputs.bounded) if shape.can_bound else jnp.zeros((count, 2))
        waiting = lax.dynamic_slice_in_dim(inputs.starts, issued, count), inputs.length - issued
        args = state, sums("second_order", running), bounds, inputs.settings, inputs.as_evaluated, *waiting
        state, rows, place = step(*args)
        ended = running & ((place >= 0) | (state.stop != int(Stop.RUNNING)))
        outcomes = outcomes.at[jnp.where(ended, run, len(outcomes))].set(rows, mode="drop")
        later = _Progress(state, jnp.where(place >= 0, issued + place, run), issued + (place >= 0).sum(), outcomes)
        return later, spent + jnp.maximum((own.block_count * running).sum(), count)

    def is_unfinished(progress: _Progress) -> jax.Array:
        return (progress.issued < inputs.length) | (progress.state.stop == int(Stop.RUNNING)).any()

    first = progress._replace(state=lanes.columns_as(lanes.state_like(size), progress.state))
    last, _ = lax.while_loop(lambda carry: is_unfinished(carry[0]) & (carry[1] < inputs.budget), one_pass, (first, 0))
    return last._replace(state=lanes.columns(last.state)), is_unfinished(last)


def _step_and_refill(state: newton.NewtonState, sums: jax.Array, bounds: jax.Array, *rest: Any) -> Any:
    """The next state, each lane's outcome as a row, and the place among the `starts` of any run that it took, or -1."""
    settings, as_evaluated, starts, waiting = rest
    size = len(state.point)
    new = lanes.evaluation(sums, bounds, size)
    state = newton.step(state, new, settings)
    outcome = newton.outcome_by_lane(state._replace(at=jax.tree.map(partial(jnp.where, as_evaluated), new, state.at)))
    is_idle = state.stop != int(Stop.RUNNING)
    place = jnp.cumsum(is_idle) - 1
    takes = is_idle & (place < waiting)
    fresh = newton.init(lanes.columns_as(_start_like(size), starts[place].T))
    state = jax.tree.map(partial(jnp.where, takes), fresh, state)
    return state, lanes.columns(outcome).T, jnp.where(takes, place, -1)


def _sums(
    shape: _Pass, serial: bool, common: CommonData, own: RunData, points: jax.Array, quantity: str, wanted: jax.Array
) -> jax.Array:
    def over(of_block: Callable[..., Any], data: Any, captured: Any, work: Work, by_lane: bool) -> jax.Array:
        of_block, tile = (as_one_kernel(of_block), 1) if serial and shape.fused else (of_block, shape.tile)
        return sum_over_tiles(quantity, of_block, tile, points, own.view, data, captured, work, by_lane=by_lane)

    blocks = Work.of_ranges(own.first_block, own.block_count * wanted)
    total = over(getattr(shape.objective, quantity), common.blocks, common.captured, blocks, shape.by_lane)
    if shape.terms.terms:
        each = Work.of_ranges(jnp.arange(len(wanted)), 1 * wanted)
        total += over(getattr(shape.terms, quantity), own.settings, common.term_arrays, each, False)
    return total
