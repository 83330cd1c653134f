"""The modes of random parameters, and functions of them.

Their covariance is inv(H) + J V J' (Kass and Steffey, 1989), where H is their information given the other parameters,
J their slopes in those, and V the covariance of those.
"""

import jax
import numpy as np

from mlejax.base import limits
from mlejax.base.estimates import Estimates
from mlejax.compiler.cache import compiled
from mlejax.compiler.graph import Graph
from mlejax.compiler.tracing import density_of
from mlejax.fitting.record import Record
from mlejax.inference.covariance.delta import Linearised, propagate
from mlejax.inference.fitted import Fitted, Subset
from mlejax.inference.unobserved import posteriors
from mlejax.objective.laplace import Laplace
from mlejax.objective.quantities import Quantity
from mlejax.parameters.schema import Schema
from mlejax.status import Verdict


def with_modes(record: Record, fitted: Fitted) -> Record:
    if (hidden := record.schema.random) is None:
        return record
    estimates, errors = record.estimates, np.full((len(fitted), hidden.own.elements), np.nan)
    modes, variances, slopes = _posteriors(fitted)
    if estimates.cov is not None:
        slopes, unknown = _through_the_modes(slopes, estimates)
        errors = np.sqrt(np.where(unknown, np.nan, variances + propagate(slopes, estimates.cov, diagonal=True)))
    recipe = record.recipe._replace(flat_prior=any(part.own for part in fitted.problem.parts))
    return record._replace(estimates=estimates._replace(modes=modes, mode_errors=errors), recipe=recipe)


def reads_random(quantity: Quantity) -> bool:
    """For a function of all the declared parameters."""
    graph, leaves = quantity.function.as_written, quantity.parameters.leaves
    return any(leaf.kind == "random" and node in graph.nodes for leaf, node in zip(leaves, graph.inputs, strict=False))


def without_random(quantity: Quantity, schema: Schema) -> Quantity:
    """The same function, which reads no random parameter, as one of the others."""
    graph, count = quantity.function.as_written, len(schema.whole.leaves)
    inputs = *schema.require_random().parted(graph.inputs[:count])[0], *graph.inputs[count:]
    return quantity._replace(
        function=density_of(Graph(inputs, graph.outputs), len(schema.leaves), ()), parameters=schema
    )


def linearise_at_modes(quantity: Quantity, record: Record, fitted: Fitted) -> tuple[Linearised, np.ndarray]:
    """The slopes are in the other parameters. Also gives the function's covariance given those."""
    estimates, hidden, results = record.estimates, record.schema.require_random(), quantity.schema.elements
    limits.check_results("The slopes", len(fitted) * results * max(results, hidden.whole.elements))
    values, slopes = quantity.linearised(hidden.flat(estimates.values, estimates.modes))
    is_random = np.repeat([leaf.kind == "random" for leaf in hidden.whole.leaves], hidden.whole.sizes)
    direct, by_modes = np.where(estimates.fixed[:, None], 0.0, slopes[..., ~is_random]), slopes[..., is_random]
    indirect, unknown = _through_the_modes(by_modes @ _posteriors(fitted)[2], estimates)
    unknown |= ((direct != 0) & estimates.unknown[:, None]).any(2) | ~np.isfinite(slopes.sum(2) + values)
    conditional = np.zeros((len(fitted), results, results))
    for where, subset in fitted.subsets(estimates.reached):
        directions = np.where(unknown[where, :, None], 0.0, by_modes[where])
        conditional[where] = _solved(subset, directions) @ directions.mT
    return Linearised(values, np.where(unknown[:, :, None], 0.0, direct + indirect), unknown), conditional


def _posteriors(fitted: Fitted) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    schema = fitted.layout.schema
    size = schema.require_random().own.elements
    void = *np.full((2, size), np.nan), np.full((size, schema.elements), np.nan)
    modes, variances, slopes = map(np.stack, zip(*(each or void for each in posteriors(fitted, "modes")), strict=True))
    return modes, variances, slopes


def _through_the_modes(slopes: np.ndarray, estimates: Estimates) -> tuple[np.ndarray, np.ndarray]:
    """What is held or on a bound is taken as given. What moves with any other that has no error has none itself."""
    given = np.isin(estimates.verdicts, [Verdict.FIXED, Verdict.AT_BOUND, Verdict.NEAR_BOUND])
    slopes = np.where(given[:, None], 0.0, slopes)
    unknown = ((slopes != 0) & estimates.unknown[:, None] | ~np.isfinite(slopes)).any(2)
    return np.where(unknown[:, :, None], 0.0, slopes), unknown


def _solved(subset: Subset, directions: np.ndarray) -> np.ndarray:
    wholes, (density, reads, captured, _) = subset.part.summed
    assert isinstance(density, Laplace)
    inputs = *subset.layout.schema.split(subset.values), *wholes.entries(reads, subset.dataset, subset.dataset)

    def for_each(own: tuple[jax.Array, ...], captured: tuple[jax.Array, ...]) -> jax.Array:
        return jax.lax.map(lambda each: density.solved(*each, *captured), own)

    args = (directions, *inputs), captured
    return np.asarray(compiled(("solved", density), for_each, *args)(*args))
