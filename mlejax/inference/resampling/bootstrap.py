"""Refit resampled or simulated datasets as one batch, for the bootstrap and for calibration."""

import itertools
import numbers
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mlejax.base import limits, trees
from mlejax.base.estimates import Estimates
from mlejax.base.options import Options
from mlejax.base.robust import Cluster, Hac
from mlejax.compiler.tracing import Traced
from mlejax.data.datasets import Datasets, places, source_of
from mlejax.fitting.problem import Problem
from mlejax.fitting.record import Record
from mlejax.fitting.solving import fit_problem
from mlejax.inference.covariance.choice import with_covariance
from mlejax.inference.covariance.sandwich import Unavailable, cluster_codes
from mlejax.inference.fitted import Fitted, Subset
from mlejax.inference.replicates import replicates
from mlejax.inference.simulation import sampler_of, simulated_columns, with_draws
from mlejax.status import Ending, Verdict

Draw = Callable[[Subset, np.ndarray], tuple[Datasets, Traced]]
"""From a site with a member for each replicate, and the replicates' numbers, to their data."""


class Refits(NamedTuple):
    """With axes [datasets, replicates, ...]. An estimate that failed is NaN, and one that diverged is infinite.

    `companion` is the standard errors for a calibration, and the first Newton step from the estimates for a bootstrap.
    """

    values: np.ndarray
    companion: np.ndarray
    ending: np.ndarray


def default_resampling(fitted: Fitted) -> str:
    if isinstance(fitted.options.cov, Hac):
        raise ValueError('These rows depend on each other, so resampling them is wrong. Use kind="parametric".')
    return "clusters" if isinstance(fitted.options.cov, Cluster) else fitted.problem.kind.resampling


def bootstrap(fitted: Fitted, count: int, kind: str, seed: int) -> Refits:
    if kind not in ("rows", "parametric") and not (kind == "clusters" and fitted.problem.parts[0].datasets.clusters):
        raise ValueError(f'kind must be "rows", "parametric" or ml.cluster(labels), not {kind!r}.')
    if kind != "parametric":
        fitted.problem.kind.require("resampling_rows" if kind == "rows" else "resampling_clusters")

    def first_steps(subset: Subset, problem: Problem, _: Record) -> np.ndarray:
        score = subset.likelihood(problem).evaluate(subset.point).score[:, :, None]
        distinct, each = np.unique(subset.members, return_index=True, return_inverse=True)[1:]
        return ((subset[distinct].bread @ subset[distinct].inverse_jacobian().mT)[each] @ score)[:, :, 0]

    return _refit_replicates(fitted, count, kind, seed, None, first_steps)


def calibrate(fitted: Fitted, count: int, seed: int) -> Refits:
    kind = fitted.options.cov or "observed"

    def errors(subset: Subset, problem: Problem, record: Record) -> np.ndarray:
        refitted = Fitted.of(problem, replace(subset.options, progress=False), record)
        return with_covariance(record, refitted, kind)[0].estimates.stderr()

    return _refit_replicates(fitted, count, "parametric", seed, "observed", errors)


def check_count(count: Any, seed: Any) -> None:
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or count < 2:
        raise ValueError(f"The number of replicates must be a whole number of at least 2, not {count!r}.")
    Options(seed=seed)


def refit_options(subset: Subset, cov: Any = None) -> Options:
    """A replicate starts at the estimates, so it needs no restarts unless it fails."""
    return replace(subset.options, cov=cov, restarts=None, progress=False)


def _refit_replicates(
    fitted: Fitted, count: int, kind: str, seed: int, cov: Any, companion: Callable[..., np.ndarray]
) -> Refits:
    check_count(count, seed)
    shape = (len(fitted), count, fitted.layout.schema.elements)
    limits.check_results("The replicates", 2 * int(np.prod(shape)))
    refits = Refits(np.full(shape, np.nan), np.full(shape, np.nan), np.full(shape[:2], Ending.INVALID, np.int8))
    for where, subset in fitted.subsets(fitted.estimates.reached & _can_be_drawn(fitted, kind)):
        draw = _drawer(subset, kind, seed)
        for owner, number in replicates(subset, range(count)):
            each = subset[owner]
            problem = each.problem_on(*draw(each, number), each.resumed(), redrawn=True)
            record = fit_problem(problem, refit_options(subset, cov), many=True)
            found, index = record.estimates, (where[owner], number)
            refits.values[index], refits.ending[index] = _usable(each, found), found.ending
            refits.companion[index] = companion(each, problem, record)
            subset.threads.count(len(owner))
    return refits


def _usable(subset: Subset, found: Estimates) -> np.ndarray:
    runs_off = np.where(found.values > subset.layout.constrain(subset.resumed(), subset.spec), np.inf, -np.inf)
    values = np.where(found.verdicts == Verdict.DIVERGING, runs_off, found.values)
    return np.where(found.reached[:, None] & (found.verdicts != Verdict.UNIDENTIFIED), values, np.nan)


def _can_be_drawn(fitted: Fitted, kind: str) -> np.ndarray:
    able = np.ones(len(fitted), bool)
    for where, subset in fitted.subsets(fitted.estimates.reached) if kind == "clusters" else ():
        for position, dataset in zip(where, subset.dataset, strict=True):
            try:
                cluster_codes(subset.part.datasets, dataset)
            except Unavailable as reason:
                if len(fitted) == 1:
                    raise ValueError(str(reason)) from None
                able[position] = False
    return able


def _drawer(subset: Subset, kind: str, seed: int) -> Draw:
    if kind == "parametric":
        sampler = sampler_of(subset, "This")
        return lambda each, number: with_draws(each, simulated_columns(sampler, each, each.values, number, seed))
    datasets = subset.part.datasets
    resample = _clusters if kind == "clusters" else _counts if datasets.has_counts else _rows

    def draw(each: Subset, number: np.ndarray) -> tuple[Datasets, Traced]:
        members = each.dataset
        parts = [resample(datasets, members[run.start], number[run], seed) for run in _runs(members)]
        rows, lengths, extra = trees.concatenate(parts)
        drawn = datasets.rebuilt(members, rows, lengths)
        if kind == "clusters":
            drawn = replace(drawn, clusters=source_of("cluster", extra))
        elif datasets.has_counts:
            drawn = replace(drawn, weights=source_of("weights", extra))
        return drawn, each.part.traced

    return draw


def _runs(members: np.ndarray) -> Iterator[slice]:
    return itertools.starmap(slice, itertools.pairwise([*np.flatnonzero(np.diff(members, prepend=-1)), len(members)]))


def _choices(options: int, number: np.ndarray, seed: int) -> np.ndarray:
    """As many draws with replacement as there are options, for each replicate, whichever slice it falls in."""
    stream = np.random.Generator(np.random.PCG64(seed).advance(int(number[0]) * options))
    return (stream.random((len(number), options)) * options).astype(np.int64)


def _rows(datasets: Datasets, dataset: int, number: np.ndarray, seed: int) -> tuple[Any, Any, Any]:
    rows = datasets.rows_of(dataset)
    return rows[_choices(len(rows), number, seed).ravel()], np.full(len(number), len(rows)), None


def _counts(datasets: Datasets, dataset: int, number: np.ndarray, seed: int) -> tuple[Any, Any, Any]:
    assert datasets.weights is not None
    rows = datasets.rows_of(dataset)
    weights = datasets.weights.take(np.asarray(dataset), rows).astype(np.int64)
    total = weights.sum()
    counts = np.array([np.random.default_rng([seed, k]).multinomial(total, weights / total) for k in number])
    return rows[np.nonzero(counts)[1]], np.count_nonzero(counts, axis=1), counts[counts > 0]


def _clusters(datasets: Datasets, dataset: int, number: np.ndarray, seed: int) -> tuple[Any, Any, Any]:
    codes = cluster_codes(datasets, dataset)
    sizes, by_cluster = np.bincount(codes), datasets.rows_of(dataset)[np.argsort(codes, kind="stable")]
    chosen = _choices(len(sizes), number, seed)
    begins, lengths = (np.cumsum(sizes) - sizes)[chosen].ravel(), sizes[chosen]
    # A cluster that is drawn twice is two clusters.
    labels = np.repeat(np.tile(np.arange(len(sizes)), len(number)), lengths.ravel())
    return by_cluster[np.repeat(begins, lengths.ravel()) + places(lengths.ravel())], lengths.sum(1), labels
