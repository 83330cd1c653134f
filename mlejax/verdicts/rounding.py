"""Measure the rounding error of a log-likelihood, and recognise runs that ended at the limits of floating point."""

from typing import NamedTuple

import numpy as np

from mlejax import trees
from mlejax.solvers.base import EPS, Evaluation, Stop
from mlejax.status import Ending, Verdict
from mlejax.verdicts.findings import Findings, Runs, elements_moved_by, evaluate_around, jacobian

_JITTERS = np.array([1e-13, 1e-12, 1e-10, 1e-8, 1e-5])
_ENORMOUS = 1e15


class Noise(NamedTuple):
    """The rounding error of the value, of the gain that the score promises, and of each curvature as a share of it."""

    value: np.ndarray
    gain: np.ndarray
    curvature: np.ndarray


def measure_noise(runs: Runs, points: np.ndarray, at: Evaluation, newton_step: np.ndarray) -> Noise:
    """Take steps too small to matter, and see how far the changes stray from what the derivatives say."""
    curvature = np.abs(at.information.diagonal(0, 1, 2))[:, None]
    sizes = np.maximum(np.abs(points), runs.layout.logarithmic)[:, None]
    lengths = np.clip(1e-5 / np.sqrt(curvature), 1e-15 * sizes, _JITTERS[:, None] * sizes)
    trials = points[:, None] + lengths * np.random.default_rng(0).normal(size=lengths.shape[1:])
    near, moves = evaluate_around(runs, trials), trials - points[:, None]
    # Across a kink the change lies anywhere between what the two ends' scores say.
    ends = np.stack([(near.score * moves).sum(2), (at.score[:, None] * moves).sum(2)])
    change = near.value - at.value[:, None]
    value = np.abs(change - np.clip(change, ends.min(0), ends.max(0)))
    shares = np.abs(np.abs(near.information.diagonal(0, 2, 3)) / curvature - 1)[:, _JITTERS < 1e-9] - 1e-7
    surprise = (
        near.score - at.score[:, None] + (moves[:, :, None] @ (near.information + at.information[:, None]))[:, :, 0] / 2
    )
    gain = np.abs((surprise * newton_step[:, None]).sum(2))
    value, gain, shares = (np.where(np.isfinite(array), array, 0.0) for array in (value, gain, shares))
    return Noise(np.maximum(value.max(1), EPS * at.magnitude), gain.max(1), shares.max(1))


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
    underflown = ~logarithmic & (np.abs(at.information.diagonal(0, 1, 2)) < 1e-250)
    soaring = (at.value > _ENORMOUS)[:, None] & (np.abs(outward) > 1e-3 * at.value[:, None])
    return np.asarray(out_of_digits | far & ((outward > 0.01) | underflown) | soaring)


def judge_unbounded(runs: Runs, found: Findings, starts: np.ndarray, runaway: np.ndarray, max_steps: int) -> Findings:
    """Name what ran away, and estimate the rest with it held.

    A spike is a density that narrows onto some of the data. Other maxima of the same likelihood may be sound.
    """
    logarithmic = runs.layout.logarithmic
    collapsed = logarithmic & (np.abs(found.point - starts) > 15)
    named = np.where(collapsed.any(1, keepdims=True) & (found.value < _ENORMOUS)[:, None], collapsed, runaway)
    held = runaway | collapsed
    rest = runs.maximise(found.point, max_steps, free=~held, floor=0.0)
    settled = rest.stop == Stop.CERTIFIED
    trees.put((found.point, found.value), settled, trees.take((rest.point, rest.value), settled))
    escaped = (runaway & ~logarithmic & (np.abs(found.point) > 1e30)).any(1)
    return found._replace(
        covariance=runs.layout.covariance(
            found.point, runs.given, rest.covariance * ~(held[:, :, None] | held[:, None])
        ),
        ending=np.where(escaped | (found.value > _ENORMOUS), Ending.UNBOUNDED, Ending.SPIKE),
        verdicts=np.where(elements_moved_by(runs, found.point, named), Verdict.DIVERGING, Verdict.INTERIOR),
        unknown=elements_moved_by(runs, found.point, held) | ~settled[:, None],
    )
