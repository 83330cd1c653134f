"""Refuse an index from the data that is out of range. JAX would silently clamp it, or wrap it if it is negative."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mlejax.base.wording import listing
from mlejax.checks.failures import describe_row, first_failures
from mlejax.compiler.density import Density
from mlejax.compiler.graph import Graph, Node, call, with_bodies
from mlejax.compiler.misreadings import LOOKUPS, is_outside
from mlejax.compiler.source import line_of
from mlejax.compiler.tracing import Traced
from mlejax.data.datasets import Datasets
from mlejax.objective.mapping import RowFunction


class _Lookup(NamedTuple):
    """An indexing operation, and a node that says which of its results are out of range."""

    node: Node
    outside: Node


def index_faults(traced: Traced, datasets: Datasets, members: np.ndarray, params: Sequence[Any]) -> dict[int, str]:
    """A lookup that is out of range is a fault unless the density discards it, as `jnp.where` can."""
    density, reads = traced.density, traced.reads
    strict, lookups = _strict(density)
    if strict is density.as_written:
        return {}
    flags = Graph(strict.inputs, tuple(lookup.outside for lookup in lookups))

    def test(_: Any, common: Any, place: Any, *row: Any) -> jax.Array:
        """One more than the number of the lookup at fault, or -1 if it is inside a loop."""
        args = (*common[0], *row, *common[1])
        spoiled = jnp.isnan(sum(strict(*args)))
        code = jnp.where(spoiled & ~jnp.isnan(sum(density.as_written(*args))), -1, 0)
        for number, (lookup, outside) in enumerate(zip(lookups, flags(*args), strict=True)):
            # An integer cannot carry a NaN, so a bad lookup of one counts whether or not it is discarded.
            code = jnp.where(outside.any() & (spoiled | (not lookup.node.is_float)), number + 1, code)
        return code

    def fault(dataset: int, row: int, code: int) -> str:
        index = Graph((), lookups[code - 1].node.inputs[1:]).nodes if code > 0 else density.columns
        used = [read for read, node in zip(reads, density.columns, strict=True) if node in index]
        where = describe_row(datasets, used, dataset, row) if any(density.per_row) else "the data"
        if code > 0 and not any(density.per_row):
            (outside,) = Graph(strict.inputs, (lookups[code - 1].outside,))(
                *params, *datasets.entries(reads, dataset, row), *traced.captured
            )
            where = f"row {np.argwhere(np.atleast_1d(outside))[0, 0]}"
        names = listing(repr(datasets.sources[read].column.name or "the data") for read in used)
        array = f"an array of shape {lookups[code - 1].node.inputs[0].shape}" if code > 0 else "its array"
        line = f", at {line_of(lookups[code - 1].node)}" if code > 0 else ""
        origin, place = (f" from column {names}", f" in {where}") if used else ("", "")
        return (
            f"An index{origin} is out of range for {array}{place}{line}. "
            "Codes must run from 0 to one less than the number of categories, with no -1 for a missing one."
        )

    common = tuple(map(np.asarray, params)), traced.captured
    task = RowFunction(("indices", density), test, reads, common, density.cost.widest)
    failures = first_failures(task, datasets, members)
    return {dataset: fault(dataset, *failure) for dataset, failure in failures.items()}


@lru_cache(64)
def _strict(density: Density) -> tuple[Graph, list[_Lookup]]:
    lookups: list[_Lookup] = []
    integers = [node for node in density.captured if not node.is_float]
    return _poisoned(density.as_written, density.columns, lookups, integers), lookups


def _poisoned(graph: Graph, columns: Sequence[Node], lookups: list[_Lookup], captured: Sequence[Node] = ()) -> Graph:
    """The graph with NaN for every lookup whose index comes from `columns` or `captured`, and is out of range.

    Only the latter may count from the end.
    """
    from_data, indexes = graph.dependents(columns), graph.dependents([*columns, *captured])

    def rule(old: Node, new: Node) -> Node | None:
        if old not in indexes:
            return None
        if old in from_data and _wraps_negatives(old):
            return new.inputs[1]
        if old.name in LOOKUPS and not indexes.isdisjoint(old.inputs[1:]):
            if old.params.get("mode") == lax.GatherScatterMode.CLIP:
                return None
            outside = Node("outside", new.inputs[1:], old.shape, np.bool_, lambda *index: is_outside(old, *index))
            lookups.append(_Lookup(old, outside))
            return call(_poison, [new, outside], like=old)
        fed = {new_input for new_input, each in zip(new.inputs, old.inputs, strict=True) if each in from_data}

        def inside(body: Graph, feeds: Sequence[Node | None]) -> Graph:
            return _poisoned(body, [node for node, feed in zip(body.inputs, feeds, strict=True) if feed in fed], [])

        return with_bodies(new, inside)

    return graph.rewritten(rule)


def _wraps_negatives(node: Node) -> bool:
    """Whether this is JAX's `where(i < 0, i + n, i)`, with which it counts from the end."""
    if node.name != "select_n" or node.is_float or len(node.inputs) != 3:
        return False
    test, plain, wrapped = node.inputs
    is_negative = test.name == "lt" and test.inputs[0] is plain and test.inputs[1].is_literal(0)
    return is_negative and wrapped.name == "add" and wrapped.inputs[0] is plain


def _poison(value: jax.Array, outside: jax.Array) -> jax.Array:
    return jnp.where(outside, jnp.nan, value) if jnp.issubdtype(value.dtype, jnp.floating) else value
