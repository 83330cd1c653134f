"""Newton-Raphson in a scaled trust region.

The caller evaluates the objective at `state.trial` and passes the result to `step`, which judges that point and
proposes the next.
"""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from mlejax.solvers.base import EPS, Evaluation, Outcome, Stop, first_that_holds, resolution, tolerance
from mlejax.solvers.linalg import diagonal, dot, identity, times
from mlejax.solvers.trust_region import propose

DRIFT_FLOOR = 1e-5
"""On the way to infinity, rounding error can grow as the gain shrinks. A run pauses here, before it is swamped."""
_SMALL_GAIN = 1e-4
_IDLE_STEPS = 40
_LARGEST_INFLATION = 1e9
_LONGEST_LOG_STEP = 4.0
_SCALE_MEMORY = 0.7
_GROWTH = 3.0


class Settings(NamedTuple):
    """`logarithmic` marks coordinates without units. `polish` asks for one more step than convergence needs.

    `anchored` says that constraints may hold a coordinate at 0, so that its size is no measure of its error.
    """

    tol: Any
    polish: Any
    logarithmic: Any
    anchored: Any


class State(NamedTuple):
    point: Any
    at: Evaluation
    covariance: Any
    trial: Any
    predicted: Any
    """The gain that the quadratic model expects at `trial`."""
    is_newton: Any
    """Whether `trial` is the full Newton step."""
    length: Any
    radius: Any
    scale: Any
    free: Any
    relative: Any
    """Whether to scale by the coordinates' own sizes, rather than by the curvature."""
    floor: Any
    """The gain, as a share of the magnitude, below which a run halts if its curvature has not settled."""
    steps: Any
    max_steps: Any
    idle: Any
    stop: Any
    concave: Any
    undefined: Any


_OUTCOME = ("covariance", "steps", "stop", "concave", "undefined")


def init(point: np.ndarray, max_steps: Any, free: Any = True, relative: Any = False, floor: Any = DRIFT_FLOOR) -> State:
    size, lanes = point.shape

    def each(value: Any, *shape: int) -> np.ndarray:
        return np.full((*shape, lanes), value)

    at = Evaluation(each(-np.inf), each(0.0), each(0.0, size), each(0.0, size, size))
    return State(
        point=point,
        at=at,
        covariance=each(0.0, size, size),
        trial=point,
        predicted=each(np.inf),
        is_newton=each(False),
        length=each(0.0),
        radius=each(1.0),
        scale=each(0.0, size),
        free=each(free, size),
        relative=each(relative),
        floor=each(floor),
        steps=each(-1),
        max_steps=each(max_steps),
        idle=each(0),
        stop=each(int(Stop.RUNNING)),
        concave=each(True),
        undefined=each(False),
    )


def outcome(state: State) -> Outcome:
    fields = state.point, state.at.value, state.covariance, state.steps, state.stop, state.concave, state.undefined
    return Outcome(*(np.asarray(field).T for field in fields))


def step(state: State, new: Evaluation, settings: Settings) -> State:
    chex.assert_equal_shape([state.point, new.score, new.information[0]])
    first, running = state.steps < 0, state.stop == Stop.RUNNING
    new = _restricted(new, state.free)
    finite = jnp.isfinite(new.value + (new.score + new.information.sum(0)).sum(0))
    ratio = _gain_ratio(state, new)
    accepted = running & finite & (first | (ratio > 1e-3))
    point, at = jax.tree.map(lambda a, b: jnp.where(accepted, a, b), (state.trial, new), (state.point, state.at))

    curvature = jnp.abs(diagonal(at.information))
    scale = _scale(state, point, curvature, accepted, settings.logarithmic)
    radius = _radius(state, jnp.where(finite, ratio, -jnp.inf), at.score / scale)
    # A long step in a logarithm leaps to where the likelihood is flat, or is all rounding error.
    longest = _LONGEST_LOG_STEP + jnp.abs(point) / 4
    metric = jnp.where(settings.logarithmic, jnp.maximum(scale, radius / longest), scale)
    outer = metric[:, None] * metric[None]
    proposal = propose(at.information / outer, at.score / metric, radius, running)
    move, covariance = proposal.step / metric, proposal.inverse / outer
    predicted = dot(move, at.score - times(at.information, move) / 2)

    granularity = resolution(point, curvature)
    tol = tolerance(settings.tol, at.magnitude) + jnp.minimum(granularity, 1e-6)
    newton_step = times(covariance, at.score)
    gain_left = dot(newton_step, at.score) / 2
    variances = diagonal(covariance)
    # Near a regular maximum the curvature settles. On the way to a bound or to infinity it keeps falling, though the
    # gain left is as small.
    steady = proposal.definite & state.is_newton & (jnp.abs(variances / diagonal(state.covariance) - 1) < 0.1).all(0)
    anywhere = jnp.where(settings.anchored, jnp.inf, 0.0)
    certified = (
        accepted
        & steady
        & (gain_left <= tol)
        & (~settings.polish | (state.predicted <= tol) | (gain_left <= tol**2))
        # Rounding can make a score exactly 0 far out on a plateau, where the standard errors are huge.
        & (~state.free | (variances < jnp.where(settings.logarithmic, 100, 1e8 * point**2 + anywhere))).all(0)
        & (variances * curvature < _LARGEST_INFLATION).all(0)
        & (jnp.abs(newton_step) * settings.logarithmic < 1e5 * jnp.maximum(settings.tol, 1e-10)).all(0)
        & (EPS * at.magnitude + granularity < 1e-6)
    )
    # A run halts after many steps that gain little, or a few that gain nothing.
    idle = jnp.where(predicted <= tol, state.idle + 10, jnp.where(predicted < 1e-7 * at.magnitude, state.idle + 1, 0))
    drifting = accepted & state.is_newton & ~steady & (state.predicted < state.floor * jnp.maximum(at.magnitude, 1))
    drifting &= predicted > 0.1 * state.predicted
    halted = (idle >= _IDLE_STEPS) | drifting | (~accepted & (point + move == point).all(0))
    stop = first_that_holds(first & ~finite, certified, halted, state.steps + 1 >= state.max_steps)
    is_linear = (jnp.abs(at.information) <= 1e-12 * at.score[:, None] ** 2).all((0, 1))
    advanced = state._replace(
        point=point,
        at=at,
        covariance=covariance,
        trial=point + move,
        predicted=predicted,
        is_newton=proposal.shift == 0,
        length=jnp.sqrt(dot(proposal.step, proposal.step)),
        radius=radius,
        scale=scale,
        steps=state.steps + 1,
        idle=idle,
        stop=stop,
        concave=state.concave & (proposal.definite | (predicted < _SMALL_GAIN) | (proposal.shift < 1e-8) | is_linear),
        undefined=state.undefined | (jnp.isfinite(new.value) & ~finite),
    )
    # Only what `outcome` reads has to stand still in a lane that has stopped.
    kept: dict[str, Any] = {
        name: jnp.where(running, getattr(advanced, name), getattr(state, name)) for name in _OUTCOME
    }
    return advanced._replace(**kept)


def _restricted(new: Evaluation, free: jax.Array) -> Evaluation:
    """The objective as a function of the free coordinates alone, with its information exactly symmetric."""
    symmetric = (new.information + new.information.swapaxes(0, 1)) / 2
    information = jnp.where(free[:, None] & free[None], symmetric, identity(symmetric))
    return new._replace(score=jnp.where(free, new.score, 0.0), information=information)


def _gain_ratio(state: State, new: Evaluation) -> jax.Array:
    """The actual gain over the predicted one."""
    old, move = state.at, state.trial - state.point
    by_value = new.value - old.value
    # Integrating the score along the step (Hermite's rule) measures a small gain that rounding would hide.
    by_score = dot(move, (old.score + new.score) / 2 + times(new.information - old.information, move) / 12)
    noise = tolerance(1e-12, old.magnitude)
    small = state.predicted < _SMALL_GAIN + noise
    smooth = (jnp.abs(by_score / state.predicted - 1) < 0.5) | (state.predicted < 10 * noise)
    trust_score = small & smooth & (jnp.abs(by_value - by_score) < 1e-3 + 100 * noise)
    ratio = jnp.where(trust_score, by_score, by_value) / state.predicted
    return jnp.where(trust_score & (state.predicted < 1e-3 * noise), 1.0, ratio)


def _scale(state: State, point: jax.Array, curvature: jax.Array, accepted: jax.Array, logarithmic: Any) -> jax.Array:
    """The reciprocal of each coordinate's natural unit: a slowly fading maximum of its root curvature."""
    by_size = 1 / jnp.where(logarithmic | (point == 0), 1.0, jnp.abs(point))
    by_curvature = jnp.maximum(
        jnp.sqrt(curvature), state.scale * jnp.where(accepted & (curvature > 0), _SCALE_MEMORY, 1.0)
    )
    by_curvature = jnp.where(by_curvature > 1e-100, by_curvature, by_size)
    return jnp.where(
        state.relative, jnp.minimum(by_size, jnp.where(state.steps < 0, jnp.inf, 2 * state.scale)), by_curvature
    )


def _radius(state: State, ratio: jax.Array, scaled_score: jax.Array) -> jax.Array:
    initial = jnp.where(state.relative, 0.5, jnp.maximum(jnp.sqrt(dot(scaled_score, scaled_score)), 1.0))
    shrunk = state.length * jnp.where(ratio > -1, 0.5, jnp.where(ratio > -100, 0.25, 0.1))
    grown = jnp.where(ratio > 0.75, jnp.maximum(state.radius, _GROWTH * state.length), state.radius)
    return jnp.clip(jnp.where(state.steps < 0, initial, jnp.where(ratio > 0.25, grown, shrunk)), 1e-100, 1e100)
