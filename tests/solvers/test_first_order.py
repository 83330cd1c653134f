"""Ascent by optax, by itself."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

from mlejax.solvers import first_order
from mlejax.solvers.common import Evaluation, Stop
from tests.solvers.problems import PROBLEMS


def maximise(optimiser, function, start, max_steps=20_000):
    optimiser = optax.with_extra_args_support(optimiser)
    oracle = first_order.Oracle(
        lambda u: Evaluation(function(u), 1.0, jax.grad(function)(u), None, jnp.zeros(())),
        lambda u, direction: -jax.jvp(jax.grad(function), (u,), (direction,))[1],
    )
    state = first_order.init(optimiser, jnp.array(start, float), 1.0, max_steps)
    return lax.while_loop(
        lambda s: s.stop == Stop.RUNNING, lambda s: first_order.step(optimiser, s, oracle, 1e-10), state
    )


@pytest.mark.parametrize("optimiser", [optax.lbfgs(), optax.adam(0.05)], ids=["lbfgs", "adam"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_it_stops_only_when_the_gain_left_is_within_the_tolerance(name, optimiser):
    function, start, maximum, information = PROBLEMS[name]
    state = maximise(optimiser, function, start)
    miss = np.asarray(state.point) - maximum
    assert state.stop == Stop.CERTIFIED
    assert miss @ information @ miss / 2 < 1.01e-10


@pytest.mark.parametrize(
    ("rate", "start", "stop"),
    [(1e-9, [5, 5], Stop.OUT_OF_STEPS), (1.0, [5, 5], Stop.HALTED), (0.1, [np.nan, 5], Stop.NOT_FINITE)],
)
def test_tiny_steps_and_wild_ones_are_not_taken_for_convergence(rate, start, stop):
    assert maximise(optax.sgd(rate), PROBLEMS["quadratic"].function, start, 2000).stop == stop
