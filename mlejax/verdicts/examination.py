"""Gather the evidence on runs that the solver could not certify, and on those that may not really press on a bound.

The least determined coordinates are held, until the rest have a regular maximum. The profile likelihood of each held
one then shows whether it runs to a limit, is flat, or has a maximum after all. Holding it at its limit, or anywhere on
its plateau, gives the other parameters the estimates and the errors of the limiting model.

A coordinate that the solver put exactly on a bound needs no walk if the likelihood falls away from the bound, by its
slope or, where it is even about the bound, by its curvature. If neither holds it there, the bound is slack: the
parameter may be flat, or cut off by another's limit. It is then moved just inside, held, and walked like any other.

Each round of `_advance` does one of three things to each run: stop, hold more coordinates, or walk one that is held.
`_conclude` then turns the marks that the walks left into the `Evidence` for the rules.
"""

import numpy as np

from mlejax.base import trees
from mlejax.base.arrays import jit_on_device, xp
from mlejax.base.estimates import Estimates
from mlejax.base.selections import among, until_done
from mlejax.solvers.bounds import is_landed
from mlejax.solvers.common import ACCURATE, Outcome, Stop
from mlejax.solvers.information import Information
from mlejax.status import Ending
from mlejax.verdicts import evidence, rules
from mlejax.verdicts.courses import INSIDE, Examination, Marks, judge_next
from mlejax.verdicts.findings import Runs, as_solved, elements_moved_by, ended, judged, on_their_limits
from mlejax.verdicts.log_scale import LogScale
from mlejax.verdicts.polishing import polish
from mlejax.verdicts.rules import Course
from mlejax.verdicts.spikes import ENORMOUS, explosions, step_back

_MOST_RELEASES = 8
"""A run that has begun afresh so often is going round in circles, and is left without a verdict."""
_ADRIFT = 300.0
"""A standard error of so many units of the log scale."""
_RESOLVED = 0.1
"""The least difference that counts may be this share of the fall of a profile over one unit."""
_SPARE_ROUNDS, _ROUNDS_EACH, _MOST_COUNTED = 10, 6, 10
"""A coordinate may be held, walked and released a few times. Past ten, coordinates are walked in groups."""
_ESCAPED = 1e30
"""A free parameter so large has run away, where one on a spike stays among the data."""


def examine(runs: Runs, outcome: Outcome, starts: np.ndarray, max_steps: int) -> Estimates:
    state = _unexamined(runs, outcome, starts, runs.evaluate(starts).information)
    rounds = _SPARE_ROUNDS + _ROUNDS_EACH * min(runs.layout.size, _MOST_COUNTED)
    return _conclude(runs, until_done(runs, _advance, rounds, state, max_steps), max_steps)


@jit_on_device
def _unexamined(runs: Runs, outcome: Outcome, starts: np.ndarray, at_the_start: Information) -> Examination:
    zeros, course = xp.zeros_like(runs.spec[:, 0]), xp.zeros_like(starts, int)
    marks = Marks._make([*[zeros != 0] * 6, zeros])
    progress = outcome.steps, xp.zeros_like(outcome.steps), xp.zeros_like(outcome.undefined), outcome.undefined
    return Examination(outcome, starts, xp.abs(at_the_start.diagonal()), course, course, course > 0, marks, *progress)


def slack_bounds(runs: Runs, outcome: Outcome, starts: np.ndarray) -> np.ndarray:
    """The coordinates that are on a bound and do not press on it."""
    layout, at = runs.layout, outcome.at
    seen = evidence.profile(at.score, at.information, outcome.conditional)
    unit = xp.where(layout.limits == 2, 1.0, xp.exp(layout.off_bounds(starts, starts, 0.0)))
    presses = evidence.presses_on_its_bound(outcome.point, seen, at.information.diagonal(), unit)
    return is_landed(outcome.point, layout.limits) & ~presses


def _advance(runs: Runs, state: Examination, max_steps: int) -> tuple[Examination, np.ndarray]:
    """Hold more coordinates where the rest are not regular, and otherwise walk one. Gives the runs that are done."""
    log_scale, fresh = state.log_scale(runs.layout), ~state.held.any(1) | state.has(Course.WALL)
    state = state._replace(explodes=among(runs, fresh, explosions, state.solved, log_scale, otherwise=state.explodes))
    over, irregular, adrift = _standing(runs, state, log_scale)
    hold = among(runs, irregular, _loosest, state.solved, state.free(runs.layout), log_scale, otherwise=adrift)
    state, changed = _holding(runs, state, hold, ~over & ~irregular)
    walking = ~over & ~changed & state.has(Course.PENDING)
    state, changed = among(runs, walking, judge_next, state, log_scale, otherwise=(state, changed))
    return among(runs, changed, _solved_again, state, max_steps), ~changed & ~walking


@jit_on_device
def _standing(runs: Runs, state: Examination, log_scale: LogScale) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The runs that are over, those whose free coordinates have no regular maximum, and the coordinates adrift."""
    layout, solved, free = runs.layout, state.solved, state.free(runs.layout)
    over = _can_go_no_further(state) | (state.releases > _MOST_RELEASES)
    # Far out on a plateau, rounding can make a score exactly 0. The others may be as loose and yet follow a held one.
    adrift = free & (solved.covariance.diagonal() > (_ADRIFT * log_scale.unit(solved.point)) ** 2)
    adrift &= (~over & ~state.has(Course.PENDING))[:, None] & ~layout.coordinates_behind(state.marks.moving)
    return over, ~over & (solved.stop != Stop.CERTIFIED) & free.any(1), adrift


@jit_on_device
def _loosest(runs: Runs, solved: Outcome, free: np.ndarray, log_scale: LogScale) -> np.ndarray:
    return evidence.loosest(solved.at.information, free, log_scale.unit(solved.point))


@jit_on_device
def _holding(runs: Runs, state: Examination, hold: np.ndarray, regular: np.ndarray) -> tuple[Examination, np.ndarray]:
    """A regular run's slack bounds are held too. Also gives the runs that have changed."""
    solved = state.solved
    slack = slack_bounds(runs, solved, state.starts) & ~state.held & regular[:, None]
    point = xp.where(slack, runs.layout.off_bounds(solved.point, state.starts, INSIDE), solved.point)
    course = xp.where(hold | slack, int(Course.PENDING), state.course)
    return state._replace(solved=solved._replace(point=point), course=course), (hold | slack).any(1)


def _solved_again(runs: Runs, state: Examination, max_steps: int) -> Examination:
    return _moved_to(state, runs.climb(state.solved.point, max_steps, free=~state.held, floor=0.0))


@jit_on_device
def _moved_to(state: Examination, solved: Outcome) -> Examination:
    failed = solved.stop == Stop.NOT_FINITE
    return state._replace(
        solved=trees.where(failed, state.solved, solved),
        course=xp.where(failed[:, None], int(Course.WALL), state.course),
        steps=state.steps + xp.maximum(solved.steps, 0),
        undefined=state.undefined | solved.undefined,
    )


def _conclude(runs: Runs, state: Examination, max_steps: int) -> Estimates:
    stationary, doubtful = _is_stationary(runs, state)
    args = state, stationary, max_steps
    state, stationary = among(runs, doubtful, _polished, *args, otherwise=(state, stationary), host=True)
    state, stationary, walled = _resolved(runs, state, stationary)
    state = among(runs, state.explodes.any(1) | walled, _stepped_back, state, host=True)
    landed = on_their_limits(runs, state.solved.point)
    to_bound = state.marks.to_bound & ~landed
    can_snap = among(runs, to_bound.any(1), _can_snap, state.solved, to_bound, otherwise=xp.zeros_like(walled))
    return _findings(runs, state, stationary, walled, landed, can_snap)


@jit_on_device
def _is_stationary(runs: Runs, state: Examination) -> tuple[np.ndarray, np.ndarray]:
    """Also gives the runs in which that is yet to be shown."""
    stop = state.solved.stop
    stationary = ((stop == Stop.CERTIFIED) | ~state.free(runs.layout).any(1)) & ~state.has(Course.PENDING)
    return stationary, (state.has(Course.MAXIMUM) | ~stationary) & ~_can_go_no_further(state)


def _can_go_no_further(state: Examination) -> np.ndarray:
    return state.explodes.any(1) | state.has(Course.WALL) | (state.solved.stop == Stop.NOT_FINITE)


def _polished(runs: Runs, state: Examination, stationary: np.ndarray, max_steps: int) -> tuple[Examination, np.ndarray]:
    solved, marks, log_scale = state.solved, state.marks, state.log_scale(runs.layout)
    weak = (state.course == Course.MAXIMUM) | (state.course == Course.PENDING)
    polished, flats = polish(runs, solved, state.free(runs.layout) | weak, weak, log_scale, max_steps)
    # What is level to the last digit, and shows no curvature that can be trusted, is flat.
    certified = polished.stop == Stop.CERTIFIED
    flat = ~(certified & _is_resolved(runs, polished, log_scale)) & (~certified | ~state.has(Course.LIMIT))
    flat &= stationary & ~(weak & ~runs.layout.coordinates_behind(marks.level)).any(1)
    ridge = trees.where(marks.ridge.any(1), marks.ridge, flats)
    marks = marks._replace(flat=marks.flat | (flats != 0) | marks.level & flat[:, None], ridge=ridge)
    # A maximum of a higher order has no curvature, and yet is not flat.
    degenerate = (((flats != 0) | flat[:, None]) & marks.peaked).any(1) & (weak.sum(1) == 1)
    state = state._replace(solved=trees.where(flat, solved, polished), marks=marks, steps=state.steps + polished.steps)
    return state, (flat | certified) & ~degenerate


@jit_on_device
def _resolved(runs: Runs, state: Examination, stationary: np.ndarray) -> tuple[Examination, np.ndarray, np.ndarray]:
    """With what the variances show. Also gives the runs that are still stationary, and those that are at a wall."""
    solved, log_scale, has_limit = state.solved, state.log_scale(runs.layout), state.has(Course.LIMIT)
    stationary = stationary & (has_limit | _is_resolved(runs, solved, log_scale))
    inaccurate = ~stationary & ~state.explodes.any(1) & ~rules.is_accurate(solved.at.error, solved.at.magnitude)
    # What a limit leaves with no information to speak of is not identified, though it has a maximum on the way there.
    lost = elements_moved_by(runs, solved.point, (_variances(solved, log_scale) > _ADRIFT**2) & has_limit[:, None])
    marks = state.marks._replace(flat=state.marks.flat | lost)
    return state._replace(marks=marks), stationary, state.has(Course.WALL) | inaccurate


def _stepped_back(runs: Runs, state: Examination) -> Examination:
    held = state.held | state.explodes
    accurate, pinned = step_back(runs, state.solved, held, state.starts)
    pinned = state.marks.pinned | elements_moved_by(runs, accurate.point, held | pinned)
    return state._replace(solved=accurate, marks=state.marks._replace(pinned=pinned))


@jit_on_device
def _findings(
    runs: Runs, state: Examination, stationary: np.ndarray, walled: np.ndarray, landed: np.ndarray, can_snap: np.ndarray
) -> Estimates:
    solved, marks, exploded = state.solved, state.marks, state.explodes.any(1)
    found = judged(
        as_solved(runs, solved)._replace(steps=state.steps, undefined=state.undefined, ridge=marks.ridge),
        solved.at.magnitude,
        stationary,
        walled,
        on_limit=landed & ~marks.flat | marks.to_bound & can_snap[:, None],
        near_limit=marks.to_bound,
        to_infinity=marks.to_infinity,
        flat=marks.flat,
        explodes=elements_moved_by(runs, solved.point, state.explodes),
    )
    unknown = found.unknown | marks.pinned | (walled | exploded & (solved.stop != Stop.CERTIFIED))[:, None]
    escaped = (state.explodes & ~runs.layout.logarithmic & (xp.abs(solved.point) > _ESCAPED)).any(1)
    return ended(found._replace(unknown=unknown), exploded & (escaped | (solved.value > ENORMOUS)), Ending.UNBOUNDED)


def _variances(solved: Outcome, log_scale: LogScale) -> np.ndarray:
    return solved.solved_for * solved.covariance.diagonal() / log_scale.unit(solved.point) ** 2


def _is_resolved(runs: Runs, solved: Outcome, log_scale: LogScale) -> np.ndarray:
    """A curvature that a difference too small to count could make, or undo, certifies nothing."""
    return ~(_variances(solved, log_scale).max(1) * rules.level(runs.tol, solved.at.error) > _RESOLVED)


def _can_snap(runs: Runs, solved: Outcome, to_bound: np.ndarray) -> np.ndarray:
    """Whether the elements that tend to their limits can be put on them: how fast each gets there must not count."""
    value, error = runs.bounded_values(_closer(runs, solved.point, to_bound))
    return xp.abs(value - solved.value) + error < 2 * (ACCURATE + solved.at.error)


@jit_on_device
def _closer(runs: Runs, point: np.ndarray, to_bound: np.ndarray) -> np.ndarray:
    values = runs.layout.constrain(point, runs.spec)
    limits = runs.layout.snap(values, runs.spec, to_bound)
    # Each goes 100 to 10,000 times closer, and neighbours by different amounts.
    shares = 0.1 ** (2 + xp.cumsum(to_bound, axis=1) % 3)
    closer = runs.layout.unconstrain(limits + (values - limits) * shares, runs.spec)
    return xp.where(xp.isfinite(closer), closer, point)
