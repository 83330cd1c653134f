"""Follow rays out from the maximum to where the profile likelihood has fallen by a given amount.

The root of twice the fall is nearly linear in the distance, so Newton's method on it takes about two refits. It is kept
inside a bracket, and it recognises a profile that levels off or meets a wall before it has fallen far enough.
"""

import enum
from typing import NamedTuple

import numpy as np

from mlejax.base import trees
from mlejax.inference.profile.other_modes import higher_elsewhere
from mlejax.inference.profile.refits import OnProfile, Profiler
from mlejax.status import Ending

_MOST_ROUNDS = 60
_ROUGH_ROUNDS = 2
_CLOSE = 3e-3
_HIGHER = 1e-4
"""A point that is this much above the fit is a better maximum."""


_NO_MAXIMUM = [Ending.SPIKE, Ending.ABANDONED, Ending.ROUNDING, Ending.INVALID, Ending.UNMET]


class Reach(enum.IntEnum):
    CROSSED = 0
    OPEN = 1
    """The profile stays above the level all the way to a limit or to infinity."""
    WALL = 2
    """It stays above as far as the quantity can go."""
    FAILED = 3
    SEARCHING = 4
    IRREGULAR = 5
    """The quantity depends on an estimate that is on an edge of the support."""


class Crossings(NamedTuple):
    """For each ray. `rise` is the most that the profile was seen above the fit, at the parameters `better`."""

    y: np.ndarray
    reach: np.ndarray
    rise: np.ndarray
    better: np.ndarray


class _Rays(NamedTuple):
    """The last point of each ray, the bracket, and where to aim next. `rate` is the slope of the root."""

    distance: np.ndarray
    root: np.ndarray
    rate: np.ndarray
    inside: np.ndarray
    outside: np.ndarray
    outside_failed: np.ndarray
    aim: np.ndarray
    stalls: np.ndarray
    start: np.ndarray
    safe: np.ndarray


def find_crossings(profiler: Profiler, directions: np.ndarray, drop: float) -> Crossings:
    """`directions` are unit vectors in y."""
    subset, count, level = profiler.subset, len(directions), np.sqrt(2 * drop)
    zeros, rate = np.zeros(count), np.where(profiler.regular, 1.0, np.nan)
    rays = _Rays(
        zeros, zeros, rate, zeros, zeros + np.inf, zeros > 0, zeros + level, zeros, subset.resumed(), subset.point
    )
    rays = trees.take(rays, np.arange(count))
    # The length of a ray's unit on the scale of a logarithm, or 0 if it has no limit to approach.
    frame = profiler.frame
    logs = np.abs((frame.axes @ directions[:, :, None])[:, :, 0] * (np.isfinite(frame.lo) | np.isfinite(frame.hi))).max(
        1
    )
    rays.aim[:] = np.where(profiler.regular, np.minimum(level, 3 / logs), level)
    at_end = (profiler.runaway * directions).sum(1) > 0.999
    reach = np.select([profiler.on_the_support, at_end], [Reach.IRREGULAR, Reach.OPEN], Reach.SEARCHING)
    result = Crossings(directions * np.nan, reach, 0 * zeros, subset.values)
    checked = np.zeros(count, bool)
    for number in range(_MOST_ROUNDS):
        if (
            not (result.reach == Reach.SEARCHING).any()
            and (crossed := (result.reach == Reach.CROSSED) & ~checked).any()
        ):
            higher = np.full_like(rays.start, np.nan)
            higher[crossed] = higher_elsewhere(profiler[crossed], result.y[crossed], rays.safe[crossed])
            # The ray goes on from the higher maximum, for which this point is still inside.
            again = np.isfinite(higher).all(1)
            checked |= crossed & ~again
            rays.start[again] = rays.safe[again] = higher[again]
            rays.aim[again], rays.outside[again], result.reach[again] = rays.distance[again], np.inf, Reach.SEARCHING
            rays.inside[again] = rays.root[again] = rays.stalls[again] = 0.0
        if not (active := np.flatnonzero(result.reach == Reach.SEARCHING)).size:
            break
        now, along = trees.take(rays, active), directions[active]
        width = np.fmin(0.1 / np.where(now.rate > 0, now.rate, np.nan), now.aim / 20) / 30**now.stalls
        # The spring will be stretched by the force that is expected there.
        stretch = np.where(now.stalls > 0, 0.0, np.clip(np.nan_to_num(width**2 * level * now.rate), 0, now.aim / 10))
        # A diagnosis is dear, so in the first rounds a refit that halts is used only to improve the aim.
        rough = number < _ROUGH_ROUNDS
        some = profiler[active]
        starts = some.ahead(now.start, np.clip(now.aim - now.distance, -level, level)[:, None] * along)
        reached = some.solve_near((now.aim + stretch)[:, None] * along, width, starts, now.safe, rough)
        later, reach, final = _advance(now, reached, along, level, logs[active])
        trees.put(rays, active, later)
        result.reach[active], result.y[active] = reach, final
        note_rises(result.rise, result.better, active, reached)
        result.reach[result.rise > 0] = Reach.FAILED

    reach = np.where(result.reach == Reach.SEARCHING, Reach.FAILED, result.reach)
    y = np.where((reach == Reach.OPEN)[:, None], np.where(directions == 0, 0.0, directions * np.inf), result.y)
    return result._replace(y=np.where((reach == Reach.FAILED)[:, None], np.nan, y), reach=reach)


def note_rises(rise: np.ndarray, better: np.ndarray, runs: np.ndarray, reached: OnProfile) -> None:
    """Spikes and artefacts of rounding are no better maximum, just as they are passed over among restarts."""
    higher = (-reached.drop > np.maximum(rise[runs], _HIGHER)) & ~np.isin(reached.ending, _NO_MAXIMUM)
    rise[runs[higher]], better[runs[higher]] = -reached.drop[higher], reached.values[higher]


def _advance(
    rays: _Rays, reached: OnProfile, along: np.ndarray, level: float, logs: np.ndarray
) -> tuple[_Rays, np.ndarray, np.ndarray]:
    """The rays after one refit, whether each is done, and if so where it ends."""
    hint = reached.ending == Ending.ABANDONED
    solved = (reached.solved | hint) & np.isfinite(reached.drop)
    distance, slope = np.where(solved, (reached.y * along).sum(1), rays.aim), (reached.gradient * along).sum(1)
    root = np.sqrt(2 * np.maximum(reached.drop, 0))
    rate, is_inside = np.where(root > 0, slope / root, np.nan), solved & (root < level)
    inside = np.where(is_inside, np.maximum(distance, rays.inside), rays.inside)
    outside = np.where(is_inside, rays.outside, distance)
    outside_failed = np.where(is_inside, rays.outside_failed, ~solved)
    stalled = is_inside & (distance - rays.inside < 0.1 * (rays.aim - rays.inside))

    step = (level - root) / rate
    bend = np.nan_to_num((rate - rays.rate) / (distance - rays.distance) * step / rate / 2)
    step *= np.where(np.abs(bend) < 0.3, 1 - bend, 1.0)
    longest = np.minimum(3 * inside, np.maximum(inside, 3 / logs))
    usable = (
        solved & (rate > 0) & (inside < distance + step) & (distance + step < np.minimum(outside, inside + longest))
    )
    usable |= solved & (rate > 0) & np.isfinite(outside) & (inside < distance + step) & (distance + step < outside)
    otherwise = np.where(
        np.isfinite(outside), np.where(inside > 0, (inside + outside) / 2, outside / 4), inside + longest
    )
    aim = np.where(
        stalled,
        np.minimum(2 * rays.aim - inside, (rays.aim + outside) / 2),
        np.where(usable, distance + step, otherwise),
    )

    gain, left = (root**2 - rays.root**2) / 2, (level**2 - root**2) / 2
    leapt = is_inside & ~stalled & np.isinf(outside) & (rays.distance > 0) & (distance > 1.4 * rays.distance)
    fading = (slope * distance < rays.rate * rays.root * rays.distance) & (np.abs(gain) < 0.01 * left) & (root > 0.01)
    far = (distance > 30) | (distance * logs > 6)
    flat = (np.abs(gain) < 1e-6) & ((distance > 1e4) | (distance * logs > 20))
    closed = outside - inside < 1e-7 * inside
    crossed = solved & (rate > 0) & (np.abs(level - root) < _CLOSE)
    reach = np.select(
        [crossed, closed & outside_failed, closed, stalled & (rays.stalls >= 2), leapt & (fading & far | flat)],
        [Reach.CROSSED, Reach.FAILED, Reach.CROSSED, Reach.WALL, Reach.OPEN],
        Reach.SEARCHING,
    )
    last = _Rays(
        distance,
        root,
        rate,
        inside,
        outside,
        outside_failed,
        aim,
        (rays.stalls + 1) * stalled,
        reached.resumed,
        reached.point,
    )
    # A refit that failed, or was held back, says nothing about the slope.
    for name in ("distance", "root", "rate", "start", "safe"):
        void = ~solved | stalled & (name in ("distance", "root", "rate"))
        getattr(last, name)[void] = getattr(rays, name)[void]
    for name in ("inside", "outside", "outside_failed", "stalls"):
        getattr(last, name)[hint] = getattr(rays, name)[hint]
    last.aim[hint], reach[hint] = np.where(usable & ~stalled, distance + step, rays.aim)[hint], Reach.SEARCHING
    ends = np.where((reach == Reach.CROSSED) & ~crossed, inside, distance)[:, None] * along
    return (
        last,
        reach,
        np.where(closed[:, None] & ~crossed[:, None], ends, reached.y + np.where(crossed, step, 0.0)[:, None] * along),
    )
