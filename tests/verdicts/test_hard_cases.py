"""Hard cases 35 to 44 and 47: likelihoods, written as users write them, whose numbers or verdicts were once wrong."""

import inspect
import re

import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
from jax.scipy import special, stats
from numpy.testing import assert_allclose

import mlejax as ml
from tests import common
from tests.common import design, fit_with_status


def positives(*names):
    return {name: ml.positive(1.0) for name in names}


def irregular_fits(model, data, **options):
    with pytest.warns(ml.FitWarning):
        return model.fit_many(data, **options)


def poisson_regressions(x, y, offset):
    """The fitted means for each row of y, and the errors of the coefficients, by Newton's method."""
    beta = np.log(y.mean(1, keepdims=True)) * np.eye(x.shape[1])[0]
    for _ in range(30):
        mean = np.exp(beta @ x.T + offset)
        cov = np.linalg.inv(np.einsum("gi,ij,ik->gjk", mean, x, x))
        beta = beta + np.matvec(cov, (y - mean) @ x)
    return mean, np.sqrt(np.linalg.diagonal(cov))


def negative_binomial_logpmf(y, mean, size):
    """Accurate at any size, since the ratio of gamma functions is written as a product."""
    j = np.arange(y.max())
    rise = (np.log1p(j / size[..., None]) * (j < y[..., None])).sum(-1)
    return rise + y * np.log(mean) - scipy.special.gammaln(y + 1) - (size + y) * np.log1p(mean / size)


def test_35_null_genes_reach_the_poisson_limit():
    rng = np.random.default_rng(0)
    x, depth = design(np.repeat([0, 1], 6), np.tile([0, 1], 6)), np.log(rng.uniform(0.5, 2, 12))
    y = rng.negative_binomial(100, 100 / (100 + 30 * np.exp(depth)), (400, 12))
    model, shared = ml.models.negative_binomial_regression(offset="depth"), {"x": x, "depth": depth}
    full = irregular_fits(model, {"y": y}, shared=shared)
    null = irregular_fits(model, {"y": y}, shared=shared, fixed={"beta[1]": 0})

    for fits in (full, null):
        mean = np.exp(fits.params["beta"] @ x.T + depth)
        exact = negative_binomial_logpmf(y, mean, fits.params["size"][:, None]).sum(1)
        assert_allclose(fits.loglik[fits.converged], exact[fits.converged], atol=1e-6, rtol=0)
        assert_allclose(fits.loglik, exact, atol=1e-3, rtol=0)

    # At the Poisson fit, the score for 1 / size is half of `excess`.
    mean, errors = poisson_regressions(x, y, depth)
    excess, poisson = ((y - mean) ** 2 - y).sum(1), scipy.stats.poisson.logpmf(y, mean).sum(1)
    limit, regular = excess < -20, excess > 20
    assert min(limit.sum(), regular.sum()) > 50
    assert set(full.status[limit]) == {ml.Status.DIVERGED}
    assert set(full.verdicts["size"][limit]) == {"diverging"}
    assert_allclose(full.loglik[limit], poisson[limit], atol=1e-3, rtol=0)
    assert_allclose(full.stderr["beta"][limit], errors[limit], rtol=1e-2)
    assert set(full.status[regular]) == {ml.Status.CONVERGED}
    assert (full.loglik[regular] > poisson[regular]).all()
    assert full.params["size"][full.converged].max() < 1e8
    assert ml.lr_test(null, full).pvalue.min() > 1e-10


def weibull_maximum(x):
    """The log-likelihood, and the standard error of the shape, from its profile."""
    logs = np.log(x)

    def moment(c, power):
        return np.average(logs**power, weights=x**c)

    c = scipy.optimize.brentq(lambda c: 1 / c + logs.mean() - moment(c, 1), 0.1, 20, xtol=1e-13)
    loglik = scipy.stats.weibull_min.logpdf(x, c, scale=np.mean(x**c) ** (1 / c)).sum()
    return loglik, (len(x) * (1 / c**2 + moment(c, 2) - moment(c, 1) ** 2)) ** -0.5


def test_36_a_burr_on_weibull_data_reaches_that_limit_or_a_true_higher_point():
    def logpdf(p, x):
        ratio = (x / p["scale"]) ** p["c"]
        return jnp.log(p["c"] * p["k"] * ratio / x) - (p["k"] + 1) * jnp.log(1 + ratio)

    def exact(x, *params):
        c, k, scale = map(mpmath.mpf, params)
        ratios = [(each / scale) ** c for each in x]
        return float(sum(mpmath.log(c * k * z) - (k + 1) * mpmath.log1p(z) for z in ratios)) - np.log(x).sum()

    xs = 10 * np.random.default_rng(0).weibull(1.5, (200, 30))
    fits = irregular_fits(ml.Model(logpdf, positives("c", "k", "scale")), xs)
    with mpmath.workdps(40):
        true = np.array([exact(x, *(fits.params[name][i] for name in ("c", "k", "scale"))) for i, x in enumerate(xs)])
    assert_allclose(fits.loglik, true, atol=1e-3, rtol=0)
    assert_allclose(fits.loglik[fits.converged], true[fits.converged], atol=1e-6, rtol=0)

    weibull, error = np.transpose([weibull_maximum(x) for x in xs])
    assert (fits.loglik > weibull - 1e-3).all()
    limit = fits.loglik < weibull + 1e-7
    assert limit.sum() > 50
    assert set(fits.status[limit]) == {ml.Status.DIVERGED}
    assert_allclose(fits.stderr["c"][limit], error[limit], rtol=1e-2)
    assert ml.Status.UNIDENTIFIED not in set(fits.status)


def purchases(rng, dropout, n=400):
    """Customers who buy at their own rates, and may leave after each purchase. Times are in days."""
    rates, leaves = rng.gamma(0.5, 0.2, n), rng.beta(*dropout, n) if dropout else np.zeros(n)
    weeks, count, last = rng.uniform(30, 80, n), np.zeros(n), np.zeros(n)
    for i in range(n):
        stays = True
        while stays and (when := last[i] + rng.exponential(1 / rates[i])) < weeks[i]:
            count[i], last[i], stays = count[i] + 1, when, rng.uniform() >= leaves[i]
    return {"x": count, "last": 7 * last, "age": 7 * weeks}


def test_37_bg_nbd_for_customers_who_never_leave():
    def logpdf(p, row):
        r, alpha, a, b, x, lg = p["r"], p["alpha"], p["a"], p["b"], row["x"], special.gammaln
        common = lg(r + x) - lg(r) + r * jnp.log(alpha) + lg(a + b) + lg(b + x) - lg(b) - lg(a + b + x)
        left = jnp.log(a) - jnp.log(b + x - 1) - (r + x) * jnp.log(alpha + row["last"])
        return common + jnp.logaddexp(-(r + x) * jnp.log(alpha + row["age"]), jnp.where(x > 0, left, -np.inf))

    rng = np.random.default_rng(13)
    *_, data = [purchases(rng, dropout) for dropout in [(0.8, 2.4), (0.1, 0.3), None]]
    fit = fit_with_status("BOUNDARY", ml.Model(logpdf, positives("r", "alpha", "a", "b")), data)
    # Recorded from SciPy, on the model in which a and b are 0 at a fixed ratio.
    assert fit.loglik == pytest.approx(-10189.41896, abs=1e-3)
    assert_allclose([fit.params["r"], fit.params["alpha"]], [0.447661, 31.4414], rtol=1e-3)


@pytest.mark.parametrize("concentration", [1e8, 1e10, 1e14])
def test_38_concentrated_angles_have_the_right_error_or_none(recwarn, concentration):
    model = ml.Model(lambda p, x: stats.vonmises.logpdf(x - p["mu"], p["kappa"]), {"mu": 0.0, **positives("kappa")})
    z = np.random.default_rng(8).normal(size=100)
    fit = model.fit(1.3 + z / np.sqrt(concentration))
    assert [each.category for each in recwarn] == [ml.FitWarning] * (not fit.converged)
    # At 1e14, cos(x) - 1 has no digits left, and it is right to say so.
    assert fit.status in [ml.Status.CONVERGED] + [ml.Status.NOT_CONVERGED] * (concentration == 1e14)
    if fit.converged:
        # To within 1 / kappa, the density is a normal of precision kappa.
        kappa = concentration / z.var()
        assert fit.params["kappa"] == pytest.approx(kappa, rel=1e-3)
        assert fit.stderr["kappa"] == pytest.approx(kappa * np.sqrt(2 / 100), rel=1e-2)


def test_39_no_parameter_of_a_voxel_diverges_between_finite_limits():
    def signal(p, b, exp=np.exp):
        return p["S0"] * (p["f"] * exp(-b * p["fast"]) + (1 - p["f"]) * exp(-b * p["slow"]))

    def logpdf(p, row):
        y, mean = row["y"], signal(p, row["b"], jnp.exp)
        return jnp.log(y / 900) - (y - mean) ** 2 / 1800 + jnp.log(special.i0e(y * mean / 900))

    rng, b = np.random.default_rng(0), np.array([0.0, 10, 20, 30, 50, 80, 100, 150, 200, 400, 600, 800])
    clean = signal({"S0": rng.choice([0, 1000], (300, 1)), "f": 0.15, "fast": 0.02, "slow": 1e-3}, b)
    y = np.hypot(rng.normal(clean, 30), rng.normal(0, 30, clean.shape))
    bounded = {"f": ml.interval(0.1, 0, 0.5), "slow": ml.interval(1e-3, 0, 3e-3), "fast": ml.interval(0.02, 3e-3, 0.2)}
    fits = irregular_fits(ml.Model(logpdf, {"S0": ml.positive(1000.0), **bounded}), {"y": y}, shared={"b": b})

    assert set(fits.status) == {ml.Status.CONVERGED, ml.Status.BOUNDARY, ml.Status.UNIDENTIFIED}
    fitted = signal({name: value[:, None] for name, value in fits.params.items()}, b)
    assert_allclose(fits.loglik, scipy.stats.rice.logpdf(y, fitted / 30, scale=30).sum(1), atol=1e-6, rtol=0)
    assert (fits.loglik > scipy.stats.rice.logpdf(y, clean / 30, scale=30).sum(1) - 1e-6).all()
    empty = fits.verdicts["S0"] == "at_bound"
    assert empty.sum() > 5
    for name in bounded:
        assert "diverging" not in set(fits.verdicts[name])
        assert set(fits.verdicts[name][empty]) == {"unidentified"}


def test_40_the_end_of_the_range_of_floats_is_not_a_boundary():
    def logpdf(p, row):
        z = (row["t"] / p["a"]) ** p["c"]
        density = jnp.log(p["c"] / row["t"]) + p["k"] * jnp.log(z) - z - special.gammaln(p["k"])
        return jnp.where(row["died"], density, jnp.log(special.gammaincc(p["k"], z)))

    rng = np.random.default_rng(4)
    life = np.exp(3 + 0.8 * rng.normal(size=200) + 0.15 * rng.exponential(size=200) ** 1.5)
    end = rng.uniform(10, 150, 200)
    with pytest.warns(ml.FitWarning):
        fit = ml.Model(logpdf, positives("a", "c", "k")).fit({"t": np.minimum(life, end), "died": life < end})
    supremum = -732.4372626  # Recorded from SciPy: the censored lognormal, which is the limit of large k.
    assert np.isnan(fit.stderr["k"])
    assert fit.loglik < supremum + 1e-3
    if fit.status == ml.Status.DIVERGED:
        assert fit.loglik == pytest.approx(supremum, abs=1e-3)
    else:
        assert fit.status == ml.Status.NOT_CONVERGED
        assert "wall" in fit.message


def test_41_a_wall_of_nan_is_named_with_its_line():
    def logpdf(p, x):
        shape = 1 - p["alpha"]
        mass = special.gammaincc(shape, p["rate"]) * special.gamma(shape)
        return shape * jnp.log(p["rate"]) - p["alpha"] * jnp.log(x) - p["rate"] * x - jnp.log(mass)

    rng = np.random.default_rng(2)
    x = 1 + rng.pareto(0.7, 5000)
    x = x[rng.uniform(size=5000) < np.exp(-x / 100)][:1000]
    # The maximum is at alpha = 1.71, and the formula is NaN beyond 1.
    fit = fit_with_status("NOT_CONVERGED", ml.Model(logpdf, {"alpha": 1.5, "rate": ml.positive(0.1)}), x)
    assert fit.params["alpha"] == pytest.approx(1, abs=1e-2)
    assert "wall" in fit.message
    place = re.search(r"line (\d+) of test_hard_cases\.py", fit.message)
    assert place, fit.message
    lines, first = inspect.getsourcelines(logpdf)
    assert first < int(place[1]) < first + len(lines)


def test_42_a_truncated_normal_has_its_maximum_on_two_edges():
    def logpdf(p, x):
        mass = stats.norm.cdf(p["hi"], p["mu"], p["sigma"]) - stats.norm.cdf(p["lo"], p["mu"], p["sigma"])
        inside = (x >= p["lo"]) & (x <= p["hi"])
        return jnp.where(inside, stats.norm.logpdf(x, p["mu"], p["sigma"]) - jnp.log(mass), -np.inf)

    x = scipy.stats.truncnorm(-0.5, 2.5, 3, 0.7).rvs(300, np.random.default_rng(11))
    fit = fit_with_status("BOUNDARY", ml.Model(logpdf, {"lo": 0.0, "hi": 10.0, "mu": 3.0, **positives("sigma")}), x)
    assert fit.verdicts == {"lo": "at_bound", "hi": "at_bound", "mu": "interior", "sigma": "interior"}
    lo, hi, mu, sigma = (fit.params[name] for name in ("lo", "hi", "mu", "sigma"))
    assert_allclose([lo, hi], [x.min(), x.max()], atol=1e-4)
    exact = scipy.stats.truncnorm.logpdf(x, (lo - mu) / sigma, (hi - mu) / sigma, mu, sigma).sum()
    assert fit.loglik == pytest.approx(exact, abs=1e-6)
    # Recorded from SciPy, with the limits at the extremes of the data.
    assert_allclose([mu, sigma, fit.loglik], [2.763217, 0.781600, -143.1851322], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "logpmf",
    [
        lambda y, eta: stats.bernoulli.logpmf(y, jnp.exp(eta)),
        lambda y, eta: y * eta + (1 - y) * jnp.log1p(-jnp.exp(eta)),
    ],
    ids=["library", "by hand"],
)
def test_43_a_log_binomial_stops_at_a_probability_of_one(logpmf):
    rng = np.random.default_rng(6)
    x = design(rng.integers(0, 2, 400), rng.uniform(20, 80, 400))
    y = 1.0 * (rng.uniform(size=400) < scipy.special.expit(x @ [-4, 0.8, 0.08]))
    model = ml.Model(lambda beta, row: logpmf(row["y"], row["x"] @ beta), np.zeros(3))
    fit = fit_with_status("BOUNDARY", model, {"x": x, "y": y})
    assert -1e-5 < (x @ fit.params).max() < 1e-12
    # Recorded from SciPy's SLSQP, subject to x @ beta <= 0.
    assert fit.loglik == pytest.approx(-217.5448735, abs=1e-4)
    assert_allclose(fit.params, [-1.801885, 0.0089647, 0.0225542], rtol=1e-3)


def test_44_a_peak_is_found_from_a_plateau():
    def logpdf(p, row):
        peak = p["height"] * jnp.exp(-0.5 * ((row["x"] - p["centre"]) / p["width"]) ** 2)
        return stats.norm.logpdf(row["y"], peak, p["sigma"])

    x = np.linspace(400, 700, 150)
    y = np.random.default_rng(3).normal(5 * np.exp(-0.5 * ((x - 530) / 12) ** 2), 0.3)
    fit = ml.Model(logpdf, {"height": 1.0, "centre": 1.0, **positives("width", "sigma")}).fit({"x": x, "y": y})
    # Recorded from SciPy, started near the truth.
    assert fit.loglik == pytest.approx(-40.8382736, abs=1e-5)
    assert fit.params == pytest.approx(
        {"height": 4.84616, "centre": 530.20909, "width": 12.06966, "sigma": 0.317689}, rel=1e-4
    )


def test_44_two_weibulls_on_tied_times_have_a_regular_maximum():
    def joint(p, z, row):
        shape, scale = p["shape"][z], p["scale"][z]
        hazard = jnp.log(shape / scale) + (shape - 1) * jnp.log(row["t"] / scale)
        return jnp.log(p["share"][z]) + row["died"] * hazard - (row["t"] / scale) ** shape

    t = np.repeat([3.0, 10, 11, 24, 30], [1, 8, 6, 9, 60])
    params = {"share": ml.simplex([0.5, 0.5]), "shape": ml.positive([1.0, 2.0]), "scale": ml.positive([5.0, 20.0])}
    fit = ml.Model.latent(joint, params, states=2).fit({"t": t, "died": 1.0 * (t < 30)})
    # Recorded from SciPy's BFGS, as the best of 12 starts.
    assert fit.loglik == pytest.approx(-107.9892802, abs=1e-5)
    assert_allclose(np.sort(fit.params["scale"]), [10.672, 67.20], rtol=1e-3)


@pytest.mark.parametrize("options", [{}, {"restarts": 16}], ids=["default", "restarts"])
def test_47_a_profile_interval_takes_the_higher_of_two_branches(options):
    """Readings of b^2, b and a - b. The first is precise, so b is near 1 or -1, and the second hardly says which."""
    y, sd = np.array([1.0, 1.0, 0.0]), np.array([0.1, 2.0, 1.0])

    def loglik(p, data):
        return stats.norm.logpdf(data["y"], jnp.stack([p["b"] ** 2, p["b"], p["a"] - p["b"]]), data["sd"])

    def interval(b):
        def height(a):
            return scipy.stats.norm.logpdf(y, np.column_stack([b**2, b, a - b]), sd).sum(1).max()

        # At a = b = 1 every residual is 0.
        cut = scipy.stats.norm.logpdf(0, 0, sd).sum() - scipy.stats.chi2.ppf(0.95, 1) / 2
        grid = np.linspace(-5, 5, 51)
        inside = np.flatnonzero([height(a) > cut for a in grid])
        assert (np.diff(inside) == 1).all()
        brackets = grid[inside[0] - 1 :][:2], grid[inside[-1] :][:2]
        return [scipy.optimize.brentq(lambda a: height(a) - cut, *bracket) for bracket in brackets]

    b = np.linspace(-2, 2, 20001)
    whole, own_branch = interval(b), interval(b[b > 0])
    assert whole[0] < own_branch[0] - 1.5
    fit = ml.Model.joint(loglik, {"a": 0.5, "b": 0.8}).fit({"y": y, "sd": sd}, **options)
    assert fit.params == pytest.approx({"a": 1, "b": 1}, abs=1e-4)
    lower, upper = fit.confint(method="profile", names=["a"])
    assert_allclose([lower["a"], upper["a"]], whole, atol=1e-3)


class TestMessages:
    def test_a_limit_is_the_best_of_its_starts_and_is_not_separation(self):
        # With tails lighter than a normal's, the likelihood rises with the degrees of freedom.
        x = np.linspace(-1, 1, 40)
        fit = fit_with_status("DIVERGED", common.student_t, x)
        assert fit.loglik == pytest.approx(scipy.stats.norm.logpdf(x, 0, x.std()).sum(), abs=1e-3)
        starts = re.search(r"best of (\d+) starts", fit.message)
        assert starts, fit.message
        assert int(starts[1]) > 1
        assert not re.search(r"separat|no maximum|\bsign\b", fit.message, re.IGNORECASE)

    def test_separation_is_named_where_classes_are_separated(self, rng):
        x = rng.normal(size=40)
        fit = fit_with_status("DIVERGED", common.logit, {"x": design(x), "y": 1.0 * (x > 0.3)})
        assert "separat" in fit.message.lower()

    def test_a_collapsing_variance_is_not_blamed_on_the_sign(self):
        fit = fit_with_status("DIVERGED", common.normal, np.full(40, 2.5))
        assert fit.verdicts["sigma"] == "diverging"
        assert not re.search(r"separat|negative|\bsign\b", fit.message, re.IGNORECASE)
