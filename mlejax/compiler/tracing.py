"""Trace the user's density. This happens on every call, and the result keys all that is compiled from it."""

import math
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base import trees
from mlejax.base.options import Function
from mlejax.compiler import misreadings, mistakes
from mlejax.compiler.arithmetic import widened
from mlejax.compiler.cache import Cache
from mlejax.compiler.density import Density
from mlejax.compiler.graph import CUSTOM_RULES, Graph, frozen, trace
from mlejax.compiler.source import has_a_library_rule
from mlejax.compiler.staleness import afresh
from mlejax.data.datasets import Datasets
from mlejax.parameters.schema import Schema

_densities = Cache(64)
# The solver tries points that are not finite, and is compiled ahead of its calls.
_UNUSABLE_SETTINGS = {
    "jax_debug_nans": True,
    "jax_debug_infs": True,
    "jax_disable_jit": True,
    "jax_numpy_rank_promotion": "raise",
    "jax_numpy_dtype_promotion": "strict",
}


class Traced(NamedTuple):
    """A density, the sources that it reads, and the arrays that it closes over.

    `terms` is the length of the vector whose sum is the log-likelihood, where that is not a sum over rows.
    """

    density: Density
    reads: tuple[int, ...]
    captured: tuple[Any, ...]
    terms: int | None = None


def trace_density(
    function: Function, schema: Schema, datasets: Datasets, *more: Any, check: Function | None = None
) -> Traced:
    """As `trace_on_row`. The function gives a list: what is summed over the rows, and any term that is counted once.

    `check(graph, parameters, columns)` sees the graph as it was just traced, with the user's own lines.
    """
    graph, reads, captured = trace_on_row(function, schema, datasets, *more)
    count, per_row = len(schema.leaves), tuple(datasets.sources[i].role != "constant" for i in reads)
    if check is not None:
        check(graph, graph.inputs[:count], graph.inputs[count : count + len(reads)])
    return Traced(density_of(graph, count, per_row), reads, captured)


def trace_on_row(
    function: Function, schema: Schema, datasets: Datasets, *more: Any
) -> tuple[Graph, tuple[int, ...], tuple[Any, ...]]:
    """Trace `function(params, row, entries, *more)`, where `entries` has one for each source, in or out of the row.

    Gives the graph, the sources that it reads and what it closes over. The graph's inputs are the parameter arrays,
    those sources, `more` and those arrays.
    """
    _require_usual_settings()
    sources, numeric, count = datasets.sources, datasets.numeric, len(schema.leaves)
    end = count + len(numeric)

    def on_arrays(*arrays: Any) -> Any:
        params = trees.unflatten(schema.template, arrays[:count])
        entries = fill_row(datasets, arrays[count:end])
        return function(params, trees.unflatten(datasets.template, entries), entries, *arrays[end:])

    examples = [jax.ShapeDtypeStruct(leaf.shape, np.float64) for leaf in schema.leaves]
    examples += [*(jax.ShapeDtypeStruct(sources[i].shape, sources[i].column.dtype) for i in numeric), *more]
    try:
        with afresh(function):
            graph, captured = trace(on_arrays, *examples)
    except Exception as error:
        names = [leaf.name for leaf in schema.leaves]
        if better := mistakes.explain(error, [source.column for source in sources], names, datasets.has_rows):
            raise better from None
        raise

    graph = widened(graph)
    closed_over, live = dict(zip(graph.inputs[len(examples) :], captured, strict=True)), set(graph.nodes)
    # With data, an index that the density closes over is checked on the rows, where its result may be discarded.
    misreadings.refuse_constant_indexes(graph, {} if sources else closed_over)
    columns = {node: i for node, i in zip(graph.inputs[count:end], numeric, strict=True) if node in live}
    # Copies, so that later calls on a result see the numbers that the fit saw.
    arrays = {node: np.array(a) if isinstance(a, np.ndarray) else a for node, a in closed_over.items() if node in live}
    inputs = (*graph.inputs[:count], *columns, *graph.inputs[end : len(examples)], *arrays)
    return Graph(inputs, graph.outputs), tuple(columns.values()), tuple(arrays.values())


def _require_usual_settings() -> None:
    if jnp.result_type(float) != np.float64:
        raise RuntimeError("mlejax needs float64, but jax_enable_x64 has been turned off since it was imported.")
    for flag, unusable in _UNUSABLE_SETTINGS.items():
        if getattr(jax.config, flag) == unusable:
            raise RuntimeError(
                f"mlejax cannot work with {flag}={unusable!r}. Turn that off. To trace a NaN to its row and line, "
                "use model.check(data)."
            )


def density_of(graph: Graph, parameters: int, per_row: tuple[bool, ...]) -> Density:
    key = (graph.key, parameters, per_row, _custom_rules_key(graph, parameters))
    return _densities.get(key, lambda: Density(graph, parameters, per_row))


@lru_cache(32)
def with_one_more_column(density: Density, combine: Callable[[Any, Any], Any], by_row: bool) -> Density:
    """The density `combine(terms, column)`, for a column that is shaped like the terms of this one."""
    graph, split = density.terms, len(density.parameters) + len(density.columns)

    def combined(*arrays: Any) -> list[Any]:
        return [combine(graph(*arrays[:split], *arrays[split + 1 :])[0], arrays[split])]

    inputs = *graph.inputs[:split], graph.outputs[0], *graph.inputs[split:]
    return density_of(trace(combined, *inputs)[0], len(density.parameters), (*density.per_row, by_row))


def fill_row(datasets: Datasets, arrays: Any) -> list[Any]:
    """An entry for every source: the arrays for those that are numeric, and a stand-in for the others."""
    given = dict(zip(datasets.numeric, arrays, strict=True))
    return [given[i] if i in given else mistakes.UnusableColumn.of(s.column) for i, s in enumerate(datasets.sources)]


def as_numbers(value: Any) -> jax.Array:
    if value is None or isinstance(value, tuple | dict):
        raise ValueError(f"The density must return a number or an array, but it returned {type(value).__name__}.")
    array = jnp.asarray(value)
    if jnp.iscomplexobj(array):
        raise ValueError("The density must return real numbers, but it returned complex ones.")
    return array.astype(np.float64)


def one_number(result: Any, what: str) -> jax.Array:
    value = as_numbers(result)
    if math.prod(value.shape) != 1:
        raise ValueError(
            f"{what} must give one number for one row, but it gave shape {value.shape}. Sum over the row's own "
            f"elements if they are independent. {mistakes.WHOLE_DATASET}"
        )
    return value.reshape(())


def _custom_rules_key(graph: Graph, count: int) -> Hashable:
    """A graph does not show the user's own derivative rules, but the graph of its derivative does."""
    if all(node.name not in CUSTOM_RULES or has_a_library_rule(node) for node in _callers(graph)):
        return None
    for differentiate in (jax.grad, jax.jacfwd):
        try:
            derivative, captured = trace(
                differentiate(lambda *a: sum(map(jnp.sum, graph(*a))), range(count)), *graph.inputs
            )
        except (TypeError, ValueError, NotImplementedError):
            continue
        return derivative.key, frozen(captured)
    return object()


def _callers(graph: Graph) -> Any:
    for node in graph.nodes:
        yield node
        if node.name not in CUSTOM_RULES:
            for body in node.bodies():
                yield from _callers(body)
