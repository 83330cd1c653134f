"""Integrate a group's random effect out, by adaptive Gauss-Hermite quadrature. One point is Laplace's approximation."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.compiler.density import Cost, Density, Rewritten
from mlejax.compiler.differentiation import FORWARD, USUAL, Autodiff
from mlejax.compiler.graph import Graph, Node, variable
from mlejax.compiler.rewrites.functions import vectorised
from mlejax.solvers import implicit

_INNER_STEPS = 200
"""In the search for each mode, which begins afresh at every evaluation."""
_INNER_PASSES = 10
"""About how many times the rows are evaluated for one value of the integral."""


class Integral:
    """Functions of `(*parameters, *columns, weights, slots, *captured)`, for one pack.

    `conditional` has the outputs of the row's and the effect's log-densities, and takes the effect after the columns.
    """

    def __init__(self, conditional: Density, effect_at: int, points: int, fast: bool) -> None:
        self._conditional, self._points, self._effect_at = conditional, points, effect_at
        self._effect = conditional.graph.inputs[effect_at]
        graph = conditional.graph
        graph = vectorised(graph, graph.dependents(conditional.columns)) if fast else graph
        # What does not depend on the effect is computed once, outside the search for its mode.
        moving = graph.dependents([self._effect])
        self._stages = []
        for output in graph.outputs:
            inside = [node for node in Graph(graph.inputs, (output,)).nodes if node in moving]
            operands = (each for node in inside for each in node.inputs if each not in moving)
            held = tuple({each: None for each in operands if each.name != "literal"}) if inside else (output,)
            self._stages.append((Graph(graph.inputs, held), Graph.cut(output, (self._effect, *held))))

    def _joint(self, args: Sequence[Any]) -> tuple[implicit.Separable, jax.Array, jax.Array]:
        """The joint log-density of each slot's rows and effect, the effect's start, and which slots have a group."""
        conditional, count, axes = self._conditional, len(self._conditional.parameters), self._conditional.axes
        params, columns = args[:count], args[count : self._effect_at]
        weights, slots, start, *captured = args[self._effect_at :]
        (row_stage, row_rest), (prior_stage, prior_rest), room = *self._stages, len(slots)

        def before(*row: Any) -> list[Any]:
            return row_stage(*params, *row, start, *captured)

        by_rows = row_stage.dependents(conditional.row_columns)
        held_axes = [0 if node in by_rows else None for node in row_stage.outputs]
        held = jax.vmap(jax.vmap(before, axes, held_axes), axes, held_axes)(*columns)
        constants = (None if axis == 0 else column for axis, column in zip(axes, columns, strict=True))
        held_prior = prior_stage(*params, *constants, start, *captured)

        def by_slot(by_strip: jax.Array) -> jax.Array:
            return by_strip if room == 1 else jax.ops.segment_sum(by_strip, slots, room)

        def joint(flat: jax.Array) -> tuple[jax.Array, jax.Array]:
            effects = flat.T.reshape(room, *self._effect.shape)
            of_strip = jax.vmap(lambda effect, _, *row: row_rest(effect, *row)[0], (None, 0, *held_axes))
            terms = jax.vmap(of_strip, (0, 0, *held_axes))(effects if room == 1 else effects[slots], weights, *held)
            terms = jnp.where(weights > 0, weights * terms, 0.0)
            prior = jax.vmap(lambda effect: prior_rest(effect, *held_prior)[0])(effects)
            return by_slot(terms.sum(1)) + prior, by_slot(jnp.abs(terms).sum(1)) + jnp.abs(prior)

        return joint, jnp.broadcast_to(start.reshape(-1, 1), (start.size, room)), by_slot(weights.sum(1)) > 0

    def _modes(self, args: Sequence[Any]) -> tuple[Any, ...]:
        joint, start, live = self._joint(args)
        forward = self._conditional.mode.forward_gradient
        mode = implicit.argmax(joint, start, np.zeros(len(start), bool), _INNER_STEPS, forward)
        at = implicit.evaluate(joint, mode, forward)
        return joint, live, mode, at.value, at.information

    def effects(self, *args: Any) -> tuple[jax.Array, jax.Array]:
        """Each slot's mode, and the covariance of the normal approximation there."""
        _, _, mode, _, information = self._modes(args)
        root, _ = information.inverse_root()
        return mode.T, (root[:, None] * root[None]).sum(2).transpose(2, 0, 1)

    def terms(self, *args: Any) -> jax.Array:
        """Each slot's marginal log-likelihood, or 0 if it has no group."""
        joint, live, mode, peak, information = self._modes(args)
        if self._points == 1:
            return jnp.where(live, peak - information.logdet() / 2 + len(mode) * math.log(2 * math.pi) / 2, 0.0)
        root, log_determinant = information.inverse_root()
        nodes, weights = np.polynomial.hermite_e.hermegauss(self._points)
        grid = np.array(list(itertools.product(range(self._points), repeat=len(mode))))
        heights = jax.vmap(lambda z: joint(mode + (root * z[:, None]).sum(1))[0])(nodes[grid])
        logs = (np.log(weights) + nodes**2 / 2)[grid].sum(1)
        held = jax.lax.stop_gradient(peak)
        return jnp.where(live, held + jnp.log(jnp.exp(heights - held + logs[:, None]).sum(0)) + log_determinant, 0.0)


class Marginal(Density):
    """The density of a pack. Its graph is a single call, so what is otherwise read from a graph is given here."""

    def __init__(self, conditional: Density, effect_at: int, points: int, shape: tuple[int, int], fast: bool) -> None:
        self.integral = Integral(conditional, effect_at, points, fast)
        self._conditional, self._shape = conditional, shape
        self._nodes = points ** conditional.graph.inputs[effect_at].size
        columns = [
            variable((*shape, *node.shape) if per_row else node.shape, node.dtype)
            for node, per_row in zip(conditional.columns, conditional.per_row, strict=True)
        ]
        columns += [variable(shape, np.dtype(np.float64)), variable(shape[:1], np.dtype(np.int64))]
        inputs = (*conditional.parameters, *columns, *conditional.graph.inputs[effect_at:])
        self._terms = Node("integral", inputs, shape[:1], np.dtype(np.float64), self.integral.terms)
        total = Node("total", (self._terms,), (), np.dtype(np.float64), jnp.sum)
        super().__init__(Graph(inputs, (total,)), len(conditional.parameters), (*conditional.per_row, True, True))

    @cached_property
    def terms(self) -> Graph:
        return Graph(self.graph.inputs, (self._terms,))

    @cached_property
    def mode(self) -> Autodiff:
        return USUAL if self._conditional.mode == USUAL else FORWARD

    @cached_property
    def guarded(self) -> Graph | None:
        return None

    def rewritten(self, vectorise: bool) -> Rewritten:
        return Rewritten(self.graph, None, "it is an integral over a random effect")

    @cached_property
    def primitives(self) -> set[str]:
        return self._conditional.primitives | (set() if self._shape[0] == 1 else {"scatter-add"})

    @cached_property
    def cost(self) -> Cost:
        rows, own = math.prod(self._shape), self._conditional.cost
        return Cost(rows * own.work * (_INNER_PASSES + self._nodes), rows * own.widest * self._nodes, has_loop=False)


marginal = lru_cache(32)(Marginal)
