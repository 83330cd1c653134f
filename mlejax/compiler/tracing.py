"""Trace the user's density. This happens on every call, and the result keys all that is compiled from it."""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base import trees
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


class Formula(NamedTuple):
    """The functions that the user wrote."""

    logpdf: Callable[[Any, Any], Any]
    extra: Callable[[Any, Any], Any] | None
    joint: bool
    sample: Callable[..., Any] | None = None
    fisher: Callable[[Any, Any], Any] | None = None
    effect_sample: Callable[[Any, Any], Any] | None = None
    """In a mixed model, `sample` also takes the effect that this draws for the row's group."""


class Traced(NamedTuple):
    """A density, the sources that it reads, and the arrays that it closes over.

    `terms` is the number of terms in a joint model's vector, or None.
    """

    density: Density
    reads: tuple[int, ...]
    captured: tuple[Any, ...]
    terms: int | None


def trace_density(formula: Formula, schema: Schema, datasets: Datasets) -> Traced:
    terms = None

    def both_terms(params: Any, entries: list[Any]) -> list[jax.Array]:
        nonlocal terms
        value = _as_numbers(formula.logpdf(params, trees.unflatten(datasets.template, entries)))
        if formula.joint:
            terms = len(value) if value.ndim else None
            return [(value.reshape(len(value), -1).sum(1) if value.ndim > 1 else value).sum()]
        if formula.extra is None:
            return [one_number(value, "The density")]
        names = datasets.constant_names
        constants = dict(zip(names, entries[len(entries) - len(names) :], strict=True))
        return [one_number(value, "The density"), _as_numbers(formula.extra(params, constants)).sum()]

    graph, reads, captured = trace_on_row(both_terms, schema, datasets, formula.joint)
    if formula.joint:
        parameters, columns = graph.inputs[: len(schema.leaves)], graph.inputs[len(schema.leaves) :][: len(reads)]
        misreadings.refuse_outer_terms(graph, columns)
        misreadings.refuse_mean_of_terms(graph, parameters, columns)
    per_row = tuple(datasets.sources[i].role != "constant" for i in reads)
    return Traced(density_of(graph, len(schema.leaves), per_row), reads, captured, terms)


def trace_on_row(
    function: Callable[..., Any], schema: Schema, datasets: Datasets, joint: bool, *more: Any
) -> tuple[Graph, tuple[int, ...], tuple[Any, ...]]:
    """Trace `function(params, entries, *more)`. Gives the graph, the sources that it reads and what it closes over.

    The graph's inputs are the parameter arrays, those sources, `more` and those arrays.
    """
    _require_usual_settings()
    sources, count = datasets.sources, len(schema.leaves)
    numeric = [i for i, source in enumerate(sources) if source.column.dtype is not None]
    end = count + len(numeric)

    def on_arrays(*arrays: Any) -> Any:
        params = trees.unflatten(schema.template, arrays[:count])
        return function(params, fill_row(datasets, numeric, arrays[count:end]), *arrays[end:])

    examples = [jax.ShapeDtypeStruct(leaf.shape, np.float64) for leaf in schema.leaves]
    examples += [*(jax.ShapeDtypeStruct(sources[i].shape, sources[i].column.dtype) for i in numeric), *more]
    try:
        with afresh(function):
            graph, captured = trace(on_arrays, *examples)
    except Exception as error:
        names = [leaf.name for leaf in schema.leaves]
        if better := mistakes.explain(error, [source.column for source in sources], names, joint):
            raise better from None
        raise

    graph = widened(graph)
    # With data, an index that the density closes over is checked on the rows, where its result may be discarded.
    misreadings.refuse_constant_indexes(
        graph, {} if sources else dict(zip(graph.inputs[len(examples) :], captured, strict=True))
    )
    live = set(graph.nodes)
    columns = {node: i for node, i in zip(graph.inputs[count:end], numeric, strict=True) if node in live}
    # Copies, so that later calls on a result see the numbers that the fit saw.
    arrays = {
        node: np.array(array) if isinstance(array, np.ndarray) else array
        for node, array in zip(graph.inputs[len(examples) :], captured, strict=True)
        if node in live
    }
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


def fill_row(datasets: Datasets, positions: list[int], arrays: Any) -> list[Any]:
    """An entry for every source: the given arrays at `positions`, and a stand-in elsewhere."""
    given = dict(zip(positions, arrays, strict=True))
    return [given[i] if i in given else mistakes.UnusableColumn.of(s.column) for i, s in enumerate(datasets.sources)]


def _as_numbers(value: Any) -> jax.Array:
    if value is None or isinstance(value, tuple | dict):
        raise ValueError(f"The density must return a number or an array, but it returned {type(value).__name__}.")
    array = jnp.asarray(value)
    if jnp.iscomplexobj(array):
        raise ValueError("The density must return real numbers, but it returned complex ones.")
    return array.astype(np.float64)


def one_number(result: Any, what: str) -> jax.Array:
    value = _as_numbers(result)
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
