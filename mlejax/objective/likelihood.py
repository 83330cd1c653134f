"""The log-likelihood of one block of rows, and its derivatives in the free coordinates."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.compiler import rounding
from mlejax.compiler.density import Density
from mlejax.compiler.differentiation import Autodiff
from mlejax.compiler.graph import Graph, Node
from mlejax.compiler.rewrites.kernel import Kernel
from mlejax.compiler.smoothing import smoothed
from mlejax.objective.summands import Differentiable, Summand, View
from mlejax.parameters.layout import Layout


class Block(NamedTuple):
    """Rows of one dataset. Those past `rows` are copies of a real one, since NaN or 0 would spoil the derivatives."""

    columns: tuple[Any, ...]
    weights: Any
    rows: Any
    is_first: Any
    prepared: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Objective(Differentiable):
    """`graph` is one of the density's own. With a `kernel`, blocks must go through `prepare` first."""

    density: Density
    layout: Layout
    graph: Graph
    mode: Autodiff
    kernel: Kernel | None = None

    @classmethod
    def plain(cls, density: Density, layout: Layout) -> "Objective":
        return cls(density, layout, density.graph, density.mode)

    @property
    def key(self) -> Hashable:
        return self.graph, self.layout.key, self.mode, self.kernel

    def prepare(self, block: Block, captured: tuple[Any, ...]) -> tuple[Any, ...]:
        assert self.kernel is not None
        args = [*[None] * len(self.density.parameters), *block.columns, *captured]
        return self.kernel.prepare(args, row_weights(block, self.length(block)))

    def prepared(self, block: Block, results: tuple[Any, ...]) -> Block:
        """The block with the results of `prepare` in place of the columns that it no longer needs."""
        assert self.kernel is not None
        density, raw = self.density, set(self.kernel.raw.values())
        needed = [node in raw or not per_row for node, per_row in zip(density.columns, density.per_row, strict=True)]
        columns = tuple(column if keep else None for column, keep in zip(block.columns, needed, strict=True))
        return block._replace(
            columns=columns, prepared=results, weights=block.weights if self.kernel.components else None
        )

    def length(self, block: Block) -> int:
        by_row = itertools.compress(block.columns, self.density.per_row)
        return max((len(array) for array in (*by_row, *block.prepared, block.weights) if np.ndim(array)), default=1)

    def summands(
        self, u: jax.Array, view: View, block: Block, captured: tuple[Any, ...], order: int
    ) -> Iterator[Summand]:
        """The rows' term, and the extra one."""
        density, length = self.density, self.length(block)

        def args_at(v: jax.Array, columns: Any = block.columns) -> list[Any]:
            return [*self.leaves(v, view), *columns, *captured]

        def term(output: int, v: jax.Array, *row: Any) -> jax.Array:
            graph = Graph(self.graph.inputs, (self.graph.outputs[output],))
            if view.smoothing is None:
                return jnp.asarray(graph(*args_at(v, row))[0])
            return smoothed(graph, density.parameters, args_at(v, row), *view.smoothing)

        def rows(v: jax.Array) -> tuple[jax.Array, jax.Array]:
            return self._over_rows(lambda _, *row: term(0, v, *row), block, None)

        def extra(v: jax.Array) -> tuple[jax.Array, jax.Array]:
            value = term(1, v, *block.columns)
            return value, jnp.abs(value)

        if self.kernel is None:
            yield Summand(block.rows > 0, rows)
        else:
            inner, outer, hessian = self.kernel.evaluate(args_at, u, block.prepared, row_weights(block, length), order)

            def staged(v: jax.Array) -> tuple[jax.Array, jax.Array]:
                value = inner + outer(v)
                return value, jnp.abs(value) + block.rows

            yield Summand(block.rows > 0, staged, 0.0 if hessian is None else hessian)
        if density.extra is not None:
            yield Summand(block.is_first, extra)

    def bounded_value(self, u: jax.Array, view: View, block: Block, captured: tuple[Any, ...]) -> jax.Array:
        """For an objective without a kernel. The value is the density's own, whatever the view's smoothing."""
        density, leaves = self.density, self.leaves(u, view)
        # The guards of a guarded graph are for derivatives in forward mode alone.
        graph = self.graph if self.mode == density.mode else density.graph
        moving = graph.dependents(density.parameters)
        by_row = graph.dependents(density.row_columns)

        def total(charge: rounding.Charge, accounts: Any) -> tuple[jax.Array, jax.Array]:
            # With an account for each row, the rows' errors are added up in one pass.
            once, for_each_row = accounts
            params = [
                charge(leaf, jnp.abs(leaf) * is_rounded, once) if is_rounded.any() else leaf
                for leaf, is_rounded in zip(leaves, self.layout.transformed, strict=True)
            ]

            def term(output: Node, own: jax.Array, *row: Any) -> jax.Array:
                part, args = Graph(graph.inputs, (output,)), [*params, *row, *captured]
                return jnp.asarray(
                    rounding.evaluate(part, args, moving, charge, lambda n: own if n in by_row else once)[0]
                )

            sums = self._over_rows(lambda own, *row: term(graph.outputs[0], own, *row), block, for_each_row)
            value, magnitude = (jnp.where(block.rows > 0, each, 0.0) for each in sums)
            for output in graph.outputs[1:]:
                value += jnp.where(block.is_first, term(output, once, *block.columns), 0.0)
            return value, magnitude

        accounts = jnp.zeros(()), jnp.zeros(self.length(block) if by_row else ())
        (value, magnitude), errors = rounding.value_and_bound(total, accounts, density.mode.forward_gradient)
        return jnp.stack([value, sum(map(jnp.sum, jax.tree.leaves(errors))) + 2 * rounding.UNIT * magnitude])

    def _over_rows(self, term: Callable[..., jax.Array], block: Block, own: Any) -> tuple[jax.Array, jax.Array]:
        """The weighted sum of `term(own, *row)` and of its size, where `own` has an entry for each row."""
        if any(self.density.per_row):
            terms = jax.vmap(term, [0, *self.density.axes])(own, *block.columns)
        else:
            terms = term(own, *block.columns) * (block.rows if block.weights is None else 1)
        weights = row_weights(block, self.length(block))
        terms = weights * jnp.where((weights != 0) | jnp.isfinite(terms), terms, 0.0)
        return terms.sum(), jnp.abs(terms).sum()


def row_weights(block: Block, length: int) -> jax.Array:
    return jnp.where(jnp.arange(length) < block.rows, 1.0 if block.weights is None else block.weights, 0.0)
