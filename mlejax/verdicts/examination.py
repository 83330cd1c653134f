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
from mlejax.base.estimates import Estimates
from mlejax.solvers.bounds import is_landed
from mlejax.solvers.common import ACCURATE, Outcome, Stop
from mlejax.status import Ending
from mlejax.verdicts import evidence, rules
from mlejax.verdicts.courses import INSIDE, Examination, Marks, judge_next
from mlejax.verdicts.findings import Runs, as_solved, elements_moved_by, judged, on_their_limits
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
    count, size = starts.shape
    shape = (count, runs.layout.schema.elements)
    marks = Marks._make([*np.zeros((6, *shape), bool), np.zeros(shape)])
    curvature = np.abs(runs.evaluate(starts).information.diagonal())
    course, heading = np.zeros((2, count, size), int)
    progress = outcome.steps, np.zeros(count, int), np.zeros(count, bool), outcome.undefined
    state = Examination(outcome, starts, curvature, course, heading, course > 0, marks, *progress)
    state, going = trees.take(state, np.arange(count)), np.arange(count)
    for _ in range(_SPARE_ROUNDS + _ROUNDS_EACH * min(size, _MOST_COUNTED)):
        part = trees.take(state, going)
        done = _advance(runs[going], part, max_steps)
        trees.put(state, going, part)
        if not (going := going[~done]).size:
            break
    return _conclude(runs, state, max_steps)


def slack_bounds(runs: Runs, outcome: Outcome, starts: np.ndarray) -> np.ndarray:
    """The coordinates that are on a bound and do not press on it."""
    layout, at = runs.layout, outcome.at
    seen = evidence.profile(at.score, at.information, outcome.conditional)
    unit = np.where(layout.limits == 2, 1.0, np.exp(layout.off_bounds(starts, starts, 0.0)))
    presses = evidence.presses_on_its_bound(outcome.point, seen, at.information.diagonal(), unit)
    return is_landed(outcome.point, layout.limits) & ~presses


def _advance(runs: Runs, state: Examination, max_steps: int) -> np.ndarray:
    """Hold more coordinates where the rest are not regular, and otherwise walk one. Gives the runs that are done."""
    layout, solved = runs.layout, state.solved
    log_scale = state.log_scale(layout)
    unit = log_scale.unit(solved.point)
    if (fresh := ~state.held.any(1) | (state.course == Course.WALL).any(1)).any():
        state.explodes[fresh] = explosions(runs[fresh], *trees.take((solved, log_scale), fresh))
    free = ~state.held & ~is_landed(solved.point, layout.limits)
    over = state.explodes.any(1) | (state.course == Course.WALL).any(1) | (solved.stop == Stop.NOT_FINITE)
    over |= state.releases > _MOST_RELEASES
    irregular = ~over & (solved.stop != Stop.CERTIFIED) & free.any(1)
    # Far out on a plateau, rounding can make a score exactly 0. The others may be as loose and yet follow a held one.
    hold = free & (solved.covariance.diagonal() > (_ADRIFT * unit) ** 2)
    hold &= (~over & ~(state.course == Course.PENDING).any(1))[:, None] & ~layout.coordinates_behind(
        state.marks.to_bound | state.marks.to_infinity
    )
    if irregular.any():
        hold[irregular] = evidence.loosest(*trees.take((solved.at.information, free, unit), irregular))
    slack = slack_bounds(runs, solved, state.starts) & ~state.held & (~over & ~irregular)[:, None]
    solved.point[slack] = layout.off_bounds(solved.point, state.starts, INSIDE)[slack]
    state.course[hold | slack] = Course.PENDING

    changed = (hold | slack).any(1)
    if (walking := ~over & ~changed & (state.course == Course.PENDING).any(1)).any():
        part = trees.take(state, walking)
        changed[walking] = judge_next(runs[walking], part, trees.take(log_scale, walking))
        trees.put(state, walking, part)
    if changed.any():
        again = runs[changed].climb(solved.point[changed], max_steps, free=~state.held[changed], floor=0.0)
        failed = again.stop == Stop.NOT_FINITE
        state.course[np.flatnonzero(changed)[failed]] = Course.WALL
        trees.put(solved, np.flatnonzero(changed)[~failed], trees.take(again, ~failed))
        state.steps[changed] += np.maximum(again.steps, 0)
        state.undefined[changed] |= again.undefined
    return ~changed & ~walking


def _conclude(runs: Runs, state: Examination, max_steps: int) -> Estimates:
    solved, marks = state.solved, state.marks
    exploded, walled = state.explodes.any(1), (state.course == Course.WALL).any(1)
    free = ~state.held & ~is_landed(solved.point, runs.layout.limits)
    stationary = ((solved.stop == Stop.CERTIFIED) | ~free.any(1)) & ~(state.course == Course.PENDING).any(1)
    has_limit = (state.course == Course.LIMIT).any(1)
    weak = (state.course == Course.MAXIMUM) | (state.course == Course.PENDING)
    if (doubtful := (weak.any(1) | ~stationary) & ~exploded & ~walled & (solved.stop != Stop.NOT_FINITE)).any():
        args = trees.take((solved, free | weak, weak, state.log_scale(runs.layout)), doubtful)
        polished, flats = polish(runs[doubtful], *args, max_steps)
        state.steps[doubtful] += polished.steps
        # What is level to the last digit, and shows no curvature that can be trusted, is flat.
        trusted = (polished.stop == Stop.CERTIFIED) & _is_resolved(runs[doubtful], polished, args[-1])
        flat = ~trusted & (stationary & ~(weak & ~runs.layout.coordinates_behind(marks.level)).any(1))[doubtful]
        flat &= (polished.stop != Stop.CERTIFIED) | ~has_limit[doubtful]
        trees.put(polished, flat, trees.take(solved, np.flatnonzero(doubtful)[flat]))
        trees.put(solved, doubtful, polished)
        marks.flat[doubtful] |= (flats != 0) | marks.level[doubtful] & flat[:, None]
        marks.ridge[doubtful] = np.where(marks.ridge[doubtful].any(1, keepdims=True), marks.ridge[doubtful], flats)
        # A maximum of a higher order has no curvature, and yet is not flat.
        degenerate = (((flats != 0) | flat[:, None]) & marks.peaked[doubtful]).any(1) & (weak.sum(1) == 1)[doubtful]
        stationary[doubtful] = (flat | (polished.stop == Stop.CERTIFIED)) & ~degenerate

    log_scale = state.log_scale(runs.layout)
    stationary &= has_limit | _is_resolved(runs, solved, log_scale)
    variances = _variances(solved, log_scale)
    walled |= ~stationary & ~exploded & ~rules.is_accurate(solved.at.error, solved.at.magnitude)
    if (endless := exploded | walled).any():
        held = (state.held | state.explodes)[endless]
        accurate, pinned = step_back(runs[endless], trees.take(solved, endless), held, state.starts[endless])
        trees.put(solved, endless, accurate)
        marks.pinned[endless] |= elements_moved_by(runs[endless], accurate.point, held | pinned)

    # What a limit leaves with no information to speak of is not identified, though it has a maximum on the way there.
    marks.flat[:] |= elements_moved_by(runs, solved.point, (variances > _ADRIFT**2) & has_limit[:, None])

    found = as_solved(runs, solved)._replace(steps=state.steps, undefined=state.undefined, ridge=marks.ridge)
    landed = on_their_limits(runs, solved.point)
    can_snap = _can_snap(runs, solved, marks.to_bound & ~landed)[:, None]
    found = judged(
        found,
        solved.at.magnitude,
        stationary,
        walled,
        on_limit=landed & ~marks.flat | marks.to_bound & can_snap,
        near_limit=marks.to_bound,
        to_infinity=marks.to_infinity,
        flat=marks.flat,
        explodes=elements_moved_by(runs, solved.point, state.explodes),
    )
    found.unknown[:] |= marks.pinned | (walled | exploded & (solved.stop != Stop.CERTIFIED))[:, None]
    escaped = (state.explodes & ~runs.layout.logarithmic & (np.abs(solved.point) > _ESCAPED)).any(1)
    found.ending[exploded & (escaped | (solved.value > ENORMOUS))] = Ending.UNBOUNDED
    return found


def _variances(solved: Outcome, log_scale: LogScale) -> np.ndarray:
    return solved.solved_for * solved.covariance.diagonal() / log_scale.unit(solved.point) ** 2


def _is_resolved(runs: Runs, solved: Outcome, log_scale: LogScale) -> np.ndarray:
    """A curvature that a difference too small to count could make, or undo, certifies nothing."""
    return ~(_variances(solved, log_scale).max(1) * rules.level(runs.tol, solved.at.error) > _RESOLVED)


def _can_snap(runs: Runs, solved: Outcome, to_bound: np.ndarray) -> np.ndarray:
    """Whether the elements that tend to their limits can be put on them: how fast each gets there must not count."""
    result = np.zeros(len(to_bound), bool)
    if (some := to_bound.any(1)).any():
        layout, spec, point = runs.layout, runs.spec[some], solved.point[some]
        values = layout.constrain(point, spec)
        limits = layout.snap(values, spec, to_bound[some])
        # Each goes 100 to 10,000 times closer, and neighbours by different amounts.
        shares = 0.1 ** (2 + np.cumsum(to_bound[some], axis=1) % 3)
        closer = layout.unconstrain(limits + (values - limits) * shares, spec)
        value, error = runs[some].bounded_values(np.where(np.isfinite(closer), closer, point))
        result[some] = np.abs(value - solved.value[some]) + error < 2 * (ACCURATE + solved.at.error[some])
    return result
