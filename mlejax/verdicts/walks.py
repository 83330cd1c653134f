"""Follow the profile likelihood of a held parameter to one side, and see how it ends.

Each step moves that parameter and maximises over those that are free. This rests on values, so it follows a curved
ridge as easily as a straight one, and does not need the weak parameter's curvature, which is the first thing to be lost
to rounding. The step doubles while the profile rises or stays level, and halves to find the start of a fall.
"""

from typing import NamedTuple

import numpy as np

from mlejax.base import trees
from mlejax.solvers.bounds import is_landed
from mlejax.solvers.common import Outcome, Stop
from mlejax.verdicts import evidence, rules
from mlejax.verdicts.findings import Runs, values_around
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


def on_profile(solved: Outcome, log_scale: LogScale, direction: np.ndarray) -> tuple[ProfilePoint, np.ndarray]:
    """Also gives the curvature along `direction`, which is 1 or -1 for the coordinates that are walked."""
    at = evidence.profile(solved.at.score, solved.at.information, solved.conditional)
    slopes, curvatures = log_scale.derivatives(solved.point, at.slope, at.curvature)
    tangent = (at.tangents @ (direction * log_scale.unit(solved.point))[:, :, None])[:, :, 0]
    return ProfilePoint(solved, slopes, (slopes * direction).sum(1), tangent), (curvatures * np.abs(direction)).sum(1)


def motion(runs: Runs, at: ProfilePoint) -> tuple[np.ndarray, np.ndarray]:
    """How far each element moves in a unit of the walk, and its standard error given what is held."""
    layout, solved = runs.layout, at.solved
    covariance = layout.covariance(solved.point, runs.spec, solved.conditional.full())
    return layout.push(solved.point, runs.spec, at.tangent[:, :, None])[:, :, 0], np.sqrt(covariance.diagonal(0, 1, 2))


def follows(runs: Runs, at: ProfilePoint, rates: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The elements whose `motion` is more than a hundredth of their standard errors in a unit of the walk.

    Deep in a tail every error is huge, so a tenth of an element's own size counts too.
    """
    values, (lo, hi) = runs.layout.constrain(at.solved.point, runs.spec), runs.spec[:, 1:].swapaxes(0, 1)
    sizes = np.minimum(np.minimum(values - lo, hi - values), np.maximum(np.abs(values), 1.0))
    return np.abs(rates) > np.minimum(_OF_AN_ERROR * errors, _OF_ITS_SIZE * sizes)


def _has_followed(
    runs: Runs, here: ProfilePoint, there: ProfilePoint, length: np.ndarray, level: np.ndarray
) -> np.ndarray:
    """Beside an element that moves very fast, the others' rates are rounding error, which no real move bears out."""
    before, after = (runs.layout.constrain(each.solved.point, runs.spec) for each in (here, there))
    share = np.maximum(_REAL_MOVE * np.minimum(length, 1.0), np.sqrt(level))
    rates, errors = motion(runs, there)
    least = share[:, None] * np.fmin(errors, np.abs(before))
    return follows(runs, there, rates, errors) & (np.abs(after - before) >= least)


def walk(
    runs: Runs, base: Outcome, held: np.ndarray, direction: np.ndarray, log_scale: LogScale, limits: np.ndarray
) -> Walk:
    """`limits` is 1 or -1 for the held coordinates that are known to run to a limit, and 0 for the others."""
    count, layout = len(held), runs.layout
    first, curvature = on_profile(base, log_scale, direction)
    no, every = np.zeros(count, bool), np.arange(count)
    best, inner, outer, furthest = (trees.take(first, every) for _ in range(4))
    flags = (no.copy() for _ in ("rose", "was_level", "curable"))
    marks = np.zeros_like(held), follows(runs, first, *motion(runs, first)), np.zeros(count, int), no.copy()
    result = Walk._make([np.full(count, Side.WALL), best, inner, outer, *flags, *marks])
    wanted = np.maximum(_FIRST_FALL, _MEASURABLE * rules.level(runs.tol, base.at.error))
    step = np.where(curvature > 0, np.minimum(np.sqrt(2 * wanted / curvature), 1.0), 1.0)
    (setbacks, losses), bracketed, distance = np.zeros((2, count), int), no.copy(), np.zeros(count)
    ordinary = log_scale.position(1.0 * ~layout.logarithmic)
    horizon = np.maximum(direction * log_scale.position(log_scale.start), ordinary) + _BEYOND

    # What the limits that are already known have still to give is not this walk's to claim.
    unclaimed = 2 * _left_to_gain(base, log_scale, limits)

    going = every
    for _ in range(_MOST_STEPS):
        # Take a step, and maximise over the free coordinates there.
        some, along, scale = runs[going], direction[going], trees.take(log_scale, going)
        here, top = trees.take((furthest, best), going)
        room = np.where(along != 0, _FURTHEST[layout.limits] - along * scale.position(here.solved.point), np.inf).min(1)
        length = np.clip(room, 0.0, step[going])
        solved = step_along(some, here, along, length, scale, held[going])
        there, _ = on_profile(solved, scale, along)
        # Without a regular maximum in the others there is no tangent, and the secant stands in for it.
        secant = (scale.position(solved.point) - scale.position(here.solved.point)) / length[:, None]
        irregular = solved.stop != Stop.CERTIFIED
        there.tangent[irregular] = np.nan_to_num(secant * scale.unit(solved.point), posinf=0.0, neginf=0.0)[irregular]
        result.steps[going] += np.maximum(solved.steps, 0)
        result.undefined[going] |= solved.undefined

        # Beside the best point, the new one rises, falls or is level. Or it is lost: not finite, or not accurate.
        gain, error = solved.value - top.solved.value, solved.at.error
        level = rules.level(runs.tol, error + top.solved.at.error) + unclaimed[going]
        allowed = np.maximum(rules.MOST_ERROR_AT_A_LIMIT, 2 * base.at.error[going])
        lost = (solved.stop == Stop.NOT_FINITE) | (
            (along != 0) & ~np.isfinite(solved.at.score + solved.at.information.diagonal())
        ).any(1)
        lost |= ~(error <= allowed + np.maximum(_ERROR_OF_A_RISE * gain, -_ERROR_OF_A_FALL * gain)) | (room <= 0)
        # What a limit pins ever more tightly is beyond the solver at last. A little short of there is near enough.
        tired = result.rose[going] & (here.solved.stop == Stop.CERTIFIED) & (solved.stop != Stop.CERTIFIED)
        tired &= (np.abs(here.slope) < _NEAR_ENOUGH) & (gain > -level)
        lost |= tired
        rises, falls = ~lost & (gain > level), ~lost & (gain < -level)
        is_level, turned = ~(lost | rises | falls), there.slope * np.minimum(length, 1.0) < -2 * level
        turned &= (solved.stop == Stop.CERTIFIED) | ~is_level
        # The walk moves on only to a point that did not fall.
        kept = going[rises | is_level]
        trees.put(furthest, kept, trees.take(there, rises | is_level))
        regular = (rises | is_level) & ((solved.stop == Stop.CERTIFIED) | (outer.solved.stop[going] != Stop.CERTIFIED))
        trees.put(inner, going[regular], trees.take(outer, going[regular]))
        trees.put(outer, going[regular], trees.take(there, regular))
        trees.put(best, going[rises], trees.take(there, rises))
        distance[kept] += length[rises | is_level]
        result.rose[going] |= rises
        result.was_level[going] |= is_level & (distance[going] > _REAL_MOVE)
        if (telling := is_level & (solved.stop == Stop.CERTIFIED)).any():
            moves = trees.take((here, there, length, level), telling)
            result.followers[going[telling]] |= _has_followed(some[telling], *moves)
        # After a fall or a loss it halves its step to find where that began, and otherwise doubles it.
        losses[going] += lost
        setbacks[going] += lost | falls
        bracketed[going] = (bracketed[going] | lost | falls) & ~rises
        step[going] = np.where(lost, length / 4, np.where(bracketed[going], length / 2, 2 * length))
        position = np.abs(along * scale.position(furthest.solved.point[going])).max(1)
        reach = np.maximum(position - _FAR_OUT, 1.0)
        longest = np.fmax(np.log(there.slope / level) / 3, np.maximum(reach / 2, 2.0))
        step[going[rises]] = np.minimum(step[going], longest)[rises]

        rose, gentle = (
            result.rose[going],
            falls & (there.slope < 0) & (-gain < np.maximum(_GENTLE, _JUST_BEGUN * level)),
        )
        # Where another parameter's bound ends a ridge, only a point close to that end shows how abrupt it is.
        gentle &= (is_landed(solved.point, layout.limits) == is_landed(here.solved.point, layout.limits)).all(1)
        if (suspect := gentle & ((there.slopes * limits[going]).max(1) > -gain / _CURE_SLOPE)).any():
            args = trees.take(
                (solved, held[going], limits[going], scale, top.solved.value + gain / _CURED - 2 * error), suspect
            )
            result.curable[going[suspect]] = _recovers(some[suspect], *args)
        result.involved[going[falls]] = ((along != 0) & (np.abs(there.slopes) > level[:, None] / _MEASURABLE))[falls]
        spent = (
            np.abs(furthest.slope[going]) * reach
            < rules.LEFT_AT_A_LIMIT + _NEARLY_LEVEL * furthest.solved.at.error[going]
        )
        spent &= position < SQUARE_OVERFLOWS
        beyond = np.where(along != 0, along * scale.position(solved.point) - horizon[going], np.inf).min(1)
        past = (beyond >= 0) & (distance[going] >= _SOME_WAY)
        # A rise may also end on a plateau, with a fall further on.
        on_its_way = beyond >= ON_ITS_WAY - _BEYOND
        levels_off = is_level & ~turned & (length >= _LONG_STEP) & (rose & on_its_way | past & ~bracketed[going])
        at_the_end = (
            (setbacks[going] >= _MOST_SETBACKS) | (room <= 0) | bracketed[going] & (length < _LOCATED * distance[going])
        )
        # The first that holds is how this side ends. `spent` says that the slope has next to nothing left to give.
        stopped_rising = rises & (np.abs(there.slope) < _NEARLY_LEVEL * level) & (np.abs(here.slope) < _NEAR_ENOUGH)
        mostly_lost = 2 * losses[going] > setbacks[going]
        inaccurate = lost & ((distance[going] >= _SOME_WAY) | (error > allowed)) | (losses[going] >= _SOME_LOSSES)
        no_further = inaccurate & mostly_lost | (room <= 0) | rose & at_the_end
        still_rising = (furthest.slope[going] > 0) | (position >= SQUARE_OVERFLOWS)
        endings = {
            Side.PEAK: rose & (turned & ~lost | at_the_end & spent & ~on_its_way & (losses[going] == 0)),
            Side.OPEN: levels_off | tired | stopped_rising & (position > _PINNING) | spent & no_further,
            Side.GRADUAL: gentle & (there.slope > _STEEPEST_LIMIT * gain),
            Side.WALL: at_the_end & (mostly_lost | rose) & still_rising,
            Side.ABRUPT: gentle | at_the_end,
        }
        side = np.select(list(endings.values()), list(endings), -1)
        result.side[going[side >= 0]] = side[side >= 0]
        if not (going := going[side < 0]).size:
            break
    return result


def _left_to_gain(solved: Outcome, log_scale: LogScale, limits: np.ndarray) -> np.ndarray:
    """An exponential approach to a limit has its slope squared over its curvature to go."""
    at, curvature = on_profile(solved, log_scale, limits)
    slope = np.abs(at.slopes * limits).sum(1)
    return slope * np.fmax(slope / np.fmax(curvature, slope / _SLOWEST_LIMIT), 1.0)


def _recovers(
    runs: Runs, solved: Outcome, held: np.ndarray, limits: np.ndarray, log_scale: LogScale, goal: np.ndarray
) -> np.ndarray:
    """Whether the value tends to `goal` as the coordinates that run to limits are taken further, in two long steps."""
    shortfalls, fall = [], goal - solved.value
    for _ in range(2):
        solved = step_along(
            runs, on_profile(solved, log_scale, limits)[0], limits, np.full(len(goal), _CURE_STEP), log_scale, held
        )
        # An error as large as the fall would excuse any.
        shortfalls.append(np.where(4 * solved.at.error < fall, goal - solved.value - 2 * solved.at.error, np.nan))
    return (np.fmin(*shortfalls) <= 0) | (shortfalls[1] < _RECOVERING * shortfalls[0])


def step_along(
    runs: Runs, here: ProfilePoint, direction: np.ndarray, length: np.ndarray, log_scale: LogScale, held: np.ndarray
) -> Outcome:
    """The point on the profile that is `length` units further on."""
    return runs.climb(_predicted(runs, here, direction, length, log_scale), _SOLVER_STEPS, free=~held, floor=0.0)


def _predicted(
    runs: Runs, here: ProfilePoint, direction: np.ndarray, length: np.ndarray, log_scale: LogScale
) -> np.ndarray:
    """The best of some guesses at the next point: that the others follow as a power, in proportion, in inverse
    proportion, or not at all."""
    layout, point, length = runs.layout, here.solved.point, length[:, None]
    rates = np.where(is_landed(point, layout.limits), 0.0, here.tangent)
    guesses = [log_scale.moved(point, rates / log_scale.unit(point) * length)]
    for amount in (np.expm1(length), -np.expm1(-length)):
        guesses.append(point + np.where(layout.logarithmic, np.log1p(rates * amount), rates * amount))
    trials = np.where(
        direction[:, None] != 0, log_scale.moved(point, direction * length)[:, None], np.stack([*guesses, point], 1)
    )
    trials = np.where(np.isfinite(trials), trials, point[:, None])
    if not (moving := (trials != trials[:, -1:]).any((1, 2))).any():
        return trials[:, -1]
    chosen = np.full(len(point), len(guesses))
    chosen[moving] = np.nan_to_num(values_around(runs[moving], trials[moving]), nan=-np.inf, posinf=-np.inf).argmax(1)
    return trials[np.arange(len(point)), chosen]
