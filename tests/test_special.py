"""The special functions and their derivatives, against mpmath."""

import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
import scipy.special
import scipy.stats
from jax.scipy import special, stats
from numpy.testing import assert_allclose

import mlejax as ml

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


class TestCorrections:
    """JAX's own functions, which mlejax corrects when they appear in a density."""

    @staticmethod
    def derivatives(function, at):
        model = ml.Model.joint(lambda p, _: function(p), 1.0)
        return [model.loglik(at, None), model.score(at, None)[0], -model.information(at, None)[0, 0]]

    @pytest.mark.parametrize(
        ("function", "exact", "at"),
        [
            (lambda a: stats.gamma.logsf(800.0, a), lambda a: log_upper_gamma(a, 800), 1.5),
            (special.log_ndtr, lambda x: mp.log(mp.ncdf(x)), -1e6),
            (
                lambda w: special.logsumexp(jnp.array([0.5, 1.0]), b=jnp.array([w, 1 - w])),
                lambda w: mp.log(w * mp.exp(0.5) + (1 - w) * mp.e),
                0.0,
            ),
            (
                lambda df: stats.t.logpdf(2.0, df),
                lambda df: (
                    lgamma((df + 1) / 2) - lgamma(df / 2) - mp.log(df * mp.pi) / 2 - (df + 1) / 2 * mp.log1p(4 / df)
                ),
                1e8,
            ),
            (lambda x: stats.bernoulli.logpmf(1, special.expit(x)) - x**2, lambda x: mp.log(sigmoid(x)) - x**2, 40.0),
            (lambda s: special.xlogy(0.0, 0 * s) - (0 / s) ** 1.5 - s**2, lambda s: -(s**2), 2.0),
            (
                lambda s: jnp.log(stats.norm.cdf(jnp.inf / s) - stats.norm.cdf(1 / s)),
                lambda s: mp.log(mp.ncdf(-1 / s)),
                2.0,
            ),
            (
                lambda s: jnp.logaddexp(jnp.logaddexp(s - jnp.inf, s - jnp.inf), -(s**2)),
                lambda s: -(s**2),
                2.0,
            ),
        ],
    )
    def test_against_mpmath(self, function, exact, at):
        expected = [float(mp.diff(exact, mp.mpf(at), order)) for order in range(3)]
        assert_allclose(self.derivatives(function, at), expected, rtol=1e-6)

    @pytest.mark.parametrize(
        ("function", "exact"),
        [
            (jax.nn.softplus, lambda x: mp.log1p(mp.exp(x))),
            (special.log_ndtr, lambda x: mp.log(mp.ncdf(x))),
            (lambda x: ml.special.lgamma(x + 3) + ml.special.log(x + 2), lambda x: lgamma(x + 3) + mp.log(x + 2)),
            (lambda x: special.gammainc(x + 2, 1.5), lambda x: mp.gammainc(x + 2, 0, 1.5, regularized=True)),
        ],
    )
    def test_inside_a_scan(self, function, exact):
        def squared(p):
            return jax.lax.scan(lambda x, _: (x, function(x) ** 2), p, length=2)[1][1]

        expected = [float(mp.diff(lambda x: exact(x) ** 2, 0, order)) for order in range(3)]
        assert_allclose(self.derivatives(squared, 0.0), expected, rtol=1e-9)

    @staticmethod
    def assert_matches_scipy(model, family, values, limit, to_scipy, **held):
        censored = values > limit
        data = {"x": np.minimum(values, limit), "censored": censored}
        fit = model.fit(data)
        expected = family.fit(scipy.stats.CensoredData.right_censored(data["x"], censored), **held)
        assert_allclose(to_scipy(fit.params), expected, rtol=1e-3, atol=1e-4)

        def loglik(p):
            return family.logpdf(values[~censored], *to_scipy(p)).sum() + censored.sum() * family.logsf(
                limit, *to_scipy(p)
            )

        steps, signs = 1e-4 * np.eye(len(fit.params)), list(itertools.product([1, -1], repeat=2))
        hessian = [
            [sum(s * t * loglik(fit.params + s * a + t * b) for s, t in signs) / 4e-8 for a in steps] for b in steps
        ]
        assert_allclose(fit.stderr, np.sqrt(np.linalg.inv(-np.array(hessian)).diagonal()), rtol=1e-4)

    def test_censored_gamma(self, rng):
        def logpdf(p, r):
            return jnp.where(
                r["censored"], stats.gamma.logsf(r["x"], p[0], scale=p[1]), stats.gamma.logpdf(r["x"], p[0], scale=p[1])
            )

        model = ml.Model(logpdf, ml.positive([1.0, 1.0]))
        self.assert_matches_scipy(
            model, scipy.stats.gamma, rng.gamma(2, 1, 2000), 2.5, lambda p: (p[0], 0, p[1]), floc=0
        )

    def test_censored_student_t(self, rng):
        def logpdf(p, r):
            z = (r["x"] - p[1]) / p[2]
            tail = special.betainc(p[0] / 2, 0.5, p[0] / (p[0] + z**2)) / 2
            return jnp.where(r["censored"], jnp.log(jnp.where(z > 0, tail, 1 - tail)), stats.t.logpdf(r["x"], *p))

        model = ml.Model(logpdf, ml.interval([4.0, 0.0, 1.0], [0, -np.inf, 0], np.inf))
        self.assert_matches_scipy(model, scipy.stats.t, rng.standard_t(5, 2000), 1.0, tuple)
