"""Hard cases 61 to 65, 73 and 74: slips that JAX would compute, each beside a correct density that resembles it."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.scipy import special, stats
from numpy.testing import assert_allclose

import mlejax as ml
from tests import common

N = 20
X, Y = np.random.default_rng(0).normal(size=(N, 2)), np.random.default_rng(1).normal(size=N)
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(N)
B = np.array([0.3, -0.2])


def loglik(logpdf, data, params=B):
    return ml.Model(logpdf, params).loglik(params, data)


class TestWholeData:
    @pytest.mark.parametrize(
        "logpdf",
        [
            lambda b, y: jnp.sum(stats.norm.logpdf(y, X @ b)),
            lambda b, y: -jnp.dot(y - X @ b, y - X @ b) / 2,
            lambda b, y: jnp.where(y > 0, jax.nn.log_sigmoid(X @ b), jax.nn.log_sigmoid(-X @ b)).sum(),
            lambda b, y: stats.norm.logpdf(Y, X @ b).sum(),
            lambda b, y: -b[1] - jnp.dot(y - b[0], y - b[0]) / jnp.exp(2 * b[1]),
            lambda b, y: stats.norm.logpdf(y, b[0] + b[1] * jnp.roll(y, 1)),
            lambda b, y: stats.norm.logpdf(jnp.cumsum(y), b[0], jnp.exp(b[1])),
        ],
    )
    def test_61_is_refused(self, logpdf):
        with pytest.raises(ValueError, match=r"Model\.joint"):
            loglik(logpdf, Y)

    def test_a_conditional_logit_with_as_many_choices_as_rows(self):
        chosen, expected = np.arange(N) % 7, (X @ B - special.logsumexp(X @ B))[np.arange(N) % 7].sum()
        for logpdf in [
            lambda b, i: jnp.asarray(X)[i] @ b - special.logsumexp(X @ b),
            lambda b, i: jax.nn.log_softmax(X @ b)[i],
            lambda b, i: ((jnp.arange(N) == i) * jax.nn.log_softmax(X @ b)).sum(),
        ]:
            assert loglik(logpdf, chosen) == pytest.approx(expected)

    def test_quadrature_with_as_many_nodes_as_rows(self):
        def convolved(b, y):
            return jnp.log(WEIGHTS @ stats.norm.pdf(y, b[0] + b[1] * NODES) / WEIGHTS.sum())

        assert loglik(convolved, Y) == pytest.approx(stats.norm.logpdf(Y, B[0], np.hypot(1, B[1])).sum())
        nodes, weights = np.polynomial.legendre.leggauss(N)

        def gompertz(b, t):
            return b[0] + b[1] * t - t / 2 * (weights * jnp.exp(b[0] + b[1] * t * (nodes + 1) / 2)).sum()

        t = np.abs(Y)
        assert loglik(gompertz, t) == pytest.approx((B[0] + B[1] * t - np.exp(B[0]) * np.expm1(B[1] * t) / B[1]).sum())


class TestIndexes:
    @pytest.mark.parametrize(
        "logpdf",
        [
            lambda p, row: -((row[0] - p[2]) ** 2),
            lambda p, row: -((row[2] - p[0]) ** 2),
            lambda p, row: -((row[0] - p[-3]) ** 2),
            lambda p, row: -((row - p[np.array([1, 2])]) ** 2).sum(),
        ],
    )
    def test_62_out_of_range(self, logpdf):
        with pytest.raises(ValueError, match="out of range"):
            loglik(logpdf, X)

    def test_in_range(self):
        assert loglik(lambda p, row: row[-1] * p[np.array([-1, 0])][0], X) == pytest.approx(X[:, 1].sum() * B[1])

    def test_in_a_function_of_the_estimates(self):
        with pytest.raises(ValueError, match="out of range"):
            ml.Model(lambda p, row: -((row - p) ** 2).sum(), B).fit(X).derive(lambda p: p[2])


class TestJoint:
    @pytest.mark.parametrize(
        ("function", "data", "complaint"),
        [
            (lambda b, d: stats.norm.logpdf(d[0], d[1] @ b), (Y[:, None], X), "each pair of rows"),
            (lambda b, d: -((d[0] - d[1] @ b[:, None]) ** 2).sum(), (Y, X), "each pair of rows"),
            (lambda b, d: stats.norm.logpdf(d[0], d[1] @ b).mean(), (Y, X), "mean of its terms"),
            (lambda b, y: -jnp.log(b[0]) - jnp.mean((y - b[1]) ** 2) / (2 * b[0] ** 2), Y, "mean of its terms"),
        ],
    )
    def test_63_is_refused(self, function, data, complaint):
        with pytest.raises(ValueError, match=complaint):
            ml.Model.joint(function, B).loglik(B, data)

    @pytest.mark.parametrize(
        ("function", "data"),
        [
            (lambda b, d: stats.norm.logpdf(d[0], b[0] * d[1] + b[1] * d[2]), (np.outer(Y, Y), Y[:, None], Y)),
            (lambda b, y: stats.norm.logpdf(y[:, None] - y, b[0]), Y),
            (lambda b, d: jnp.log(stats.norm.pdf(d[0], d[1], b[0]).mean(1)), (Y[:, None], X[:, 0])),
            (lambda b, y: len(y) * stats.norm.logpdf(y, b[0]).mean(), Y),
            (lambda b, y: -N / 2 * jnp.log(((y - b[0]) ** 2).mean()), Y),
            (lambda b, y: -((y - b[0]) ** 2).sum() / N, Y),
            (lambda b, y: stats.norm.logpdf(y.mean(), b[0]), Y),
        ],
        ids=["lattice", "pairs", "kernel density", "n times a mean", "concentrated", "known variance", "of a mean"],
    )
    def test_what_resembles_it_is_not(self, function, data):
        assert ml.Model.joint(function, B).loglik(B, data) == pytest.approx(function(B, data).sum())


class TestArithmetic:
    people, a, b = np.array([3, 80, 1400]) * 10**6, np.array([True, True, False]), np.array([True, False, False])

    @pytest.mark.parametrize(
        "term",
        [
            lambda row: row["people"] ** 3,
            lambda row: row["people"] * row["people"] * row["people"] - 1,
            lambda row: row["people"] ** 3 > 0,
            lambda row: row["a"] + row["b"],
            lambda row: row["a"] + row["b"] + (row["people"] > 10**7) == 2,
        ],
    )
    def test_64_is_that_of_floats(self, term):
        data = {"people": self.people, "a": self.a, "b": self.b}
        expected = np.sum(term({name: 1.0 * column for name, column in data.items()}))
        assert loglik(lambda p, row: p * term(row), data, 1.0) == pytest.approx(expected, rel=1e-14)

    def test_in_a_loop(self):
        def cubes(p, x):
            return jax.lax.scan(lambda _, each: (None, p * each**3), None, x)[1]

        assert ml.Model.joint(cubes, 1.0).loglik(1.0, self.people) == pytest.approx(((1.0 * self.people) ** 3).sum())

    def test_conditions_and_indexes_keep_their_meaning(self):
        data = {"a": self.a, "b": self.b, "i": np.array([0, 1, 0])}
        assert (
            loglik(lambda p, row: p[0] * (row["a"] | row["b"]) + p[1] * (row["a"] & row["b"]), data) == 2 * B[0] + B[1]
        )
        assert loglik(lambda p, row: p[row["i"] * row["i"]], data) == 2 * B[0] + B[1]


SHIFT, SETTINGS = 0.0, types.SimpleNamespace(shifts=np.zeros(1))


def step(mu, x):
    return mu, stats.norm.logpdf(x, mu + SHIFT)


@jax.jit
def jitted(mu, x):
    return stats.norm.logpdf(x, mu + SHIFT + SETTINGS.shifts.sum())


class TestChangedVariables:
    def test_65_in_functions_that_jax_caches(self, monkeypatch):
        scanned, by_row = ml.Model.joint(lambda mu, x: jax.lax.scan(step, mu, x)[1], 0.0), ml.Model(jitted, 0.0)
        for shift in (0.0, 2.0):
            monkeypatch.setitem(globals(), "SHIFT", shift)
            assert_allclose([scanned.fit(Y).params, by_row.fit(Y).params], Y.mean() - shift)
        SETTINGS.shifts += 1
        assert by_row.fit(Y).params == pytest.approx(Y.mean() - 3)
        SETTINGS.shifts -= 1

    def test_65_in_the_expected_information(self):
        sd = 2.0
        fit = ml.Model(lambda mu, x: stats.norm.logpdf(x, mu, sd), 0.0, fisher=lambda *_: 1 / sd**2).fit(Y)
        sd = 5.0
        assert fit.with_cov("expected").stderr == pytest.approx(2 / N**0.5)


class TestOtherLibraries:
    @pytest.mark.parametrize(
        "optimiser",
        [
            optax.chain(optax.sgd(1.0), optax.scale(np.array([0.5, 0.3, 0.2]))),
            optax.noisy_sgd(0.5, eta=1e-8, key=0),
            optax.MultiSteps(optax.sgd(0.5), 25),
            optax.sgd(optax.linear_schedule(0.0, 0.5, 10, transition_begin=30)),
        ],
        ids=["rates", "noise", "accumulation", "warm-up"],
    )
    def test_73_optimisers(self, optimiser):
        data = np.column_stack([X, Y])
        fit = ml.Model(lambda p, row: stats.norm.logpdf(row, p).sum(), np.ones(3)).fit(data, method=optimiser)
        assert_allclose(fit.params, data.mean(0), atol=1e-5)

    def test_73_optimisers_that_differ_only_on_longer_vectors(self):
        model, data = ml.Model(lambda p, row: stats.norm.logpdf(row, p).sum(), np.ones(3)), np.column_stack([X, Y])

        def moving_the_first(count):
            return optax.stateless(lambda gradient, _: jnp.concatenate([-gradient[:count], 0 * gradient[count:]]))

        with pytest.warns(ml.FitWarning):
            assert model.fit(data, method=moving_the_first(2), max_steps=50).params[2] == 1
        assert_allclose(model.fit(data, method=moving_the_first(3), max_steps=50).params, data.mean(0))

    @pytest.mark.parametrize(
        ("flag", "value"),
        [("debug_nans", True), ("debug_infs", True), ("disable_jit", True), ("numpy_rank_promotion", "raise")],
    )
    def test_74_flags(self, flag, value):
        with getattr(jax, flag)(value), pytest.raises(RuntimeError, match=f"jax_{flag}"):
            common.normal.fit(Y)
