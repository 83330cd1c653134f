"""What mlejax changes in a density: corrections to JAX, stable twins and domains. The answers are mpmath's."""

import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
import scipy.stats
from jax.scipy import special, stats
from numpy.testing import assert_allclose

import mlejax as ml
from mlejax.compiler.corrections import corrected
from mlejax.compiler.graph import trace
from tests.special.test_special import lgamma, log_upper_gamma, sigmoid


def derivatives(function, at):
    model = ml.Model.joint(lambda p, _: function(p), 1.0)
    return [model.loglik(at, None), model.score(at, None)[0], -model.information(at, None)[0, 0]]


def three_orders(function, at):
    return np.array(jax.jit(lambda x: (function(x), jax.grad(function)(x), jax.grad(jax.grad(function))(x)))(at))


def log_nbinom(size):
    return lgamma(size + 3) - lgamma(size) - mp.log(6) + size * mp.log(size / (size + 2)) + 3 * mp.log(2 / (size + 2))


CORRECTIONS = {
    "gammainc": (lambda a: special.gammainc(a, 2.0), lambda a: mp.gammainc(a, 0, 2, regularized=True), 1.5),
    "gammaincc": (lambda a: stats.gamma.logsf(800.0, a), lambda a: log_upper_gamma(a, 800), 1.5),
    "betainc": (lambda a: special.betainc(a, 2.0, 0.3), lambda a: mp.betainc(a, 2, 0, 0.3, regularized=True), 1.5),
    "softplus": (jax.nn.softplus, lambda x: mp.log1p(mp.exp(x)), 40.0),
    "logaddexp": (lambda x: jnp.logaddexp(x, -x), lambda x: mp.log(2 * mp.cosh(x)), 20.0),
    "xlogy": (lambda s: special.xlogy(0.0, s - 2) - s**2, lambda s: -(s**2), 2.0),
    "xlog1py": (lambda s: special.xlog1py(0.0, s - 3) - s**2, lambda s: -(s**2), 2.0),
    "logsumexp": (
        lambda w: special.logsumexp(jnp.array([0.5, 1.0]), b=jnp.array([w, 1 - w])),
        lambda w: mp.log(w * mp.exp(0.5) + (1 - w) * mp.e),
        0.0,
    ),
    "i0e": (lambda k: jnp.log(special.i0e(k)), lambda k: mp.log(mp.besseli(0, k)) - k, 1e9),
    "i0e at 0": (lambda k: jnp.log(special.i0e(k)), lambda k: mp.log(mp.besseli(0, k)) - k, 0.0),
    "nbinom": (lambda size: stats.nbinom.logpmf(3, size, size / (size + 2)), log_nbinom, 1e12),
    "vonmises": (
        lambda k: stats.vonmises.logpdf(1e-7, k),
        lambda k: k * mp.cos(1e-7) - mp.log(2 * mp.pi * mp.besseli(0, k)),
        1e13,
    ),
}


@pytest.mark.parametrize(("function", "exact", "at"), CORRECTIONS.values(), ids=CORRECTIONS)
def test_each_correction_matches_and_is_still_needed(function, exact, at):
    expected = [float(mp.diff(exact, mp.mpf(at), order)) for order in range(3)]
    graph, captured = trace(function, np.float64(at))
    graph = corrected(graph)
    # The score of the negative binomial is a difference of terms 1e12 times its size.
    assert_allclose(three_orders(lambda x: graph(x, *captured)[0], at), expected, rtol=1e-2 if at == 1e12 else 1e-7)
    try:
        uncorrected = three_orders(function, at)
    except (NotImplementedError, ValueError):
        return
    assert not np.allclose(uncorrected, expected, rtol=1e-5, atol=0), "JAX is right now: delete this correction"


def test_betaln_has_a_stand_in_that_compiles_faster():
    assert [node.operation for node in corrected(trace(special.betaln, *np.ones(2))[0]).outputs] == [ml.special.betaln]


@pytest.mark.parametrize(
    ("formula", "at"),
    [
        (lambda xp, x: xp.log(1 + x), 1e-20),
        (lambda xp, x: xp.log(1 - x), 1e-20),
        (lambda xp, x: xp.exp(x) - 1, 1e-20),
        (lambda xp, x: 1 - xp.cos(x), 1e-10),
        (lambda xp, x: xp.log(1 - xp.exp(-x)), 1e-20),
        (lambda xp, x: xp.log(1 - xp.exp(-x)), 50.0),
        (lambda xp, x: xp.log(xp.exp(x) - 1) + x**2, 800.0),
        (lambda xp, x: xp.log(1 + xp.exp(x)) + x**2, 800.0),
        (lambda xp, x: xp.log(1 - 1 / (1 + xp.exp(-x))), 50.0),
        (lambda xp, x: xp.log(1 - xp.exp(x) / (1 + xp.exp(x))), 50.0),
        (lambda xp, x: xp.log(1 - (1 - xp.exp(-xp.exp(x)))), 4.0),
        (lambda xp, x: xp.log(x * 3.0**x / 2) - 2 * xp.log(1 + 3.0**x), 1000.0),
        (lambda xp, x: (1 + 1e-20 * x) ** (1e20 * x), 1.0),
        (lambda xp, x: x * xp.log(x / (x + 2)) + 1 / x, 1e6),
    ],
)
def test_a_textbook_spelling_has_its_exact_value(formula, at):
    graph = corrected(trace(lambda x: formula(jnp, x), np.float64(at))[0])
    expected = [float(mp.diff(lambda x: formula(mp, x), mp.mpf(at), order)) for order in range(3)]
    assert_allclose(three_orders(lambda x: graph(x)[0], at), expected, rtol=1e-8)


@pytest.mark.parametrize(
    "formula",
    [
        lambda xp, x, y: xp.log(1 + x**y),
        lambda xp, x, y: xp.log(-2 * x**y),
        lambda xp, x, y: xp.log(x**y / xp.exp(y)),
        lambda xp, x, y: (1 + x) ** y,
        lambda xp, x, y: 2 / (1 + x**y),
        lambda xp, x, y: x**y / (1 + x**y),
    ],
)
def test_a_twin_keeps_the_values_at_zero_and_below(formula):
    x, y = np.array(list(itertools.product([-3.0, -0.25, 0.0, 0.25, 3.0], [-2.0, -1.0, 0.0, 0.5, 2.0, 3.0]))).T
    graph = corrected(trace(lambda x, y: formula(jnp, x, y), x, y)[0])
    with np.errstate(all="ignore"):
        expected = formula(np, x, y)
    # Minus infinity has no logarithm, and the twin cannot tell it from the largest negative number.
    usual = np.isfinite(expected) | (x != 0)
    assert_allclose(jax.jit(graph)(x, y)[0][usual], expected[usual], rtol=1e-13)


@pytest.mark.parametrize(
    ("logpdf", "inside", "outside"),
    [
        (lambda p: stats.bernoulli.logpmf(1, p), 1.0, 1.2),
        (lambda p: stats.bernoulli.logpmf(1, jnp.exp(p)), -0.1, 0.1),
        (lambda p: stats.binom.logpmf(0, 4, p), 0.0, -0.2),
        (lambda p: stats.geom.logpmf(1, p), 1.0, 1.2),
        (lambda p: stats.poisson.logpmf(0, p), 0.0, -1.0),
        (lambda p: stats.nbinom.logpmf(2, p, 0.5), 0.5, -0.5),
        (lambda p: stats.gamma.logpdf(1.0, p), 0.5, -0.5),
        (jax.jit(lambda p: stats.norm.logpdf(1.0, 0.0, p)), 2.0, -2.0),
    ],
)
def test_a_library_density_has_no_value_outside_its_domain(logpdf, inside, outside):
    graph = corrected(trace(logpdf, np.float64(0))[0])
    assert graph(inside)[0] == pytest.approx(logpdf(inside))
    assert np.isnan(graph(outside)[0])


def test_a_function_outside_a_library_density_keeps_its_own_domain():
    graph = corrected(trace(lambda x: special.xlogy(0.0, x) + special.gammaln(x), np.float64(0))[0])
    assert graph(-0.5)[0] == pytest.approx(float(lgamma(-0.5)))


class TestInADensity:
    @pytest.mark.parametrize(
        ("function", "exact", "at"),
        [
            (special.log_ndtr, lambda x: mp.log(mp.ncdf(x)), -1e6),
            (
                lambda df: stats.t.logpdf(2.0, df),
                lambda df: (
                    lgamma((df + 1) / 2) - lgamma(df / 2) - mp.log(df * mp.pi) / 2 - (df + 1) / 2 * mp.log1p(4 / df)
                ),
                1e8,
            ),
            (lambda x: stats.bernoulli.logpmf(1, special.expit(x)) - x**2, lambda x: mp.log(sigmoid(x)) - x**2, 40.0),
            (lambda x: stats.bernoulli.logpmf(0, stats.norm.cdf(x)), lambda x: mp.log(mp.ncdf(-x)), 40.0),
            (lambda s: special.xlogy(0.0, 0 * s) - (0 / s) ** 1.5 - s**2, lambda s: -(s**2), 2.0),
            (
                lambda s: jnp.log(stats.norm.cdf(jnp.inf / s) - stats.norm.cdf(1 / s)),
                lambda s: mp.log(mp.ncdf(-1 / s)),
                2.0,
            ),
            (lambda s: jnp.logaddexp(jnp.logaddexp(s - jnp.inf, s - jnp.inf), -(s**2)), lambda s: -(s**2), 2.0),
        ],
    )
    def test_against_mpmath(self, function, exact, at):
        expected = [float(mp.diff(exact, mp.mpf(at), order)) for order in range(3)]
        assert_allclose(derivatives(function, at), expected, rtol=1e-6)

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
        assert_allclose(derivatives(squared, 0.0), expected, rtol=1e-9)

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
