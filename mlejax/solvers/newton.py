"""Newton-Raphson in a scaled trust region, with an active set for the parameters' limits.

The caller evaluates the objective at `state.trial` and passes the result to `step`, which judges that point and
proposes the next.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base.arrays import xp
from mlejax.base.options import TOL
from mlejax.solvers import bounds
from mlejax.solvers.common import ACCURATE, PROMISED, Evaluation, Outcome, Stop, first_that_holds, resolution, tolerance
from mlejax.solvers.information import Dense, Information, dot, runs_first
from mlejax.solvers.trust_region import propose

DRIFT_FLOOR = 1e-7
"""On the way to infinity, rounding error can grow as the gain shrinks. A run pauses here, before it is swamped."""
_CRAWL = 100
"""So many times the floor, step after step, is the pace of a run that follows a curved ridge."""
_SMALL_GAIN = 1e-4
"""Below this, a difference of values is too coarse to judge a step by, and a negative curvature does not matter."""
_IDLE_STEPS = 40
"""A run halts when its idle count reaches this. A slow step counts 1, and one that gains nothing `_STANDSTILL`."""
_LARGEST_INFLATION = 1e9
"""A variance this many times that given the other coordinates has lost half its digits."""
_CONTRACTION = 4e-4
"""A curvature that is wrong by 2%, and so an error wrong by 1%, leaves this share of the gain after a Newton step."""
_GAIN_OVER_ERROR = 10
"""A step that adds rounding error must gain this many times as much."""
_LONGEST_LOG_STEP = 4.0
"""A longer step in a logarithm leaps to where the likelihood is flat, or is all rounding error."""
_SCALE_MEMORY = 0.7
"""A coordinate's scale may fall to this share in a step, so that one flat spot does not cause a leap."""
_GROWTH = 3.0
"""After a good step, the radius is at least this many times its length."""
_STANDSTILL, _STANDSTILL_WITHOUT_FLOOR = 10, 5
"""A run without a floor is meant to go as far as it can, so it gets twice as many such steps."""
_ACCEPTABLE, _POOR, _GOOD = 1e-3, 0.25, 0.75
"""The usual gain ratios of a trust region: to accept the step, to shrink the radius, and to grow it."""
_SETTLED = 0.1
"""Near a regular maximum, a step changes each variance by less than this share, and leaves less of its gain."""
_LOOSEST_LOG, _LOOSEST_FREE = 1e4, 1e8
"""A larger variance, of a logarithm or relative to a free coordinate's size, is a plateau's and is not certified."""
_LAST_LOG_STEP = 1e5
"""In tolerances. A logarithm whose Newton step is still longer is on its way to a limit, however little it gains."""
_NO_CURVATURE, _NO_SHIFT = 1e-12, 1e-8
"""A curvature this small beside the squared score, or a shift this small, is rounding, and is no sign of convexity."""
_LEAST_LOCAL_GAIN, _MOST_LOCAL_GAIN = 1e-9, 0.1
"""Skew is measured over steps that are long enough to show it, and within half a standard error."""
_LOG_SKEW = 2.5
"""On the natural scale, a variance changes by about this multiple of the standard error of the logarithm."""
_LEAST_NOISE, _SLIGHT, _AMPLE = 1e-12, 1e-3, 100
"""No value is taken to be more exact than the first. The others count as far below, and far above, its noise."""
_EXTREME = 1e100
"""Scales and radii stay within this of 1, so that their squares are floats."""


class Settings(NamedTuple):
    """`logarithmic` marks coordinates without units. `polish` asks for one more step than convergence needs.

    `anchored` says that constraints may hold a coordinate at 0, so that its size is no measure of its error. `exact`
    asks for the quadratic convergence that only the true information gives. `limits` counts those that each coordinate
    can land on.
    """

    tol: Any
    polish: Any
    logarithmic: Any
    anchored: Any
    exact: Any
    limits: Any = 0


class Setup(NamedTuple):
    """The runs are on the last axis. The other fields are as in `NewtonState`, or are one value for all the runs."""

    point: Any
    max_steps: Any
    free: Any = True
    relative: Any = False
    floor: Any = DRIFT_FLOOR
    max_error: Any = np.inf

    def of(self, runs: Any) -> "Setup":
        """For some of the runs, with every field in full."""
        size, count = self.point.shape
        shapes = (size, count), count, (size, count), count, count, count
        return Setup._make(xp.broadcast_to(field, shape)[..., runs] for field, shape in zip(self, shapes, strict=True))


class NewtonState(NamedTuple):
    point: Any
    at: Evaluation
    covariance: Information
    trial: Any
    predicted: Any
    """The gain that the quadratic model expects at `trial`."""
    is_newton: Any
    """Whether `trial` is the full Newton step."""
    length: Any
    radius: Any
    scale: Any
    free: Any
    solved_for: Any
    bounds: bounds.Bounds
    relative: Any
    """Whether to scale by the coordinates' own sizes, rather than by the curvature."""
    floor: Any
    """The gain, as a share of the magnitude, below which a run halts if its curvature has not settled."""
    max_error: Any
    steps: Any
    max_steps: Any
    idle: Any
    stop: Any
    concave: Any
    skew: Any
    undefined: Any


_OUTCOME = ("covariance", "solved_for", "steps", "stop", "concave", "skew", "undefined")


def init(start: Setup) -> NewtonState:
    point, max_steps, free, relative, floor, max_error = start
    size, lanes = point.shape

    def each(value: Any, *shape: int) -> Any:
        return point.__array_namespace__().full((*shape, lanes), value)

    return NewtonState(
        point=point,
        at=Evaluation(each(-np.inf), each(0.0), each(0.0, size), Dense(each(0.0, size, size), True), each(0.0)),
        covariance=Dense(each(0.0, size, size), True),
        trial=point,
        predicted=each(np.inf),
        is_newton=each(False),
        length=each(0.0),
        radius=each(1.0),
        scale=each(0.0, size),
        free=each(free, size),
        solved_for=each(False, size),
        bounds=bounds.Bounds(each(1.0, size), each(np.inf, size), each(False, size)),
        relative=each(relative),
        floor=each(floor),
        max_error=each(max_error),
        steps=each(-1),
        max_steps=each(max_steps),
        idle=each(0),
        stop=each(int(Stop.RUNNING)),
        concave=each(True),
        skew=each(0.0),
        undefined=each(False),
    )


def outcome(state: NewtonState) -> Outcome:
    return runs_first(outcome_by_lane(state))


def outcome_by_lane(state: NewtonState) -> Outcome:
    return Outcome(state.point, state.at, *(getattr(state, name) for name in _OUTCOME))


def step(state: NewtonState, new: Evaluation, settings: Settings) -> NewtonState:
    first, running, limits = state.steps < 0, state.stop == Stop.RUNNING, settings.limits
    was_landed, is_landed = bounds.is_landed(state.point, limits), bounds.is_landed(state.trial, limits)
    landing, rescaled = is_landed & ~was_landed, is_landed != was_landed
    inside = state.free & ~is_landed
    row_sums = new.information.times(jnp.ones_like(new.score), inside)
    finite = jnp.isfinite(new.value + (jnp.where(state.free, new.score, 0.0) + jnp.where(inside, row_sums, 0.0)).sum(0))
    # A residual that rounds to exactly 0 has no first-order error, but the next float would show it.
    last_digits = resolution(jnp.where(is_landed, 0.0, state.trial), jnp.abs(new.information.diagonal()))
    new = new._replace(error=jnp.maximum(new.error, jnp.where(jnp.isfinite(last_digits), last_digits, 0.0)))
    ratio = jnp.where(finite, _gain_ratio(state, new, rescaled.any(0), landing.any(0)), -jnp.inf)
    accepted = running & finite & (first | (ratio > _ACCEPTABLE))
    point, unmasked = jax.tree.map(lambda a, b: jnp.where(accepted, a, b), (state.trial, new), (state.point, state.at))

    # Where the density or its score is not finite on a bound, the logarithm stays.
    edges = state.bounds._replace(
        ceiling=jnp.where(landing & ~finite, -jnp.inf, state.bounds.ceiling), blocked=state.bounds.blocked & ~accepted
    )
    landed, own_curvature = bounds.is_landed(point, limits), unmasked.information.diagonal()
    tol = tolerance(settings.tol, unmasked.error)
    active, leaving = bounds.is_active(point, unmasked.score, own_curvature, edges, limits, tol)
    moving = state.free & ~active
    # On a bound, the score may be finite where the curvature is not.
    at = unmasked._replace(
        score=jnp.where(moving, unmasked.score, 0.0), information=unmasked.information.restricted(moving)
    )

    curvature = jnp.abs(at.information.diagonal())
    memory = jnp.where(rescaled & accepted | landed, 0.0, state.scale)
    scale = _scale(state, point, curvature, memory, accepted, settings.logarithmic)
    scale = jnp.where(landed, jnp.where(curvature > 0, jnp.sqrt(curvature), 1 / edges.gap), scale)
    # A landing, or a step that a bound cut short, says nothing of the quadratic model.
    projected = landing.any(0) | (state.bounds.blocked & state.solved_for).any(0)
    radius = jnp.where(projected & ~first, state.radius, _radius(state, ratio, at.score / scale))
    # The limit on a logarithm's step grows with its size, so that a run can still reach the end of the floats.
    longest = jnp.where(
        landed, bounds.longest_departure(own_curvature, edges, limits), _LONGEST_LOG_STEP + jnp.abs(point) / 4
    )
    metric = jnp.where(settings.logarithmic & moving, jnp.maximum(scale, radius / longest), scale)
    metric = jnp.where(moving, metric, 1.0)
    proposal = propose(at.information.scaled(metric), at.score / metric, radius, running)
    move, covariance = proposal.step / metric, proposal.inverse.scaled(metric)
    predicted = dot(move, at.score - at.information.times(move) / 2)
    trial, edges = bounds.project(point, move, at.score, predicted, edges, limits)

    granularity = resolution(jnp.where(moving & ~landed, point, 0.0), curvature)
    tol += jnp.minimum(granularity, PROMISED)
    newton_step = covariance.times(at.score)
    gain_left = dot(newton_step, at.score) / 2
    variances = covariance.diagonal()
    # Near a regular maximum the curvature settles. On the way to a bound or to infinity it keeps falling, though the
    # gain left is as small.
    comparable = accepted & proposal.definite & state.is_newton & ~rescaled.any(0)
    change = jnp.abs(variances / state.covariance.diagonal() - 1).max(0)
    steady = comparable & (change < _SETTLED)
    negligible = settings.tol**2 + at.error * (PROMISED + at.error) + 10 * granularity
    # An estimate may be 0 by chance. Then its size is the distance over which its curvature would change by a tenth.
    extent = jnp.maximum(jnp.abs(point), _SETTLED * jnp.abs(point - state.point) / jnp.maximum(change, 1e-6))
    anywhere = jnp.where(settings.anchored, jnp.inf, 0.0)
    certified = (
        steady
        & (gain_left <= tol)
        & ~(leaving & state.free).any(0)
        & (~settings.exact | (gain_left <= _CONTRACTION * state.predicted + negligible))
        & (~settings.polish | (state.predicted <= tol) | (gain_left <= tol**2))
        # Rounding can make a score exactly 0 far out on a plateau, where the standard errors are huge.
        & (
            ~moving | (variances < jnp.where(settings.logarithmic, _LOOSEST_LOG, _LOOSEST_FREE * extent**2) + anywhere)
        ).all(0)
        & (variances * curvature < _LARGEST_INFLATION).all(0)
        & (jnp.abs(newton_step) * settings.logarithmic < _LAST_LOG_STEP * jnp.maximum(tol, TOL)).all(0)
    )
    # A run halts after many steps that gain little, or a few that gain nothing.
    slow = predicted < jnp.maximum(_CRAWL * state.floor, DRIFT_FLOOR) * at.magnitude
    idle = jnp.where(
        predicted <= tol,
        state.idle + jnp.where(state.floor > 0, _STANDSTILL, _STANDSTILL_WITHOUT_FLOOR),
        jnp.where(slow, state.idle + 1, 0),
    )
    tries_to_land = (bounds.is_landed(trial, limits) & ~landed).any(0)
    drifting = accepted & state.is_newton & ~steady & (state.predicted < state.floor * jnp.maximum(at.magnitude, 1))
    drifting &= (predicted > _SETTLED * state.predicted) & ~tries_to_land & ~rescaled.any(0)
    halted = (idle >= _IDLE_STEPS) | drifting | (~accepted & (trial == point).all(0) & ~projected)
    stop = first_that_holds(first & ~finite, certified, halted, state.steps + 1 >= state.max_steps)
    is_linear = at.information.is_within(_NO_CURVATURE * at.score**2)
    is_concave = proposal.definite | (predicted < _SMALL_GAIN) | (proposal.shift < _NO_SHIFT) | is_linear
    is_local = comparable & (state.predicted > _LEAST_LOCAL_GAIN) & (state.predicted < _MOST_LOCAL_GAIN)
    skew = jnp.where(is_local, jnp.maximum(state.skew, change / jnp.sqrt(2 * state.predicted)), state.skew)
    # A logarithm that is itself quadratic is skewed on the natural scale.
    skew = jnp.where(
        certified, jnp.maximum(skew, _LOG_SKEW * jnp.sqrt((variances * (moving & settings.logarithmic)).max(0))), skew
    )
    advanced = state._replace(
        point=point,
        at=unmasked,
        covariance=covariance,
        trial=trial,
        predicted=predicted,
        is_newton=proposal.shift == 0,
        length=jnp.sqrt(dot(proposal.step, proposal.step)),
        radius=radius,
        scale=scale,
        solved_for=moving & proposal.definite,
        bounds=edges,
        steps=state.steps + 1,
        idle=idle,
        stop=stop,
        concave=state.concave & is_concave,
        skew=skew,
        undefined=state.undefined | (jnp.isfinite(new.value) & ~finite & ~landing.any(0)),
    )
    # Only what `outcome` reads has to stand still in a lane that has stopped.
    kept = ({name: getattr(each, name) for name in _OUTCOME} for each in (advanced, state))
    return advanced._replace(**jax.tree.map(partial(jnp.where, running), *kept))


def _gain_ratio(state: NewtonState, new: Evaluation, rescaled: jax.Array, landing: jax.Array) -> jax.Array:
    """The actual gain over the predicted one."""
    old, move = state.at, state.trial - state.point
    by_value = new.value - old.value
    # Integrating the score along the step (Hermite's rule) measures a small gain that rounding would hide.
    bend = (new.information - old.information).times(move, move != 0)
    by_score = jnp.where(move != 0, move * ((old.score + new.score) / 2 + bend / 12), 0.0).sum(0)
    noise = tolerance(_LEAST_NOISE, old.error)
    small = ~rescaled & (state.predicted < _SMALL_GAIN + noise)
    smooth = (jnp.abs(by_score / state.predicted - 1) < 0.5) | (state.predicted < 10 * noise)
    trust_score = small & smooth & (jnp.abs(by_value - by_score) < _SLIGHT + _AMPLE * noise)
    gain = jnp.where(trust_score, by_score, by_value)
    ratio = jnp.where(trust_score & (state.predicted < _SLIGHT * noise), 1.0, gain / state.predicted)
    ratio = jnp.where(landing, jnp.where(by_value > -noise, 1.0, -1.0), ratio)
    # A point whose digits are being lost is not worth its value, however high that looks.
    added = new.error - jnp.maximum(old.error * (1 + _SLIGHT), ACCURATE)
    is_sound = (added <= 0) | (by_value > _GAIN_OVER_ERROR * added) & (new.error <= state.max_error)
    return jnp.where(is_sound, ratio, -jnp.inf)


def _scale(
    state: NewtonState, point: jax.Array, curvature: jax.Array, memory: jax.Array, accepted: jax.Array, logarithmic: Any
) -> jax.Array:
    """The reciprocal of each coordinate's natural unit: a slowly fading maximum of its root curvature."""
    by_size = 1 / jnp.where(logarithmic | (point == 0), 1.0, jnp.abs(point))
    by_curvature = jnp.maximum(jnp.sqrt(curvature), memory * jnp.where(accepted & (curvature > 0), _SCALE_MEMORY, 1.0))
    by_curvature = jnp.where(by_curvature > 1 / _EXTREME, by_curvature, by_size)
    return jnp.where(state.relative, jnp.minimum(by_size, jnp.where(memory > 0, 2 * memory, jnp.inf)), by_curvature)


def _radius(state: NewtonState, ratio: jax.Array, scaled_score: jax.Array) -> jax.Array:
    initial = jnp.where(state.relative, 0.5, jnp.maximum(jnp.sqrt(dot(scaled_score, scaled_score)), 1.0))
    # The worse the step, the more the radius shrinks.
    shrunk = state.length * jnp.where(ratio > -1, 0.5, jnp.where(ratio > -100, 0.25, 0.1))
    grown = jnp.where(ratio > _GOOD, jnp.maximum(state.radius, _GROWTH * state.length), state.radius)
    return jnp.clip(
        jnp.where(state.steps < 0, initial, jnp.where(ratio > _POOR, grown, shrunk)), 1 / _EXTREME, _EXTREME
    )
