"""Decide the course of one held coordinate from the walks along its profile, and mark the elements that go with it."""

from typing import NamedTuple

import numpy as np

from mlejax.base import trees
from mlejax.parameters.layout import Layout
from mlejax.parameters.transforms import ON_BOUND
from mlejax.solvers.bounds import is_landed
from mlejax.solvers.common import ACCURATE, Outcome, Stop
from mlejax.verdicts import rules
from mlejax.verdicts.findings import Runs
from mlejax.verdicts.log_scale import LogScale
from mlejax.verdicts.rules import Course, Side
from mlejax.verdicts.walks import ON_ITS_WAY, ProfilePoint, Walk, follows, motion, on_profile, walk

_MOST_WALKS = 6
"""With more held coordinates than this, those of a kind are walked together."""
INSIDE = 20.0
"""A coordinate that is on a bound but does not press on it is examined from this many units inside."""
_ANOTHER_BASIN = 0.01
"""A walk that gains this much has left the place where the earlier ones were judged."""
_LEAST_CLOSING = 0.05
"""An element goes to its bound with a walked one if it nears it as this power of that one, or faster."""
_FEW_STEPS = 20
"""The other parameters are already at their best, so a solve that needs more has gone elsewhere."""
_ON_A_RAY = 0.5
"""A free coordinate that is nearer to 0 than so many units has no sign to follow."""
_UNSETTLED = 0.2
"""A standard error that changes by this share between a walk's last two points has no limit of its own."""
_DIFFERENCE = 1e-3
"""In units of the walk: the step of a finite difference."""


class Marks(NamedTuple):
    """What the walks have shown of each element. `pinned` ones have no standard error of their own at a limit.

    `level` ones have no effect of their own near the best point and falls further out, on both sides. `peaked` ones
    fall away on both sides at once.
    """

    to_bound: np.ndarray
    to_infinity: np.ndarray
    flat: np.ndarray
    level: np.ndarray
    peaked: np.ndarray
    pinned: np.ndarray
    ridge: np.ndarray


class Examination(NamedTuple):
    """`course` and `heading` are for each coordinate. `heading` is 1 or -1 for one that runs to a limit.

    `apart` says that walking several coordinates together has been tried in vain.
    """

    solved: Outcome
    starts: np.ndarray
    first_curvature: np.ndarray
    course: np.ndarray
    heading: np.ndarray
    explodes: np.ndarray
    marks: Marks
    steps: np.ndarray
    releases: np.ndarray
    apart: np.ndarray
    undefined: np.ndarray

    @property
    def held(self) -> np.ndarray:
        return self.course != Course.FREE

    def log_scale(self, layout: Layout) -> LogScale:
        curvature = np.fmax(np.abs(self.solved.at.information.diagonal()), self.first_curvature)
        return LogScale.at(layout, self.solved.point, curvature, self.starts)


def judge_next(runs: Runs, state: Examination, log_scale: LogScale) -> np.ndarray:
    """Walk the next pending coordinate of each run. Gives the runs that must be solved again."""
    layout, base, held = runs.layout, state.solved, state.held
    direction = _next_direction(runs, state, log_scale)
    # Walk uphill first. The other side matters only if that did not rise.
    forward = walk(runs, base, held, direction, log_scale, state.heading)
    backward = trees.take(forward, np.arange(len(held)))
    together = (direction != 0).sum(1) > 1
    if (both := ~forward.rose & (forward.side != Side.WALL) | together & (forward.side == Side.OPEN)).any():
        args = trees.take((base, held, -direction, log_scale, state.heading), both)
        trees.put(backward, both, walk(runs[both], *args))
        state.steps[both] += backward.steps[both]
    state.steps[:] += forward.steps
    state.undefined[:] |= forward.undefined | backward.undefined

    # How the two sides end gives the course. A fall that another limit undoes is the end of a plateau.
    ahead_ends, behind_ends = (
        np.where(each.curable & (each.side == Side.GRADUAL), Side.ABRUPT, each.side) for each in (forward, backward)
    )
    rose, was_level = forward.rose | backward.rose, forward.was_level | backward.was_level
    own_curvature = np.abs(base.at.information.diagonal() * direction) * log_scale.unit(base.point) ** 2
    beside_a_limit = (state.course == Course.LIMIT).any(1)
    was_level = (was_level | beside_a_limit) & (own_curvature.sum(1) < rules.MOST_ERROR_AT_A_LIMIT)
    course = rules.course(ahead_ends, behind_ends, rose, forward.curable | backward.curable)
    # `ahead` is the walk that went toward the limit, if there is one.
    turned = both & (backward.rose | (forward.side != Side.OPEN) & (backward.side == Side.OPEN))
    ahead = trees.take(forward, np.arange(len(held)))
    trees.put(ahead, turned, trees.take(backward, turned))
    best, walked = ahead.best.solved, direction != 0
    if together.any():
        # Of several that reach a limit together, some may only have been carried along. They get walks of their own.
        involved = np.where(turned[:, None], forward.involved, backward.involved)
        partly = together & (course == Course.LIMIT) & involved.any(1)
        direction[partly] *= involved[partly]
        onward = np.where(turned[:, None], -direction, direction)
        for each in (ahead.inner, ahead.outer):
            each.tangent[partly] = on_profile(each.solved, log_scale, onward)[0].tangent[partly]
        in_vain = together & ~state.apart & (course != Course.LIMIT)
        course[in_vain & (course != Course.FREE)], walked = Course.PENDING, direction != 0
        state.apart[in_vain] = True

    # What was judged at one place may not hold at the next, nor once another parameter has reached its bound.
    landed = (is_landed(best.point, layout.limits) != is_landed(base.point, layout.limits)).any(1)
    elsewhere = (best.value > base.value + _ANOTHER_BASIN) & (state.course > Course.PENDING).any(1)
    afresh = ((course == Course.FREE) | rose & landed | elsewhere) & (course != Course.WALL)
    # Record the course, and the elements that go with it. A new limit reopens what had been called a maximum.
    moving_before = (state.marks.to_bound | state.marks.to_infinity).sum(1)
    _mark(runs, state.marks, course, ahead, forward.followers | backward.followers, was_level)
    peaked = ~rose & (ahead_ends == Side.GRADUAL) & (behind_ends == Side.GRADUAL)
    peaked &= ~was_level | (forward.followers.sum(1) > 1)
    state.marks.peaked[:] |= peaked[:, None] & forward.followers
    state.course[(state.course == Course.MAXIMUM) & (course == Course.LIMIT)[:, None]] = Course.PENDING
    state.course[:] = np.where(walked, course[:, None], state.course)
    state.heading[:] += np.where((course == Course.LIMIT)[:, None], np.where(turned[:, None], -direction, direction), 0)
    state.course[afresh], state.heading[afresh] = Course.FREE, 0
    for marks in state.marks:
        marks[afresh] = 0
    state.releases[afresh] += 1
    trees.put(base, rose, trees.take(best, rose))
    # A steep approach is level while its parameter is still of an ordinary size, which would belie the verdict.
    travelled = np.abs(walked * (log_scale.position(base.point) - log_scale.position(log_scale.start))).max(1)
    further = ahead.inner.solved
    early = (course == Course.LIMIT) & ~rose & (travelled < ON_ITS_WAY) & (further.stop == Stop.CERTIFIED)
    early &= rules.is_accurate(further.at.error, further.at.magnitude)
    trees.put(base, early, trees.take(further, early))
    # A coordinate that tends to its bound with no other element is put on it.
    alone = ((state.marks.to_bound | state.marks.to_infinity).sum(1) == moving_before + 1) & ~afresh
    alone &= course == Course.LIMIT
    bound = walked & alone[:, None] & ((layout.limits == 2) | (layout.limits == 1) & (state.heading < 0))
    if (some := bound.any(1)).any():
        trees.put(base, some, _reach_bound(runs[some], *trees.take((base, held, bound * state.heading), some)))
        state.heading[is_landed(base.point, layout.limits)] = 0
    return afresh


def _reach_bound(runs: Runs, solved: Outcome, held: np.ndarray, heading: np.ndarray) -> Outcome:
    """Put a coordinate that tends to its bound alone on it, or far closer, so that what it cuts off is flat."""
    going = np.arange(len(held))
    for target in (heading * ON_BOUND, solved.point + heading * INSIDE / 2):
        trial = runs[going].climb(np.where(heading != 0, target, solved.point)[going], _FEW_STEPS, free=~held[going])
        before = trees.take(solved.at, going)
        kept = (trial.stop == Stop.CERTIFIED) & (
            np.abs(trial.value - before.value - ACCURATE) < ACCURATE + before.error + 1e-9
        )
        kept &= rules.is_accurate(trial.at.error, trial.at.magnitude)
        trees.put(solved, going[kept], trees.take(trial, kept))
        if not (going := going[~kept]).size:
            break
    return solved


def _next_direction(runs: Runs, state: Examination, log_scale: LogScale) -> np.ndarray:
    """A supremum that a finite bound gives needs no infinite parameter, so what heads for a bound goes first."""
    layout, solved, pending = runs.layout, state.solved, state.course == Course.PENDING
    slopes, position = on_profile(solved, log_scale, 0 * state.heading)[0].slopes, log_scale.position(solved.point)
    rising = np.abs(slopes) > rules.level(runs.tol, solved.at.error)[:, None]
    direction = np.where(np.where(rising, slopes, position - log_scale.position(log_scale.start)) >= 0, 1, -1)
    to_bound = (layout.limits == 2) | (layout.limits == 1) & (direction < 0)
    priority = np.where(pending, 1 + 2 * rising + to_bound, 0)
    together = (pending.sum(1) > _MOST_WALKS)[:, None] & (priority == priority.max(1, keepdims=True))
    direction = np.where(together | (np.arange(layout.size) == priority.argmax(1)[:, None]), direction, 0)
    # Separated classes have a cone of directions that lead to the supremum. It need hold no axis, but holds the ray.
    ray = pending & ~layout.logarithmic & (solved.point != state.starts)
    ray &= np.abs(position) > _ON_A_RAY
    grown = pending & (layout.limits == 1) & (position > log_scale.start + 1)
    ray |= grown
    on_a_ray = (ray.sum(1) > 1) & ~state.apart & ~(pending & rising & to_bound).any(1)
    return np.where(on_a_ray[:, None], ray * np.where(grown | (solved.point > 0), 1, -1), direction)


def _mark(
    runs: Runs, marks: Marks, course: np.ndarray, ahead: Walk, followers: np.ndarray, was_level: np.ndarray
) -> None:
    """Name the elements that go with a walked coordinate, from how they move at the last two points of its walk."""
    layout, spec, outer = runs.layout, runs.spec, ahead.outer
    (early_rates, early_errors), (rates, errors) = motion(runs, ahead.inner), motion(runs, outer)
    point, moves = outer.solved.point, follows(runs, outer, rates, errors)
    # What tends to a value short of its limit slows down on the way.
    closing = _closing(runs, outer)
    to_bound = (moves | (errors == 0)) & (closing > _LEAST_CLOSING) & ~(closing < _closing(runs, ahead.inner) / 2)
    has_room = np.isinf(np.where(rates > 0, spec[:, 2], spec[:, 1]))
    to_infinity = moves & has_room & (rates * early_rates >= early_rates**2 / 2) & ~to_bound
    is_limit, is_flat = (course == Course.LIMIT)[:, None], (course == Course.FLAT)[:, None]
    stays = is_limit & ~to_bound & ~to_infinity
    marks.to_bound[:] |= is_limit & to_bound
    marks.to_infinity[:] |= is_limit & to_infinity
    marks.pinned[:] |= stays & (np.abs(errors - early_errors) > _UNSETTLED * early_errors)
    is_loose = errors > np.abs(layout.constrain(point, spec))
    marks.flat[:] |= is_flat & followers | stays & (errors > 2 * early_errors) & (early_errors > 0) & is_loose
    marks.level[:] |= ((course == Course.MAXIMUM) & was_level)[:, None] & followers
    first = is_flat[:, 0] & ~marks.ridge.any(1)
    marks.ridge[first] = np.where(followers, motion(runs, ahead.best)[0], 0.0)[first]


def _closing(runs: Runs, at: ProfilePoint) -> np.ndarray:
    """By how much the logarithm of each element's distance from its limit falls, in a unit of the walk."""
    layout, point = runs.layout, at.solved.point
    step = _DIFFERENCE / np.maximum(np.abs(at.tangent * layout.logarithmic).max(1, keepdims=True), 1.0)
    return (layout.log_margin(point, runs.spec) - layout.log_margin(point + step * at.tangent, runs.spec)) / step
