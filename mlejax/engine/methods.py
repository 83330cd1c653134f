"""Each solver as a compiled pass over a chunk."""

__lazy_modules__ = ["optax"]

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from mlejax.base import trees
from mlejax.compiler.cache import compiled, compiled_meanwhile
from mlejax.compiler.graph import frozen
from mlejax.compiler.one_kernel import as_one_kernel
from mlejax.engine import lanes
from mlejax.engine.chunk import Chunk
from mlejax.engine.lanes import Lanes
from mlejax.engine.warm_start import warm_start
from mlejax.objective.summands import packed_length
from mlejax.objective.total import CommonData, RunData, Total
from mlejax.solvers import first_order, newton
from mlejax.solvers.common import Outcome, Stop, iterate

_TINY_STEP = 8
"""In parameters. With more, the step is worth optimising even for a small job."""
_WORK_PER_PASS = 2**24
"""In array elements. A first-order method returns to the host this often, so that Ctrl-C is heard."""


class Driver(Protocol):
    """Begins runs on a chunk, advances them, and reads off where they ended. A state has a row for each run."""

    def begin(self, chunk: Chunk, runs: np.ndarray) -> Any: ...

    def advance(self, chunk: Chunk, state: Any, stragglers: int) -> Any:
        """Until no more than `stragglers` are running."""

    def outcome(self, state: Any) -> Outcome: ...


class Newton:
    """The loop over passes is on the host, for a few runs, and for rows that are streamed or shared among threads.

    With `bounded`, the rounding error of each trial point is bounded, and the solver keeps to where it is small.
    """

    def __init__(self, settings: newton.Settings, start: newton.Setup, warm_start: bool, bounded: bool) -> None:
        self._settings, self._start, self._warm_start, self._bounded = settings, start, warm_start, bounded
        self.warm_steps = np.zeros(start.point.shape[1], int)

    def begin(self, chunk: Chunk, runs: np.ndarray) -> Lanes:
        state = newton.init(self._start.of(runs))
        if self._warm_start:
            state, self.warm_steps[runs] = warm_start(chunk, state, partial(self._step_once, chunk), self._settings)
        return Lanes.of(state)

    def advance(self, chunk: Chunk, state: Lanes, stragglers: int) -> Lanes:
        step, settings = self._stepper(chunk), jax.device_put(self._settings)
        no_bounds = jax.device_put(np.zeros((chunk.width, 2)))

        def one_pass(state: Lanes, running: np.ndarray) -> Lanes:
            bounds = chunk.sums("bounded_value", state.trial, running) if self._bounded else no_bounds
            return step(state.table, chunk.sums("second_order", state.trial, running), bounds, settings, running)

        return chunk.cropped(iterate(one_pass, _widened(chunk, state), stragglers, chunk.job.threads.tick))

    def outcome(self, state: Lanes) -> Outcome:
        return newton.outcome(state.state)

    def _step_once(
        self, chunk: Chunk, state: newton.NewtonState, sums: Any, settings: newton.Settings
    ) -> newton.NewtonState:
        wide, no_bounds = _widened(chunk, Lanes.of(state)), np.zeros((chunk.width, 2))
        later = self._stepper(chunk)(wide.table, chunk.padded(sums), no_bounds, settings, wide.stop == Stop.RUNNING)
        return chunk.cropped(later).state

    def _stepper(self, chunk: Chunk) -> Callable[..., Lanes]:
        plan, size = chunk.job.plan, len(self._start.point)
        lengths = lanes.length(lanes.state_like(size)), packed_length("second_order", size), 2
        shapes = [jax.ShapeDtypeStruct((plan.width, length), np.float64) for length in lengths]
        args = *shapes, self._settings, jax.ShapeDtypeStruct((plan.width,), np.int32)
        function, serial = (partial(lanes.by_tiles, f, plan.narrow) for f in (lanes.step, as_one_kernel(lanes.step)))
        unoptimised = plan.unoptimised and size <= _TINY_STEP
        program = compiled_meanwhile(
            ("newton", plan.narrow), function, *args, unoptimised=unoptimised, serial=serial, donated=1
        )

        def step(table: Any, sums: Any, bounds: Any, settings: newton.Settings, running: np.ndarray) -> Lanes:
            listed = np.full(plan.width, -1, np.int32)
            listed[: np.count_nonzero(running)] = np.flatnonzero(running)
            return program(table, sums, bounds, settings, listed)

        return step


def _widened(chunk: Chunk, state: Lanes) -> Lanes:
    halted = int(Stop.HALTED)
    return Lanes(chunk.padded(state.table, halted), chunk.padded(state.trial), chunk.padded(state.stop, halted))


class FirstOrder:
    """An optax optimiser. Its line search may call the objective, so the two are compiled together."""

    def __init__(
        self, optimiser: Any, tol: float, points: np.ndarray, observations: np.ndarray, max_steps: int
    ) -> None:
        self._optimiser = _with_plain_state(optax.with_extra_args_support(optimiser))
        self._key = _optimiser_key(self._optimiser, points.shape[1])
        self._tol = np.float64(tol)
        self._runs = (points, np.maximum(observations, 1.0), np.full(len(points), max_steps))

    def begin(self, chunk: Chunk, runs: np.ndarray) -> first_order.OptaxState:
        args = trees.take(self._runs, runs[chunk.padding])
        init = jax.vmap(partial(first_order.init, self._optimiser))
        return chunk.cropped(compiled(("init", self._key), init, *args)(*args))

    def advance(self, chunk: Chunk, state: first_order.OptaxState, stragglers: int) -> first_order.OptaxState:
        job, state = chunk.job, trees.take(state, chunk.padding)
        state.stop[chunk.count :] = Stop.HALTED
        work = job.objective.density.cost.work * job.plan.rows * int(chunk.block_count.max()) * job.plan.width
        steps = np.int64(np.clip(_WORK_PER_PASS // work, 1, 1000))
        common = CommonData(chunk.all_blocks, job.captured, chunk.term_arrays)
        args = jax.device_put((chunk.run_data, common, self._tol, steps))
        function = partial(_first_order_steps, self._optimiser, Total(job.objective, chunk.terms))
        program = compiled(("first order", self._key, job.objective.key, chunk.terms.key), function, state, *args)
        return chunk.cropped(iterate(lambda state, _: program(state, *args), state, stragglers, job.threads.tick))

    outcome = staticmethod(first_order.outcome)


def _first_order_steps(optimiser: Any, total: Total, state: Any, *args: Any) -> first_order.OptaxState:
    runs, common, tol, steps = args

    def step(state: Any, run: RunData) -> first_order.OptaxState:
        product = partial(total.sum, "information_product", run, common)
        oracle = first_order.Oracle(partial(total.evaluate, "first_order", run, common), product)
        return first_order.step(optimiser, state, oracle, tol)

    def step_all(carry: tuple[Any, Any]) -> tuple[Any, Any]:
        return carry[0] + 1, jax.vmap(step)(carry[1], runs)

    return lax.while_loop(lambda c: (c[0] < steps) & (c[1].stop == Stop.RUNNING).any(), step_all, (0, state))[1]


def _with_plain_state(optimiser: Any) -> Any:
    """The same optimiser, with any random key in its state held as integers, which NumPy can store."""

    def is_key(leaf: Any) -> bool:
        return jnp.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key)

    def plain(state: Any) -> Any:
        return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, state)

    def update(gradient: Any, state: Any, point: Any, **more: Any) -> Any:
        def typed(like: Any, leaf: Any) -> Any:
            return jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(like)) if is_key(like) else leaf

        step, later = optimiser.update(gradient, jax.tree.map(typed, optimiser.init(point), state), point, **more)
        return step, plain(later)

    return optax.GradientTransformationExtraArgs(lambda point: plain(optimiser.init(point)), update)


def _optimiser_key(optimiser: Any, size: int) -> Hashable:
    """Each `optax.adam(0.1)` is a new object, but traces to the same program."""

    def update(point: jax.Array) -> Any:
        memory = optimiser.init(point)
        return memory, optimiser.update(point, memory, point, value=point[0], grad=point, value_fn=jnp.sum)

    jaxpr, shapes = jax.make_jaxpr(update, return_shape=True)(np.zeros(size))
    return frozen(jaxpr), jax.tree.structure(shapes)
