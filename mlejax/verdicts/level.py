"""The verdict on each parameter, at a point where the likelihood has nothing left to gain.

One more Newton step shows what is going on. At a regular maximum it changes nothing. On the way to a bound it cuts
the distance to the bound by a constant factor, and on the way to infinity it multiplies the variance.
"""

import numpy as np

from mlejax.status import Verdict
from mlejax.verdicts.curvature import Curvature, analyse
from mlejax.verdicts.findings import Findings, Runs, elements_moved_by, ending_of, jacobian

# Changes over that step, as logarithms. On an exponential approach both the variance and the margin change by 1.
_UNSETTLED = 0.2
_GROWING = 0.6
_INVOLVED = 1e-7
_NO_CHANGE = 1e-6
_LEAPS = np.array([-1.0, -0.5, 0.25, 2.0])


def judge_level(
    runs: Runs, found: Findings, starts: np.ndarray, shape: Curvature, escape: np.ndarray, sides: np.ndarray
) -> Findings:
    """`escape` is a level direction that leads away from a lower likelihood. `sides` is from `feel_around`."""
    layout, given, points = runs.layout, runs.given, found.point
    # Stepping back, rather than on, keeps clear of underflow and rounding.
    before = points - shape.newton_step
    slopes = jacobian(runs, points)
    earlier = analyse(runs, before, runs.evaluate(before))
    covariance = shape.natural_covariance(slopes)
    growth = np.log(covariance.diagonal(0, 1, 2) / earlier.natural_covariance(jacobian(runs, before)).diagonal(0, 1, 2))
    values = layout.constrain(points, given)
    travelled = np.abs(values - layout.constrain(starts, given))
    is_moving = np.abs(values - layout.constrain(before, given)) > 5e-3 * travelled

    # The part that each element takes in a direction, in units of its standard error given all the others.
    unit = np.linalg.norm(slopes / shape.scale[:, None, :], axis=2)

    def parts(directions: np.ndarray) -> np.ndarray:
        length = np.linalg.norm(directions * shape.scale[:, :, None], axis=1, keepdims=True)
        return np.nan_to_num(slopes @ (directions / length) / unit[:, :, None])

    flat_parts = np.where(shape.flat[:, None, :], parts(shape.basis), 0.0)
    in_flat = (np.abs(flat_parts) > _INVOLVED).any(2)
    escaping = np.abs(parts(escape[:, :, None])[:, :, 0]) > 1e-3

    margin = layout.log_margin(points, given)
    at_bound = (margin < layout.log_margin(before, given) - _UNSETTLED) | (
        layout.log_margin(points + escape / 4, given) < margin - 1
    )
    near = margin < np.maximum(layout.log_margin(starts, given), 0)
    at_bound &= near
    # Once one element runs away, which of the others that lose their information go with it is down to the path taken.
    growing = (growth > _GROWING) & ~at_bound
    diverging = escaping | growing & (growing & is_moving).any(1, keepdims=True)
    # Where the derivatives show nothing of the kind, the values have the last word.
    overlooked = ~(at_bound | diverging).any(1, keepdims=True) & elements_moved_by(runs, points, np.abs(sides) == 1)
    closing_in = (
        layout.log_margin(points + np.where(sides == 2, 0, sides) * layout.logarithmic, given) < margin - _UNSETTLED
    )
    closing_in &= near
    at_bound |= overlooked & closing_in
    diverging |= overlooked & ~closing_in.any(1, keepdims=True)
    loose = sides != 0
    idle = without_effect(runs, found, loose & (at_bound.any(1) & (loose.sum(1) > 1))[:, None])
    at_bound &= ~idle
    unidentified = (
        in_flat
        | idle
        | elements_moved_by(runs, points, sides == 2) & ~at_bound.any(1, keepdims=True)
        | (np.abs(growth) > _UNSETTLED)
    )
    verdicts = np.select(
        [layout.fixed[None], at_bound, diverging, unidentified],
        [Verdict.INTERIOR, Verdict.AT_BOUND, Verdict.DIVERGING, Verdict.UNIDENTIFIED],
        Verdict.INTERIOR,
    )
    first_flat = flat_parts[np.arange(len(points)), :, shape.flat.argmax(1)]
    # The gain left on an exponential approach to a supremum is twice what the quadratic model expects.
    still_rising = (verdicts == Verdict.DIVERGING).any(1) | at_bound.any(1)
    return found._replace(
        value=found.value + np.where(still_rising, 2 * shape.gain_left, 0.0),
        covariance=covariance,
        ending=ending_of(verdicts),
        verdicts=verdicts,
        unknown=verdicts != Verdict.INTERIOR,
        on_limit=verdicts == Verdict.AT_BOUND,
        ridge=np.where(np.abs(first_flat) > _INVOLVED, first_flat * unit, 0.0),
    )


def without_effect(runs: Runs, found: Findings, suspects: np.ndarray) -> np.ndarray:
    """The elements that a bound has cut off from the likelihood, such as the spread of a class whose weight is 0.

    Their information is tiny but may not look flat, so each suspect coordinate is tried alone at very different values.
    """
    run, coordinate = np.nonzero(suspects)
    if not run.size:
        return np.zeros(found.verdicts.shape, bool)
    reach = np.maximum(np.abs(found.point), 40 * runs.layout.logarithmic)[run, coordinate]
    trials, matters = np.repeat(found.point[run, None], len(_LEAPS), axis=1), ~suspects
    trials[np.arange(len(run)), :, coordinate] = reach[:, None] * _LEAPS
    values = runs[run.repeat(len(_LEAPS))].values(trials.reshape(-1, trials.shape[2])).reshape(len(run), -1)
    matters[run, coordinate] = (reach == 0) | ~(np.abs(values - found.value[run, None]) < _NO_CHANGE).all(1)
    # An element that is the same whatever such a coordinate does, as a probability of 0 is, keeps its verdict.
    beside = elements_moved_by(runs, found.point, matters)
    return elements_moved_by(runs, found.point, ~matters) & ~beside
