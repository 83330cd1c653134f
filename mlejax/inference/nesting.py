"""Find where a restricted model lies in a full one, and so whether the usual distribution of a test holds.

Names alone cannot say that a Poisson is a negative binomial of infinite size, or that an exponential is an ordinary
gamma. So the full model is fitted by least squares to the restricted one's log-density in every row. If the models are
nested the fit is perfect, and its verdicts tell whether the null is inside the space, on its edge, or unidentified.
"""

import enum
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mlejax import trees
from mlejax.data.datasets import source_of
from mlejax.fitting import fit_problem
from mlejax.inference.fitted import Fitted, Site
from mlejax.inference.scores import log_densities
from mlejax.likelihood.density import Density
from mlejax.likelihood.graph import trace, variable
from mlejax.likelihood.tracing import Traced, density_of
from mlejax.options import Options
from mlejax.parameters.schema import Schema
from mlejax.record import Record
from mlejax.status import Verdict

_PERFECT = 1e-6
_RESTARTS = 24


class Null(enum.IntEnum):
    INTERIOR = 0
    ONE_BOUND = 1
    """One parameter is on a bound, or infinite."""
    IRREGULAR = 2
    """Several are, or one is not identified, or the null is on an edge of the support."""
    UNCONFIRMED = 3
    """No point of the full model was found that gives the restricted one."""


class Embedding(NamedTuple):
    """The null as natural values of the full model, and which of them are not ordinary interior points."""

    null: np.ndarray
    values: np.ndarray
    irregular: np.ndarray


def can_embed(fitted: Fitted | None) -> bool:
    if fitted is None or fitted.formula.extra is not None:
        return False
    return not fitted.formula.joint or fitted.problem.parts[0].traced.terms is not None


def by_names(restricted: Record, schema: Schema, limits: np.ndarray, fixed: np.ndarray) -> Embedding:
    """For when the rows are not at hand. An element that the restricted model lacks is 0, unless it has limits."""
    estimates, count = restricted.estimates, len(limits)
    twin = _twins(restricted.schema, schema)
    known, lo, hi = twin >= 0, limits[:, 0], limits[:, 1]
    values = np.where(known, estimates.values[:, twin], np.nan)
    on_limit = known & ~fixed & estimates.fixed[:, twin] & ((values == lo) | (values == hi))
    constrained = np.repeat(
        [leaf.kind != "interval" for leaf in schema.leaves], [s.stop - s.start for s in schema.spans]
    )
    doubtful = (~known & ~fixed & (constrained | np.isfinite(lo) | np.isfinite(hi))).any(1)
    null = np.select(
        [doubtful, on_limit.sum(1) > 1, on_limit.any(1)],
        [Null.UNCONFIRMED, Null.IRREGULAR, Null.ONE_BOUND],
        np.zeros(count, int),
    )
    return Embedding(null, values, on_limit | known & _is_irregular(estimates.verdicts)[:, twin])


def embed(restricted: Fitted, full: Fitted, wanted: np.ndarray) -> Embedding:
    shape = (len(full), full.layout.schema.elements)
    result = Embedding(np.full(len(full), Null.UNCONFIRMED), np.full(shape, np.nan), np.zeros(shape, bool))
    for outer, nulls in restricted.sites(wanted):
        for inner, site in full[outer].sites():
            if site.part.traced.terms == nulls.part.traced.terms:
                trees.put(result, outer[inner], _embed(nulls[inner], site))
    return result


def _embed(null: Site, site: Site) -> Embedding:
    density, reads, captured, terms = site.part.traced
    datasets = replace(site.part.datasets.chosen(site.dataset), weights=None, weight_scale=None)
    target = source_of("target", log_densities(null, null.values), "rows" if terms is None else "constant")
    datasets = replace(datasets, sources=[*datasets.sources, target])
    traced = Traced(_misfit(density, terms), (*reads, len(datasets.sources) - 1), captured, None)

    twin = _twins(null.layout.schema, site.layout.schema)
    named = site.layout.unconstrain(np.where(twin >= 0, null.values[:, twin], site.values), site.given)
    problem = site.problem_on(datasets, traced, np.where(np.isfinite(named), named, site.resumed()))
    options = Options(cov=None, progress=False, rewrite=site.options.rewrite, seed=site.options.seed)
    found = fit_problem(problem, options, many=True).record.estimates
    if (missed := ~(found.loglik > -_PERFECT)).any():
        faults = dict.fromkeys(np.flatnonzero(~missed).tolist(), "")
        again = problem._replace(starts=problem.starts._replace(point=site.resumed()), faults=faults)
        found_again = fit_problem(again, replace(options, restarts=_RESTARTS), many=True).record.estimates
        trees.put(found, missed, trees.take(found_again, missed))

    # What the restricted fit itself has on a bound or at infinity is a nuisance parameter, and does no harm.
    irregular, before = _is_irregular(found.verdicts), _is_irregular(null.estimates.verdicts)
    excess, new = irregular.sum(1) - before.sum(1), irregular & ~((twin >= 0) & before[:, twin])
    lo, hi = problem.starts.limits.swapaxes(0, 1)
    one_sided = (found.verdicts == Verdict.DIVERGING) | (found.values == lo) | (found.values == hi)
    kinds = [~(found.loglik > -_PERFECT) | ~found.reached, excess <= 0, (excess == 1) & (one_sided | ~new).all(1)]
    return Embedding(
        np.select(kinds, [Null.UNCONFIRMED, Null.INTERIOR, Null.ONE_BOUND], Null.IRREGULAR), found.values, irregular
    )


@lru_cache(16)
def _misfit(density: Density, terms: int | None) -> Density:
    """Minus half the squared difference from a target, which is one more column."""
    inputs, split = density.terms.inputs, len(density.parameters) + len(density.columns)

    def misfit(*arrays: Any) -> list[Any]:
        difference = density.terms(*arrays[:split], *arrays[split + 1 :])[0] - arrays[split]
        return [-(difference**2).sum() / 2]

    target = variable(() if terms is None else (terms,), np.dtype(np.float64))
    graph, _ = trace(misfit, *inputs[:split], target, *inputs[split:])
    return density_of(graph, len(density.parameters), (*density.per_row, terms is None))


def _twins(restricted: Schema, full: Schema) -> np.ndarray:
    """For each element of the full model, the one of the same name in the restricted, or -1.

    A position in an array means nothing if the array has changed its size.
    """
    shapes = {leaf.name: leaf.shape for leaf in restricted.leaves}
    position = {name: i for i, name in enumerate(restricted.names)}
    return np.array(
        [
            position.get(name, -1) if any(leaf.labels) or shapes.get(leaf.name) == leaf.shape else -1
            for leaf in full.leaves
            for name in leaf.element_names()
        ]
    )


def _is_irregular(verdicts: np.ndarray) -> np.ndarray:
    return np.isin(verdicts, [Verdict.AT_BOUND, Verdict.DIVERGING, Verdict.UNIDENTIFIED])
