"""Decide the course of one held coordinate from the walks along its profile, and mark the elements that go with it."""

from typing import NamedTuple

import jax
import numpy as np

from mlejax.base import trees
from mlejax.base.arrays import jit_on_device, xp
from mlejax.base.selections import among
from mlejax.parameters.layout import Layout
from mlejax.parameters.transforms import ON_BOUND
from mlejax.solvers.bounds import is_landed
from mlejax.solvers.common import ACCURATE, Outcome, Stop
from mlejax.verdicts import rules
from mlejax.verdicts.findings import Runs
from mlejax.verdicts.log_scale import LogScale
from mlejax.verdicts.rules import Course, Side
from mlejax.verdicts.walks import ON_ITS_WAY, ProfilePoint, Walk, follows, motion, on_profile, rates_along, walk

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

    @property
    def moving(self) -> np.ndarray:
        return self.to_bound | self.to_infinity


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

    def free(self, layout: Layout) -> np.ndarray:
        return ~self.held & ~is_landed(self.solved.point, layout.limits)

    def has(self, course: Course) -> np.ndarray:
        return (self.course == course).any(1)

    @jit_on_device
    def log_scale(self, layout: Layout) -> LogScale:
        curvature = xp.fmax(xp.abs(self.solved.at.information.diagonal()), self.first_curvature)
        return LogScale.at(layout, self.solved.point, curvature, self.starts)


def judge_next(runs: Runs, state: Examination, log_scale: LogScale) -> tuple[Examination, np.ndarray]:
    """Walk the next pending coordinate of each run. Also gives the runs that must be solved again."""
    base, held, direction = state.solved, state.held, _next_direction(runs, state, log_scale)
    # Walk uphill first. The other side matters only if that did not rise.
    forward = walk(runs, base, held, direction, log_scale, state.heading)
    both = ~forward.rose & (forward.side != Side.WALL) | ((direction != 0).sum(1) > 1) & (forward.side == Side.OPEN)
    backward = among(runs, both, walk, base, held, -direction, log_scale, state.heading, otherwise=forward)
    state, afresh, heading = _after_walks(runs, state, log_scale, direction, forward, backward, both)
    return among(runs, (heading != 0).any(1), _reach_bound, state, held, heading), afresh


@jit_on_device
def _after_walks(
    runs: Runs,
    state: Examination,
    log_scale: LogScale,
    direction: np.ndarray,
    forward: Walk,
    backward: Walk,
    both: np.ndarray,
) -> tuple[Examination, np.ndarray, np.ndarray]:
    """Also gives the runs that begin afresh, and the heading of any coordinate that is to be put on its bound."""
    layout, base, together = runs.layout, state.solved, (direction != 0).sum(1) > 1
    # How the two sides end gives the course. A fall that another limit undoes is the end of a plateau.
    ahead_ends, behind_ends = (
        xp.where(each.curable & (each.side == Side.GRADUAL), Side.ABRUPT, each.side) for each in (forward, backward)
    )
    rose, was_level = forward.rose | backward.rose, forward.was_level | backward.was_level
    own_curvature = xp.abs(base.at.information.diagonal() * direction) * log_scale.unit(base.point) ** 2
    was_level = (was_level | state.has(Course.LIMIT)) & (own_curvature.sum(1) < rules.MOST_ERROR_AT_A_LIMIT)
    course = rules.course(ahead_ends, behind_ends, rose, forward.curable | backward.curable)
    # `ahead` is the walk that went toward the limit, if there is one.
    turned = both & (backward.rose | (forward.side != Side.OPEN) & (backward.side == Side.OPEN))
    ahead, is_limit = trees.where(turned, backward, forward), course == Course.LIMIT

    # Of several that reach a limit together, some may only have been carried along. They get walks of their own.
    involved = trees.where(turned, forward.involved, backward.involved)
    partly = together & is_limit & involved.any(1)
    onward = trees.where(turned, -direction, direction) * (involved | ~partly[:, None])
    inner, outer = (
        each._replace(tangent=trees.where(partly, on_profile(each.solved, log_scale, onward)[0].tangent, each.tangent))
        for each in (ahead.inner, ahead.outer)
    )
    in_vain, walked, best = together & ~state.apart & ~is_limit, onward != 0, ahead.best.solved
    course = xp.where(in_vain & (course != Course.FREE), int(Course.PENDING), course)

    # What was judged at one place may not hold at the next, nor once another parameter has reached its bound.
    landed = (is_landed(best.point, layout.limits) != is_landed(base.point, layout.limits)).any(1)
    elsewhere = (best.value > base.value + _ANOTHER_BASIN) & (state.course > Course.PENDING).any(1)
    afresh = ((course == Course.FREE) | rose & landed | elsewhere) & (course != Course.WALL)
    # Record the course, and the elements that go with it. A new limit reopens what had been called a maximum.
    ahead = ahead._replace(inner=inner, outer=outer, followers=forward.followers | backward.followers)
    marks = _marked(runs, state.marks, course, ahead, was_level)
    peaked = ~rose & (ahead_ends == Side.GRADUAL) & (behind_ends == Side.GRADUAL)
    peaked &= ~was_level | (forward.followers.sum(1) > 1)
    marks = marks._replace(peaked=marks.peaked | peaked[:, None] & forward.followers)
    courses = xp.where((state.course == Course.MAXIMUM) & is_limit[:, None], int(Course.PENDING), state.course)
    record = xp.where(walked, course[:, None], courses), state.heading + is_limit[:, None] * onward, marks
    courses, heading, marks = trees.where(afresh, jax.tree.map(xp.zeros_like, record), record)

    # A steep approach is level while its parameter is still of an ordinary size, which would belie the verdict.
    travelled = xp.abs(walked * (log_scale.position(base.point) - log_scale.position(log_scale.start))).max(1)
    early = is_limit & (travelled < ON_ITS_WAY) & (inner.solved.stop == Stop.CERTIFIED)
    early &= rules.is_accurate(inner.solved.at.error, inner.solved.at.magnitude)
    # A coordinate that tends to its bound with no other element is put on it.
    alone = (marks.moving.sum(1) == state.marks.moving.sum(1) + 1) & ~afresh & is_limit
    bound = walked & alone[:, None] & ((layout.limits == 2) | (layout.limits == 1) & (heading < 0))
    later = state._replace(
        solved=trees.where(rose, best, trees.where(early, inner.solved, base)),
        course=courses,
        heading=heading,
        marks=marks,
        steps=state.steps + forward.steps + both * backward.steps,
        releases=state.releases + afresh,
        apart=state.apart | in_vain,
        undefined=state.undefined | forward.undefined | backward.undefined,
    )
    return later, afresh, bound * heading


def _reach_bound(runs: Runs, state: Examination, held: np.ndarray, heading: np.ndarray) -> Examination:
    """Put a coordinate that tends to its bound alone on it, or far closer, so that what it cuts off is flat."""

    def tried(some: Runs, solved: Outcome, held: np.ndarray, target: np.ndarray) -> tuple[Outcome, np.ndarray]:
        return _if_level(solved, some.climb(target, _FEW_STEPS, free=~held))

    point = state.solved.point
    solved, kept = tried(runs, state.solved, held, xp.where(heading != 0, heading * ON_BOUND, point))
    solved, _ = among(runs, ~kept, tried, solved, held, point + heading * INSIDE / 2, otherwise=(solved, kept))
    return state._replace(solved=solved, heading=state.heading * ~is_landed(solved.point, runs.layout.limits))


@jit_on_device
def _if_level(solved: Outcome, trial: Outcome) -> tuple[Outcome, np.ndarray]:
    """The trial where it is regular and no lower, and which runs those are."""
    kept = xp.abs(trial.value - solved.value - ACCURATE) < ACCURATE + solved.at.error + 1e-9
    kept &= (trial.stop == Stop.CERTIFIED) & rules.is_accurate(trial.at.error, trial.at.magnitude)
    return trees.where(kept, trial, solved), kept


@jit_on_device
def _next_direction(runs: Runs, state: Examination, log_scale: LogScale) -> np.ndarray:
    """A supremum that a finite bound gives needs no infinite parameter, so what heads for a bound goes first."""
    layout, solved, pending = runs.layout, state.solved, state.course == Course.PENDING
    slopes, position = on_profile(solved, log_scale, 0 * state.heading)[0].slopes, log_scale.position(solved.point)
    rising = xp.abs(slopes) > rules.level(runs.tol, solved.at.error)[:, None]
    direction = xp.where(xp.where(rising, slopes, position - log_scale.position(log_scale.start)) >= 0, 1, -1)
    to_bound = (layout.limits == 2) | (layout.limits == 1) & (direction < 0)
    priority = xp.where(pending, 1 + 2 * rising + to_bound, 0)
    together = (pending.sum(1) > _MOST_WALKS)[:, None] & (priority == priority.max(1, keepdims=True))
    direction = xp.where(together | (np.arange(layout.size) == priority.argmax(1)[:, None]), direction, 0)
    # Separated classes have a cone of directions that lead to the supremum. It need hold no axis, but holds the ray.
    ray = pending & ~layout.logarithmic & (solved.point != state.starts)
    ray &= xp.abs(position) > _ON_A_RAY
    grown = pending & (layout.limits == 1) & (position > log_scale.start + 1)
    ray |= grown
    on_a_ray = (ray.sum(1) > 1) & ~state.apart & ~(pending & rising & to_bound).any(1)
    return xp.where(on_a_ray[:, None], ray * xp.where(grown | (solved.point > 0), 1, -1), direction)


def _marked(runs: Runs, marks: Marks, course: np.ndarray, ahead: Walk, was_level: np.ndarray) -> Marks:
    """Name the elements that go with a walked coordinate, from how they move at the last two points of its walk."""
    layout, spec, outer, followers = runs.layout, runs.spec, ahead.outer, ahead.followers
    (early_rates, early_errors), (rates, errors) = motion(runs, ahead.inner), motion(runs, outer)
    point, moves = outer.solved.point, follows(runs, outer, rates, errors)
    # What tends to a value short of its limit slows down on the way.
    closing = _closing(runs, outer)
    to_bound = (moves | (errors == 0)) & (closing > _LEAST_CLOSING) & ~(closing < _closing(runs, ahead.inner) / 2)
    has_room = xp.isinf(xp.where(rates > 0, spec[:, 2], spec[:, 1]))
    to_infinity = moves & has_room & (rates * early_rates >= early_rates**2 / 2) & ~to_bound
    is_limit, is_flat = (course == Course.LIMIT)[:, None], (course == Course.FLAT)[:, None]
    stays = is_limit & ~to_bound & ~to_infinity
    comes_loose = (errors > 2 * early_errors) & (early_errors > 0) & (errors > xp.abs(layout.constrain(point, spec)))
    ridge = xp.where(followers, rates_along(runs, ahead.best), 0.0)
    return marks._replace(
        to_bound=marks.to_bound | is_limit & to_bound,
        to_infinity=marks.to_infinity | is_limit & to_infinity,
        pinned=marks.pinned | stays & (xp.abs(errors - early_errors) > _UNSETTLED * early_errors),
        flat=marks.flat | is_flat & followers | stays & comes_loose,
        level=marks.level | ((course == Course.MAXIMUM) & was_level)[:, None] & followers,
        ridge=trees.where(is_flat[:, 0] & ~marks.ridge.any(1), ridge, marks.ridge),
    )


def _closing(runs: Runs, at: ProfilePoint) -> np.ndarray:
    """By how much the logarithm of each element's distance from its limit falls, in a unit of the walk."""
    layout, point = runs.layout, at.solved.point
    step = _DIFFERENCE / xp.maximum(xp.abs(at.tangent * layout.logarithmic).max(1, keepdims=True), 1.0)
    return (layout.log_margin(point, runs.spec) - layout.log_margin(point + step * at.tangent, runs.spec)) / step
