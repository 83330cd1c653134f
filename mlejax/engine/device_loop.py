"""Newton's method with the loop over passes on the device, for an accelerator.

A pass is the same sums and the same step as in `methods.Newton`. The host sends the starts, and reads the outcomes.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mlejax.compiler.cache import compiled
from mlejax.engine import lanes
from mlejax.engine.chunk import Chunk
from mlejax.engine.lanes import Lanes
from mlejax.engine.tiles import sum_over_tiles
from mlejax.objective.likelihood import Objective
from mlejax.objective.summands import View
from mlejax.objective.terms import SumOfTerms
from mlejax.objective.total import CommonData
from mlejax.solvers import newton
from mlejax.solvers.common import Outcome, Stop

_MOST_PASSES = 256
"""In one call, however little each has to do, so that Ctrl-C is heard."""


class _Pass(NamedTuple):
    """What a pass is compiled for. `tile` is in blocks and `narrow` in lanes."""

    objective: Objective
    terms: SumOfTerms
    bounded: bool
    tile: int
    narrow: int
    by_lane: bool


class _Arrays(NamedTuple):
    """What a pass reads. `work` is every pair of a lane and one of its blocks."""

    view: View
    term_settings: Any
    common: CommonData
    work: Any
    settings: newton.Settings


class NewtonOnDevice:
    """Takes the arguments of `methods.Newton`, for runs whose blocks are all on the device at once."""

    def __init__(self, settings: newton.Settings, points: np.ndarray, bounded: bool, **per_run: Any) -> None:
        self._settings, self._points, self._bounded, self._per_run = settings, points, bounded, per_run

    def begin(self, chunk: Chunk, runs: np.ndarray) -> Lanes:
        own = {
            name: chunk.padded(value[runs]) if np.ndim(value) else np.asarray(value)
            for name, value in self._per_run.items()
        }
        args = chunk.padded(self._points[runs]), own, np.int64(len(runs))
        return compiled("begin", _begin, *args)(*args)

    def advance(self, chunk: Chunk, state: Lanes, stragglers: int) -> Outcome:
        """To the end. The last few runs take a single tile, which costs less than it would to move them."""
        job, plan, (blocks, work) = chunk.job, chunk.job.plan, chunk.at_once()
        common = CommonData(blocks, job.captured, chunk.term_arrays)
        args = jax.device_put(
            (_Arrays(chunk.view, chunk.settings, common, work, self._settings), np.int64(plan.budget))
        )
        shape = _Pass(job.objective, chunk.terms, self._bounded, plan.tile, plan.narrow, plan.by_lane)
        key = "newton loop", job.objective.key, chunk.terms.key, *shape[2:]
        program, running = compiled(key, partial(_passes, shape), state, *args, donated=1), True
        while running:
            job.threads.tick()
            state, outcome, left = program(state, *args)
            running = bool(jax.device_get(left))
        return chunk.cropped(outcome)

    def outcome(self, state: Outcome) -> Outcome:
        return state


def _begin(points: jax.Array, per_run: dict[str, jax.Array], count: jax.Array) -> Lanes:
    state = newton.init(points.T, **{name: value.T for name, value in per_run.items()})
    return Lanes.of(state._replace(stop=jnp.where(jnp.arange(len(points)) < count, state.stop, int(Stop.HALTED))))


def _passes(shape: _Pass, state: Lanes, arrays: _Arrays, budget: jax.Array) -> tuple[Lanes, Outcome, jax.Array]:
    """Until no run is left, or `budget` blocks have been evaluated. Also gives whether any run is left."""
    width = len(state.stop)

    def one_pass(carry: tuple[Lanes, Any, Any]) -> tuple[Lanes, Any, Any]:
        state, passes, spent = carry
        # Only the runs that are still going are packed into tiles, so no tile waits for a slow one.
        running = state.stop == int(Stop.RUNNING)
        wanted = running.at[arrays.work[0]].get(mode="fill", fill_value=False)
        work = jnp.where(jnp.arange(len(wanted)) < wanted.sum(), arrays.work[:, _listed(wanted, 0)], width)
        sums = partial(_sums, shape, arrays, state.trial, work, _listed(running, width))
        bounds = sums("bounded_value") if shape.bounded else jnp.zeros((width, 2))
        args = state.table, sums("second_order"), bounds, arrays.settings, _listed(running, -1)
        return (
            lanes.by_tiles(lanes.step, shape.narrow, *args),
            passes + 1,
            spent + jnp.maximum(wanted.sum(), shape.tile),
        )

    def any_running(state: Lanes) -> jax.Array:
        return (state.stop == int(Stop.RUNNING)).any()

    state, _, _ = lax.while_loop(
        lambda carry: any_running(carry[0]) & (carry[1] < _MOST_PASSES) & (carry[2] < budget), one_pass, (state, 0, 0)
    )
    return state, newton.outcome(state.state), any_running(state)


def _sums(shape: _Pass, arrays: _Arrays, points: jax.Array, work: Any, running: jax.Array, quantity: str) -> jax.Array:
    blocks, captured, term_arrays = arrays.common
    args: Any = points, arrays.view, blocks, captured, work
    total = sum_over_tiles(quantity, getattr(shape.objective, quantity), shape.tile, *args, by_lane=shape.by_lane)
    if shape.terms.terms:
        args = points, arrays.view, arrays.term_settings, term_arrays, jnp.stack([running, running])
        total += sum_over_tiles(quantity, getattr(shape.terms, quantity), shape.tile, *args)
    return total


def _listed(marks: jax.Array, fill: int) -> jax.Array:
    """The positions that are marked, and then `fill`."""
    return jnp.flatnonzero(marks, size=len(marks), fill_value=fill).astype(jnp.int32)
