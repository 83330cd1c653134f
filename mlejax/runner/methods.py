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

from mlejax import trees
from mlejax.cache import compiled, compiled_meanwhile, current_device
from mlejax.likelihood.graph import frozen
from mlejax.likelihood.objective import Objective
from mlejax.likelihood.terms import Terms
from mlejax.runner.chunk import Chunk
from mlejax.runner.warm_start import warm_start
from mlejax.solvers import first_order, newton
from mlejax.solvers.base import EPS, Evaluation, Outcome, Stop

_TINY_STEP = 8
_WORK_PER_PASS = 2**24

Stepper = Callable[..., newton.State]


class Method(Protocol):
    """Begins runs on a chunk, advances them, and reads off where they ended."""

    def begin(self, chunk: Chunk, runs: np.ndarray) -> Any: ...

    def warm_up(self, chunk: Chunk, state: Any, runs: np.ndarray) -> Any: ...

    def advancer(self, chunk: Chunk, state: Any) -> Callable[[Any, np.ndarray], Any]: ...

    def outcome(self, state: Any) -> Outcome: ...


def unpack(sums: Any, size: int) -> Evaluation:
    """The parts of the objective's result, which has them on its first axis."""
    information = sums[2 + size :].reshape(size, size, *sums.shape[1:]) if len(sums) > 2 + size else None
    return Evaluation(sums[0], sums[1], sums[2 : 2 + size], information, EPS * sums[1])


class Newton:
    """`points` has a row for each run. So have the other arguments of `newton.init`, unless they are scalars.

    With `bounded`, the rounding error of each trial point is bounded, and the solver keeps to where it is small.
    """

    def __init__(
        self, settings: newton.Settings, points: np.ndarray, warm_start: bool, bounded: bool, **per_run: Any
    ) -> None:
        self._settings, self._points = jax.device_put(settings), points
        self._warm_start, self._bounded, self._per_run = warm_start, bounded, per_run
        self.warm_steps = np.zeros(len(points), int)
        self._steppers: dict[Hashable, Stepper] = {}

    def begin(self, chunk: Chunk, runs: np.ndarray) -> newton.State:
        own = {name: value[runs].T if np.ndim(value) else value for name, value in self._per_run.items()}
        return newton.init(np.ascontiguousarray(self._points[runs].T), **own)

    def warm_up(self, chunk: Chunk, state: newton.State, runs: np.ndarray) -> newton.State:
        if not self._warm_start:
            return state
        state, steps = warm_start(chunk, state, self._stepper(chunk, state), self._settings)
        self.warm_steps[runs] = steps[: len(runs)]
        return state

    def advancer(self, chunk: Chunk, state: newton.State) -> Callable[[Any, np.ndarray], Any]:
        step = self._stepper(chunk, state)

        def advance(state: newton.State, running: np.ndarray) -> newton.State:
            bounds = [chunk.sums("bounded_value", state.trial, running)] if self._bounded else []
            return step(state, chunk.sums("second_order", state.trial, running), self._settings, *bounds)

        return advance

    def _stepper(self, chunk: Chunk, state: newton.State) -> Stepper:
        size, width = state.point.shape
        if (key := (width, current_device())) in self._steppers:
            return self._steppers[key]
        sums = jax.ShapeDtypeStruct((width, 2 + size + size**2), np.float64)
        hasty = chunk.job.plan.hasty and size <= _TINY_STEP
        no_bounds = jax.device_put(np.zeros((width, 2)))
        args = state, sums, self._settings, no_bounds
        program = compiled_meanwhile("newton", _newton_step, *args, hasty=hasty, whole=_newton_step)

        def step(state: newton.State, sums: Any, settings: newton.Settings, bounds: Any = no_bounds) -> newton.State:
            later: newton.State = program(state, sums, settings, bounds)
            return later

        return self._steppers.setdefault(key, step)

    outcome = staticmethod(newton.outcome)


def _newton_step(state: newton.State, sums: jax.Array, settings: newton.Settings, bounds: jax.Array) -> newton.State:
    new = unpack(sums.T, len(state.point))
    return newton.step(state, new._replace(error=jnp.maximum(new.error, bounds[:, 1])), settings)


class FirstOrder:
    """An optax optimiser. Its line search may call the objective, so the two are compiled together."""

    def __init__(
        self, optimiser: Any, tol: float, points: np.ndarray, observations: np.ndarray, max_steps: int
    ) -> None:
        self._optimiser = optax.with_extra_args_support(optimiser)
        self._key = _optimiser_key(self._optimiser)
        self._tol = np.float64(tol)
        self._runs = (points, np.maximum(observations, 1.0), np.full(len(points), max_steps))

    def begin(self, chunk: Chunk, runs: np.ndarray) -> first_order.State:
        args = trees.take(self._runs, runs)
        init = jax.vmap(partial(first_order.init, self._optimiser), out_axes=-1)
        state: first_order.State = jax.tree.map(np.array, compiled(("init", self._key), init, *args)(*args))
        return state

    def warm_up(self, chunk: Chunk, state: first_order.State, runs: np.ndarray) -> first_order.State:
        return state

    def advancer(self, chunk: Chunk, state: first_order.State) -> Callable[[Any, np.ndarray], Any]:
        job, lanes = chunk.job, chunk.padding(len(chunk.first_block))
        work = job.objective.density.cost.work * job.plan.rows * int(chunk.block_count.max()) * job.plan.width
        steps = np.int64(np.clip(_WORK_PER_PASS // work, 1, 1000))
        per_lane = (chunk.view, chunk.settings, chunk.first_block[lanes], chunk.block_count[lanes])
        args = jax.device_put((*per_lane, chunk.all_blocks, job.captured, chunk.term_arrays, self._tol, steps))
        function = partial(_first_order_steps, self._optimiser, job.objective, chunk.terms)
        advance = compiled(("first order", self._key, job.objective.key, chunk.terms.key), function, state, *args)
        return lambda state, _: advance(state, *args)

    outcome = staticmethod(first_order.outcome)


def _first_order_steps(optimiser: Any, objective: Objective, terms: Terms, state: Any, *args: Any) -> first_order.State:
    *per_lane, blocks, captured, term_arrays, tol, steps = args

    def step(state: Any, view: Any, settings: Any, first: jax.Array, count: jax.Array) -> first_order.State:
        size = len(state.trial)

        def total(quantity: str, length: int, *at: jax.Array) -> jax.Array:
            def add(i: jax.Array, sums: jax.Array) -> jax.Array:
                block = trees.take(blocks, first + jnp.minimum(i, count - 1))
                return sums + getattr(objective, quantity)(*at, view, block, captured)

            added = getattr(terms, quantity)(*at, view, settings, term_arrays) if terms.terms else jnp.zeros(length)
            return lax.fori_loop(0, count, add, added)

        surface = first_order.Surface(
            lambda point: unpack(total("first_order", 2 + size, point), size),
            lambda point, direction: total("information_product", size, point, direction),
        )
        return first_order.step(optimiser, state, surface, tol)

    def step_all(carry: tuple[Any, Any]) -> tuple[Any, Any]:
        return carry[0] + 1, jax.vmap(step, (-1, 0, 0, 0, 0), -1)(carry[1], *per_lane)

    return lax.while_loop(lambda c: (c[0] < steps) & (c[1].stop == Stop.RUNNING).any(), step_all, (0, state))[1]


def _optimiser_key(optimiser: Any) -> Hashable:
    """Each `optax.adam(0.1)` is a new object, but traces to the same program."""

    def update(point: jax.Array) -> Any:
        memory = optimiser.init(point)
        return memory, optimiser.update(point, memory, point, value=point[0], grad=point, value_fn=jnp.sum)

    jaxpr, shapes = jax.make_jaxpr(update, return_shape=True)(np.zeros(2))
    return frozen(jaxpr), jax.tree.structure(shapes)
