"""The estimates as a pure JAX function of the data, the weights and the penalties."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base import limits, trees
from mlejax.base.options import Options
from mlejax.base.penalties import Norm, penalties_in
from mlejax.compiler.cache import Cache
from mlejax.data.coding import Codings
from mlejax.data.columns import is_column
from mlejax.data.datasets import Datasets
from mlejax.data.designs import with_designs
from mlejax.data.reading import Extras, read_one
from mlejax.engine.strategy import NEWTON_STEPS
from mlejax.fitting.coefficients import spread_of, with_coefficients
from mlejax.fitting.problem import Definition
from mlejax.fitting.restrictions import smooth_terms, strengths, trace_prior
from mlejax.objective.likelihood import Block, Objective
from mlejax.objective.summands import View
from mlejax.objective.terms import SumOfTerms
from mlejax.parameters.schema import Leaf
from mlejax.parameters.starts import Batch, Starts, resolve_starts
from mlejax.solvers.implicit import argmax

_programs = Cache(32)


def estimate(definition: Definition, data: Any, weights: Any, options: Options) -> Any:
    kind, penalties = definition.kind, penalties_in(options.penalty)
    kind.require("estimate")
    if weights is not None:
        kind.require("weights")
    if any(isinstance(each, Norm) and each.power == 1 for each in penalties):
        raise ValueError("estimate does not take ml.l1. Use fit.")
    # The data are read and the density traced with stand-ins for the arrays whose values are not known yet.
    leaves, template = trees.flatten(definition.table(data), is_column)
    unknown = {path: leaf for path, leaf in leaves if isinstance(leaf, jax.core.Tracer)}

    def declared(scale: int, template: Any = template) -> tuple[Datasets, Starts]:
        stand_ins = [_stand_in(leaf, scale) if path in unknown else leaf for path, leaf in leaves]
        ((_, datasets),) = read_one(trees.unflatten(template, stand_ins), Extras(), kind.arrangement).parts
        codings: Codings = {}
        if definition.designs:
            datasets, codings = _with_designs(definition, datasets, weights, unknown)
        guesses = None
        if definition.starts is not None:
            guesses = [(some, definition.starts(s)) for some, s in datasets.stacks(np.arange(0 if unknown else 1))]
        params = with_coefficients(definition.params, datasets, codings)
        batch = Batch(1, datasets.dataset, guesses=guesses)
        return datasets, resolve_starts(params, options.start, options.fixed, batch)

    datasets, starts = declared(1)
    if starts.layout.schema.random:
        raise ValueError("estimate does not take a model with ml.random. Use fit.")
    if unknown and callable(definition.params):
        _require_the_same(starts, declared(2)[1])
    # JAX sorts the keys of a dict that it traces.
    if unknown and declared(1, _reversed(template))[1].layout.schema.leaves != starts.layout.schema.leaves:
        raise ValueError(
            "The parameters follow the order of a dict's columns, which jit, vmap and grad do not keep. Pass the "
            "design as a matrix, or name its columns in a list."
        )
    layout, point, spec, *_ = starts
    limits.check_hessian(layout.size)
    density, reads, captured, _ = kind.trace(layout.schema, datasets)

    def array(position: int) -> jax.Array:
        column = datasets.sources[position].column
        if column.name in unknown:
            return jnp.asarray(unknown[column.name], column.dtype)
        if np.ma.is_masked(column.values):
            raise ValueError(f"{column.title} has a missing value, and estimate drops no rows.")
        return jnp.asarray(np.ma.getdata(column.values)[... if datasets.has_rows else 0], column.dtype)

    rows = int(datasets.lengths[0])
    if weights is not None and jnp.shape(weights := jnp.asarray(weights, float)) != (rows,):
        raise ValueError(f"weights= has shape {weights.shape}, but needs {(rows,)}: one weight for each row.")

    def spreads(leaf: Leaf) -> jax.Array:
        if not (leaf.columns and penalties):
            return jnp.ones(math.prod(leaf.shape))
        matrix = jnp.column_stack([jnp.ones(rows) if each is None else array(each) for each in leaf.columns])
        return jnp.asarray(spread_of(matrix.astype(float), jnp.ones(rows) if weights is None else weights))

    ridge = strengths(penalties, 2, layout.schema, jnp.concatenate(list(map(spreads, layout.schema.leaves))))
    added = smooth_terms(ridge, trace_prior(penalties, layout.schema))
    objective, terms = Objective.plain(density, layout), SumOfTerms.of(added, layout)
    key = objective.key, terms.key, layout.schema.leaves, options.max_steps
    solve = _programs.get(key, lambda: jax.jit(partial(_solve, objective, terms, options.max_steps or NEWTON_STEPS)))
    rows_at = Block(tuple(map(array, reads)), weights, rows, True), captured
    terms_at = [each.setting for each in added], [each.captured for each in added]
    return trees.unflatten(layout.schema.template, solve(point[0], View(spec[0]), rows_at, terms_at))


def _with_designs(definition: Definition, datasets: Datasets, weights: Any, unknown: Any) -> tuple[Datasets, Any]:
    designed = with_designs(datasets, datasets, definition.designs, {})
    names = {designed.datasets.sources[i].column.name for variables in designed.needs.values() for i in variables}
    if not names.isdisjoint(unknown):
        raise ValueError("A formula needs the values of its columns, which are not known inside jit, vmap or grad.")
    if weights is not None and any(any(coding.state.values()) for coding in designed.codings.values()):
        raise ValueError("In estimate, a transform such as scale() cannot allow for weights=. Make its column first.")
    return designed.datasets, designed.codings


def _reversed(template: Any) -> Any:
    return {key: _reversed(template[key]) for key in reversed(template)} if isinstance(template, dict) else template


def _stand_in(array: Any, scale: int) -> np.ndarray:
    floats = np.linspace(0.25, 0.75, array.size).reshape(array.shape) / scale
    return floats if jnp.issubdtype(array.dtype, np.floating) else np.full(array.shape, scale).astype(array.dtype)


def _require_the_same(a: Starts, b: Starts) -> None:
    held = a.layout.fixed
    same = a.layout.schema.leaves == b.layout.schema.leaves and np.array_equal(a.limits, b.limits)
    if not (same and np.array_equal(a.spec[:, 0, held], b.spec[:, 0, held])):
        raise ValueError(
            "The parameters' shapes, limits or fixed values depend on the values of the data, which are not known "
            "inside jit, vmap or grad. Declare them as constants."
        )


def _solve(objective: Objective, terms: SumOfTerms, max_steps: int, *args: Any) -> list[jax.Array]:
    (start, view, rows_at, terms_at), layout = args, objective.layout

    def penalised(point: jax.Array) -> tuple[jax.Array, jax.Array]:
        sums = objective.value(point[:, 0], view, *rows_at) + terms.value(point[:, 0], view, *terms_at)
        return sums[:1], sums[1:]

    forward = objective.mode.forward_gradient
    point = argmax(penalised, start[:, None], layout.logarithmic, max_steps, forward) if layout.size else start[:, None]
    return objective.leaves(point[:, 0], view)
