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


class NewtonOnDevice:
    """For runs whose blocks are on the device all at once. See `methods.Newton` for `bounded`.

    With `as_evaluated`, an outcome has the last evaluation, even if that is not finite. So one program does for both.
    """

    def __init__(self, settings: newton.Settings, start: newton.Setup, bounded: bool, as_evaluated: bool) -> None:
        self._settings, self._start, self._bounded, self._as_evaluated = settings, start, bounded, as_evaluated

    def solve(self, chunk: Chunk, runs: np.ndarray) -> Outcome:
        job, plan, size = chunk.job, chunk.job.plan, len(self._start.point)
        start = self._start.of(runs)
        # The lanes read the next starts as one slice, which may reach past the last run.
        starts = np.zeros((plan.width + plan.narrow, lanes.length(_start_like(size))))
        starts[: len(runs)] = lanes.columns(start).T
        own = RunData(chunk.view, chunk.settings, chunk.padded(chunk.first_block), chunk.padded(chunk.block_count))
        common = CommonData(chunk.only_segment(), job.captured, chunk.term_arrays)
        switches = np.int64(len(runs)), np.int64(plan.budget), np.bool_(self._bounded), np.bool_(self._as_evaluated)
        inputs = _Inputs(starts, own, common, self._settings, *switches)
        # The loop may be resumed many times.
        inputs = jax.device_put(inputs) if plan.accelerated else inputs
        idle = np.full((lanes.length(lanes.state_like(size)), plan.narrow), float(Stop.HALTED))
        table = plan.width, lanes.length(_outcome_like(size))
        outcomes = compiled(("zeros", table), partial(jnp.zeros, table))()
        progress = _Progress(idle, np.zeros(plan.narrow, int), np.int64(0), outcomes)

        # An examination of the plain path will want the bounds, and is spared a second compilation.
        can_bound = self._bounded or (job.objective.kernel is None and type(job.objective) is Objective)
        shape = _Pass(job.objective, chunk.terms, can_bound, min(plan.tile, plan.narrow), plan.by_lane, plan.fused)
        key = "newton loop", job.objective.key, chunk.terms.key, *shape[2:]
        function, serial = (partial(_passes, shape, is_serial) for is_serial in (False, True))
        program, unfinished = compiled(key, function, progress, inputs, serial=serial, donated=1), True
        while jax.device_get(unfinished):
            job.threads.tick()
            progress, unfinished = program(progress, inputs)
        return runs_first(lanes.columns_as(_outcome_like(size), chunk.cropped(progress.outcomes).T))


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
