"""The sparse information of one long vector in a traced function, from a few products with its Hessian.

Crossed factors would need hundreds of products, since each level meets many others. So what each lookup gives is made
a variable of its own, and those meet only within a row. With W the Hessian in all the variables, and T their Jacobian
in the vector, the Hessian in the vector is T' W T.
"""

__lazy_modules__ = ["scipy.sparse"]

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import lax

from mlejax.base import limits
from mlejax.compiler.differentiation import COLUMNS_AT_ONCE
from mlejax.compiler.graph import Graph, Node
from mlejax.compiler.sparsity import Meetings
from mlejax.data.datasets import places
from mlejax.solvers.ordering import Elimination, colouring, plan_elimination, with_diagonal
from mlejax.solvers.sparse import assembled


class Recovery(NamedTuple):
    """How the matrix is read off the products. Each term is an entry of W times two of T, and goes to one slot.

    The seeds have a row for each product, with W and with T. The entries are positions in those products.
    """

    seeds: Any
    lookup_seeds: Any
    curvatures: Any
    slopes: Any
    slots: Any
    plan: Elimination


class SparseHessian:
    """Of a graph's only output, in its first input."""

    def __init__(self, graph: Graph) -> None:
        moving = graph.dependents(graph.inputs[:1])
        lookups = [node for node in graph.nodes if node.name == "gather" and node in moving and node.is_float]
        later = graph.dependents(lookups)
        self._lookups = Graph(graph.inputs, tuple(node for node in lookups if later.isdisjoint(node.inputs)))
        self._rest = Graph.cut(graph.outputs[0], (*self._lookups.outputs, *graph.inputs))
        self._graph, self._size = graph, graph.inputs[0].size

    def analyse(self, value: Callable[[Node], Any]) -> tuple[Recovery, np.ndarray]:
        """`value` gives the graph's other inputs. Also gives the elements that meet nothing, not even themselves."""
        sizes = [self._size, *(node.size for node in self._lookups.outputs)]
        identity, others = scipy.sparse.eye_array(sum(sizes), dtype=bool, format="csr"), self._graph.inputs[1:]
        vector, *looked_up = (identity[end - size : end] for size, end in zip(sizes, np.cumsum(sizes), strict=True))
        meetings, still = Meetings(sum(sizes)), [None] * len(others)
        reads = meetings.follow(self._lookups, [vector, *still], _evaluator(others, others, value))
        own = self._rest.inputs[len(sizes) :]
        meetings.follow(self._rest, [*looked_up, vector, *still], _evaluator(own, others, value))
        curvature, jacobian = meetings.hessian(), scipy.sparse.vstack([vector, *reads], "csr")[:, : self._size]

        colours, lookup_colours = _symmetric_colouring(curvature), colouring(jacobian[self._size :])
        limits.check_products((int(colours.colour.max()) + 1 + int(lookup_colours.max())) * sum(sizes))
        (a, b), counts = curvature.nonzero(), np.diff(jacobian.indptr)
        limits.check_meetings(float(counts[a] @ counts[b].astype(float)), "the rows")
        # Every pair of an element behind a, and one behind b.
        entry = np.repeat(np.arange(len(a)), counts[a] * counts[b])
        left, right = np.divmod(places(counts[a] * counts[b]), counts[b][entry])
        i, j = (jacobian.indices[jacobian.indptr[v[entry]] + k].astype(int) for v, k in ((a, left), (b, right)))
        a, b, i, j = (each[i >= j] for each in (a[entry].astype(int), b[entry].astype(int), i, j))
        plan, slots = plan_elimination(jacobian.T @ curvature @ jacobian)
        # An entry is read in the product that has its column alone, and a hub's is the only one for all its entries.
        row, column = np.where(colours.is_hub[a], [b, a], [a, b])
        recovery = Recovery(
            seeds=_seeds(colours.colour),
            lookup_seeds=_seeds(lookup_colours),
            curvatures=(colours.colour[column] * sum(sizes) + row).astype(np.int32),
            slopes=(lookup_colours[np.stack([i, j])] * sum(sizes) + np.stack([a, b])).astype(np.int32),
            slots=slots(i, j).astype(np.int32),
            plan=plan,
        )
        return recovery, np.flatnonzero(np.bincount(i[i == j], minlength=self._size) == 0)

    def information(self, recovery: Recovery, vector: jax.Array, args: Sequence[Any]) -> jax.Array:
        """Minus the Hessian, in the slots of `recovery.plan`."""
        nodes, size = self._lookups.outputs, self._size

        def variables(v: jax.Array) -> jax.Array:
            return jnp.concatenate([v, *(each.ravel() for each in self._lookups(v, *args))])

        def total(w: jax.Array) -> jax.Array:
            v, *parts = jnp.split(w, np.cumsum([size, *(node.size for node in nodes)])[:-1])
            return self._rest(*(part.reshape(node.shape) for part, node in zip(parts, nodes, strict=True)), v, *args)[0]

        here, push = jax.linearize(variables, vector)
        # The lookups' own curvature counts in proportion to the slope in what they give.
        multipliers = jax.grad(total)(here)
        bend = jax.linearize(jax.grad(lambda w: total(w) + multipliers @ variables(w[:size])), here)[1]
        curvatures, slopes = (
            _each(linear, seeds).ravel() for linear, seeds in ((bend, recovery.seeds), (push, recovery.lookup_seeds))
        )
        return assembled(
            recovery.plan, recovery.slots, -curvatures[recovery.curvatures] * slopes[recovery.slopes].prod(0)
        )


def _each(linear: Callable[[jax.Array], jax.Array], seeds: jax.Array) -> jax.Array:
    def product(seed: jax.Array) -> jax.Array:
        return linear(seed.astype(float))

    return (
        jax.vmap(product)(seeds)
        if len(seeds) <= COLUMNS_AT_ONCE
        else lax.map(product, seeds, batch_size=COLUMNS_AT_ONCE)
    )


def _evaluator(
    inputs: Sequence[Node], originals: Sequence[Node], value: Callable[[Node], Any]
) -> Callable[[Node], Any]:
    """Asks for no more of the inputs than a node needs."""

    def of(node: Node) -> Any:
        part = Graph(tuple(inputs), (node,))
        return part(*(value(b) if a in part.nodes else None for a, b in zip(inputs, originals, strict=True)))[0]

    return of


class _Colours(NamedTuple):
    colour: np.ndarray
    is_hub: np.ndarray


def _symmetric_colouring(pattern: Any) -> _Colours:
    """A hub meets so many others that it gets a product of its own, as a fixed effect under REML does."""
    degrees = np.diff(pattern.indptr)
    descending = np.pad(np.sort(degrees)[::-1], (0, 1))
    is_hub = degrees > descending[np.argmin(descending + np.arange(len(descending)))]
    colours = np.zeros(len(degrees), int)
    colours[~is_hub] = colouring(with_diagonal(pattern[~is_hub][:, ~is_hub]))
    colours[is_hub] = colours[~is_hub].max(initial=-1) + 1 + np.arange(is_hub.sum())
    return _Colours(colours, is_hub)


def _seeds(colours: np.ndarray) -> np.ndarray:
    return colours == np.arange(colours.max() + 1)[:, None]
