"""Find where a restricted model lies in a full one, and so whether the usual distribution of a test holds.

Names alone cannot say that a Poisson is a negative binomial of infinite size, or that an exponential is an ordinary
gamma. So the full model is fitted by least squares to the restricted one's log-density in every row. If the models are
nested the fit is perfect, and its information tells whether the null is inside the space, on its edge, or unidentified.
"""

import enum
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mlejax.base import trees
from mlejax.base.estimates import Estimates
from mlejax.base.options import Options
from mlejax.compiler.tracing import Traced, with_one_more_column
from mlejax.data.datasets import source_of
from mlejax.fitting.problem import Problem
from mlejax.fitting.record import Record
from mlejax.fitting.solving import fit_problem
from mlejax.inference.covariance.sandwich import score_variances
from mlejax.inference.covariance.scores import log_densities
from mlejax.inference.fitted import Fitted, Subset
from mlejax.parameters.schema import Schema
from mlejax.status import AT_A_LIMIT, Verdict
from mlejax.verdicts.findings import elements_moved_by

_PERFECT = 1e-6
"""A misfit of less than this, summed over the rows, shows that the models are nested."""
_VANISHED = 1e-6
"""An information that has fallen to this share of its usual size is gone."""
_FAINT = 100 * _VANISHED
"""With less information than this, a logarithm may vanish in a match that is only within `_PERFECT`."""
_RESTARTS = 24
"""For a null that the first start missed."""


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


def can_embed(fitted: Fitted) -> bool:
    return "log_densities" in fitted.problem.kind.supports(fitted.problem.parts[0])


def by_names(restricted: Record, schema: Schema, limits: np.ndarray, fixed: np.ndarray) -> Embedding:
    """For when the rows are not at hand. An element that the restricted model lacks is 0, unless it has limits."""
    estimates = restricted.estimates
    namesake = _namesakes(restricted.schema, schema)
    known, lo, hi = namesake >= 0, limits[:, 0], limits[:, 1]
    values = np.where(known, estimates.values[:, namesake], np.nan)
    on_limit = known & ~fixed & estimates.fixed[:, namesake] & ((values == lo) | (values == hi))
    doubtful = (~known & ~fixed & (~schema.separate | np.isfinite(lo) | np.isfinite(hi))).any(1)
    null = np.select([doubtful, on_limit.sum(1) > 1], [Null.UNCONFIRMED, Null.IRREGULAR], Null.INTERIOR)
    null[(null == Null.INTERIOR) & on_limit.any(1)] = Null.ONE_BOUND
    return Embedding(null, values, on_limit | known & _is_irregular(estimates.verdicts)[:, namesake])


def holds_by_names(restricted: Record, full: Fitted, wanted: np.ndarray) -> np.ndarray:
    """Whether the full model has the restricted one's log-likelihood at its estimates, with what it lacks at 0."""
    position = {name: i for i, name in enumerate(restricted.schema.names)}
    namesake = np.array([position.get(name, -1) for name in full.layout.schema.names])
    values, holds = np.where(namesake >= 0, restricted.estimates.values[:, namesake], 0.0), np.zeros(len(full), bool)
    for where, subset in full.subsets(wanted):
        loglik = subset.engine().values(np.nan_to_num(subset.layout.just_inside(values[where], subset.spec)))
        holds[where] = np.isclose(loglik, restricted.estimates.loglik[where], 1e-10, 1e-3)
    return holds


def only_grows(restricted: Schema, full: Schema) -> bool:
    """Whether the full model has the same parameters, some of them with more elements."""
    same = [leaf.name for leaf in restricted.leaves] == [leaf.name for leaf in full.leaves]
    return same and set(restricted.names) <= set(full.names)


def embed(restricted: Fitted, full: Fitted, wanted: np.ndarray) -> Embedding:
    shape = (len(full), full.layout.schema.elements)
    result = Embedding(np.full(len(full), Null.UNCONFIRMED), np.full(shape, np.nan), np.zeros(shape, bool))
    for outer, nulls in restricted.subsets(wanted):
        for inner, subset in full[outer].subsets():
            if subset.part.traced.terms == nulls.part.traced.terms:
                trees.put(result, outer[inner], _embed(nulls[inner], subset))
    return result


def _embed(null: Subset, subset: Subset) -> Embedding:
    layout, target, elsewhere = subset.layout, log_densities(null), subset.resumed()
    namesake, restrictions = _namesakes(null.layout.schema, layout.schema), subset.problem.restrictions
    named = layout.unconstrain(np.where(namesake >= 0, null.values[:, namesake], subset.values), subset.spec)
    point = np.where(np.isfinite(named), named, elsewhere)
    # A null that only holds some parameters is where its names say, unless restrictions keep the full model from there.
    is_free = not (restrictions.constraints or restrictions.penalty)
    nested = np.isfinite(named).all(1) & (namesake >= 0).all() & is_free
    if nested.any():
        nested &= _misfits(subset, point, target) < _PERFECT
    values, nparams = layout.constrain(point, subset.spec), subset.estimates.nparams.copy()
    if (sought := ~nested).any():
        found = trees.take(_search(_least_squares(subset, target, point), sought, subset.options, elsewhere), sought)
        nested[sought] = found.loglik > -_PERFECT
        trees.put((point, values, nparams), sought, (found.point, found.values, found.nparams))

    faint = layout.coordinates_behind(_faint(null, layout.size)[:, namesake] & (namesake >= 0)) & layout.logarithmic
    vanished, lost = _lost_information(subset, point, elsewhere, faint)
    # What the restricted fit itself has on a bound or at infinity is a nuisance parameter, and does no harm.
    excess = lost - _is_irregular(null.estimates.verdicts).sum(1)
    if (constrained := layout.size > nparams).any():
        # Constraints may be what identifies the model.
        excess -= np.where(constrained, _lost_information(subset, elsewhere, elsewhere, faint)[1], 0)
    # A parameter at a limit has to be there. One that is not identified could as well be anywhere.
    matters = ~(_misfits(subset, np.where(vanished, subset.start, point), target) < 100 * _PERFECT)
    kinds = {
        Null.UNCONFIRMED: ~nested,
        Null.IRREGULAR: subset.on_the_support.sum(1) > null.on_the_support.sum(1),
        Null.INTERIOR: excess <= 0,
        Null.ONE_BOUND: (excess == 1) & (lost == vanished.sum(1)) & matters,
    }
    kind = np.select(list(kinds.values()), list(kinds), Null.IRREGULAR)
    return Embedding(kind, values, elements_moved_by(subset.likelihood(), point, vanished))


def _least_squares(subset: Subset, target: np.ndarray, starts: np.ndarray) -> Problem:
    """The problem of matching the model's log-density in every row to `target`."""
    density, reads, captured, terms = subset.part.traced
    datasets = replace(subset.part.datasets.chosen(subset.dataset), weights=None, weight_scale=None)
    column = source_of("target", target, "rows" if terms is None else "constant")
    datasets = replace(datasets, sources=[*datasets.sources, column])
    misfit = with_one_more_column(density, _misfit, terms is None)
    problem = subset.problem_on(datasets, Traced(misfit, (*reads, len(datasets.sources) - 1), captured, terms), starts)
    # The misfit has none of the symmetries that the full model may have.
    return problem._replace(parts=[problem.parts[0]._replace(symmetry=None)])


def _misfits(subset: Subset, points: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Its sums of squares at a point for each member, without compiling that problem."""
    squares = ((log_densities(subset.with_estimates(point=points)) - target) ** 2 / 2).reshape(len(target), -1).sum(1)
    return np.bincount(np.repeat(np.arange(len(subset)), subset.part.datasets.lengths[subset.dataset]), squares)


def _search(problem: Problem, wanted: np.ndarray, like: Options, elsewhere: np.ndarray) -> Estimates:
    def fit(some: np.ndarray, starts: np.ndarray, restarts: int | None) -> Estimates:
        faults = dict.fromkeys(np.flatnonzero(~some).tolist(), "")
        options = Options(cov=None, progress=False, rewrite=like.rewrite, seed=like.seed, restarts=restarts)
        own = problem._replace(starts=problem.starts._replace(point=starts), faults=faults)
        return fit_problem(own, options, many=True).estimates

    found = fit(wanted, problem.starts.point, None)
    if (missed := wanted & ~(found.loglik > -_PERFECT)).any():
        trees.put(found, missed, trees.take(fit(missed, elsewhere, _RESTARTS), missed))
    return found


def _faint(null: Subset, size: int) -> np.ndarray:
    """The elements that the restricted fit has all but at a limit. They look like a null on a bound, and are none."""
    layout = null.layout
    # With as many directions as the full model, the same density is compiled once.
    directions = np.pad(null.jacobian(), [(0, 0), (0, 0), (0, max(size - layout.size, 0))])
    information = score_variances(null, directions, "opg")[0].diagonal(0, 1, 2)[:, : layout.size]
    faint = elements_moved_by(null.likelihood(), null.point, layout.logarithmic & (information < _FAINT))
    return faint & layout.schema.separate & ~_is_irregular(null.estimates.verdicts)


def _lost_information(
    subset: Subset, point: np.ndarray, elsewhere: np.ndarray, ignored: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates that have no effect at `point`, and the number of directions that have none, `ignored` aside.

    A logarithm has no units. The other coordinates are measured by the information that they have elsewhere.
    """
    there, here = subset.with_estimates(point=elsewhere), subset.with_estimates(point=point)
    identity = np.eye(point.shape[1])

    def outer_product(at: Subset, directions: np.ndarray) -> np.ndarray:
        return np.nan_to_num(score_variances(at, at.jacobian() @ directions, "opg")[0], posinf=0.0, neginf=0.0)

    has_units = ~subset.layout.logarithmic
    usual = np.where(has_units[:, None] & has_units, outer_product(there, identity), identity)
    units = np.sqrt(np.maximum(usual.diagonal(0, 1, 2), 1e-300))
    own = outer_product(here, identity).diagonal(0, 1, 2) / units**2
    # All may shrink together, as a regression's do when its residuals grow.
    common = (
        np.where(has_units, own[:, has_units].max(1, keepdims=True).clip(1e-30, 1), 1) if has_units.sum() > 1 else 1.0
    )
    root = np.linalg.cholesky(usual / units[:, :, None] / units[:, None, :] + 1e-13 * len(identity) * identity)
    information = outer_product(here, np.linalg.inv(root).mT / (units * np.sqrt(common))[:, :, None])
    sizes = np.linalg.eigvalsh(information + ignored[:, None] * identity)
    return (own / common < _VANISHED) & ~ignored, (sizes < _VANISHED).sum(1)


def _misfit(terms: Any, target: Any) -> Any:
    return -((terms - target) ** 2).sum() / 2


def _namesakes(restricted: Schema, full: Schema) -> np.ndarray:
    """For each element of the full model, the one of the same name in the restricted, or -1.

    A position in an array means nothing if the array has changed its size.
    """
    shapes = {leaf.name: leaf.shape for leaf in restricted.leaves}
    position = {name: i for i, name in enumerate(restricted.names)}
    alike = [any(leaf.labels) or shapes.get(leaf.name) == leaf.shape for leaf in full.leaves]
    return np.where(np.repeat(alike, full.sizes), [position.get(name, -1) for name in full.names], -1)


def _is_irregular(verdicts: np.ndarray) -> np.ndarray:
    return np.isin(verdicts, [*AT_A_LIMIT, Verdict.UNIDENTIFIED])
