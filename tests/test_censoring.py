"""Censored and truncated rows."""

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.stats as st
from jax.scipy import stats
from numpy.testing import assert_allclose

import mlejax as ml
from tests.models.families import FAMILIES, check_sample, flat


class TestCensoring:
    @pytest.mark.parametrize("name", ["normal", "gamma", "weibull"])
    def test_every_kind_at_once_agrees_with_scipy(self, rng, name):
        law, held, _ = FAMILIES[name]
        x, kind = law.rvs(300, random_state=rng), rng.integers(3, size=300)
        low, high = law.ppf([0.2, 0.8])
        lower, upper = np.where(kind == 0, np.floor(x), x), np.where(kind == 0, np.floor(x) + 1, x)
        lower, upper = np.where((kind == 1) & (x < low), [[-np.inf], [low]], [lower, upper])
        lower, upper = np.where((kind == 2) & (x > high), [[high], [np.inf]], [lower, upper])
        fit = ml.censored(getattr(ml.models, name)()).fit({"lower": lower, "upper": upper})
        theirs = law.dist(*law.dist.fit(st.CensoredData.interval_censored(lower, upper), **held))
        loglik = np.log(np.where(lower == upper, theirs.pdf(x), theirs.cdf(upper) - theirs.cdf(lower))).sum()
        assert -1e-8 < fit.loglik - loglik < 1e-4

    def test_survival_with_delayed_entry_agrees_with_lifelines(self, rng):
        life, entry = 10 * rng.weibull(1.5, 600), rng.uniform(0, 5, 600) * (rng.uniform(size=600) < 0.7)
        end = entry + rng.uniform(1, 15, 600)
        table = pd.DataFrame({"time": np.minimum(life, end), "died": life < end, "entry": entry})[life > entry]
        assert table.time.sum() == pytest.approx(3804.53257863), "The stored answers are for other data."
        fit = ml.truncated(ml.censored(ml.models.weibull(), lower="time", event="died"), lower="entry").fit(table)
        # From lifelines 0.30.3: WeibullFitter().fit(table.time, table.died, entry=table.entry), as rho_ and lambda_.
        assert fit.loglik == pytest.approx(-988.354536328, abs=1e-6)
        assert_allclose(flat(fit.params), [1.39625249, 9.89706623], 1e-4)
        assert_allclose(flat(fit.stderr), [0.07878714, 0.40661183], 1e-4)

    def test_a_million_binned_draws(self, rng):
        centres = np.round(rng.weibull(1.5, 10**6) * 4) / 4
        distinct, counts = np.unique(centres, return_counts=True)
        model = ml.censored(ml.models.weibull())
        binned = model.fit((np.maximum(distinct - 0.125, 0), distinct + 0.125), weights=counts)
        expanded = model.fit((np.maximum(centres - 0.125, 0), centres + 0.125))
        assert_allclose(
            [flat(binned.params), flat(binned.stderr)], [flat(expanded.params), flat(expanded.stderr)], 1e-6
        )
        assert binned.params["shape"] == pytest.approx(1.5, abs=0.005)

    def test_a_users_density_far_in_both_tails(self):
        density = ml.censored(
            *(lambda p, x, f=f: f(x, p) for f in (stats.norm.logpdf, stats.norm.logcdf, stats.norm.logsf))
        )
        model, data = (
            ml.Model(density, 0.0),
            {"lower": np.array([60, -61, -np.inf]), "upper": np.array([61, -60, np.inf])},
        )
        assert model.loglik(0.0, data) == pytest.approx(2 * st.norm.logsf(60))
        assert model.information(0.0, data) == pytest.approx(2 * (1 - st.truncnorm.var(60, 61)), rel=1e-6)
        with pytest.raises(ValueError, match="row 1"):
            model.fit({"lower": [0, 2], "upper": [1, 1]})

    def test_a_tobit(self, rng):
        x = rng.normal(size=300)
        y = np.maximum(0.5 + x + rng.normal(size=300), 0)

        def cost(p):
            mean = p[0] + p[1] * x
            return -np.where(y > 0, st.norm.logpdf(y, mean, p[2]), st.norm.logcdf(0, mean, p[2])).sum()

        model = ml.censored(ml.models.linear_regression("y", ["x"]), lower="lower", upper="y")
        fit = model.fit({"x": x, "y": y, "lower": np.where(y > 0, y, -np.inf)})
        assert_allclose(flat(fit.params), scipy.optimize.minimize(cost, [0, 1, 1]).x, atol=1e-5)
        table = pd.DataFrame(
            {"x": x, "y": np.where(y > 0, y, np.nan), "lower": np.where(y > 0, y, -np.inf), "upper": y}
        )
        by_formula = ml.censored(ml.models.linear_regression("y ~ x")).fit(table, missing="drop")
        assert by_formula.loglik == pytest.approx(fit.loglik)
        with pytest.raises(ValueError, match="plain column"):
            ml.censored(ml.models.linear_regression("np.log(y) ~ x"))

    def test_truncation(self, rng):
        k = rng.poisson(1.5, 400)
        fit = ml.truncated(ml.models.poisson(), lower=0).fit(k[k > 0])
        assert fit.params["rate"] / -np.expm1(-fit.params["rate"]) == pytest.approx(k[k > 0].mean())
        check_sample(fit)
        x, model = (
            st.truncnorm.rvs(-1, 3, size=400, random_state=rng),
            ml.truncated(ml.models.normal(), lower=-1, upper=3),
        )
        loc, scale = (fit := model.fit(x)).params.values()
        law = st.truncnorm((-1 - loc) / scale, (3 - loc) / scale, loc, scale)
        assert_allclose([law.mean(), law.var(), law.logpdf(x).sum()], [x.mean(), x.var(), fit.loglik])
        with pytest.raises(ValueError, match="row 1"):
            model.fit([0, 4, 1])
        with pytest.raises(ValueError, match="row 1"):
            model.fit(pd.DataFrame({"x": [0, -2.0, 1]}))
        assert model.loglik(fit.params, [-1.0]) == pytest.approx(law.logpdf(-1))

    def test_a_count_on_the_open_end_is_refused(self):
        with pytest.raises(ValueError, match="row 2"):
            ml.truncated(ml.models.poisson(), lower=0).fit([3, 1, 0])

    def test_censored_rows_are_cut_to_the_window_of_truncation(self):
        law, params = st.expon(scale=2), {"rate": 0.5}
        exact, left, right = law.pdf(2), law.cdf(3) - law.cdf(1), law.cdf(5) - law.cdf(4)
        seen = law.cdf(5) - law.cdf(1)
        by_limits, by_event = (
            ml.truncated(ml.censored(ml.models.exponential(), **how), lower=1, upper=5) for how in ({}, {"event": "e"})
        )
        data = {"lower": [2, -np.inf, 4], "upper": [2, 3, np.inf]}
        assert by_limits.loglik(params, data) == pytest.approx(np.log(exact * left * right / seen**3))
        assert by_event.loglik(params, {"lower": [2, 4], "e": [1, 0]}) == pytest.approx(np.log(exact * right / seen**2))
        for lower, upper in [(0.5, 0.5), (6, np.inf), (-np.inf, 1)]:
            assert by_limits.loglik(params, {"lower": [2.0, 2, lower], "upper": [2.0, 2, upper]}) == -np.inf

    def test_a_limit_outside_the_support(self):
        model, params = ml.censored(ml.models.lognormal()), {"mu": 0, "sigma": 1}
        assert model.loglik(params, {"lower": [-1.0], "upper": [1.0]}) == pytest.approx(np.log(0.5))
        assert model.loglik(params, {"lower": [-np.inf], "upper": [-1.0]}) == -np.inf

    def test_an_extra_term_is_kept(self):
        known = ml.Distribution(
            lambda p, x: stats.norm.logpdf(x, p),
            0.0,
            logcdf=lambda p, x: stats.norm.logcdf(x, p),
            extra=lambda p, _: -p,
        )
        assert ml.truncated(known, upper=1).loglik(1.0, [0.0]) == pytest.approx(st.norm.logpdf(1) + np.log(2) - 1)
