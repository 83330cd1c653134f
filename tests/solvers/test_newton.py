"""Newton's method by itself, with no model, engine or verdicts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mlejax.parameters.transforms import ON_BOUND, Bounded, Spec
from mlejax.solvers import implicit, newton
from mlejax.solvers.common import Stop
from tests.solvers.problems import PROBLEMS

step = jax.jit(newton.step)


def maximise(function, starts, max_steps=200, bounded=False, **more):
    """Three lanes of two coordinates, so that the step is compiled once. With `bounded`, the first is a logarithm."""
    marks = np.array([[bounded], [False]])
    settings = newton.Settings(np.float64(1e-10), np.True_, marks, np.False_, np.True_, 1 * marks)
    by_lane = jax.vmap(function, 1)
    evaluate = jax.jit(lambda point: implicit.evaluate(lambda u: (by_lane(u), jnp.abs(by_lane(u)) + 1), point))
    state = newton.init(newton.Setup(np.broadcast_to(np.array(starts, float), (3, 2)).T, max_steps, **more))
    while (state.stop == Stop.RUNNING).any():
        state = step(state, evaluate(state.trial), settings)
    return newton.outcome(state)


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("name", PROBLEMS)
def test_it_certifies_the_maximum_and_inverts_the_information(name, relative):
    function, start, maximum, information = PROBLEMS[name]
    outcome = maximise(function, start, relative=relative)
    assert outcome.stop[0] == Stop.CERTIFIED
    assert_allclose(outcome.point[0], maximum, atol=1e-8)
    assert_allclose(outcome.covariance.full()[0], np.linalg.inv(information), rtol=1e-6, atol=1e-9)


def test_it_reports_whether_it_met_convexity():
    assert [maximise(*PROBLEMS[name][:2]).concave[0] for name in ("poisson", "convex start")] == [True, False]


def test_lanes_do_not_affect_each_other():
    function, start, *_ = PROBLEMS["with a wall"]
    alone, mixed = maximise(function, start), maximise(function, [start, [-1, 1], [1, 1]])
    assert mixed.stop.tolist() == [Stop.CERTIFIED, Stop.NOT_FINITE, Stop.CERTIFIED]
    assert_array_equal(mixed.point[0], alone.point[0])
    assert mixed.steps[0] == alone.steps[0] > mixed.steps[2]


def test_a_held_coordinate_gives_the_conditional_maximum_and_variance():
    outcome = maximise(PROBLEMS["quadratic"].function, [5, 0], free=np.array([[True], [False]]))
    assert_allclose(outcome.point[0], [0, 0], atol=1e-12)
    assert_allclose(outcome.conditional.full()[0], [[0.5, 0], [0, 0]])


@pytest.mark.parametrize(
    "function",
    [lambda u: -jnp.exp(-u[0]) - u[1] ** 2, lambda u: -((u[0] + u[1]) ** 2), lambda u: -(u[0] ** 4) - u[1] ** 2],
    ids=["a limit at infinity", "a ridge", "no curvature"],
)
def test_what_is_no_regular_maximum_is_not_certified(function):
    assert maximise(function, [1, 1]).stop[0] == Stop.HALTED


def test_it_stops_when_its_steps_run_out():
    outcome = maximise(*PROBLEMS["rosenbrock"][:2], max_steps=3)
    assert (outcome.stop[0], outcome.steps[0]) == (Stop.OUT_OF_STEPS, 3)


@pytest.mark.parametrize(("centre", "start", "expected"), [(-1, 0, -ON_BOUND), (0.5, -ON_BOUND, np.log(0.5))])
def test_it_lands_on_a_bound_and_leaves_one(centre, start, expected):
    def function(u):
        return -((Bounded(1, True, False).constrain(u[0], Spec(None, 0.0, np.inf)) - centre) ** 2) - (u[1] - 2) ** 2

    outcome = maximise(function, [start, 1], bounded=True)
    assert outcome.stop[0] == Stop.CERTIFIED
    assert_allclose(outcome.point[0], [expected, 2], atol=1e-8)
