"""The bound on a value's rounding error."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax import lax

from mlejax.compiler import graph, rounding


def bounded(function, points, forward=False):
    """The values of `function`, traced as it is written, and their bounds, at each of the points."""
    traced, captured = graph.trace(function, points[0])
    moving = traced.dependents(traced.inputs[:1])

    def at(point):
        def total(charge, account):
            return rounding.evaluate(traced, [point, *captured], moving, charge, lambda _: account)[0], ()

        (value, _), bound = rounding.value_and_bound(total, jnp.zeros(()), forward)
        return value, bound

    return tuple(map(np.asarray, jax.jit(jax.vmap(at))(points)))


def errors(values, exact, points):
    with mpmath.workdps(60):
        pairs = zip(values.tolist(), points.tolist(), strict=True)
        return np.array([float(abs(value - exact(mpmath.mpf(point)))) for value, point in pairs])


def assert_covers_closely(function, exact, points):
    values, bounds = bounded(function, points)
    true = errors(values, exact, points)
    assert (true <= bounds).all()
    assert bounds.max() < 1000 * true.max()
    return bounds


def compounded(k):
    return k * jnp.log(1 + 0.7 / k)


def exactly_compounded(k):
    return k * mpmath.log1p(0.7 / k)


class TestBound:
    @pytest.mark.parametrize("size", [1, 1e6, 1e12, 1e17])
    def test_a_tiny_number_that_is_added_to_one(self, rng, size):
        """At 1e17 it is lost altogether, and the value is 0 for every k nearby."""
        assert_covers_closely(compounded, exactly_compounded, size * rng.uniform(1, 2, 50))

    def test_the_stable_spelling_keeps_its_digits(self):
        _, bounds = bounded(lambda k: k * jnp.log1p(0.7 / k), np.logspace(0, 17, 18))
        assert bounds.max() < 1e-14

    def test_a_sum_that_cancels(self, rng):
        x = 1e9 * rng.normal(size=20)
        x -= x.mean()
        assert_covers_closely(lambda a: (a * x).sum(), lambda a: a * mpmath.fsum(x.tolist()), rng.uniform(1, 2, 50))

    def test_a_long_stable_recursion(self, rng):
        """The roots have modulus 0.9, but a bound carried forward through |1.6| and |0.81| doubles at each step."""
        shocks = rng.normal(size=2000)

        def recursion(a):
            def step(state, shock):
                return (a * state[0] - 0.81 * state[1] + shock, state[0]), None

            return lax.scan(step, (0.0, 0.0), shocks)[0][0]

        def exact(a):
            now = before = 0
            for shock in shocks.tolist():
                now, before = a * now - mpmath.mpf(0.81) * before + shock, now
            return now

        assert assert_covers_closely(recursion, exact, rng.uniform(1.55, 1.65, 10)).max() < 1e-12

    def test_a_cancellation_inside_a_scan(self, rng):
        def total(k):
            return lax.scan(lambda _, x: (None, k * jnp.log(1 + x / k)), None, np.array([0.3, 0.7, 1.9]))[1].sum()

        points = 1e12 * rng.uniform(1, 2, 50)
        assert_covers_closely(total, lambda k: sum(k * mpmath.log1p(x / k) for x in (0.3, 0.7, 1.9)), points)

    def test_only_the_branch_that_is_taken_counts(self, rng):
        def either(k):
            return lax.cond(k < 1e13, compounded, lambda k: k * jnp.log1p(0.7 / k), k)

        spread = rng.uniform(1, 2, 50)
        assert assert_covers_closely(either, exactly_compounded, 1e12 * spread).min() > 1e-5
        assert assert_covers_closely(either, exactly_compounded, 1e14 * spread).max() < 1e-14

    @pytest.mark.parametrize("size", [1, 1e12, 1e17])
    @pytest.mark.parametrize("looped", [False, True])
    def test_the_estimate_of_forward_mode_is_of_the_size_of_the_error(self, rng, size, looped):
        def through_a_loop(k):
            return lax.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, s[1] * 2), (0, compounded(k)))[1] / 2

        points = size * rng.uniform(1, 2, 50)
        values, estimates = bounded(through_a_loop if looped else compounded, points, forward=True)
        worst = errors(values, exactly_compounded, points).max()
        assert worst / 10 < np.median(estimates) < 1000 * worst
