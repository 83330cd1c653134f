"""The arrays behind a result, and how they are made from a search."""

from typing import Any, NamedTuple

import numpy as np

from mlejax import trees
from mlejax.parameters.layout import Layout
from mlejax.runner.search import Search, same_level
from mlejax.status import Ending, Verdict
from mlejax.verdicts.findings import Findings


class Estimates(NamedTuple):
    """Everything is on the natural scale, with the datasets on the first axis. `cov` is None if it was not wanted."""

    values: np.ndarray
    stderr: np.ndarray
    cov: Any
    loglik: np.ndarray
    steps: np.ndarray
    finishing: np.ndarray
    passed_over: np.ndarray
    ending: np.ndarray
    verdicts: np.ndarray
    ridge: np.ndarray


class Optima(NamedTuple):
    """The distinct maxima of the datasets that had several runs, by dataset and then best first."""

    dataset: np.ndarray
    values: np.ndarray
    loglik: np.ndarray
    ending: np.ndarray
    runs: np.ndarray


def invalid_estimates(count: int, layout: Layout, with_cov: bool) -> Estimates:
    """What a dataset has until it is fitted."""
    shape = (count, layout.schema.elements)
    return Estimates(
        values=np.full(shape, np.nan),
        stderr=np.full(shape, np.nan),
        cov=np.full((*shape, shape[1]), np.nan) if with_cov else None,
        loglik=np.full(count, np.nan),
        steps=np.zeros(count, np.int64),
        finishing=np.zeros(count, np.int32),
        passed_over=np.zeros(count, np.int32),
        ending=np.full(count, Ending.INVALID, np.int8),
        verdicts=np.full(shape, np.where(layout.fixed, Verdict.FIXED, Verdict.INTERIOR), np.int8),
        ridge=np.zeros(shape, np.float32),
    )


def estimates_of(layout: Layout, given: np.ndarray, result: Search, with_cov: bool) -> Estimates:
    found = result.best.findings
    invalid = found.ending == Ending.INVALID
    values = np.where(invalid[:, None], np.nan, _values(layout, given, found))
    cov, stderr = None, np.where(layout.fixed, 0.0, np.full(values.shape, np.nan))
    if with_cov:
        cov = np.where(found.unknown[:, :, None] | found.unknown[:, None, :], np.nan, found.covariance)
        cov[:, layout.fixed] = cov[:, :, layout.fixed] = 0.0
        stderr = np.sqrt(cov.diagonal(0, 1, 2))
    return Estimates(
        values=values,
        stderr=stderr,
        cov=cov,
        loglik=np.where(invalid, np.nan, found.value),
        steps=found.steps,
        finishing=result.best.finishing,
        passed_over=result.passed_over,
        ending=found.ending,
        verdicts=np.where(layout.fixed, Verdict.FIXED, found.verdicts),
        ridge=np.nan_to_num(found.ridge / np.abs(found.ridge).max(1, keepdims=True))
        if found.ridge.any()
        else found.ridge,
    )


def optima_of(layout: Layout, given: np.ndarray, result: Search) -> Optima:
    """Two runs found the same maximum if they are level, and within a tenth of a standard error where there is one."""
    reached = np.flatnonzero(result.runs.ending <= Ending.FLAT)
    order = reached[np.lexsort((-result.runs.value[reached], result.owner[reached]))]
    runs, owner = trees.take(result.runs, order), result.owner[order]
    values = _values(layout, given[owner], runs)
    reach = 1e-3 * (np.abs(values) + np.abs(values).mean(1, keepdims=True))
    if runs.covariance.size:
        reach = np.sqrt(runs.covariance.diagonal(0, 1, 2)) / 10

    leader, pending = np.zeros(len(owner), int), np.arange(len(owner))
    while pending.size:
        lead = pending[np.searchsorted(owner[pending], owner[pending])]
        close = ~(np.abs(values[pending] - values[lead]) > reach[lead]) | runs.unknown[lead] | runs.unknown[pending]
        noise = np.maximum(runs.noise[lead], runs.noise[pending])
        same = close.all(1) & same_level(runs.value[lead], runs.value[pending], noise)
        leader[pending[same]] = lead[same]
        pending = pending[~same]
    leaders, counts = np.unique(leader, return_counts=True)
    return Optima(owner[leaders], values[leaders], runs.value[leaders], runs.ending[leaders], counts)


def _values(layout: Layout, given: np.ndarray, found: Findings) -> np.ndarray:
    values = layout.constrain(found.point, given)
    return layout.snap(values, given, found.on_limit) if found.on_limit.any() else values
