"""A maximum as a differentiable function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from mlejax.solvers.implicit import argmax


def log_of(counts, forward=False):
    """In each lane, the maximum of count u - exp(u)."""
    return argmax(lambda u: (counts * u[0] - jnp.exp(u[0]), jnp.exp(u[0])), jnp.zeros((1, 2)), [False], 100, forward)[0]


@pytest.mark.parametrize("forward", [False, True])
def test_two_derivatives_are_those_of_the_closed_form(forward):
    counts = np.array([0.5, 7.0])
    total = jax.value_and_grad(lambda each: log_of(each, forward).sum())
    (value, first), (_, second) = jax.jit(lambda each: jax.jvp(total, (each,), (np.ones(2),)))(counts)
    assert_allclose([value, *first, *second], [np.log(3.5), *1 / counts, *-1 / counts**2], rtol=1e-9)


def test_a_lane_without_a_maximum_is_nan_and_spoils_no_other():
    assert_allclose(jax.jit(log_of)(np.array([0.0, 7.0])), [np.nan, np.log(7)])
