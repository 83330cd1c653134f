import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from jax.scipy import stats
from numpy.testing import assert_allclose

import mlejax as ml
from tests import common
from tests.common import fit_with_status

Y, W = np.array([0.0, 2, 4, 6]), np.array([1, 2, 3, 4])


class TestWeights:
    def test_counts(self):
        fit = common.unit_normal.fit(Y, weights=W)
        assert_allclose([fit.params["mu"], fit.stderr["mu"]], [4, 10**-0.5])
        assert fit.with_cov("sandwich").stderr["mu"] == pytest.approx(40**0.5 / 10)

    @pytest.mark.parametrize("multiple", [1, 1e-9, 3.7e12])
    def test_sampling_weights_have_no_scale(self, multiple):
        fit = common.unit_normal.fit(Y, sampling_weights=W * multiple)
        assert_allclose([fit.params["mu"], fit.stderr["mu"]], [4, 96**0.5 / 10])
        assert fit.loglik == pytest.approx(multiple * W @ stats.norm.logpdf(Y, 4))
        assert (fit.nobs, fit.cov_kind) == (4, "sandwich")
        assert np.isnan([fit.aic, fit.bic]).all()

    def test_signed_weights(self):
        weights = np.array([1.0, -0.5, 3, 2])
        fit, mean = common.unit_normal.fit(Y, sampling_weights=weights), weights @ Y / weights.sum()
        assert_allclose([fit.params["mu"], fit.stderr["mu"]], [mean, np.linalg.norm(weights * (Y - mean)) / 5.5])

    def test_what_sampling_weights_rule_out(self):
        fit = common.unit_normal.fit(Y, sampling_weights=W)
        for call in [
            lambda: fit.profile("mu"),
            lambda: fit.with_cov("observed"),
            lambda: ml.lr_test(fit, fit),
            lambda: ml.compare(fit, fit),
            lambda: common.unit_normal.fit(Y, sampling_weights=-W),
            lambda: common.unit_normal.fit(Y, sampling_weights=W, weights=W),
            lambda: common.unit_normal.fit(Y, sampling_weights=[1, 2, np.inf, 1]),
        ]:
            with pytest.raises(ValueError, match="sampling_weights="):
                call()

    @pytest.mark.parametrize("kind", ["opg", "sandwich", "cluster"])
    def test_counts_equal_repeated_rows(self, rng, kind):
        data, counts = common.logit_data(rng) | {"g": rng.integers(9, size=200)}, rng.integers(4, size=200)
        kind = ml.cluster("g") if kind == "cluster" else kind
        repeated = {name: np.repeat(column, counts, axis=0) for name, column in data.items()}
        assert_allclose(common.logit.fit(data, weights=counts, cov=kind).cov, common.logit.fit(repeated, cov=kind).cov)


class TestClusters:
    def test_labels_stay_aligned_when_rows_are_dropped(self, rng):
        data, labels = common.logit_data(rng), rng.choice(["a", "b", "ç", "d", "e", "f"], 200).astype(object)
        kept = rng.uniform(size=200) > 0.2
        theirs = sm.Logit(data["y"][kept], data["x"][kept]).fit(disp=False)
        totals = pd.DataFrame(theirs.model.score_obs(theirs.params)).groupby(labels[kept]).sum().to_numpy()
        data["y"][~kept], labels[~kept] = np.nan, None
        fit = common.logit.fit(data, missing="drop", cov=ml.cluster(labels))
        assert_allclose(fit.cov, 6 / 5 * theirs.cov_params() @ totals.T @ totals @ theirs.cov_params(), rtol=1e-6)

    @pytest.mark.parametrize(
        ("labels", "complaint"),
        [([1, 1, 1, 1], "one cluster"), ([1, 2, np.nan, 2], "Row 2 has no"), ([1, 2], "shape"), ("g", "column")],
    )
    def test_bad_labels(self, labels, complaint):
        with pytest.raises(ValueError, match=complaint):
            common.unit_normal.fit(Y, cov=ml.cluster(labels))

    def test_a_shuffled_index_is_refused(self):
        y = pd.Series(Y)
        with pytest.raises(ValueError, match="different orders"):
            common.unit_normal.fit(y).with_cov(ml.cluster(y.iloc[::-1]))

    def test_each_form_of_batch(self, rng):
        xs, labels = rng.normal(size=(3, 40)), rng.integers(5, size=(3, 40))
        labels[1] = 0
        single = common.normal.fit(xs[2], cov=ml.cluster(labels[2])).cov
        for data, given, by in [
            (xs, labels, None),
            (list(xs), list(labels), None),
            (xs.T.ravel(), labels.T.ravel(), np.arange(120) % 3),
        ]:
            with pytest.warns(ml.FitWarning, match="only one cluster"):
                fits = common.normal.fit_many(data, by, cov=ml.cluster(given))
            assert_allclose(fits.cov[2], single, rtol=1e-5)
            assert np.isnan(fits.cov[1]).all()


class TestJoint:
    def test_terms_give_what_rows_give(self, rng):
        x, labels = rng.standard_t(5, 300), np.arange(300) // 7
        joint = ml.Model.joint(common.normal_logpdf, common.LOCATION_SCALE).fit(x)
        for kind in ["opg", "sandwich", ml.hac(3), ml.cluster(labels)]:
            assert_allclose(joint.with_cov(kind).cov, common.normal.fit(x, cov=kind).cov, rtol=1e-7)

    def test_a_scalar_says_why_not(self):
        model = ml.Model.joint(lambda p, x: common.normal_logpdf(p, x).sum(), common.LOCATION_SCALE)
        with pytest.raises(ValueError, match="vector of its terms"):
            model.fit(Y, cov="sandwich")


class TestExpected:
    @staticmethod
    def cauchy(**more):
        return ml.Model(lambda p, x: stats.cauchy.logpdf(x, p["mu"], p["sigma"]), common.LOCATION_SCALE, **more)

    def test_by_simulation(self, rng):
        model = self.cauchy(sample=lambda key, p, x: p["mu"] + p["sigma"] * jax.random.cauchy(key))
        fit = model.fit(rng.normal(size=100), cov="expected")
        assert_allclose(list(fit.stderr.values()), fit.params["sigma"] * (2 / 100) ** 0.5, rtol=0.01)
        assert (fit.with_cov("expected").cov == fit.cov).all()

    def test_exact(self, rng):
        fit = self.cauchy(fisher=lambda p, x: jnp.eye(2) / (2 * p["sigma"] ** 2)).fit(
            rng.normal(size=100), cov="expected"
        )
        assert_allclose(fit.cov, 2 * fit.params["sigma"] ** 2 / 100 * np.eye(2), atol=1e-14)

    def test_needs_one_of_them(self):
        with pytest.raises(ValueError, match="sample= or fisher="):
            self.cauchy().fit(Y, cov="expected")


def test_a_simplex_with_an_empty_class():
    y = np.repeat([0, 1, 3], [10, 30, 60])
    fit = fit_with_status("BOUNDARY", ml.Model(lambda p, y: jnp.log(p[y]), ml.simplex(np.ones(4) / 4)), y)
    shares = np.array([0.1, 0.3, np.nan, 0.6])
    for kind in ("opg", "sandwich"):
        assert_allclose(fit.with_cov(kind).stderr, np.sqrt(shares * (1 - shares) / 100), rtol=1e-5)


def test_a_covariance_can_follow_a_fit_without_one(rng):
    data = common.logit_data(rng)
    fit = common.logit.fit(data, cov=None).with_cov("observed")
    assert_allclose(fit.cov, common.logit_by_irls(data["x"], data["y"])[1], rtol=1e-6)


def test_a_large_sandwich_matches_the_formula_and_never_holds_all_the_scores(rng):
    data = {"x": common.design(*rng.normal(size=(49, 130_001)))}
    x, y = data["x"], data.setdefault("y", 1.0 * (rng.uniform(size=130_001) < 0.4))
    fit = common.logit.fit(data)
    fit.with_cov("sandwich")
    tracemalloc.start()
    robust = fit.with_cov("sandwich")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    influence = (x * (y - 1 / (1 + np.exp(-x @ fit.params["beta"])))[:, None]) @ fit.cov
    assert_allclose(robust.cov, influence.T @ influence, rtol=1e-7, atol=1e-15)
    theirs = sm.stats.sandwich_covariance.S_hac_simple(influence, 5)
    assert_allclose(fit.with_cov(ml.hac(5)).cov, theirs, rtol=1e-6, atol=1e-15)


def test_later_calls_see_the_constants_of_the_fit_and_refuse_changed_data(rng):
    x, shift = rng.normal(size=5000), np.array([1.0, 2.0])
    fit = ml.Model(lambda p, x: stats.norm.logpdf(x, p + jnp.asarray(shift).sum()), 0.0).fit(x)
    shift += 5
    assert fit.with_cov("sandwich").stderr == pytest.approx(x.std() / 5000**0.5)
    x[[3, 700]] = x[[700, 3]]
    with pytest.raises(ValueError, match="changed since"):
        fit.with_cov("sandwich")


class TestDerive:
    def test_a_pytree(self, rng):
        x = rng.normal(3, 2, 200)
        derived = common.normal.fit(x).derive(
            lambda p: {"var": p["sigma"] ** 2, "at": p["mu"] + p["sigma"] * np.arange(3)}
        )
        assert derived.names == ["var", "at[0]", "at[1]", "at[2]"]
        assert_allclose([derived.value["var"], derived.stderr["var"]], [x.var(), x.var() / 10], rtol=1e-8)
        assert_allclose(derived.cov[1:, 1:], x.var() / 200 * (1 + np.outer(range(3), range(3)) / 2), rtol=1e-7)
        assert derived.confint()[1]["var"] == pytest.approx(x.var() * np.exp(0.1959964))
        assert list(derived.to_frame()["name"]) == derived.names

    def test_an_identified_combination(self, rng):
        data = common.logit_data(rng, 500)
        beta, cov = common.logit_by_irls(data["x"], data["y"])
        doubled = data | {"x": np.column_stack([data["x"], 2 * data["x"][:, 1]])}
        fit = fit_with_status("UNIDENTIFIED", common.logit, doubled)
        derived = fit.derive(lambda p: np.array([[0, 1, 2], [1, 0, 0], [0, 1, 1]]) @ p["beta"])
        assert_allclose(derived.value[:2], beta[::-1], atol=1e-6)
        assert_allclose(derived.stderr, [cov[1, 1] ** 0.5, cov[0, 0] ** 0.5, np.nan], rtol=1e-5)
        robust = fit.with_cov("sandwich").derive(lambda p: p["beta"][1] + 2 * p["beta"][2])
        assert robust.stderr == pytest.approx(common.logit.fit(data, cov="sandwich").stderr["beta"][1], rel=1e-5)

    def test_in_a_batch_with_a_failure(self, rng):
        xs = rng.normal(size=(3, 40))
        xs[1, 0] = np.nan
        with pytest.warns(ml.FitWarning):
            derived = common.normal.fit_many(xs).derive(lambda p: 2 * p["mu"])
        assert_allclose(derived.stderr, 2 * xs.std(1) / 40**0.5, rtol=1e-5)
