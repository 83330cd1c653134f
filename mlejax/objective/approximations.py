"""Stand-ins for the observed information: the scores' outer product, the expected information, and EM's."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp

from mlejax.base import trees
from mlejax.compiler.graph import Graph
from mlejax.compiler.tracing import Formula, Traced, trace_on_row
from mlejax.data.datasets import Datasets
from mlejax.objective.likelihood import Block, Objective, row_weights
from mlejax.objective.sampling import trace_sampler
from mlejax.objective.summands import Summand, View
from mlejax.parameters.layout import Layout
from mlejax.parameters.schema import Schema

_DRAWS = 8
Kind = Literal["outer", "fisher", "simulated", "complete"]


@dataclass(frozen=True)
class Approximate(Objective):
    """`helper` is the graph of the model's `fisher`, `sample` or classes. Its closed-over arrays follow the density's.

    It reads the density's columns at the positions `reads`, and a sampler replaces those at `writes`.
    """

    kind: Kind = "outer"
    helper: Graph | None = None
    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()

    @property
    def key(self) -> Hashable:
        return super().key, self.kind, self.helper and self.helper.key, self.reads, self.writes

    def summands(self, u: jax.Array, view: View, data: Any, captured: Any, order: int) -> Iterator[Summand]:
        return super().summands(u, view, data, self._split(captured)[0], order)

    def second_order(self, u: jax.Array, view: View, data: Any, captured: Any) -> jax.Array:
        information = jnp.where(data.rows > 0, self._of_rows(u, view, data, captured), 0.0)
        for extra in list(self.summands(u, view, data, captured, order=2))[1:]:
            information -= jnp.where(extra.counts, self.mode.second_order(extra.function, u)[3], 0.0)
        return jnp.concatenate([self.first_order(u, view, data, captured), information.ravel()])

    def _split(self, captured: Any) -> tuple[Any, Any]:
        own = len(self.graph.inputs) - len(self.density.parameters) - len(self.density.columns)
        return captured[:own], captured[own:]

    def _expected_complete(self, view: View, block: Block, helpers: Any, axes: Any, u: jax.Array) -> Any:
        """EM's function Q. It has the likelihood's score, so a Newton step on it is an M-step (Lange, 1995)."""
        weights, classes = row_weights(block, self.length(block)), self.helper
        assert classes is not None
        terms = jax.vmap(lambda _, *row: classes(*self.leaves(u, view), *row, *helpers)[0], axes)(
            weights, *block.columns
        )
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
            if self.kind == "simulated":
                return jax.vmap(redrawn, (None, None, 0))(row, place, jnp.arange(_DRAWS)).reshape(-1, len(u))
            return helped(row)[0] if self.kind == "fisher" else scores(row)

        axes = [0, *(0 if per_row else None for per_row in self.density.per_row)]
        if self.kind == "complete":
            return -self.mode.second_order(partial(self._expected_complete, view, block, helpers, axes), u)[3]
        by_row = jax.vmap(of_row, axes)(jnp.arange(len(weights)), *block.columns)
        by_row = jnp.where(weights[:, None, None] != 0, by_row, 0.0)
        if self.kind != "fisher":
            return jnp.einsum("r,rki,rkj->ij", weights, by_row, by_row)
        slopes = jax.jacfwd(lambda v: jnp.concatenate([leaf.ravel() for leaf in self.leaves(v, view)]))(u)
        return slopes.T @ jnp.tensordot(weights, by_row, 1) @ slopes


def approximate_information(
    method: str,
    formula: Formula,
    traced: Traced,
    layout: Layout,
    datasets: Datasets,
    classes: Traced | None = None,
    fisher: Any = None,
) -> tuple[Approximate, tuple[Any, ...]]:
    """The objective for "bhhh", "scoring" or "em", and the arrays that it closes over.

    `fisher` is from `trace_fisher`, if the model has one.
    """
    density = traced.density
    plain = (density, layout, density.graph, density.mode, None)
    if method == "em":
        if classes is None:
            raise ValueError('method="em" needs a model with classes, from Model.latent.')
        return Approximate(*plain, "complete", classes.density.graph), (*traced.captured, *classes.captured)
    if method == "bhhh":
        if formula.joint and traced.terms is None:
            raise ValueError('method="bhhh" needs the score of each term, so the model must give a vector of terms.')
        return Approximate(*plain), traced.captured
    kind: Kind
    writes: tuple[int, ...]
    if fisher is not None:
        graph, reads, captured = fisher
        kind, writes = "fisher", ()
    else:
        graph, reads, captured, writes = trace_sampler(formula, layout.schema, datasets, 'Without fisher=, "scoring"')
        kind = "simulated"
    if unread := set(reads) - set(traced.reads):
        raise ValueError(
            f"{datasets.sources[min(unread)].column.title} is read by fisher or sample, but not the density."
        )
    read, written = (
        tuple(traced.reads.index(i) if i in traced.reads else -1 for i in each) for each in (reads, writes)
    )
    return Approximate(*plain, kind, graph, read, written), (*traced.captured, *captured)


def trace_fisher(formula: Formula, schema: Schema, datasets: Datasets) -> tuple[Graph, tuple[int, ...], Any]:
    def matrix(params: Any, entries: list[Any]) -> list[jax.Array]:
        assert formula.fisher is not None
        value, size = (
            jnp.asarray(formula.fisher(params, trees.unflatten(datasets.template, entries)), float),
            schema.elements,
        )
        if value.size != size**2:
            raise ValueError(
                f"fisher must give a {size} x {size} matrix, in the order of the names, not {value.shape}."
            )
        return [value.reshape(size, size)]

    return trace_on_row(matrix, schema, datasets, formula.joint)
