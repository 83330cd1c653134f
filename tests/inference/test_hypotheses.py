import pickle
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.stats import chi2, ttest_1samp

import mlejax as ml
from tests import common

poisson = ml.Model(lambda p, y: stats.poisson.logpmf(y, p["mean"]), {"mean": ml.positive(1.0)})
negative_binomial = ml.Model(
    lambda p, y: stats.nbinom.logpmf(y, p["size"], p["size"] / (p["size"] + p["mean"])),
    {"mean": ml.positive(1.0), "size": ml.positive(1.0)},
)
exponential = ml.Model(lambda p, x: stats.expon.logpdf(x, scale=1 / p["rate"]), {"rate": ml.positive(1.0)})


@pytest.fixture
def data(rng):
    data = common.logit_data(rng)
    return data | {"x": np.column_stack([data["x"], rng.normal(size=(200, 2))])}


def narrow(data):
    return data | {"x": data["x"][..., :2]}


def test_the_three_tests_agree_with_statsmodels(data):
    theirs, null = (sm.GLM(d["y"], d["x"], sm.families.Binomial()).fit(tol=1e-13) for d in (data, narrow(data)))
    full, small = common.logit.fit(data), common.logit.fit(narrow(data))
    held = common.logit.fit(data, fixed={"beta[2]": 0, "beta[3]": 0})
    wald = theirs.wald_test(np.eye(4)[2:], scalar=True).statistic
    score = null.score_test(exog_extra=data["x"][:, 2:]).statistic
    for test, statistic in [
        (ml.lr_test(small, full), 2 * (theirs.llf - null.llf)),
        (full.wald_test(lambda p: p["beta"][2:]), wald),
        (full.wald_test(["beta[2]", "beta[3]"]), wald),
        (full.wald_test(lambda p: [p["beta"][2], p["beta"][3], p["beta"][2] - p["beta"][3]]), wald),
        (ml.score_test(held, common.logit), score),
        (ml.score_test(small, common.logit, data), score),
    ]:
        assert_allclose([test.statistic, test.df, test.pvalue], np.hstack([statistic, 2, chi2.sf(statistic, 2)]), 1e-5)
        assert "Chi-square" in str(test)


class TestBoundaries:
    def test_a_null_at_infinity_halves_the_p_value(self, rng):
        y = rng.negative_binomial(6, 0.6, 150)
        restricted = poisson.fit(y)
        test = ml.lr_test(restricted, negative_binomial.fit(y))
        assert test.pvalue == pytest.approx(chi2.sf(test.statistic, 1) / 2)
        with pytest.raises(ValueError, match="bound"):
            ml.score_test(restricted, negative_binomial)

    @pytest.mark.parametrize("by_name", [True, False])
    def test_a_nuisance_parameter_that_is_all_but_infinite_does_not(self, by_name):
        """The depths are chosen so that the counts' spread about their means is a hair above a Poisson's."""
        y, x = np.array([42, 32, 17, 12, 46, 69, 33, 39, 47, 54, 54, 16]), np.c_[np.ones(12), np.arange(12) // 6]

        def means(power):
            return y.sum() * y**power / (y**power).sum()

        power = brentq(lambda power: ((y - means(power)) ** 2 - y).sum() - 0.05, 0, 1)
        data, model = (
            {"x": x, "y": y, "depth": power * np.log(y)},
            ml.models.negative_binomial_regression(offset="depth"),
        )
        null = model.fit(data, fixed={"beta[1]": 0}) if by_name else model.fit(data | {"x": x[:, :1]})
        assert null.status == ml.Status.CONVERGED
        assert null.params["size"] > 5e4
        with warnings.catch_warnings(action="ignore", category=ml.FitWarning):
            test = ml.lr_test(null, model.fit(data))
        assert test.pvalue == pytest.approx(chi2.sf(test.statistic, 1))

    def test_an_interior_null_under_other_names_does_not(self, rng):
        x = rng.gamma(1.2, 2, 150)
        test = ml.lr_test(exponential.fit(x), common.gamma.fit(x))
        assert test.pvalue == pytest.approx(chi2.sf(test.statistic, 1))
        by_name = ml.score_test(common.gamma.fit(x, fixed={"shape": 1}), common.gamma)
        assert ml.score_test(exponential.fit(x), common.gamma).statistic == pytest.approx(by_name.statistic, rel=1e-5)

    def test_a_parameter_held_on_its_bound(self, rng):
        model = ml.Model(lambda p, x: stats.norm.logpdf(x, p["mu"]), {"mu": ml.positive(1.0)})
        x = rng.normal(size=100)
        x += 0.2 - x.mean()
        pair = model.fit(x, fixed={"mu": 0}), model.fit(x)
        for fits in (pair, pickle.loads(pickle.dumps(pair))):
            assert ml.lr_test(*fits).pvalue == pytest.approx(chi2.sf(4, 1) / 2)
        with pytest.raises(ValueError, match="on a bound"):
            pair[1].wald_test("mu")

    def test_a_nuisance_that_vanishes_needs_the_bootstrap(self, rng):
        def bump(p, row):
            return stats.norm.logpdf(row["y"], p["base"] + p["height"] * jnp.exp(-((row["t"] - p["place"]) ** 2)))

        null = ml.Model(
            lambda p, row: stats.norm.logpdf(row["y"], p["base"]),
            {"base": 0.0},
            lambda key, p, row: {"y": p["base"] + jax.random.normal(key)},
        )
        t = np.linspace(-3, 3, 40)
        data = {"t": t, "y": 3 * np.exp(-(t**2)) + rng.normal(size=40)}
        pair = null.fit(data), ml.Model(bump, {"base": 0.0, "height": 1.0, "place": ml.interval(0.1, -3, 3)}).fit(data)
        with pytest.raises(ValueError, match="bootstrap=999"):
            ml.lr_test(*pair)
        assert ml.lr_test(*pair, bootstrap=39).pvalue == 1 / 40

    def test_the_bootstrap_agrees_with_the_exact_t_test(self, rng):
        x = rng.normal(size=6)
        x += x.std() - x.mean()
        test = ml.lr_test(common.normal.fit(x, fixed={"mu": 0}), common.normal.fit(x), bootstrap=4000)
        assert test.pvalue == pytest.approx(ttest_1samp(x, 0).pvalue, abs=0.013)

    def test_a_nuisance_at_infinity_does_no_harm(self):
        ys = np.stack([np.tile([3, 4, 5], 20), np.tile([0, 1, 11], 20)])
        with pytest.warns(ml.FitWarning):
            pair = negative_binomial.fit_many(ys, fixed={"mean": 3.8}), negative_binomial.fit_many(ys)
        test = ml.lr_test(*pair)
        assert test.statistic[0] == pytest.approx(120 * (4 * np.log(4 / 3.8) - 0.2), abs=1e-4)
        assert_allclose(test.pvalue, chi2.sf(test.statistic, 1))


def test_refusals(data, rng):
    full, small, gappy = (
        common.logit.fit(data),
        narrow(data),
        [narrow(data) | {"y": data["y"].copy()} for _ in range(2)],
    )
    gappy[0]["y"][3] = gappy[1]["y"][4] = np.nan
    counts = rng.integers(1, 3, 200)
    for restricted, other, complaint in [
        (common.logit.fit(gappy[0], missing="drop"), full, "numbers of observations"),
        (
            common.logit.fit(gappy[0], missing="drop"),
            common.logit.fit(data | {"y": gappy[1]["y"]}, missing="drop"),
            "dropped",
        ),
        (common.logit.fit(small, weights=counts), common.logit.fit(data, weights=counts[::-1]), "weights"),
        (common.fit_with_status("NOT_CONVERGED", common.logit, small, max_steps=1), full, "supremum"),
        (full, common.logit.fit(small), "comes first"),
        (common.logit.fit(small), common.logit.fit(data, fixed={"beta[1]": -1}), "fits better"),
        (common.logit.fit(small), full.with_cov("sandwich"), "wald_test"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            ml.lr_test(restricted, other)


def test_models_that_are_not_nested_are_refused(data, rng):
    other = data | {"x": common.design(rng.normal(size=200))}
    with pytest.raises(ValueError, match="special case"):
        ml.lr_test(common.logit.fit(other), common.logit.fit(data))


def test_a_batch_never_raises_for_one_dataset(rng):
    xs = rng.normal(size=(3, 40))
    xs[1, 0] = np.nan
    with pytest.warns(ml.FitWarning):
        null, full = common.normal.fit_many(xs, fixed={"mu": 0}), common.normal.fit_many(xs)
    ratio = xs.mean(1) ** 2 / xs.var(1)
    assert_allclose(ml.lr_test(null, full).statistic, 40 * np.log1p(ratio), atol=1e-7)
    assert_allclose(full.wald_test({"mu": 0}).statistic, 40 * ratio, atol=1e-4)
    score = ml.score_test(null, common.normal)
    assert np.isnan(score.pvalue).tolist() == [False, True, False]
    assert ml.score_test(null[2], common.normal).statistic == pytest.approx(score.statistic[2])
    assert ml.compare(null, full).best[1] is None


def test_compare(rng):
    x = rng.gamma(3, 2, 150)
    fits = {"<gamma>": common.gamma.fit(x), "exponential": exponential.fit(x)}
    table = ml.compare(**fits)
    odds = np.exp(fits["<gamma>"].loglik - fits["exponential"].loglik - 1)
    assert_allclose(table.weights, [odds / (1 + odds), 1 / (1 + odds)])
    assert table.best == "<gamma>"
    assert "&lt;gamma&gt;" in table._repr_html_()
    assert_allclose(table.to_frame()["bic"], [fit.bic for fit in fits.values()])
    with pytest.raises(ValueError, match="numbers of observations"):
        ml.compare(fits["exponential"], exponential.fit(x[1:]))


def test_a_null_that_cannot_be_checked_is_doubted(data, rng):
    y = rng.negative_binomial(6, 0.6, 150)
    by_log = ml.Model(
        lambda p, y: negative_binomial.logpdf({"mean": p["mean"], "size": jnp.exp(p["log"])}, y),
        {"mean": ml.positive(1.0), "log": 0.0},
    )
    with pytest.warns(ml.FitWarning, match="could not be checked"):
        ml.lr_test(*pickle.loads(pickle.dumps((poisson.fit(y), by_log.fit(y)))))
    pair = common.logit.fit(narrow(data)), common.logit.fit(data)
    assert ml.lr_test(*pickle.loads(pickle.dumps(pair))).pvalue == ml.lr_test(*pair).pvalue


def test_equal_names_do_not_make_models_nested(rng):
    with pytest.raises(ValueError, match="special case"):
        ml.score_test(common.normal.fit(rng.lognormal(size=40), fixed={"mu": 1}), common.lognormal)


def test_a_redundant_column_is_no_degree_of_freedom(data):
    x = data["x"]
    designs = x[:, [0, 1, 1]], x[:, [0, 1, 1, 2]], x[:, [0, 1, 1, 2, 2]]
    small, wider, doubled = (common.fit_with_status("UNIDENTIFIED", common.logit, data | {"x": x}) for x in designs)
    assert ml.lr_test(small, wider).df == ml.lr_test(small, doubled).df == 1


def test_the_bootstrap_needs_the_full_model_to_read_what_is_drawn(data):
    other = ml.Model(lambda p, row: common.logit_logpdf(p, {"x": row["x"], "y": row["copy"]}), {"beta": np.zeros(4)})
    with pytest.raises(ValueError, match="does not read"):
        ml.lr_test(common.logit.fit(narrow(data)), other.fit(data | {"copy": data["y"]}), bootstrap=9)


def test_part_of_a_batch(rng):
    xs = rng.normal(size=(3, 40))
    null = common.normal.fit_many(xs, fixed={"mu": 0})
    assert_allclose(ml.score_test(null[::-1], common.normal).pvalue, ml.score_test(null, common.normal).pvalue[::-1])
