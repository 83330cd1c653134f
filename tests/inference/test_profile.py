import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy.optimize import brentq, minimize_scalar

import mlejax as ml
from tests import common
from tests.common import fit_with_status

DROP = scipy.stats.chi2.ppf(0.95, 1) / 2


def normal_drop(x, mu, sigma):
    return scipy.stats.norm.logpdf(x, x.mean(), x.std()).sum() - scipy.stats.norm.logpdf(x, mu, sigma).sum()


def roots(drop, lo, middle, hi):
    return [brentq(lambda v: drop(v) - DROP, *ends, xtol=1e-14) for ends in [(lo, middle), (middle, hi)]]


@pytest.mark.parametrize(("centre", "unit"), [(0, 1), (1e4, 1e-3), (-3e9, 1e8)])
def test_a_normal_in_any_units(rng, centre, unit):
    x = rng.normal(size=12)
    lower, upper = common.normal.fit(centre + unit * x).confint(method="profile")
    half = x.std() * np.sqrt(np.expm1(2 * DROP / 12))
    assert_allclose(
        (np.array([lower["mu"], upper["mu"]]) - centre) / unit, x.mean() + np.array([-half, half]), atol=1e-5
    )
    expected = roots(lambda s: normal_drop(x, x.mean(), s), 0.1, x.std(), 10)
    assert_allclose(np.array([lower["sigma"], upper["sigma"]]) / unit, expected, rtol=1e-5)


def test_curves_contours_and_surfaces(rng):
    x = rng.normal(3, 2, 12)
    fit = common.normal.fit(x)
    curve = fit.profile("mu")
    assert curve.values[0] < curve.lower < curve.upper < curve.values[-1]
    assert_allclose(fit.loglik - curve.loglik, 6 * np.log1p((curve.values - x.mean()) ** 2 / x.var()), atol=1e-6)
    assert_allclose(curve.params["sigma"], np.hypot(x.std(), curve.values - x.mean()), rtol=1e-3)
    assert fit.profile("sigma", values=[-1.0, 2.0]).loglik[1] == pytest.approx(fit.loglik - normal_drop(x, x.mean(), 2))
    ring = fit.contour("mu", "sigma")
    assert ring.closed
    assert_allclose([normal_drop(x, *point) for point in ring.points], -np.log(0.05), rtol=1e-4)
    surface = fit.surface("mu", "sigma", points=5)
    assert_allclose(
        fit.loglik - surface.loglik, [[normal_drop(x, m, s) for s in surface.y] for m in surface.x], 1e-4, 1e-5
    )


def test_a_function_of_the_parameters(rng):
    x = rng.normal(3, 2, 30)

    def drop(quantile):
        return minimize_scalar(
            lambda s: normal_drop(x, quantile - 2 * s, s), bounds=(0.1, 30), options={"xatol": 1e-9}
        ).fun

    fit, expected = common.normal.fit(x), roots(drop, 3, x.mean() + 2 * x.std(), 20)
    assert_allclose(fit.profile(lambda p: p["mu"] + 2 * p["sigma"]).confint(), expected, rtol=1e-5)
    assert_allclose(fit.derive(lambda p: p["mu"] + 2 * p["sigma"]).confint(method="profile"), expected, rtol=1e-5)


def test_elements_of_a_simplex():
    counts = np.array([3, 0, 17, 20])
    model = ml.Model(lambda p, y: jnp.log(p[y]), ml.simplex(np.ones(4) / 4))
    lower, upper = fit_with_status("BOUNDARY", model, np.repeat(range(4), counts)).confint(method="profile")
    binomial = scipy.stats.binom.logpmf
    for i, k in enumerate(counts):
        expected = roots(lambda p, k=k: binomial(k, 40, k / 40) - binomial(k, 40, p), 1e-9, k / 40, 0.99) if k else None
        assert_allclose([lower[i], upper[i]], expected or [0, -np.expm1(-DROP / 40)], rtol=1e-4)


def test_a_correlation_in_a_covariance_matrix(rng):
    x = rng.multivariate_normal([0, 0], [[1, 1], [1, 4]], 40)
    model = ml.Model(lambda p, x: stats.multivariate_normal.logpdf(x, jnp.zeros(2), p), ml.positive_definite(np.eye(2)))
    fit = model.fit(x)
    for limit in fit.profile("theta[0,1]", points=3).confint():
        assert fit.loglik - model.fit(x, fixed={"theta[0,1]": limit}).loglik == pytest.approx(DROP, abs=1e-4)


class TestOpenIntervals:
    def test_from_a_bound(self, rng):
        x = rng.normal(size=100)
        model = ml.Model(lambda p, x: stats.norm.logpdf(x, p["mu"]), {"mu": ml.positive(1.0)})
        profile = fit_with_status("BOUNDARY", model, x - x.mean() - 0.3).profile("mu")
        assert_allclose(profile.confint(), [0, np.sqrt(0.09 + DROP / 50) - 0.3], rtol=1e-5)
        assert (profile.lower_open, profile.upper_open) == (True, False)
        assert "runs to a bound" in profile.message
        assert model.fit(x - x.mean() + 0.1).confint(method="profile")[0]["mu"] == 0

    def test_to_infinity(self):
        x = scipy.stats.t.ppf((np.arange(100) + 0.5) / 100, 8)
        profile = common.student_t.fit(x).profile("df")
        assert profile.upper == np.inf
        assert "runs to infinity" in profile.message
        at_limit = scipy.stats.t.logpdf(x, *scipy.stats.t.fit(x, fdf=profile.lower)).sum()
        assert profile.maximum - at_limit == pytest.approx(DROP, abs=1e-4)
        assert np.isfinite(profile.loglik).all()

    def test_separation(self):
        data = {"x": common.design(np.repeat([0.0, 1], 20)), "y": np.repeat([0.0, 1], [10, 30])}
        fit = fit_with_status("DIVERGED", common.logit, data)
        lower, upper = (side["beta"] for side in fit.confint(method="profile"))
        half = brentq(lambda b: 20 * np.log(np.cosh(b / 2)) - DROP, 0, 5)
        assert_allclose([lower[0], upper[0], upper[1]], [-half, half, np.inf], rtol=1e-4)
        assert fit.loglik - common.logit.fit(data, fixed={"beta[1]": lower[1]}).loglik == pytest.approx(DROP, abs=1e-4)

    def test_complete_separation(self):
        x = np.linspace(-1, 1.2, 15)
        fit = fit_with_status("DIVERGED", common.logit, {"x": common.design(x), "y": 1.0 * (x > 0.03)})
        assert_allclose(fit.profile("beta[1]", points=3).upper, np.inf)
        assert not np.isnan([side["beta"] for side in fit.confint(method="profile")]).any()

    def test_an_unidentified_parameter(self, rng):
        data = common.logit_data(rng)
        doubled = data | {"x": np.column_stack([data["x"], 2 * data["x"][:, 1]])}
        lower, upper = fit_with_status("UNIDENTIFIED", common.logit, doubled).confint(method="profile")
        assert (lower["beta"][1:] == -np.inf).all()
        assert upper["beta"][0] == pytest.approx(common.logit.fit(data).confint(method="profile")[1]["beta"][0], 1e-5)


def test_a_better_maximum_is_reported():
    model = ml.Model(lambda p, x: stats.cauchy.logpdf(x, p), -2.0)
    fit = model.fit(np.array([-2.2, -2.0, 1.9, 2.0, 2.1]), restarts=1)
    with pytest.warns(ml.FitWarning, match="better maximum"):
        profile = fit.profile("theta")
    assert np.isnan(profile.confint()).all()
    assert profile.better > 0


def test_a_batch_equals_its_single_fits(rng):
    xs = [rng.gamma(2, 3, n) for n in (20, 0, 150, 40)]
    with pytest.warns(ml.FitWarning):
        fits = common.gamma.fit_many(xs)
    _, upper = fits.confint(method="profile")
    assert np.isnan(upper["shape"][1])
    assert fits.profile("shape").loglik.shape == (4, 41)
    assert upper["shape"][3] == pytest.approx(common.gamma.fit(xs[3]).confint(method="profile")[1]["shape"], rel=1e-5)
    assert upper["scale"][2] == pytest.approx(fits[2].profile("scale").upper, rel=1e-5)


def test_refusals(rng):
    x = rng.normal(size=12)
    for call, complaint in [
        (lambda: common.normal.fit(x, cov="sandwich").profile("mu"), "robust"),
        (lambda: common.normal.fit(x, fixed={"mu": 0}).profile("mu"), "fixed"),
        (lambda: common.normal.fit(x).profile("nu"), "not a parameter"),
        (lambda: common.normal.fit(x).profile(lambda p: p["mu"] * np.ones(2)), "one number"),
        (lambda: fit_with_status("NOT_CONVERGED", common.normal, x + 50, max_steps=1).profile("mu"), "supremum"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            call()


def test_an_edge_of_the_support_has_no_limits_but_the_rest_do(rng):
    x = 3 + rng.exponential(size=40)
    shifted = ml.Model(
        lambda p, x: stats.expon.logpdf(x, p["loc"], p["scale"]), {"loc": 0.0, "scale": ml.positive(1.0)}
    )
    fit, mean = fit_with_status("BOUNDARY", shifted, x), x.mean() - x.min()
    with pytest.warns(ml.FitWarning, match="edge of the support"):
        lower, upper = fit.confint(method="profile")
    assert np.isnan([lower["loc"], upper["loc"]]).all()
    ratios = mean / np.array([lower["scale"], upper["scale"]])
    assert_allclose(40 * (ratios - 1 - np.log(ratios)), DROP, rtol=1e-3)
    with pytest.warns(ml.FitWarning, match="edge of the support"):
        assert np.isnan(fit.bootstrap(5).confint()[0]["loc"])


def test_a_band_with_a_point_that_does_not_move(rng):
    times, fit = np.array([0.0, 1]), common.gamma.fit(rng.gamma(0.6, size=40))
    band = fit.derive(lambda p: (times / p["scale"]) ** p["shape"])
    assert band.stderr[0] == 0
    expected = fit.profile(lambda p: p["scale"] ** -p["shape"], points=3).confint()
    assert_allclose(band.confint(method="profile"), np.column_stack([[0, 0], expected]), rtol=1e-4, atol=1e-12)
