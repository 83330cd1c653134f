"""Stand-ins for the observed information: the scores' outer product, the expected information, and EM's."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp

from mlejax.base.options import Function
from mlejax.compiler.graph import Graph
from mlejax.compiler.tracing import Traced, trace_on_row
from mlejax.data.datasets import Datasets
from mlejax.objective.likelihood import Block, Objective, row_weights
from mlejax.objective.sampling import Helper
from mlejax.objective.summands import Summand, View
from mlejax.parameters.layout import Layout
from mlejax.parameters.schema import Schema

_DRAWS = 8
"""For each row. The matrix only steers the steps, so it may be noisy."""
Matrix = Literal["outer", "fisher", "simulated", "complete"]


@dataclass(frozen=True)
class Approximate(Objective):
    """`helper` is the graph of the model's `fisher`, `sample` or classes. Its closed-over arrays follow the density's.

    It reads the density's columns at the positions `reads`, and a sampler replaces those at `writes`.
    """

    matrix: Matrix = "outer"
    helper: Graph | None = None
    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()

    @property
    def key(self) -> Hashable:
        return super().key, self.matrix, self.helper and self.helper.key, self.reads, self.writes

    def summands(self, u: jax.Array, view: View, data: Any, captured: Any, order: int) -> Iterator[Summand]:
        return super().summands(u, view, data, self._split(captured)[0], order)

    def second_order(self, u: jax.Array, view: View, data: Any, captured: Any) -> jax.Array:
        information = jnp.where(data.rows > 0, self._of_rows(u, view, data, captured), 0.0)
        for extra in list(self.summands(u, view, data, captured, order=2))[1:]:
            information -= jnp.where(extra.counts, self.mode.second_order(extra.function, u)[3], 0.0)
        return jnp.concatenate([self.first_order(u, view, data, captured), information.ravel()])

    def _split(self, captured: Any) -> tuple[Any, Any]:
        return captured[: len(self.density.captured)], captured[len(self.density.captured) :]

    def _expected_complete(self, view: View, block: Block, helpers: Any, axes: Any, u: jax.Array) -> Any:
        """EM's function Q. It has the likelihood's score, so a Newton step on it is an M-step (Lange, 1995)."""
        weights, classes = row_weights(block, self.length(block)), self.helper
        assert classes is not None
        by_class = jax.vmap(lambda _, *row: classes(*self.leaves(u, view), *row, *helpers)[0], axes)
        terms = by_class(weights, *block.columns)
        shares = weights[:, None] * jax.nn.softmax(jax.lax.stop_gradient(terms))
        return jnp.where(shares != 0, shares * terms, 0.0).sum(), ()

    def _of_rows(self, u: jax.Array, view: View, block: Block, captured: Any) -> jax.Array:
        own, helpers = self._split(captured)
        differentiate: Any = jax.jacfwd if self.mode.forward_hessian else jax.jacrev
        weights = row_weights(block, self.length(block))

        def scores(row: Any) -> jax.Array:
            def terms(v: jax.Array) -> jax.Array:
                return self.density.corrected_terms(*self.leaves(v, view), *row, *own)[0]

            by_reverse = not (self.density.terms.outputs[0].shape or self.mode.forward_gradient)
            return (jax.grad if by_reverse else differentiate)(terms)(u).reshape(-1, len(u))

        def helped(row: Any, *seeds: jax.Array) -> list[jax.Array]:
            assert self.helper is not None
            return self.helper(*self.leaves(u, view), *(row[i] for i in self.reads), *seeds, *helpers)

        def redrawn(row: Any, place: jax.Array, draw: jax.Array) -> jax.Array:
            new = dict(zip(self.writes, helped(row, jnp.stack([0, draw, place])), strict=True))
            return scores([new.get(i, old).astype(old.dtype) for i, old in enumerate(row)]) / _DRAWS**0.5

        def of_row(place: jax.Array, *row: Any) -> jax.Array:
            if self.matrix == "simulated":
                return jax.vmap(redrawn, (None, None, 0))(row, place, jnp.arange(_DRAWS)).reshape(-1, len(u))
            return helped(row)[0] if self.matrix == "fisher" else scores(row)

        axes = [0, *self.density.axes]
        if self.matrix == "complete":
            return -self.mode.second_order(partial(self._expected_complete, view, block, helpers, axes), u)[3]
        by_row = jax.vmap(of_row, axes)(jnp.arange(len(weights)), *block.columns)
        by_row = jnp.where(weights[:, None, None] != 0, by_row, 0.0)
        if self.matrix != "fisher":
            return jnp.einsum("r,rki,rkj->ij", weights, by_row, by_row)
        slopes = jax.jacfwd(lambda v: jnp.concatenate([leaf.ravel() for leaf in self.leaves(v, view)]))(u)
        return slopes.T @ jnp.tensordot(weights, by_row, 1) @ slopes


def approximated(
    matrix: Matrix, layout: Layout, traced: Traced, datasets: Datasets, helper: Helper | None = None
) -> tuple[Approximate, tuple[Any, ...]]:
    """The objective with another matrix for its information, and the arrays that it closes over."""
    density, (graph, reads, captured, writes) = traced.density, helper or (None, (), (), ())
    if unread := set(reads) - set(traced.reads):
        title = datasets.sources[min(unread)].column.title
        raise ValueError(f"{title} is read by fisher or sample, but not the density.")
    positions = (tuple(traced.reads.index(i) if i in traced.reads else -1 for i in each) for each in (reads, writes))
    objective = Approximate(density, layout, density.graph, density.mode, None, matrix, graph, *positions)
    return objective, (*traced.captured, *captured)


def trace_fisher(fisher: Function, schema: Schema, datasets: Datasets) -> Helper:
    size = schema.elements

    def matrix(params: Any, row: Any, _: Any) -> list[jax.Array]:
        if (value := jnp.asarray(fisher(params, row), float)).size != size**2:
            raise ValueError(f"fisher must give a {size} x {size} matrix, in the order of names, not {value.shape}.")
        return [value.reshape(size, size)]

    return Helper(*trace_on_row(matrix, schema, datasets))
