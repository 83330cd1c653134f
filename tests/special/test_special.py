"""The special functions and their derivatives, against mpmath."""

import itertools

import jax
import mpmath as mp
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import mlejax as ml
from mlejax.special.bessel import i0e

mp.mp.dps = 60
POSITIVE = [1e-200, 1e-20, 1e-5, 0.1, 0.7, 1, 1.00001, 1.5, 2, 7.99, 8, 33.3, 1e4, 1e15, 1e100, 1e301]
NEGATIVE = [-1e-200, -1e-8, -0.3, -1.5, -7.25, -1000.1]
REAL = [-1e6, -1e4, -300, -37, -8, -1.2, -1e-9, 0, 0.4, 3, 9, 30]
EDGES = np.array([0.0, -1.0, -2.0, np.inf, -np.inf, np.nan])


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def hazard(x):
    return mp.npdf(x) / mp.ncdf(x)


def lgamma(x):
    return mp.re(mp.loggamma(x))


@pytest.mark.parametrize(
    ("function", "points", "exact", "atol"),
    [
        (ml.special.log, POSITIVE[1:-1], [mp.log, lambda x: 1 / x, lambda x: -1 / x**2], 0),
        (
            ml.special.log1p,
            [*POSITIVE[:-1], *NEGATIVE[:3]],
            [mp.log1p, lambda x: 1 / (1 + x), lambda x: -((1 + x) ** -2)],
            0,
        ),
        (ml.special.lgamma, [*POSITIVE, *NEGATIVE], [lgamma, mp.digamma, lambda x: mp.psi(1, x)], 2e-14),
        (ml.special.softplus, REAL, [lambda x: mp.log1p(mp.exp(x)), sigmoid, lambda x: sigmoid(x) * sigmoid(-x)], 0),
        (
            ml.special.log_ndtr,
            REAL,
            [
                lambda x: mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x)),
                hazard,
                lambda x: -hazard(x) * (x + hazard(x)),
            ],
            0,
        ),
    ],
)
def test_functions_of_one_argument(function, points, exact, atol):
    for reference in exact:
        results = jax.jit(jax.vmap(function))(np.array(points, float))
        assert_allclose(results, [float(reference(mp.mpf(x))) for x in points], rtol=3e-13, atol=atol)
        function = jax.grad(function)


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (ml.special.log, np.log),
        (ml.special.log1p, np.log1p),
        (ml.special.lgamma, lambda x: np.where(np.isinf(x), np.inf, scipy.special.gammaln(x))),
        (ml.special.digamma, scipy.special.digamma),
        (ml.special.trigamma, lambda x: np.array([np.inf, np.inf, np.inf, 0, np.nan, np.nan])),
        (ml.special.softplus, lambda x: np.logaddexp(x, 0)),
        (ml.special.log_ndtr, scipy.special.log_ndtr),
        (lambda x: ml.special.power(x[:, None], x), lambda x: np.power(x[:, None], x)),
        (lambda x: ml.special.logaddexp(x[:, None], x), lambda x: np.logaddexp(x[:, None], x)),
        (lambda x: ml.special.gammainc(1.5, x), lambda x: scipy.special.gammainc(1.5, x)),
        (lambda x: ml.special.betainc(1.5, 2, -x), lambda x: scipy.special.betainc(1.5, 2, -x)),
    ],
)
def test_zero_negative_infinite_and_nan_arguments(function, reference):
    with np.errstate(all="ignore"):
        assert_allclose(jax.jit(function)(EDGES), reference(EDGES), rtol=1e-13)


def test_subnormal_arguments():
    tiny = np.array([5e-324, 1e-310])
    logs = [float(mp.log(mp.mpf(x))) for x in tiny]
    assert_allclose(jax.jit(ml.special.log)(tiny), logs, rtol=1e-15)
    assert_allclose(-jax.jit(ml.special.lgamma)(tiny), logs, rtol=1e-15)
    assert_allclose(jax.jit(ml.special.log1p)(tiny), tiny, atol=np.finfo(float).tiny, rtol=0)


def log_upper_gamma(a, x):
    return mp.log(mp.gammainc(a, x, mp.inf, regularized=True))


@pytest.mark.parametrize(
    ("function", "exact", "points"),
    [
        (ml.special.power, mp.power, [(0.3, 2.5), (1e5, -3.0), (1.0, 0.5)]),
        (
            ml.special.lgamma_rise,
            lambda x, y: lgamma(x + y) - lgamma(x),
            [(0.2, 3), (7.5, 1), (1e8, 0.5), (1e16, 4), (-2.5, 1.2)],
        ),
        (ml.special.betaln, lambda a, b: mp.log(mp.beta(a, b)), [(2, 2), (9, 9), (0.01, 8), (3, 1e12)]),
        (ml.special.log_gammaincc, log_upper_gamma, [(0.05, 0.5), (1, 2), (2, 2.5), (3, 5), (1.5, 800), (900, 910)]),
        (ml.special.gammainc, lambda a, x: mp.gammainc(a, 0, x, regularized=True), [(0.5, 1e-3), (4, 4.9), (50, 20)]),
        (
            ml.special.log_betainc,
            lambda a, b, x: mp.log(mp.betainc(a, b, 0, x, regularized=True)),
            [(2, 2, 0.5), (2.5, 0.5, 0.83), (1, 3, 0.1), (300, 200, 0.59), (40, 3, 1e-9)],
        ),
    ],
)
def test_functions_of_several_arguments(function, exact, points):
    def both(u):
        return function(*u), jax.grad(lambda v: function(*v))(u), jax.hessian(lambda v: function(*v))(u)

    for point, value, gradient, hessian in zip(points, *jax.jit(jax.vmap(both))(np.array(points, float)), strict=True):
        at, orders = [mp.mpf(x) for x in point], np.eye(len(point), dtype=int)
        assert value == pytest.approx(float(exact(*at)), rel=1e-11, abs=0)
        assert_allclose(
            gradient, [float(mp.diff(exact, at, order.tolist())) for order in orders], rtol=1e-10, atol=1e-40
        )
        for i, j in itertools.combinations_with_replacement(range(len(point)), 2):
            expected = float(mp.diff(exact, at, (orders[i] + orders[j]).tolist()))
            assert hessian[i, j] == pytest.approx(expected, rel=1e-9, abs=0 if abs(expected) > 1e-40 else 1e-13)


def test_i0e_and_its_derivatives_on_both_series():
    points, function = np.array([-30, -3, 1e-9, 0.5, 8, 19.99, 20.01, 100, 1e9]), i0e
    for order in range(3):
        exact = [float(mp.diff(lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), mp.mpf(x), order)) for x in points]
        assert_allclose(jax.jit(jax.vmap(function))(points), exact, rtol=1e-12)
        function = jax.grad(function)
    assert_allclose(i0e(EDGES), scipy.special.i0e(EDGES))
