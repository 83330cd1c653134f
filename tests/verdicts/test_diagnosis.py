"""Likelihoods without a regular maximum. The expected values are closed forms, or come from SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
import scipy.stats
from jax.scipy import stats
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose

import mlejax as ml
from tests import common
from tests.common import design, fit_with_status, logit_by_irls
from tests.reference_fits import ANSWERS, reference


def verdicts(fit):
    return list(fit.verdicts.values())


class TestFlatDirections:
    @pytest.mark.parametrize("factor", [2.0, 0.1, 1e9])
    @pytest.mark.parametrize("method", ["newton", "lbfgs"])
    def test_collinear_columns(self, rng, factor, method):
        data = common.logit_data(rng, 500)
        beta, cov = logit_by_irls(**data)
        x = np.column_stack([data["x"], factor * data["x"][:, 1]])
        fit = fit_with_status("UNIDENTIFIED", common.logit, {"x": x, "y": data["y"]}, method=method)
        assert verdicts(fit) == ["interior", "unidentified", "unidentified"]
        assert f"(beta[1], beta[2]) along (1, {-1 / factor:.4g})" in fit.message
        b = fit.params["beta"]
        assert_allclose([b[0], b[1] + factor * b[2]], beta, rtol=1e-5)
        assert_allclose(fit.stderr["beta"], [cov[0, 0] ** 0.5, np.nan, np.nan], rtol=1e-5)

    @pytest.mark.parametrize("constrain", [ml.free, ml.positive])
    @pytest.mark.parametrize("combine", [jnp.multiply, jnp.add])
    def test_only_a_combination_matters(self, rng, constrain, combine):
        x = rng.normal(3, 2, 100)
        params = {"a": constrain(1.0), "b": constrain(0.5), "sigma": ml.positive(1.0)}
        model = ml.Model(lambda p, x: stats.norm.logpdf(x, combine(p["a"], p["b"]), p["sigma"]), params)
        fit = fit_with_status("UNIDENTIFIED", model, x)
        assert verdicts(fit) == ["unidentified", "unidentified", "interior"]
        assert fit.stderr["sigma"] == pytest.approx(x.std() / np.sqrt(200), rel=1e-5)

    def test_softmax_with_every_intercept(self, rng):
        model = ml.Model(lambda p, y: jax.nn.log_softmax(p["a"])[y], {"a": np.zeros(3)})
        fit = fit_with_status("UNIDENTIFIED", model, rng.choice(3, 200, p=[0.2, 0.3, 0.5]))
        assert verdicts(fit) == ["unidentified"] * 3

    def test_unused_parameter(self, rng):
        x = rng.normal(size=50)
        fit = fit_with_status("UNIDENTIFIED", ml.Model(common.normal_logpdf, {**common.LOCATION_SCALE, "c": 1.0}), x)
        assert verdicts(fit) == ["interior", "interior", "unidentified"]
        assert fit.stderr["mu"] == pytest.approx(x.std() / np.sqrt(50))

    @pytest.mark.parametrize("offset", [1e4, 1e7, 1e9])
    def test_bad_conditioning_is_not_flatness(self, rng, offset):
        data = common.logit_data(rng)
        x = design(data["x"][:, 1] + offset)
        beta, cov = logit_by_irls(design(x[:, 1] - offset), data["y"])
        fit = common.logit.fit({"x": x, "y": data["y"]})
        assert fit.params["beta"][1] == pytest.approx(beta[1], rel=1e-4)
        assert fit.stderr["beta"][1] == pytest.approx(cov[1, 1] ** 0.5, rel=1e-4)


def test_a_start_at_a_minimum_is_left(rng):
    def logpdf(p, x):
        return jnp.logaddexp(stats.norm.logpdf(x, p["m"]), stats.norm.logpdf(x, -p["m"])) - jnp.log(2)

    x = rng.normal(2 * rng.choice([-1, 1], 500))
    model = ml.Model(logpdf, {"m": 0.0})
    assert abs(model.fit(x, restarts=1).params["m"]) == pytest.approx(2, abs=0.15)
    assert abs(model.fit(x, method="lbfgs").params["m"]) == pytest.approx(2, abs=0.15)


class TestBoundsOfTheParameters:
    nonnegative_mean = ml.Model(lambda p, x: stats.norm.logpdf(x, p["mu"]), {"mu": ml.positive(1.0)})

    @pytest.mark.parametrize("method", ["newton", "lbfgs", optax.adam(0.3)])
    def test_score_points_outward(self, rng, method):
        x = scipy.stats.zscore(rng.normal(size=100)) - 0.3
        fit = fit_with_status("BOUNDARY", self.nonnegative_mean, x, method=method)
        assert fit.params["mu"] == 0
        assert np.isnan(fit.stderr["mu"])
        assert fit.loglik == pytest.approx(scipy.stats.norm.logpdf(x).sum(), abs=1e-9)

    @pytest.mark.parametrize(("mean", "start"), [(0.3, 1e-20), (0.3, 1e-200), (1e-3, 1.0)])
    def test_score_points_inward(self, rng, mean, start):
        x = scipy.stats.zscore(rng.normal(size=100)) + mean
        fit = self.nonnegative_mean.fit(x, start={"mu": start}, restarts=1)
        assert fit.params["mu"] == pytest.approx(mean, rel=1e-5)
        assert fit.stderr["mu"] == pytest.approx(0.1, rel=1e-5)

    @pytest.mark.parametrize("start", [(1e-12, 1e4), (1e4, 1e-12), (1e-8, 1e-8)])
    def test_a_variance_that_stalls_near_zero_is_not_a_boundary(self, start):
        nile = reference("local_level_nile")
        fit = nile.model().fit(nile.data, start=dict(zip(nile.params, start, strict=True)), restarts=1)
        assert fit.loglik == pytest.approx(ANSWERS["local_level_nile"]["loglik"], abs=1e-6)

    @pytest.mark.parametrize(("outcome", "n"), [(0, 30), (1, 30), (1, 10_000)])
    def test_bernoulli_with_one_outcome(self, outcome, n):
        model = ml.Model(lambda p, y: stats.bernoulli.logpmf(y, p["prob"]), {"prob": ml.unit_interval(0.5)})
        fit = fit_with_status("BOUNDARY", model, np.full(n, outcome))
        assert fit.params["prob"] == outcome
        assert fit.loglik == pytest.approx(0, abs=1e-9)

    @pytest.mark.parametrize("counts", [(0, 10, 30), (10, 30, 0)])
    def test_categorical_with_an_empty_class(self, counts):
        model = ml.Model(lambda p, y: jnp.log(p["probs"][y]), {"probs": ml.simplex(np.ones(3) / 3)})
        fit = fit_with_status("BOUNDARY", model, np.repeat(np.arange(3), counts))
        probs = np.array(counts) / 40
        assert_allclose(fit.params["probs"], probs, rtol=1e-8)
        assert_allclose(fit.stderr["probs"], np.where(probs, np.sqrt(probs * (1 - probs) / 40), np.nan), rtol=1e-6)

    def test_ordered_means_that_meet(self, rng):
        group = np.arange(90) % 3
        y = rng.normal(np.array([1.0, 0.0, 5.0])[group])
        model = ml.Model(lambda p, r: stats.norm.logpdf(r[0], p["m"][r[1]]), {"m": ml.ordered([0, 1, 2])})
        fit = fit_with_status("BOUNDARY", model, (y, group))
        assert_allclose(fit.params["m"], [y[group < 2].mean()] * 2 + [y[group == 2].mean()], rtol=1e-7)
        assert_allclose(fit.stderr["m"], [np.nan, np.nan, 30**-0.5], rtol=1e-6)


class TestEdgesOfTheSupport:
    uniform = ml.Model(
        lambda p, x: jnp.where(x <= p["theta"], -jnp.log(p["theta"]), -jnp.inf), {"theta": ml.positive(9)}
    )

    @pytest.mark.parametrize("scale", [1e-6, 3.0, 1e6])
    @pytest.mark.parametrize("start", [0.5, 20.0])
    def test_uniform(self, rng, scale, start):
        x = rng.uniform(0, scale, 100)
        fit = fit_with_status("BOUNDARY", self.uniform, x, start={"theta": start})
        assert x.max() <= fit.params["theta"] <= x.max() * (1 + 1e-10)
        assert np.isnan(fit.stderr["theta"])

    def test_edge_that_is_a_sum_of_parameters(self, rng):
        x = rng.uniform(1000, 1003, 100)
        fit = fit_with_status(
            "BOUNDARY", ml.Model(lambda p, x: stats.uniform.logpdf(x, p["mu"], p["sigma"]), common.LOCATION_SCALE), x
        )
        assert_allclose([fit.params["mu"], fit.params["sigma"]], [x.min(), np.ptp(x)], rtol=1e-9)

    def test_pareto(self, rng):
        x = 2 * (1 + rng.pareto(3, 200))
        params = {"alpha": ml.positive(1.0), "minimum": ml.positive(1.0)}
        model = ml.Model(lambda p, x: stats.pareto.logpdf(x, p["alpha"], scale=p["minimum"]), params)
        fit = fit_with_status("BOUNDARY", model, x)
        alpha = 1 / np.log(x / x.min()).mean()
        assert verdicts(fit) == ["interior", "at_bound"]
        assert_allclose([fit.params["alpha"], fit.params["minimum"]], [alpha, x.min()], rtol=1e-7)
        assert fit.stderr["alpha"] == pytest.approx(alpha / np.sqrt(200), rel=1e-5)

    @staticmethod
    def weibull():
        def logpdf(p, x):
            z = (x - p["loc"]) / p["scale"]
            return jnp.log(p["shape"] / p["scale"]) + (p["shape"] - 1) * jnp.log(z) - z ** p["shape"]

        return ml.Model(logpdf, {"shape": ml.positive(1.0), "loc": 0.0, "scale": ml.positive(1.0)})

    def test_weibull_threshold_with_an_interior_maximum(self, rng):
        x = 1000 + 2 * rng.weibull(2.5, 500)
        fit = self.weibull().fit(x)
        assert fit.loglik >= scipy.stats.weibull_min.logpdf(x, 2.5, 1000, 2).sum()

    def test_weibull_threshold_without_one(self, rng):
        fit = fit_with_status("DIVERGED", self.weibull(), 1000 + 2 * rng.weibull(0.7, 500))
        assert fit.verdicts["loc"] == "diverging"


class TestDivergence:
    @pytest.mark.parametrize("method", ["newton", "lbfgs"])
    @pytest.mark.parametrize("start", [0.0, 60.0, 1e4])
    def test_separation_in_one_group(self, method, start):
        data = {"x": design(np.repeat([0.0, 1.0], 20)), "y": np.repeat([0.0, 1.0], [10, 30])}
        fit = fit_with_status("DIVERGED", common.logit, data, method=method, start={"beta": [0, start]})
        assert verdicts(fit) == ["interior", "diverging"]
        assert "beta[1] is diverging" in fit.message
        assert fit.params["beta"][0] == pytest.approx(0, abs=1e-5)
        assert_allclose(fit.stderr["beta"], [0.2**0.5, np.nan], rtol=1e-6)
        assert fit.loglik == pytest.approx(20 * np.log(0.5), abs=1e-8)

    def test_separation_in_the_reference_group(self, rng):
        data = common.logit_data(rng)
        group = 1.0 * (np.arange(200) >= 20)
        beta, cov = logit_by_irls(data["x"][20:], data["y"][20:])
        separated = {"x": design(group, data["x"][:, 1]), "y": data["y"] * group}
        fit = fit_with_status("DIVERGED", common.logit, separated)
        assert verdicts(fit) == ["diverging", "diverging", "interior"]
        assert fit.params["beta"][2] == pytest.approx(beta[1], rel=1e-6)
        assert fit.stderr["beta"][2] == pytest.approx(cov[1, 1] ** 0.5, rel=1e-5)

    @pytest.mark.parametrize("shift", [0, 5e4])
    @pytest.mark.parametrize("softplus", [jax.nn.softplus, lambda eta: jnp.log(1 + jnp.exp(eta))])
    def test_a_logit_converges_exactly_when_its_classes_overlap(self, rng, softplus, shift):
        x, y = rng.normal(size=(300, 6)), rng.integers(0, 2, (300, 6))
        lowest, highest = ([np.where(y == k, sign * x, np.inf).min(1) * sign for k in (0, 1)] for sign in (1, -1))
        overlap = (lowest[0] < highest[1]) & (lowest[1] < highest[0])
        model = ml.Model(lambda p, r: r[1] * (p[0] + p[1] * r[0]) - softplus(p[0] + p[1] * r[0]), np.zeros(2))
        with pytest.warns(ml.FitWarning):
            fits = model.fit_many((x + shift, y))
        assert fits.status.tolist() == np.where(overlap, "CONVERGED", "DIVERGED").tolist()
        assert np.isnan(fits.stderr[~overlap]).all()

    def test_complete_separation(self, rng):
        x = rng.normal(size=100)
        fit = fit_with_status("DIVERGED", common.logit, {"x": design(x), "y": 1.0 * (x > 0.3)})
        assert fit.verdicts["beta[1]"] == "diverging"
        assert fit.loglik == pytest.approx(0, abs=1e-8)

    @pytest.mark.parametrize("start", [4.0, 1e9, 1e17])
    def test_student_t_that_tends_to_the_normal(self, rng, start):
        x = rng.uniform(size=500)
        fit = fit_with_status("DIVERGED", common.student_t, x, start={"df": start})
        assert verdicts(fit) == ["diverging", "interior", "interior"]
        assert fit.loglik == pytest.approx(scipy.stats.norm.logpdf(x, x.mean(), x.std()).sum(), abs=1e-4)
        assert_allclose([fit.params["mu"], fit.params["sigma"]], [x.mean(), x.std()], rtol=1e-4)
        assert_allclose([fit.stderr["mu"], fit.stderr["sigma"]], x.std() / np.sqrt([500, 1000]), rtol=1e-3)

    @pytest.mark.parametrize("options", [{}, {"restarts": 30}, {"start": {"size": 1e16}}])
    def test_negative_binomial_that_tends_to_the_poisson(self, rng, options):
        def logpdf(p, y):
            return stats.nbinom.logpmf(y, p["size"], p["size"] / (p["size"] + p["mean"]))

        y = rng.binomial(10, 0.5, 200)
        model = ml.Model(logpdf, {"mean": ml.positive(1.0), "size": ml.positive(1.0)})
        fit = fit_with_status("DIVERGED", model, y, **options)
        assert verdicts(fit) == ["interior", "diverging"]
        assert fit.loglik == pytest.approx(scipy.stats.poisson.logpmf(y, y.mean()).sum(), abs=1e-4)
        assert fit.stderr["mean"] == pytest.approx(np.sqrt(y.mean() / 200), rel=1e-4)

    @pytest.mark.parametrize("x", [[3.7], [0.0, 0.0], [1e6 + 0.1] * 7])
    def test_collapsing_variance(self, x):
        fit = fit_with_status("DIVERGED", common.normal, x)
        assert fit.verdicts["sigma"] == "diverging"
        assert fit.params["mu"] == pytest.approx(x[0])

    def test_an_exact_fit_is_not_a_maximum_made_by_rounding(self, rng):
        x = design(rng.normal(size=30))
        fit = fit_with_status("DIVERGED", common.linear, {"x": x, "y": x @ [0.3, 1.7]})
        assert fit.verdicts["sigma"] == "diverging"

    def test_the_rest_keep_their_errors_beside_a_collapse(self, rng):
        y, group = rng.normal(size=41), np.repeat([0, 1], [40, 1])
        params = {"mu": np.zeros(2), "sigma": ml.positive(np.ones(2))}
        model = ml.Model(lambda p, r: stats.norm.logpdf(r[0], p["mu"][r[1]], p["sigma"][r[1]]), params)
        fit = fit_with_status("DIVERGED", model, (y, group))
        assert_allclose(fit.stderr["mu"], [y[:40].std() / np.sqrt(40), np.nan], rtol=1e-5)

    def test_a_class_without_weight_has_no_spread(self, rng):
        x = np.concatenate([rng.normal(55, 6, 100), rng.normal(80, 6, 100)])
        means = np.cumsum([rng.uniform(-100, 100, 500), np.exp(rng.uniform(-7, 7, 500))], axis=0).T
        share = 1 / (1 + np.exp(-rng.uniform(-7, 11, 500)))
        start = {"means": means, "sds": np.exp(rng.uniform(-5, 11, (500, 2))), "weights": np.c_[share, 1 - share]}
        with pytest.warns(ml.FitWarning):
            fits = common.mixture.fit_many(np.tile(x, (500, 1)), start=start, restarts=1)
        empty = fits.params["weights"].min(1) < 1e-8
        assert empty.sum() > 20
        assert not fits.converged[empty].any()

    def test_spikes_of_a_mixture_are_passed_over(self, rng):
        x = np.concatenate([rng.normal(0, 1, 100), rng.normal(5, 1, 100), [12.0]])
        fit = common.mixture.fit(x, restarts=64)
        assert fit.status == ml.Status.CONVERGED
        assert_allclose(fit.params["means"], [0, 5], atol=0.35)
        spiked = common.mixture.fit(
            x, restarts=8, start={"means": [2.5, 12], "sds": [3, 0.01], "weights": [0.99, 0.01]}
        )
        assert spiked.loglik == pytest.approx(fit.loglik)
        assert "Passed over" in spiked.message

    @pytest.mark.parametrize(
        ("logpdf", "params"),
        [
            (common.normal_logpdf, common.LOCATION_SCALE),
            (lambda p, x: stats.cauchy.logpdf(x, p["mu"]), {"mu": 0.0}),
            (lambda p, x: stats.norm.logpdf(x, p["mu"]), {"mu": 0.0}),
        ],
    )
    def test_negative_log_likelihood(self, rng, logpdf, params):
        with pytest.warns(ml.FitWarning, match="sign"):
            fit = ml.Model(lambda p, x: -logpdf(p, x), params).fit(rng.normal(size=100))
        assert not fit.converged


class TestKinks:
    laplace = ml.Model(lambda p, x: stats.laplace.logpdf(x, p["mu"], p["sigma"]), common.LOCATION_SCALE)

    @pytest.mark.parametrize(("n", "unit"), [(101, 1.0), (101, 1e6), (3001, 1e-4)])
    @pytest.mark.parametrize("method", ["newton", "lbfgs"])
    def test_laplace(self, rng, n, unit, method):
        x = unit * rng.laplace(3, 2, n)
        fit = self.laplace.fit(x, method=method)
        scale = np.abs(x - np.median(x)).mean()
        assert verdicts(fit) == ["kink", "interior"]
        assert_allclose([fit.params["mu"], fit.params["sigma"]], [np.median(x), scale], rtol=1e-7)
        assert_allclose([fit.stderr["mu"], fit.stderr["sigma"]], [np.nan, scale / np.sqrt(n)], rtol=1e-5)

    def test_median_of_an_even_sample_is_not_unique(self, rng):
        x = np.sort(rng.laplace(3, 2, 100))
        fit = fit_with_status("UNIDENTIFIED", self.laplace, x)
        assert x[49] <= fit.params["mu"] <= x[50]
        assert verdicts(fit) == ["unidentified", "interior"]

    @pytest.mark.parametrize(
        "loss",
        [
            lambda r: r * (0.3 - (r < 0)),
            lambda r: jnp.maximum(0.3 * r, -0.7 * r),
            lambda r: jnp.where(r > 0, 0.3 * r, -0.7 * r),
            lambda r: 0.3 * jax.nn.relu(r) + 0.7 * jax.nn.relu(-r),
        ],
    )
    def test_quantile_regression_agrees_with_linear_programming(self, rng, loss):
        x = design(*rng.normal(size=(2, 150)))
        y = x @ [1, 2, -1] + rng.standard_t(3, 150)
        costs, bounds = np.repeat([0, 0.3, 0.7], [3, 150, 150]), [(None, None)] * 3 + [(0, None)] * 300
        exact = scipy.optimize.linprog(costs, A_eq=np.hstack([x, np.eye(150), -np.eye(150)]), b_eq=y, bounds=bounds)
        fit = ml.Model(lambda p, r: -loss(r[1] - r[0] @ p["b"]), {"b": np.zeros(3)}).fit((x, y))
        assert verdicts(fit) == ["kink"] * 3
        assert_allclose(fit.params["b"], exact.x[:3], rtol=1e-6)


class TestOutOfSteps:
    def test_tiny_steps_are_not_convergence(self, rng):
        x = rng.normal(1e4, 1, 100)
        fit = fit_with_status("NOT_CONVERGED", common.unit_normal, x, method=optax.sgd(1e-9), max_steps=100)
        assert fit.steps == 100
        assert np.isnan(fit.stderr["mu"])

    def test_newton(self, rng):
        fit = fit_with_status("NOT_CONVERGED", common.gamma, rng.gamma(30, 100, 100), max_steps=2)
        assert fit.steps == 2
        assert "max_steps" in fit.message

    def test_an_optimiser_that_blows_up(self, rng):
        fit_with_status("NOT_CONVERGED", common.unit_normal, rng.normal(5, 1, 100), method=optax.sgd(10.0))


class TestScaleAndPrecision:
    @pytest.mark.parametrize("rate", [5e3, 1e9])
    def test_newton_step_that_overflows(self, rng, rate):
        y = rng.poisson(rate, 100)
        fit = ml.Model(lambda p, y: stats.poisson.logpmf(y, jnp.exp(p["log_rate"])), {"log_rate": 0.0}).fit(y)
        assert fit.params["log_rate"] == pytest.approx(np.log(y.mean()), rel=1e-11)
        assert fit.stderr["log_rate"] == pytest.approx(y.sum() ** -0.5, rel=1e-8)

    @pytest.mark.parametrize(("mean", "sd"), [(1e-12, 1e-13), (1e12, 1e11), (1e9, 1e-2), (-1e30, 1e29)])
    def test_any_units(self, rng, mean, sd):
        x = rng.normal(mean, sd, 200)
        fit = common.normal.fit(x)
        assert fit.params["mu"] == pytest.approx(x.mean(), abs=1e-4 * sd, rel=0)
        assert fit.stderr["mu"] == pytest.approx(x.std() / np.sqrt(200), rel=1e-5, abs=0)

    def test_float32_data_are_summed_in_float64(self, rng):
        x = rng.normal(1e4, 1, 10**6).astype(np.float32)
        fit = common.normal.fit(x)
        assert fit.params["mu"] == pytest.approx(x.mean(dtype=float), abs=1e-7)
        assert fit.params["sigma"] == pytest.approx(x.astype(float).std(), rel=1e-7)


@pytest.mark.parametrize(
    ("logpmf", "datasets", "error"),
    [
        (lambda y, m, k: stats.nbinom.logpmf(y, k, k / (k + m)), 200, 1e-5),
        (
            lambda y, m, k: (
                gammaln(y + k)
                - gammaln(k)
                - gammaln(y + 1)
                + k * jnp.log(k)
                + y * jnp.log(m)
                - (y + k) * jnp.log(k + m)
            ),
            3000,
            1e-3,
        ),
    ],
)
def test_every_dataset_at_the_poisson_limit_keeps_its_mean(logpmf, datasets, error):
    """The second density cancels terms of the size of k log k, and has false maxima where that is large."""
    y = np.random.default_rng(0).poisson(50, (datasets, 100))
    model = ml.Model(lambda p, y: logpmf(y, p["mean"], p["size"]), {"mean": ml.positive(1.0), "size": ml.positive(1.0)})
    with pytest.warns(ml.FitWarning):
        fits = model.fit_many(y)
    limit = y.var(1) < 0.999 * y.mean(1)
    assert (fits.verdicts["size"][limit] == "diverging").all()
    assert_allclose(fits.stderr["mean"][limit], np.sqrt(y.mean(1) / 100)[limit], rtol=3e-3)
    poisson = scipy.stats.poisson.logpmf(y, y.mean(1, keepdims=True)).sum(1)
    assert_allclose(fits.loglik[limit], poisson[limit], atol=error, rtol=0)
