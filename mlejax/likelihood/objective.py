"""The log-likelihood of one block of rows, and its derivatives in the free coordinates."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from mlejax.likelihood.density import Density
from mlejax.likelihood.differentiation import Function, Mode
from mlejax.likelihood.graph import Graph
from mlejax.likelihood.smoothing import smoothed
from mlejax.parameters.layout import Layout


class Block(NamedTuple):
    """Rows of one dataset. Those past `rows` are copies of a real one, since NaN or 0 would spoil the derivatives."""

    columns: tuple[Any, ...]
    weights: Any
    rows: Any
    is_first: Any


class View(NamedTuple):
    """How one run sees the likelihood. With a basis, its coordinates z stand for `origin + basis @ z`."""

    given: Any
    origin: Any = None
    basis: Any = None
    smoothing: Any = None


@dataclass(frozen=True)
class Objective:
    density: Density
    layout: Layout
    mode: Mode

    @property
    def key(self) -> Hashable:
        return self.density, self.layout.key, self.mode

    def second_order(self, u: jax.Array, view: View, block: Block, captured: tuple[Any, ...]) -> jax.Array:
        """The log-likelihood, the sum of the sizes of its terms, the score and the information, end to end."""

        def pack(function: Function) -> jax.Array:
            value, magnitude, score, hessian = self.mode.second_order(function, u)
            return jnp.concatenate([jnp.stack([value, magnitude]), score, -hessian.ravel()])

        return self._total(pack, view, block, captured)

    def first_order(self, u: jax.Array, view: View, block: Block, captured: tuple[Any, ...]) -> jax.Array:
        """As `second_order`, without the information."""

        def pack(function: Function) -> jax.Array:
            score, (value, magnitude) = self.mode.gradient(function)(u)
            return jnp.concatenate([jnp.stack([value, magnitude]), score])

        return self._total(pack, view, block, captured)

    def value(self, u: jax.Array, view: View, block: Block, captured: tuple[Any, ...]) -> jax.Array:
        """As `first_order`, without the score."""
        return self._total(lambda function: jnp.stack(function(u)), view, block, captured)

    def information_product(
        self, u: jax.Array, direction: jax.Array, view: View, block: Block, captured: tuple[Any, ...]
    ) -> jax.Array:
        return self._total(lambda function: -self.mode.hessian_product(function, u, direction), view, block, captured)

    def _total(self, compute: Any, view: View, block: Block, captured: tuple[Any, ...]) -> jax.Array:
        parts = [jnp.where(counts, compute(function), 0.0) for counts, function in self._parts(view, block, captured)]
        return sum(parts[1:], parts[0])

    def _parts(self, view: View, block: Block, captured: tuple[Any, ...]) -> Iterator[tuple[Any, Function]]:
        """The rows' term and the extra one, each with whether it counts in this block."""
        density = self.density

        def term(graph: Graph, u: jax.Array, *row: Any) -> jax.Array:
            point = u if view.basis is None else view.origin + view.basis @ u
            args = [*self.layout.leaves(point, view.given), *row, *captured]
            if view.smoothing is None:
                return jnp.asarray(graph(*args)[0])
            return smoothed(graph, density.parameters, args, *view.smoothing)

        def rows(u: jax.Array) -> tuple[jax.Array, jax.Array]:
            axes = [0 if per_row else None for per_row in density.per_row]
            if any(density.per_row):
                terms = jax.vmap(lambda *row: term(density.row, u, *row), axes)(*block.columns)
            else:
                length = 1 if block.weights is None else len(block.weights)
                terms = term(density.row, u, *block.columns) * jnp.full(length, block.rows if length == 1 else 1)
            terms = terms if block.weights is None else block.weights * terms
            terms = jnp.where(jnp.arange(len(terms)) < block.rows, terms, 0.0)
            return terms.sum(), jnp.abs(terms).sum()

        def extra(u: jax.Array) -> tuple[jax.Array, jax.Array]:
            assert density.extra is not None
            value = term(density.extra, u, *block.columns)
            return value, jnp.abs(value)

        yield block.rows > 0, rows
        if density.extra is not None:
            yield block.is_first, extra
