"""Measure the rounding error of a log-likelihood, and recognise runs that ended at the limits of floating point."""

import numpy as np

from mlejax import trees
from mlejax.solvers.base import EPS, Evaluation, Stop
from mlejax.status import Ending, Verdict
from mlejax.verdicts.findings import Findings, Runs, elements_moved_by, jacobian

_JITTERS = 4
_ENORMOUS = 1e15


def measure_noise(runs: Runs, points: np.ndarray, at: Evaluation) -> np.ndarray:
    """How far the value strays from its quadratic model over steps that change only the last few digits."""
    count, size = points.shape
    sizes = np.maximum(np.abs(points), runs.layout.logarithmic)
    moves = (points[:, None] + sizes[:, None] * np.random.default_rng(0).normal(0, 1e-13, (_JITTERS, size))) - points[:, None]
    values = runs[np.repeat(np.arange(count), _JITTERS)].evaluate((points[:, None] + moves).reshape(-1, size)).value
    expected = (moves * (at.score[:, None] - moves @ at.information / 2)).sum(2)
    errors = np.abs(values.reshape(count, _JITTERS) - at.value[:, None] - expected)
    return np.asarray(np.maximum(np.where(np.isfinite(errors), errors, 0.0).max(1), EPS * at.magnitude))


def runaways(runs: Runs, points: np.ndarray, starts: np.ndarray, at: Evaluation) -> np.ndarray:
    """The coordinates in which the likelihood was still climbing when the range or the digits of a float ran out."""
    logarithmic = runs.layout.logarithmic
    values, slopes = runs.layout.constrain(points, runs.given), np.abs(jacobian(runs, points))
    natural = np.where(slopes > 0, np.abs(values)[:, :, None] / slopes, np.inf).min(1)
    last_digit = EPS * np.maximum(np.abs(points), np.where(np.isfinite(natural), natural, 0.0))
    change = np.abs(at.score) * last_digit + np.abs(at.information.diagonal(0, 1, 2)) * last_digit**2
    out_of_digits = change > np.maximum(0.05, 1e-9 * np.abs(at.value))[:, None]

    outward = at.score * np.where(logarithmic, np.sign(points), points)
    far = np.where(logarithmic, np.abs(points - starts) > 50, np.abs(points) > 1e30 * (1 + np.abs(starts)))
    soaring = (at.value > _ENORMOUS)[:, None] & (np.abs(outward) > 1e-3 * at.value[:, None])
    return np.asarray(out_of_digits | far & (outward > 0.01) | soaring)


def judge_unbounded(runs: Runs, found: Findings, starts: np.ndarray, runaway: np.ndarray, max_steps: int) -> Findings:
    """Name what ran away, and estimate the rest with it held.

    A spike is a density that narrows onto some of the data. Other maxima of the same likelihood may be sound.
    """
    logarithmic = runs.layout.logarithmic
    collapsed = logarithmic & (np.abs(found.point - starts) > 15)
    named = np.where(collapsed.any(1, keepdims=True) & (found.value < _ENORMOUS)[:, None], collapsed, runaway)
    held = runaway | collapsed
    rest = runs.maximise(found.point, max_steps, free=~held)
    settled = rest.stop == Stop.CERTIFIED
    trees.put((found.point, found.value), settled, trees.take((rest.point, rest.value), settled))
    escaped = (runaway & ~logarithmic & (np.abs(found.point) > 1e30)).any(1)
    return found._replace(
        covariance=np.where(held[:, :, None] | held[:, None, :], 0.0, rest.covariance),
        ending=np.where(escaped | (found.value > _ENORMOUS), Ending.UNBOUNDED, Ending.SPIKE),
        verdicts=np.where(elements_moved_by(runs, found.point, named), Verdict.DIVERGING, Verdict.INTERIOR),
        unknown=elements_moved_by(runs, found.point, held) | ~settled[:, None],
    )
