"""Follow the profile likelihood of a held parameter to one side, and see how it ends.

Each step moves that parameter and maximises over those that are free. This rests on values, so it follows a curved
ridge as easily as a straight one, and does not need the weak parameter's curvature, which is the first thing to be lost
to rounding. The step doubles while the profile rises or stays level, and halves to find the start of a fall.
"""

from typing import NamedTuple

import numpy as np

from mlejax.base import trees
from mlejax.base.arrays import jit_on_device, xp
from mlejax.base.selections import among, until_done
from mlejax.solvers.bounds import is_landed
from mlejax.solvers.common import Outcome, Stop
from mlejax.verdicts import evidence, rules
from mlejax.verdicts.findings import Runs, best_of
from mlejax.verdicts.log_scale import LogScale
from mlejax.verdicts.rules import Side

_MOST_STEPS = 80
"""Enough to double out to the end of the floats, and to halve back."""
_MOST_SETBACKS = 14
"""As many halvings of the step place the end of a plateau to four digits."""
_SOLVER_STEPS = 100
"""For each point, which begins near its own maximum."""
_FIRST_FALL = 1e-4
"""The first step is one unit, or that for which the quadratic model expects this fall."""
_GENTLE = 1e-3
"""A fall of less than this is close enough to its start to show what kind it is, and hides no rise before it."""
_STEEPEST_LIMIT = 100
"""Beside a limit, a fall grows by a few times its size in a unit, or 20 in a normal tail. After a plateau, far more."""
_SLOWEST_LIMIT = 100
"""An approach to a limit is taken to gain most of what is left within so many units."""
_NEAR_ENOUGH = 1e-6
"""A slope, for each unit, that leaves less to gain than is promised of any log-likelihood."""
_FAR_OUT = 40.0
"""From here on, an approach that is still going on is one in the logarithm of the position."""
SQUARE_OVERFLOWS = 350.0
"""From here on, a derivative that is 0 may have underflowed."""
_PINNING = 20.0
"""From here on, what a limit pins is near its last digits, and a walk goes no further than it must."""
ON_ITS_WAY = 5.0
"""So many units from its start, a parameter is over a hundred times nearer to its bound, or as much larger."""
_BEYOND = 12.0
"""A profile that is level to this many units past the start, and past 1, is taken to stay so."""
_FURTHEST = np.array([700.0, 700.0, 34.0])
"""The largest position, for a coordinate with 0, 1 or 2 limits. A logit is then as near its limit as a float can be."""
_OF_AN_ERROR, _OF_ITS_SIZE, _REAL_MOVE = 0.01, 0.1, 1e-3
"""An element follows a walk if a unit moves it by the first share of its standard error, or the second of its size. A
step of less than `_REAL_MOVE` units, or errors, shows nothing."""
_MEASURABLE, _JUST_BEGUN, _NEARLY_LEVEL = 100, 1000, 10
"""In least differences: a fall that the first step must expect, one that is still gentle, and a slope that is gone."""
_ERROR_OF_A_RISE, _ERROR_OF_A_FALL = 1e-12, 1e-4
"""A point counts though its rounding error is such a share of its difference from the best, since that still has a
sign."""
_CURE_SLOPE, _CURED, _CURE_STEP, _RECOVERING = 20, 50, 4.0, 0.7
"""Another limit may undo a fall if its slope is 1 / `_CURE_SLOPE` of it. It does if two steps of `_CURE_STEP` units
leave 1 / `_CURED` of the fall, or if the second leaves only the share `_RECOVERING` of what the first did."""
_SOME_WAY, _LONG_STEP, _LOCATED, _SOME_LOSSES = 3, 0.5, 1e-4, 3
"""A level profile is believed after `_SOME_WAY` units, over a step of `_LONG_STEP`. The start of a fall is located to
the share `_LOCATED` of its distance, and the end of the accurate range after `_SOME_LOSSES` points beyond it."""


class ProfilePoint(NamedTuple):
    """A point on a profile. `slopes` are those of all the held coordinates, and `tangent` the walk's own."""

    solved: Outcome
    slopes: np.ndarray
    slope: np.ndarray
    tangent: np.ndarray


class Walk(NamedTuple):
    """`best` is where the profile last rose, or began. `inner` and `outer` are its last two points that did not fall,
    of those at which the other parameters had a regular maximum: elsewhere there is no telling how they follow.

    `followers` are the elements that moved with it while it was level. `curable` says that its fall is undone by taking
    another parameter further toward its limit, and `involved` marks the walked coordinates that take part in it.
    """

    side: np.ndarray
    best: ProfilePoint
    inner: ProfilePoint
    outer: ProfilePoint
    rose: np.ndarray
    was_level: np.ndarray
    curable: np.ndarray
    involved: np.ndarray
    followers: np.ndarray
    steps: np.ndarray
    undefined: np.ndarray


class _Route(NamedTuple):
    """What stays the same along a walk. A level profile is followed to the `horizon`.

    `allowed` is the rounding error that a point may have. What the limits that are already known have still to give is
    `unclaimed`, since it is not this walk's.
    """

    held: np.ndarray
    direction: np.ndarray
    limits: np.ndarray
    log_scale: LogScale
    horizon: np.ndarray
    allowed: np.ndarray
    unclaimed: np.ndarray


class _Walker(NamedTuple):
    """`furthest` is the last point that did not fall, at `distance` from the first. `bracketed` says that one beyond it
    did, or was lost. `setbacks` counts those, and `losses` the lost ones."""

    so_far: Walk
    furthest: ProfilePoint
    step: np.ndarray
    distance: np.ndarray
    setbacks: np.ndarray
    losses: np.ndarray
    bracketed: np.ndarray


@jit_on_device
def on_profile(solved: Outcome, log_scale: LogScale, direction: np.ndarray) -> tuple[ProfilePoint, np.ndarray]:
    """Also gives the curvature along `direction`, which is 1 or -1 for the coordinates that are walked."""
    at = evidence.profile(solved.at.score, solved.at.information, solved.conditional)
    slopes, curvatures = log_scale.derivatives(solved.point, at.slope, at.curvature)
    tangent = (at.tangents @ (direction * log_scale.unit(solved.point))[:, :, None])[:, :, 0]
    return ProfilePoint(solved, slopes, (slopes * direction).sum(1), tangent), (curvatures * xp.abs(direction)).sum(1)


def motion(runs: Runs, at: ProfilePoint) -> tuple[np.ndarray, np.ndarray]:
    """How far each element moves in a unit of the walk, and its standard error given what is held."""
    layout, solved = runs.layout, at.solved
    covariance = layout.covariance(solved.point, runs.spec, solved.conditional.full())
    return rates_along(runs, at), xp.sqrt(covariance.diagonal(0, 1, 2))


def rates_along(runs: Runs, at: ProfilePoint) -> np.ndarray:
    return runs.layout.push(at.solved.point, runs.spec, at.tangent[:, :, None])[:, :, 0]


def follows(runs: Runs, at: ProfilePoint, rates: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The elements whose `motion` is more than a hundredth of their standard errors in a unit of the walk.

    Deep in a tail every error is huge, so a tenth of an element's own size counts too.
    """
    values, (lo, hi) = runs.layout.constrain(at.solved.point, runs.spec), runs.spec[:, 1:].swapaxes(0, 1)
    sizes = xp.minimum(xp.minimum(values - lo, hi - values), xp.maximum(xp.abs(values), 1.0))
    return xp.abs(rates) > xp.minimum(_OF_AN_ERROR * errors, _OF_ITS_SIZE * sizes)


def _has_followed(
    runs: Runs, here: ProfilePoint, there: ProfilePoint, length: np.ndarray, level: np.ndarray
) -> np.ndarray:
    """Beside an element that moves very fast, the others' rates are rounding error, which no real move bears out."""
    before, after = (runs.layout.constrain(each.solved.point, runs.spec) for each in (here, there))
    share = xp.maximum(_REAL_MOVE * xp.minimum(length, 1.0), xp.sqrt(level))
    rates, errors = motion(runs, there)
    least = share[:, None] * xp.fmin(errors, xp.abs(before))
    return follows(runs, there, rates, errors) & (xp.abs(after - before) >= least)


def walk(
    runs: Runs, base: Outcome, held: np.ndarray, direction: np.ndarray, log_scale: LogScale, limits: np.ndarray
) -> Walk:
    """`limits` is 1 or -1 for the held coordinates that are known to run to a limit, and 0 for the others."""
    return until_done(runs, _take_a_step, _MOST_STEPS, *_set_out(runs, base, held, direction, log_scale, limits)).so_far


@jit_on_device
def _set_out(
    runs: Runs, base: Outcome, held: np.ndarray, direction: np.ndarray, log_scale: LogScale, limits: np.ndarray
) -> tuple[_Walker, _Route]:
    first, curvature = on_profile(base, log_scale, direction)
    no, none = xp.zeros_like(curvature, bool), xp.zeros_like(curvature, int)
    marks = xp.zeros_like(held), follows(runs, first, *motion(runs, first))
    so_far = Walk(none + int(Side.WALL), first, first, first, no, no, no, *marks, none, no)
    wanted = xp.maximum(_FIRST_FALL, _MEASURABLE * rules.level(runs.tol, base.at.error))
    step = xp.where(curvature > 0, xp.minimum(xp.sqrt(2 * wanted / curvature), 1.0), 1.0)
    ordinary = log_scale.position(1.0 * ~runs.layout.logarithmic)
    horizon = xp.maximum(direction * log_scale.position(log_scale.start), ordinary) + _BEYOND
    allowed = xp.maximum(rules.MOST_ERROR_AT_A_LIMIT, 2 * base.at.error)
    route = _Route(held, direction, limits, log_scale, horizon, allowed, 2 * _left_to_gain(base, log_scale, limits))
    return _Walker(so_far, first, step, xp.zeros_like(step), none, none, no), route


def _take_a_step(runs: Runs, walker: _Walker, route: _Route) -> tuple[_Walker, np.ndarray]:
    """Maximise over the free coordinates a step further on. Also gives the walks that have ended."""
    length = _length(runs, walker, route)
    solved = step_along(runs, walker.furthest, route.direction, length, route.log_scale, route.held)
    walker, done, suspect, goal = _after_a_step(runs, walker, route, solved, length)
    curable = among(runs, suspect, _recovers, solved, route, goal, otherwise=walker.so_far.curable)
    return walker._replace(so_far=walker.so_far._replace(curable=curable)), done


@jit_on_device
def _length(runs: Runs, walker: _Walker, route: _Route) -> np.ndarray:
    """Of the next step. It is 0 at the end of the floats."""
    position = route.direction * route.log_scale.position(walker.furthest.solved.point)
    room = xp.where(route.direction != 0, _FURTHEST[runs.layout.limits] - position, np.inf).min(1)
    return xp.clip(room, 0.0, walker.step)


@jit_on_device
def _after_a_step(
    runs: Runs, walker: _Walker, route: _Route, solved: Outcome, length: np.ndarray
) -> tuple[_Walker, np.ndarray, np.ndarray, np.ndarray]:
    """Also gives the walks that have ended, those whose fall another limit may undo, and the value that shows it."""
    so_far, here, along, scale, limits = (
        walker.so_far,
        walker.furthest,
        route.direction,
        route.log_scale,
        runs.layout.limits,
    )
    there, top, certified = on_profile(solved, scale, along)[0], so_far.best.solved, solved.stop == Stop.CERTIFIED
    # Without a regular maximum in the others there is no tangent, and the secant stands in for it.
    secant = (scale.position(solved.point) - scale.position(here.solved.point)) / length[:, None]
    secant = xp.nan_to_num(secant * scale.unit(solved.point), posinf=0.0, neginf=0.0)
    there = there._replace(tangent=trees.where(certified, there.tangent, secant))

    # Beside the best point, the new one rises, falls or is level. Or it is lost: not finite, or not accurate.
    gain, error, no_room = solved.value - top.value, solved.at.error, length <= 0
    level = rules.level(runs.tol, error + top.at.error) + route.unclaimed
    lost = ((along != 0) & ~xp.isfinite(solved.at.score + solved.at.information.diagonal())).any(1) | no_room
    lost |= solved.stop == Stop.NOT_FINITE
    lost |= ~(error <= route.allowed + xp.maximum(_ERROR_OF_A_RISE * gain, -_ERROR_OF_A_FALL * gain))
    # What a limit pins ever more tightly is beyond the solver at last. A little short of there is near enough.
    tired = so_far.rose & (here.solved.stop == Stop.CERTIFIED) & ~certified
    tired &= (xp.abs(here.slope) < _NEAR_ENOUGH) & (gain > -level)
    lost |= tired
    rises, falls = ~lost & (gain > level), ~lost & (gain < -level)
    is_level, turned = ~(lost | rises | falls), there.slope * xp.minimum(length, 1.0) < -2 * level
    turned &= certified | ~is_level
    # The walk moves on only to a point that did not fall.
    kept, rose = rises | is_level, so_far.rose | rises
    furthest, distance = trees.where(kept, there, here), walker.distance + xp.where(kept, length, 0.0)
    regular = kept & (certified | (so_far.outer.solved.stop != Stop.CERTIFIED))
    # After a fall or a loss it halves its step to find where that began, and otherwise doubles it.
    losses, setbacks, bracketed = walker.losses + lost, walker.setbacks + ~kept, (walker.bracketed | ~kept) & ~rises
    step = xp.where(lost, length / 4, xp.where(bracketed, length / 2, 2 * length))
    position = xp.abs(along * scale.position(furthest.solved.point)).max(1)
    reach = xp.maximum(position - _FAR_OUT, 1.0)
    longest = xp.fmax(xp.log(there.slope / level) / 3, xp.maximum(reach / 2, 2.0))
    step = xp.where(rises, xp.minimum(step, longest), step)

    gentle = falls & (there.slope < 0) & (-gain < xp.maximum(_GENTLE, _JUST_BEGUN * level))
    # Where another parameter's bound ends a ridge, only a point close to that end shows how abrupt it is.
    gentle &= (is_landed(solved.point, limits) == is_landed(here.solved.point, limits)).all(1)
    suspect = gentle & ((there.slopes * route.limits).max(1) > -gain / _CURE_SLOPE)
    spent = xp.abs(furthest.slope) * reach < rules.LEFT_AT_A_LIMIT + _NEARLY_LEVEL * furthest.solved.at.error
    spent &= position < SQUARE_OVERFLOWS
    beyond = xp.where(along != 0, along * scale.position(solved.point) - route.horizon, np.inf).min(1)
    past = (beyond >= 0) & (distance >= _SOME_WAY)
    # A rise may also end on a plateau, with a fall further on.
    on_its_way = beyond >= ON_ITS_WAY - _BEYOND
    levels_off = is_level & ~turned & (length >= _LONG_STEP) & (rose & on_its_way | past & ~bracketed)
    at_the_end = (setbacks >= _MOST_SETBACKS) | no_room | bracketed & (length < _LOCATED * distance)
    # The first that holds is how this side ends. `spent` says that the slope has next to nothing left to give.
    stopped_rising = rises & (xp.abs(there.slope) < _NEARLY_LEVEL * level) & (xp.abs(here.slope) < _NEAR_ENOUGH)
    mostly_lost = 2 * losses > setbacks
    inaccurate = lost & ((distance >= _SOME_WAY) | (error > route.allowed)) | (losses >= _SOME_LOSSES)
    no_further = inaccurate & mostly_lost | no_room | rose & at_the_end
    still_rising = (furthest.slope > 0) | (position >= SQUARE_OVERFLOWS)
    endings = [
        (rose & (turned & ~lost | at_the_end & spent & ~on_its_way & (losses == 0)), Side.PEAK),
        (levels_off | tired | stopped_rising & (position > _PINNING) | spent & no_further, Side.OPEN),
        (gentle & (there.slope > _STEEPEST_LIMIT * gain), Side.GRADUAL),
        (at_the_end & (mostly_lost | rose) & still_rising, Side.WALL),
        (gentle | at_the_end, Side.ABRUPT),
    ]
    side, involved = rules.first_of(endings, -1), (along != 0) & (xp.abs(there.slopes) > level[:, None] / _MEASURABLE)
    so_far = so_far._replace(
        side=xp.where(side >= 0, side, so_far.side),
        best=trees.where(rises, there, so_far.best),
        inner=trees.where(regular, so_far.outer, so_far.inner),
        outer=trees.where(regular, there, so_far.outer),
        rose=rose,
        was_level=so_far.was_level | is_level & (distance > _REAL_MOVE),
        involved=trees.where(falls, involved, so_far.involved),
        followers=so_far.followers | (is_level & certified)[:, None] & _has_followed(runs, here, there, length, level),
        steps=so_far.steps + xp.maximum(solved.steps, 0),
        undefined=so_far.undefined | solved.undefined,
    )
    later = _Walker(so_far, furthest, step, distance, setbacks, losses, bracketed)
    return later, side >= 0, suspect, top.value + gain / _CURED - 2 * error


def _left_to_gain(solved: Outcome, log_scale: LogScale, limits: np.ndarray) -> np.ndarray:
    """An exponential approach to a limit has its slope squared over its curvature to go."""
    at, curvature = on_profile(solved, log_scale, limits)
    slope = xp.abs(at.slopes * limits).sum(1)
    return slope * xp.fmax(slope / xp.fmax(curvature, slope / _SLOWEST_LIMIT), 1.0)


def _recovers(runs: Runs, solved: Outcome, route: _Route, goal: np.ndarray) -> np.ndarray:
    """Whether the value tends to `goal` as the coordinates that run to limits are taken further, in two long steps."""
    shortfalls, fall = [], goal - solved.value
    for _ in range(2):
        here = on_profile(solved, route.log_scale, route.limits)[0]
        solved = step_along(runs, here, route.limits, xp.full_like(goal, _CURE_STEP), route.log_scale, route.held)
        # An error as large as the fall would excuse any.
        shortfalls.append(xp.where(4 * solved.at.error < fall, goal - solved.value - 2 * solved.at.error, np.nan))
    return (xp.fmin(*shortfalls) <= 0) | (shortfalls[1] < _RECOVERING * shortfalls[0])


def step_along(
    runs: Runs, here: ProfilePoint, direction: np.ndarray, length: np.ndarray, log_scale: LogScale, held: np.ndarray
) -> Outcome:
    """The point on the profile that is `length` units further on."""
    trials, differ = _guesses(runs, here, direction, length, log_scale)
    predicted = among(runs, differ, best_of, trials, otherwise=trials[:, -1])
    return runs.climb(predicted, _SOLVER_STEPS, free=~held, floor=0.0)


@jit_on_device
def _guesses(
    runs: Runs, here: ProfilePoint, direction: np.ndarray, length: np.ndarray, log_scale: LogScale
) -> tuple[np.ndarray, np.ndarray]:
    """At the next point: that the others follow as a power, in proportion, in inverse proportion, or not at all.

    Also gives the runs in which these differ.
    """
    layout, point, length = runs.layout, here.solved.point, length[:, None]
    rates = xp.where(is_landed(point, layout.limits), 0.0, here.tangent)
    guesses = [log_scale.moved(point, rates / log_scale.unit(point) * length)]
    for amount in (xp.expm1(length), -xp.expm1(-length)):
        guesses.append(point + xp.where(layout.logarithmic, xp.log1p(rates * amount), rates * amount))
    trials = xp.where(
        direction[:, None] != 0, log_scale.moved(point, direction * length)[:, None], xp.stack([*guesses, point], 1)
    )
    trials = xp.where(xp.isfinite(trials), trials, point[:, None])
    return trials, (trials != trials[:, -1:]).any((1, 2))
