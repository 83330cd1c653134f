"""Cross-validation: every fold with every penalty, as one batch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlejax.base import limits, trees
from mlejax.base.options import Options
from mlejax.base.penalties import Norm, Prior
from mlejax.data.clusters import with_clusters
from mlejax.engine.runs import Engine
from mlejax.engine.search import search
from mlejax.engine.strategy import Strategy
from mlejax.engine.threads import Threads
from mlejax.fitting.problem import Problem
from mlejax.fitting.restrictions import Restrictions, spreads_for
from mlejax.inference.covariance.sandwich import Unavailable, cluster_codes
from mlejax.status import Ending

_SLICE_BYTES = 2**26


def with_rows_repeated(problem: Problem, folds: int) -> Problem:
    """The observations that a count stands for are held out one by one."""
    (part,) = problem.parts
    if not part.datasets.has_counts:
        return problem
    limits.check_results("The folds", folds * int(part.nobs[0]))
    rows = part.datasets.rows_as_counted(part.members)
    datasets = replace(part.datasets, weights=None).reordered(part.members, rows, part.nobs)
    return problem._replace(parts=[part._replace(datasets=datasets)])


def assign_folds(problem: Problem, folds: Any, groups: Any, seed: int) -> np.ndarray:
    """The fold of each row in use. `folds` is their number, or a label for each row."""
    problem.kind.require("folds")
    datasets = problem.parts[0].datasets

    def codes(labels: Any) -> np.ndarray:
        try:
            return cluster_codes(with_clusters(datasets, labels, problem.index, None), 0)
        except (Unavailable, ValueError) as error:
            raise ValueError(str(error).replace("ml.cluster", "Cross-validation").replace("cluster", "group")) from None

    if not isinstance(folds, int | np.integer):
        if groups is not None:
            raise ValueError("Give groups= or the labels of the folds, not both.")
        return codes(folds)
    units = np.arange(datasets.lengths[0]) if groups is None else codes(groups)
    if not 2 <= folds <= units.max() + 1:
        raise ValueError(f"folds= must be from 2 to {units.max() + 1:,}, the number of rows or groups, not {folds}.")
    return np.random.default_rng(seed).permutation(units.max() + 1)[units] % folds


def held_out(
    problem: Problem, options: Options, penalties: Sequence[Sequence[Norm | Prior]], fold: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each penalty and fold, its log-likelihood under the fit to the other folds, and how that fit ended."""
    (part,), (layout, starts, spec, *_), count = problem.parts, problem.starts, int(fold.max()) + 1
    limits.check_results("The folds", count * len(fold))
    spreads = spreads_for([penalty for each in penalties for penalty in each], layout.schema, part.datasets)
    rows, sizes = part.datasets.rows_of(0), np.bincount(fold)
    # The first datasets are for training, and the rest are held out.
    order = np.concatenate([*(rows[fold != k] for k in range(count)), rows[np.argsort(fold, kind="stable")]])
    lengths = np.concatenate([len(rows) - sizes, sizes])
    datasets = part.datasets.reordered(np.zeros(2 * count, int), order, lengths)
    part = part._replace(members=np.arange(2 * count), datasets=datasets, nobs=datasets.observations())
    problem = problem._replace(parts=[part], starts=problem.starts._replace(spec=np.repeat(spec, 2 * count, 0)))

    strategy, restarts = Strategy.of(options, layout.size), options.restarts or 1
    by_priors: dict[Any, list[int]] = {}
    for number, each in enumerate(penalties):
        by_priors.setdefault(tuple(penalty for penalty in each if isinstance(penalty, Prior)), []).append(number)
    loglik, ending = np.zeros((len(penalties), count)), np.zeros((len(penalties), count), np.int8)
    most = max(1, _SLICE_BYTES // (8 * restarts * (40 + 2 * layout.schema.elements**2 * strategy.hessian)))
    with Threads(options.progress) as threads:
        engine = problem.engine(part, threads, strategy, len(penalties) * restarts)
        for numbers in by_priors.values():
            every = Restrictions.of([penalties[number] for number in numbers], options, layout.schema, spreads)
            for span in trees.spans(len(numbers) * count, most):
                which, k = np.divmod(np.arange(span.start, span.stop), count)
                own = every._replace(ridge=every.ridge[which], lasso=every.lasso[which])
                found = search(own.applied_to(engine[k]), starts[0 * k], strategy)
                loglik[np.take(numbers, which), k] = _values(engine[count + k], found.point)
                ending[np.take(numbers, which), k] = found.ending
    return np.where(ending <= Ending.FINITE_SUPREMUM, loglik * np.max(part.weight_scale), np.nan), ending


def _values(engine: Engine, points: np.ndarray) -> np.ndarray:
    values = engine.evaluate(points, "value").value.copy()
    if (doubtful := ~np.isfinite(values)).any():
        values[doubtful] = engine.plain()[doubtful].evaluate(points[doubtful], "value").value
    return np.where(np.isnan(values), -np.inf, values)
