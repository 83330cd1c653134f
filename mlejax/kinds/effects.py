"""What a mixed model is made of, and how its rows become the packs that the engine sums."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from mlejax.base import limits, trees
from mlejax.compiler.density import Density
from mlejax.compiler.graph import Graph
from mlejax.compiler.tracing import Traced, density_of, one_number, trace_on_row
from mlejax.data.clusters import with_clusters
from mlejax.data.datasets import Datasets
from mlejax.data.packing import Packing, pack
from mlejax.engine.plan import is_accelerator
from mlejax.objective.quadrature import Marginal, marginal
from mlejax.parameters.declare import Parameter
from mlejax.parameters.schema import Schema

_WORTH_VECTORISING = 2**12


class Mixed(NamedTuple):
    """The functions that the user wrote. `effect` is where the search for each mode begins."""

    logpdf: Callable[[Any, Any, Any], Any]
    effect_logpdf: Callable[[Any, Any], Any]
    effect: np.ndarray
    group: str
    points: int


class Conditional(NamedTuple):
    """The row's and the effect's log-densities given the effect, which is the first of `captured`."""

    density: Density
    reads: tuple[int, ...]
    captured: tuple[Any, ...]


class Packed(NamedTuple):
    conditional: Conditional
    packing: Packing
    traced: Traced

    @property
    def density(self) -> Marginal:
        assert isinstance(self.traced.density, Marginal)
        return self.traced.density


def declare(logpdf: Any, effect_logpdf: Any, effect: Any, group: Any, points: Any) -> Mixed:
    if isinstance(effect, Parameter):
        raise ValueError("effect= takes plain numbers. For a positive effect, let u be its logarithm.")
    effect = np.array(effect, np.float64)
    if not (callable(logpdf) and callable(effect_logpdf)):
        raise TypeError("The density and effect_logpdf must be functions.")
    if not isinstance(group, str):
        raise ValueError(f"group= must be the name of one column, not {group!r}. Crossed effects are not covered.")
    limits.check_quadrature(effect.size, points)
    return Mixed(logpdf, effect_logpdf, effect, group, int(points))


def with_groups(datasets: Datasets, mixed: Mixed) -> Datasets:
    """The rows' groups are their clusters, and a last source that the template does not show."""
    if datasets.weight_scale is not None:
        raise ValueError("A mixed model does not take sampling_weights=.")
    try:
        datasets = with_clusters(datasets, mixed.group, None, None)
    except ValueError as error:
        raise ValueError(str(error).replace("cluster", "group")) from None
    assert datasets.clusters is not None
    return replace(datasets, sources=[*datasets.sources, datasets.clusters])


def trace_conditional(mixed: Mixed, schema: Schema, datasets: Datasets) -> Conditional:
    def both(params: Any, entries: list[Any], effect: Any) -> list[Any]:
        row = trees.unflatten(datasets.template, entries)
        return [
            one_number(mixed.logpdf(params, effect, row), "The density"),
            jnp.sum(mixed.effect_logpdf(params, effect), dtype=float),
        ]

    graph, reads, captured = trace_on_row(both, schema, datasets, False, mixed.effect)
    effect = graph.inputs[len(schema.leaves) + len(reads)]
    if not all(effect in Graph((), (output,)).nodes for output in graph.outputs):
        raise ValueError(
            "Both the density and effect_logpdf must depend on the effect, which is their second argument."
        )
    per_row = tuple(datasets.sources[i].role != "constant" for i in reads)
    return Conditional(density_of(graph, len(schema.leaves), per_row), reads, (mixed.effect, *captured))


def packed(conditional: Conditional, datasets: Datasets, points: int, rewrite: bool) -> Packed:
    given, reads, captured = conditional
    packing = pack(datasets, reads)
    fast = rewrite and datasets.offsets[-1] > _WORTH_VECTORISING and not is_accelerator()
    shape = packing.datasets.sources[-2].shape
    density = marginal(given, len(given.parameters) + len(reads), points, shape, bool(fast))
    return Packed(conditional, packing, Traced(density, tuple(range(len(reads) + 2)), captured, None))
