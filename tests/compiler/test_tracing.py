"""What a density may contain, and what its author is told when it is wrong."""

import math

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
from jax import lax
from jax.scipy import special, stats
from numpy.testing import assert_allclose

import mlejax as ml
from tests import common
from tests.common import exponential_with

X = np.random.default_rng(1).gamma(2, 1, 60)


OFFSET = 0.0


def log_by_while(y):
    def newton(carry):
        return carry[0] - 1 + y * jnp.exp(-carry[0]), carry[1] + 1

    return lax.while_loop(lambda carry: carry[1] < 40, newton, (y, 0))[0]


log_with_jvp = jax.custom_jvp(lambda y: jnp.log(y))
log_with_jvp.defjvps(lambda tangent, _, y: tangent / y)
log_with_vjp = jax.custom_vjp(lambda y: jnp.log(y))
log_with_vjp.defvjp(lambda y: (log_with_vjp(y), y), lambda y, cotangent: (cotangent / y,))


@pytest.mark.parametrize(
    "log",
    [
        log_by_while,
        log_with_jvp,
        log_with_vjp,
        lambda y: lax.scan(lambda total, _: (total + jnp.log(y) / 4, None), 0.0, length=4)[0],
        lambda y: lax.cond(y > 1, jnp.log, lambda y: -jnp.log(1 / y), y),
        lambda y: jnp.linalg.slogdet(jnp.array([[y, 1.0], [0.0, 1.0]]))[1],
        lambda y: dist.Exponential(y).log_prob(1.0) + y,
        jax.checkpoint(jnp.log),
    ],
)
def test_every_kind_of_program_fits_without_choosing_a_mode(log):
    fit = exponential_with(log).fit(X)
    assert fit.params["rate"] == pytest.approx(1 / X.mean())
    assert fit.stderr["rate"] == pytest.approx(1 / X.mean() / np.sqrt(60))


def test_ode(rng):
    times = np.linspace(0.2, 4, 12)
    y = 3 * np.exp(-0.7 * times) + rng.normal(0, 0.05, 12)

    def loglik(p, data):
        term, at = diffrax.ODETerm(lambda t, y, rate: -rate * y), diffrax.SaveAt(ts=data["t"])
        path = diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 4, 0.05, p["y0"], p["rate"], saveat=at).ys
        return stats.norm.logpdf(data["y"], path, 0.05)

    fit = ml.Model.joint(loglik, {"y0": 1.0, "rate": ml.positive(1.0)}).fit({"t": times, "y": y})
    (y0, rate), _ = scipy.optimize.curve_fit(lambda t, a, b: a * np.exp(-b * t), times, y)
    decay = np.exp(-rate * times)
    slopes, errors = np.array([decay, -y0 * times * decay]), y - y0 * decay
    bend = np.array([[0 * decay, -times * decay], [-times * decay, y0 * times**2 * decay]]) @ errors
    assert_allclose([fit.params["y0"], fit.params["rate"]], [y0, rate], rtol=1e-5)
    assert_allclose(fit.cov, 0.05**2 * np.linalg.inv(slopes @ slopes.T - bend), rtol=1e-4)


class TestBetaFunction:
    @staticmethod
    def information(a, b, n):
        trigamma = scipy.special.polygamma(1, [a, b, a + b])
        return n * (np.diag(trigamma[:2]) - trigamma[2])

    @pytest.mark.parametrize("shape", [2.0, 30.0])
    def test_symmetric_beta(self, rng, shape):
        half = rng.beta(shape, shape, 100)
        x = np.append(half, 1 - half)
        model = ml.Model(lambda p, x: stats.beta.logpdf(x, p[0], p[1]), ml.positive([1.0, 1.0]))
        fit = model.fit(x)
        assert_allclose(fit.cov, np.linalg.inv(self.information(*fit.params, 200)), rtol=1e-7)
        assert_allclose(model.information([shape, shape], x), self.information(shape, shape, 200), rtol=1e-10)
        assert fit.loglik == pytest.approx(scipy.stats.beta.logpdf(x, *fit.params).sum(), abs=1e-9)

    def test_on_arrays_and_inside_a_loop(self):
        def loglik(p, weights):
            return lax.scan(lambda _, w: (0, -special.betaln(w * p[0], w * p[1]).sum()), 0, weights)[1]

        information = ml.Model.joint(loglik, [1.0, 1.0]).information([2.0, 2.0], np.ones((3, 2)))
        assert_allclose(information, self.information(2, 2, 6), rtol=1e-10)


def test_loglik_score_and_information_are_on_the_natural_scale():
    at, n = {"sigma": 2.0, "mu": 0.5}, len(X)
    z = (X - 0.5) / 2
    assert common.normal.loglik(at, X) == pytest.approx(scipy.stats.norm.logpdf(X, 0.5, 2).sum())
    assert_allclose(common.normal.score(at, X), [z.sum() / 2, ((z**2).sum() - n) / 2])
    expected = np.array([[n, 2 * z.sum()], [2 * z.sum(), 3 * (z**2).sum() - n]]) / 4
    assert_allclose(common.normal.information(at, X), expected)
    assert common.gamma.loglik({"shape": 2, "scale": 1}, [1.0, -1.0]) == -np.inf
    with pytest.raises(ValueError, match="no value for sigma"):
        common.normal.loglik({"mu": 0}, X)


class TestNothingIsStale:
    def test_a_changed_global(self, monkeypatch):
        model = ml.Model(lambda p, x: stats.norm.logpdf(x, p + OFFSET), 0.0)
        first = model.fit(X).params
        monkeypatch.setitem(globals(), "OFFSET", 1.0)
        assert model.fit(X).params == pytest.approx(first - 1)

    def test_an_array_changed_in_place_needs_no_compilation(self):
        offsets = np.zeros(3)
        model = ml.Model(lambda p, x: stats.norm.logpdf(x, p + offsets).sum(), 0.0)
        first = model.fit(X).params
        offsets += 1
        with common.compilations() as seen:
            assert model.fit(X).params == pytest.approx(first - 1)
        assert not seen

    def test_a_changed_derivative_rule(self):
        def score_with(factor):
            log = jax.custom_jvp(lambda y: jnp.log(y))
            log.defjvps(lambda tangent, _, y: factor * tangent / y)
            return exponential_with(log).score({"rate": 1.0}, [0.0])

        assert_allclose([score_with(1.0), score_with(2.0)], [[1], [2]])


class TestMistakes:
    @pytest.mark.parametrize(
        ("logpdf", "advice"),
        [
            (lambda p, x: np.log(p) - p * x, r"jnp\.log for np\.log"),
            (lambda p, x: math.log(p) - p * x, r"jnp\.log for math\.log"),
            (lambda p, x: scipy.stats.norm.logpdf(x, p), r"jax\.scipy\.stats"),
            (lambda p, x: p if x > 0 else -p, r"jnp\.where"),
            (lambda p, x: len(x) * jnp.log(p), r"ml\.Model\.joint"),
            (lambda p, x: stats.norm.logpdf(x[1:], p * x[:-1]).sum(), r"ml\.Model\.joint"),
            (lambda p, x: 60 * jnp.log(p) - p * jnp.sum(x), r"ml\.Model\.joint"),
            (lambda p, x: stats.norm.logpdf(x, x.mean(), p), r"ml\.Model\.joint"),
        ],
    )
    def test_error_points_at_the_users_line(self, logpdf, advice):
        with pytest.raises(ValueError, match=f"line {logpdf.__code__.co_firstlineno} of test_tracing.py.*{advice}"):
            ml.Model(logpdf, ml.positive(1.0)).fit(X)

    def test_a_density_that_is_right_either_way_fits(self):
        fit = ml.Model(lambda p, x: jnp.sum(jnp.log(p) - p * x), ml.positive(1.0)).fit(X)
        assert fit.params == pytest.approx(1 / X.mean())

    def test_a_sum_over_the_rows_own_axes_fits(self, rng):
        data = common.logit_data(rng)
        choices = {"x": np.stack([0 * data["x"], data["x"]], 1), "y": np.column_stack([1 - data["y"], data["y"]])}
        model = ml.Model(lambda p, r: jnp.sum(r["y"] * (r["x"] @ p)) - special.logsumexp(r["x"] @ p), np.zeros(2))
        assert_allclose(model.fit(choices).params, common.logit_by_irls(**data)[0])

    def test_a_column_of_responses(self, rng):
        data = common.logit_data(rng)
        fit = common.logit.fit({"x": data["x"], "y": data["y"][:, None]})
        assert_allclose(fit.params["beta"], common.logit_by_irls(**data)[0])

    def test_a_vector_for_each_row(self):
        with pytest.raises(ValueError, match=r"shape \(3,\)"):
            common.normal.fit(X.reshape(20, 3))
