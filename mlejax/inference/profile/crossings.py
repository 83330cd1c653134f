"""Follow rays out from the maximum to where the profile likelihood has fallen by a given amount.

The root of twice the fall is nearly linear in the distance, so Newton's method on it takes about two refits. Each round
refits every unfinished ray once, near its aim, which gives the fall and its slope at the point that was reached.

1. The point narrows a bracket: it is inside if the root is below the level, and outside if it is above or failed.
2. The next aim is Newton's step, with a correction from the last two slopes, if that stays within the bracket.
   Otherwise it bisects the bracket or, while nothing is outside yet, goes a few times as far.
3. A ray has crossed when the root is close to the level. It is open if the profile levels off far out, and has met a
   wall if refits keep falling short of their aims.

Once all have ended, each crossing is tried from other starts. If the other parameters have a higher maximum there, the
ray goes on from that.
"""

import enum
from typing import Any, NamedTuple

import numpy as np

from mlejax.base import trees
from mlejax.inference.profile.other_modes import higher_elsewhere
from mlejax.inference.profile.refits import OnProfile, ProfileRuns
from mlejax.solvers.common import PROMISED
from mlejax.status import Ending

_MOST_ROUNDS = 60
"""Enough to double out to a limit and then bisect."""
_ROUGH_ROUNDS = 2
"""A diagnosis is dear, so in the first rounds a refit that halts is used only to improve the aim."""
_CLOSE = 3e-3
"""From a root this near the level, one more Newton step is taken on trust: its error is the square of this."""
_HIGHER = 1e-4
"""A point that is this much above the fit is a better maximum."""


_NO_MAXIMUM = [Ending.SPIKE, Ending.ABANDONED, Ending.ROUNDING, Ending.INVALID, Ending.UNMET]
_LONGEST_LOG_STEP, _HELD_BACK, _MILD_BEND = 3, 0.1, 0.3
"""A step toward a limit is at most so many factors of e. A refit that came less than `_HELD_BACK` of the way has met a
wall. A second-order correction of more than `_MILD_BEND` of the step is not to be trusted."""
_LEAP, _FADED, _BRACKETED = 1.4, 0.01, 1e-7
"""A profile has levelled off if going `_LEAP` times as far costs only `_FADED` of the fall that is left. A bracket is
closed at the share `_BRACKETED` of its distance."""
_FAR, _FAR_IN_LOGS, _REMOTE, _REMOTE_IN_LOGS = 30, 6, 1e4, 20
"""In standard errors, and in factors of e. Fading counts only from far out, and a profile with no fall only from
remote."""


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


class Rise(NamedTuple):
    """For each dataset, how far above the fit a profile went, or 0, and the parameters there."""

    amount: np.ndarray
    values: np.ndarray

    def note(self, datasets: np.ndarray, reached: OnProfile) -> np.ndarray:
        """Gives the runs that rose. Spikes and artefacts of rounding do not count, just as among restarts."""
        rose = (-reached.drop > _HIGHER) & ~np.isin(reached.ending, _NO_MAXIMUM)
        higher = rose & (-reached.drop > self.amount[datasets])
        # Of several runs on one dataset, the last to be written stands.
        runs = np.flatnonzero(higher)[np.argsort(-reached.drop[higher])]
        self.amount[datasets[runs]], self.values[datasets[runs]] = -reached.drop[runs], reached.values[runs]
        return rose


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


def find_crossings(profiler: ProfileRuns, directions: np.ndarray, drop: float, rise: Rise, owner: np.ndarray) -> Any:
    """Where each ray ends, and its `Reach`. `directions` are unit vectors in y, and `owner` their datasets."""
    subset, count, level = profiler.subset, len(directions), np.sqrt(2 * drop)
    zeros, rate = np.zeros(count), np.where(profiler.regular, 1.0, np.nan)
    bracket = zeros, zeros + np.inf, zeros > 0
    rays = _Rays(zeros, zeros, rate, *bracket, zeros + level, zeros, subset.resumed(), subset.point)
    rays = trees.take(rays, np.arange(count))
    # The length of a ray's unit on the scale of a logarithm, or 0 if it has no limit to approach.
    frame = profiler.frame
    logs = np.abs(np.matvec(frame.axes, directions) * (np.isfinite(frame.lo) | np.isfinite(frame.hi))).max(1)
    rays.aim[:] = np.where(profiler.regular, np.minimum(level, _LONGEST_LOG_STEP / logs), level)
    at_end = (profiler.runaway * directions).sum(1) > 0.999
    reach = np.select([profiler.on_the_support, at_end], [Reach.IRREGULAR, Reach.OPEN], Reach.SEARCHING)
    ends, checked = directions * np.nan, np.zeros(count, bool)
    for number in range(_MOST_ROUNDS):
        crossed = (reach == Reach.CROSSED) & ~checked
        if crossed.any() and not (reach == Reach.SEARCHING).any():
            higher = np.full_like(rays.start, np.nan)
            higher[crossed] = higher_elsewhere(profiler[crossed], ends[crossed], rays.safe[crossed])
            # The ray goes on from the higher maximum, for which this point is still inside.
            again = np.isfinite(higher).all(1)
            checked |= crossed & ~again
            rays.start[again] = rays.safe[again] = higher[again]
            rays.aim[again], rays.outside[again], reach[again] = rays.distance[again], np.inf, Reach.SEARCHING
            rays.inside[again] = rays.root[again] = rays.stalls[again] = 0.0
        if not (active := np.flatnonzero(reach == Reach.SEARCHING)).size:
            break
        now, along = trees.take(rays, active), directions[active]
        width = np.fmin(0.1 / np.where(now.rate > 0, now.rate, np.nan), now.aim / 20) / 30**now.stalls
        # The refit will fall short of its target in proportion to the profile's slope, so the target is further out.
        allowance = np.where(now.stalls > 0, 0.0, np.clip(np.nan_to_num(width**2 * level * now.rate), 0, now.aim / 10))
        rough = number < _ROUGH_ROUNDS
        some = profiler[active]
        starts = some.ahead(now.start, np.clip(now.aim - now.distance, -level, level)[:, None] * along)
        reached = some.solve_near((now.aim + allowance)[:, None] * along, width, starts, now.safe, rough)
        trees.put((rays, reach, ends), active, _advance(now, reached, along, level, logs[active]))
        reach[active[rise.note(owner[active], reached)]] = Reach.FAILED

    reach = np.where(reach == Reach.SEARCHING, Reach.FAILED, reach)
    y = np.where((reach == Reach.OPEN)[:, None], np.where(directions == 0, 0.0, directions * np.inf), ends)
    return np.where((reach == Reach.FAILED)[:, None], np.nan, y), reach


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
    stalled = is_inside & (distance - rays.inside < _HELD_BACK * (rays.aim - rays.inside))

    step = (level - root) / rate
    bend = np.nan_to_num((rate - rays.rate) / (distance - rays.distance) * step / rate / 2)
    step *= np.where(np.abs(bend) < _MILD_BEND, 1 - bend, 1.0)
    longest = np.minimum(3 * inside, np.maximum(inside, _LONGEST_LOG_STEP / logs))
    usable = solved & (rate > 0) & (inside < distance + step)
    usable &= distance + step < np.where(np.isfinite(outside), outside, inside + longest)
    otherwise = np.where(
        np.isfinite(outside), np.where(inside > 0, (inside + outside) / 2, outside / 4), inside + longest
    )
    aim = np.where(usable, distance + step, otherwise)
    aim = np.where(stalled, np.minimum(2 * rays.aim - inside, (rays.aim + outside) / 2), aim)

    gain, left = (root**2 - rays.root**2) / 2, (level**2 - root**2) / 2
    leapt = is_inside & ~stalled & np.isinf(outside) & (rays.distance > 0) & (distance > _LEAP * rays.distance)
    fading = (
        (slope * distance < rays.rate * rays.root * rays.distance) & (np.abs(gain) < _FADED * left) & (root > _FADED)
    )
    far = (distance > _FAR) | (distance * logs > _FAR_IN_LOGS)
    flat = (np.abs(gain) < PROMISED) & ((distance > _REMOTE) | (distance * logs > _REMOTE_IN_LOGS))
    closed = outside - inside < _BRACKETED * inside
    crossed = solved & (rate > 0) & (np.abs(level - root) < _CLOSE)
    reach = np.select(
        [crossed, closed & outside_failed, closed, stalled & (rays.stalls >= 2), leapt & (fading & far | flat)],
        [Reach.CROSSED, Reach.FAILED, Reach.CROSSED, Reach.WALL, Reach.OPEN],
        Reach.SEARCHING,
    )
    bracket, stalls = (inside, outside, outside_failed), (rays.stalls + 1) * stalled
    last = _Rays(distance, root, rate, *bracket, aim, stalls, reached.resumed, reached.point)
    # A refit that failed, or was held back, says nothing about the slope.
    for name in ("distance", "root", "rate", "start", "safe"):
        void = ~solved | stalled & (name in ("distance", "root", "rate"))
        getattr(last, name)[void] = getattr(rays, name)[void]
    for name in ("inside", "outside", "outside_failed", "stalls"):
        getattr(last, name)[hint] = getattr(rays, name)[hint]
    last.aim[hint], reach[hint] = np.where(usable & ~stalled, distance + step, rays.aim)[hint], Reach.SEARCHING
    ends = np.where((reach == Reach.CROSSED) & ~crossed, inside, distance)[:, None] * along
    beyond = reached.y + np.where(crossed, step, 0.0)[:, None] * along
    return last, reach, np.where((closed & ~crossed)[:, None], ends, beyond)
