"""A rewritten density must give what `jax.grad` and `jax.hessian` give for the one that was written."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from jax.scipy import special, stats
from numpy.testing import assert_allclose

import mlejax as ml
from mlejax.compiler.graph import trace
from mlejax.compiler.rewrites.lookups import with_selections
from mlejax.engine import plan
from mlejax.engine.strategy import Strategy
from mlejax.engine.threads import Threads
from mlejax.fitting.preparation import read_problem
from mlejax.fitting.problem import definition_of
from tests import common

N = 300
_rng = np.random.default_rng(5)
DATA = {
    "real": _rng.normal(size=N),
    "positive": _rng.gamma(3, 1, N),
    "share": _rng.uniform(size=N),
    "count": _rng.poisson(3, N),
    "flag": _rng.uniform(size=N) < 0.6,
    "few": _rng.integers(0, 3, N),
    "many": _rng.integers(0, 12, N),
    "narrow": _rng.normal(size=(N, 3)),
    "wide": _rng.normal(size=(N, 12)) / 3,
}
WEIGHTS = _rng.poisson(2, N)
# Every parameter is free, so that the solver's coordinates are the density's arguments.
POINT = {"a": 1.3, "b": 0.7, "c": -0.4, "narrow": np.array([0.3, -0.2, 0.5]), "wide": np.linspace(-0.5, 0.6, 12)}


@pytest.fixture(autouse=True, scope="module")
def rewrite_even_small_work():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "_WORTH_REWRITING", 0)
        yield


def rewritten(logpdf, point, data):
    """The kernel, if there is one, and the value, score and information."""
    problem, _ = read_problem(definition_of(ml.Model(logpdf, point)), data, {"weights": WEIGHTS}, False)
    engine = problem.engine(problem.parts[0], Threads(), Strategy(rewrite=True))
    job, at = engine.job, engine.evaluate(problem.starts.point)
    return job.objective.kernel, (at.value[0], at.score[0], at.information.full()[0])


def by_plain_autodiff(logpdf, point, data):
    ends = np.cumsum([np.size(value) for value in point.values()])

    def loglik(u, data):
        p = {name: part.reshape(np.shape(point[name])) for name, part in zip(point, jnp.split(u, ends), strict=False)}
        return jax.vmap(lambda row: logpdf(p, row))(data) @ WEIGHTS

    u = np.hstack(list(point.values()))
    return jax.jit(lambda *a: (loglik(*a), jax.grad(loglik)(*a), -jax.hessian(loglik)(*a)))(u, data)


def assert_agree(logpdf, point=POINT, data=DATA, rtol=1e-10):
    kernel, results = rewritten(logpdf, point, data)
    for result, expected in zip(results, by_plain_autodiff(logpdf, point, data), strict=True):
        assert np.isfinite(expected).all()
        assert_allclose(result, expected, rtol=rtol, atol=rtol * np.abs(expected).max())
    return kernel


def weibull(p, r):
    z = r["positive"] / p["b"]
    return r["flag"] * (jnp.log(p["a"] / p["b"]) + (p["a"] - 1) * jnp.log(z)) - z ** p["a"]


def zero_inflated(p, r):
    zero, log_count = (
        jax.nn.sigmoid(r["narrow"] @ p["narrow"]),
        stats.poisson.logpmf(r["count"], jnp.exp(r["wide"] @ p["wide"])),
    )
    return jnp.where(
        r["count"] == 0, jnp.logaddexp(jnp.log(zero), jnp.log1p(-zero) + log_count), jnp.log1p(-zero) + log_count
    )


@pytest.mark.parametrize(
    "logpdf",
    [
        lambda p, r: stats.norm.logpdf(r["real"], p["c"], p["b"] * r["positive"]),
        lambda p, r: stats.gamma.logpdf(r["positive"], p["a"], scale=p["b"]),
        lambda p, r: stats.beta.logpdf(r["share"], p["a"], p["b"]),
        lambda p, r: stats.poisson.logpmf(r["count"], p["a"] * r["positive"]),
        lambda p, r: dist.LogNormal(p["c"], p["b"]).log_prob(r["positive"]),
        lambda p, r: jax.nn.log_softmax(p["narrow"])[r["few"]],
        lambda p, r: jnp.where(r["flag"], stats.expon.logpdf(r["positive"], scale=p["a"]), -r["positive"] / p["a"]),
    ],
)
def test_exponential_families_leave_nothing_in_the_loop(logpdf):
    assert not assert_agree(logpdf).components


@pytest.mark.parametrize(
    "logpdf",
    [
        weibull,
        zero_inflated,
        lambda p, r: stats.t.logpdf(r["real"], 3 * p["a"], r["narrow"] @ p["narrow"] + p["c"], p["b"]),
        lambda p, r: stats.nbinom.logpmf(r["count"], p["a"], p["a"] / (p["a"] + jnp.exp(r["wide"] @ p["wide"]))),
        lambda p, r: stats.bernoulli.logpmf(
            r["flag"], special.expit(p["c"] + p["wide"][r["many"]] + r["wide"] @ p["wide"])
        ),
        lambda p, r: stats.norm.logcdf(jnp.sum(r["wide"] * p["wide"]) - p["narrow"][r["few"]] * r["real"]),
        lambda p, r: special.logsumexp(stats.norm.logpdf(r["real"], p["narrow"], p["b"]), b=jnp.exp(p["narrow"])),
        lambda p, r: jax.nn.log_softmax(r["narrow"] @ p["wide"][:9].reshape(3, 3))[r["few"]],
        lambda p, r: dist.NegativeBinomial2(jnp.exp(p["c"] * r["real"]), p["a"]).log_prob(r["few"]),
        lambda p, r: -(jnp.abs(r["real"] - p["c"]) ** p["a"]) + jnp.maximum(p["b"] * r["real"], p["c"]) ** 2,
    ],
)
def test_regressions_and_mixtures(logpdf):
    assert assert_agree(logpdf).components


def test_what_is_not_understood_is_left_alone():
    def logpdf(p, r):
        return jnp.sort(jnp.log1p(jnp.exp(p["narrow"] * r["narrow"])))[1] + special.gammaln(p["a"] + r["count"])

    assert assert_agree(logpdf) is None


@pytest.mark.parametrize(
    ("logpdf", "point"),
    [
        (lambda p, r: stats.norm.logpdf(r, p["a"], p["b"]), {"a": 1e9 + 0.5, "b": 1.5}),
        (lambda p, r: -(((r - p["a"]) / p["b"]) ** 4) - 3 * (r - p["a"]), {"a": 1e9 + 0.5, "b": 1.5}),
        (lambda p, r: p["a"] * jnp.log(r / p["b"]) - (r / p["b"]) ** p["a"], {"a": 1e4, "b": 1.0001e9}),
    ],
)
def test_data_far_from_zero_lose_no_accuracy(logpdf, point):
    assert assert_agree(logpdf, point, 1e9 + DATA["real"], rtol=1e-11)


def real_terms(real, positive):
    return st.one_of(
        st.tuples(st.sampled_from([jnp.add, jnp.subtract, jnp.multiply, jnp.logaddexp, jnp.maximum]), real, real),
        st.tuples(st.sampled_from([jnp.divide, special.xlogy]), real, positive),
        st.tuples(st.sampled_from([jnp.log, jnp.log1p, special.gammaln]), positive),
        st.tuples(st.sampled_from([jnp.square, jnp.negative, jnp.tanh, lambda x: -2.5 * x, lambda x: x**3]), real),
        st.tuples(st.just(jnp.where), st.just(lambda p, r: r["flag"]), real, real),
        positive,
    )


def positive_terms(real, positive):
    return st.one_of(
        st.tuples(st.sampled_from([jnp.add, jnp.multiply, jnp.divide]), positive, positive),
        st.tuples(
            st.sampled_from([lambda x: jnp.exp(jnp.sin(x)), lambda x: special.expit(jnp.sin(x)), lambda x: 1 + x * x]),
            real,
        ),
        st.tuples(st.just(lambda x, y: x ** jnp.cos(y)), positive, real),
        st.tuples(st.just(jnp.sqrt), positive),
    )


def formulas(depth):
    real = st.sampled_from(
        [
            lambda p, r: p["c"],
            lambda p, r: r["real"] - p["a"],
            lambda p, r: r["narrow"] @ p["narrow"],
            lambda p, r: r["wide"] @ p["wide"],
            lambda p, r: p["wide"][r["many"]],
            lambda p, r: r["real"],
        ]
    )
    positive = st.sampled_from([lambda p, r: r["positive"] / p["b"], lambda p, r: p["a"], lambda p, r: r["positive"]])
    for _ in range(depth):
        real, positive = real_terms(real, positive), positive_terms(real, positive)
    return real


def evaluate(formula, p, row):
    return formula(p, row) if callable(formula) else formula[0](*(evaluate(part, p, row) for part in formula[1:]))


@settings(max_examples=8, phases=[Phase.generate])
@given(st.tuples(formulas(3), formulas(3), formulas(2)))
def test_random_densities(terms):
    assert assert_agree(lambda p, row: p["b"] * row["real"] + sum(evaluate(term, p, row) for term in terms), rtol=1e-8)


def test_a_rewrite_that_gives_nan_falls_back_on_the_density_as_written():
    model = ml.Model(lambda p, x: jnp.log(x / p) - x / p, ml.interval(-1.0, -np.inf, 0))
    fits = model.fit_many([-DATA["positive"], -2 * DATA["positive"]])
    assert_allclose(fits.params, np.array([-1, -2]) * DATA["positive"].mean())


def test_verdicts_are_the_same(rng):
    x = np.stack([np.ones((60, 8)), rng.normal(size=(60, 8))], axis=-1)
    x[0, :, 1] = 2
    data = {"x": x, "y": 1.0 * (rng.uniform(size=(60, 8)) < special.expit(2 * x[..., 1] - 3))}
    with pytest.warns(ml.FitWarning):
        fast, plain = (common.logit.fit_many(data, rewrite=rewrite) for rewrite in (True, False))
    assert {"CONVERGED", "DIVERGED"} <= set(plain.status)
    assert (fast.status == plain.status).all()
    assert_allclose(fast.loglik, plain.loglik, atol=1e-7)


def test_the_account_of_what_was_done():
    assert "each step: nothing" in common.gamma.rewrites(DATA["positive"])
    assert "1 design matrix product" in common.logit.rewrites({"x": DATA["wide"], "y": DATA["flag"]})
    assert "since it uses sort" in ml.Model(lambda p, x: jnp.sort(p * x)[0], 1.0).rewrites(DATA["narrow"])


@pytest.mark.parametrize("rare", [False, True])
def test_a_warm_start_on_sorted_rows_gives_the_exact_fit(rng, rare):
    data = common.logit_data(rng, 300_000)
    x, y = data["x"][np.argsort(data["y"])], np.sort(data["y"])
    # These four rows lie outside the subsample, which therefore has no maximum.
    x = np.column_stack([x, np.isin(np.arange(len(y)), [5000, 5001, 299_990, 299_991])]) if rare else x
    beta, cov = common.logit_by_irls(x, y)
    fit = common.logit.fit({"x": x, "y": y})
    assert np.all(np.abs(fit.params["beta"] - beta) < 1e-4 * np.sqrt(cov.diagonal()))
    assert_allclose(fit.stderr["beta"], np.sqrt(cov.diagonal()), rtol=1e-5)


def test_tiny_arrays_in_a_loop_are_indexed_by_selection():
    """Indexes past either end too, which JAX clamps to read and drops to write."""

    def total(start, indexes):
        def update(table, index):
            i, j = index
            table = table.at[i, j].add(table[i, j] * table[:, j].sum() / 9).at[i].set(jnp.sin(table[i]))
            return table.at[:, j].add(0.1), table[i, j] * jax.lax.dynamic_slice(table, (i, j), (1, 2)).prod()

        return jax.lax.scan(update, start, indexes)[1].sum()

    args = np.linspace(0.1, 1, 6).reshape(2, 3), _rng.integers(-4, 5, (40, 2))
    graph, captured = trace(total, *args)
    selecting = with_selections(graph)
    assert graph.names - selecting.names == {"dynamic_slice", "scatter", "scatter-add"}
    for order in (lambda f: f, jax.grad, jax.hessian):
        assert_allclose(order(lambda *a: selecting(*a, *captured)[0])(*args), order(total)(*args), atol=1e-12)
