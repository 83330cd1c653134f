import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from jax.scipy import stats
from numpy.testing import assert_allclose

import mlejax as ml
from mlejax.parameters.starts import Batch, resolve_starts
from tests import common

COV = np.array([[2.0, 0.5, -0.3], [0.5, 1.0, 0.2], [-0.3, 0.2, 3.0]])
CORR = COV / np.sqrt(np.outer(COV.diagonal(), COV.diagonal()))


@pytest.mark.parametrize(
    ("declared", "fixed", "size"),
    [
        (ml.interval([1, 2, -3, 4], [0, -np.inf, -np.inf, 3], [np.inf, 5, np.inf, 9]), {}, 4),
        (ml.interval([1, 2, 3], 0, 5), {"p[1]": 2}, 2),
        (ml.simplex([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]]), {}, 4),
        (ml.simplex([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]]), {"p[1,0]": 0.6}, 3),
        (ml.ordered([-1, 0, 2, 5, 6, 8, 9]), {}, 7),
        (ml.ordered([-1, 0, 2, 5, 6, 8, 9]), {"p[2]": 2, "p[5]": 8}, 5),
        (ml.positive_definite(COV), {}, 6),
        (ml.positive_definite(COV), {"p[0,0]": 2.0, "p[1,2]": 0.2}, 4),
        (ml.correlation(CORR), {}, 3),
        (ml.correlation(CORR), {"p[0,1]": CORR[0, 1]}, 2),
    ],
)
def test_transforms_round_trip_and_their_jacobians_agree_with_autodiff(declared, fixed, size):
    with np.errstate(all="ignore"):
        layout, u, given = resolve_starts({"p": declared}, None, fixed, Batch())[:3]
    assert layout.size == size
    assert_allclose(layout.constrain(u, given)[0], declared.value.ravel(), atol=1e-13)
    by_autodiff = jax.jit(jax.jacfwd(lambda v: layout.leaves(v, given[0])[0].ravel()))(u[0])
    assert_allclose(layout.push(u, given, np.eye(size)[None])[0], by_autodiff, atol=1e-13)

    def as_a_diagnosis_asks(u):
        back = layout.unconstrain(layout.constrain(u, given), given)
        return back, layout.jacobian(u, given)[0], layout.log_margin(u, given)

    expected = u, by_autodiff, layout.log_margin(u, given)
    for on_a_device, each in zip(jax.jit(as_a_diagnosis_asks)(u), expected, strict=True):
        assert_allclose(on_a_device, each, atol=1e-12)


def test_names_follow_the_declared_order_and_labels(rng):
    def logpdf(p, x):
        return stats.norm.logpdf(x, jnp.append(p["z"], p["a"]["pair"][0]), p["a"]["pair"][1]).sum()

    params = {"z": ml.free([0, 0], labels=["age", "sex"]), "a": {"pair": (0.0, ml.positive(1.0))}}
    fit = ml.Model(logpdf, params).fit(x := rng.normal([1, 2, 3], 1, (40, 3)))
    assert fit.names == ["z[age]", "z[sex]", "a.pair[0]", "a.pair[1]"]
    assert list(fit.params) == ["z", "a"]
    assert_allclose([*fit.params["z"], fit.params["a"]["pair"][0]], x.mean(0))
    assert_allclose(fit.cov.diagonal(), x.var(0).mean() / np.array([40, 40, 40, 240]))


def test_nparams_counts_free_dimensions(rng):
    def logpdf(p, row):
        return jnp.log(p["probs"][row[0]]) + stats.norm.logpdf(row[1], p["mean"], p["scale"])

    params = {"probs": ml.simplex([0.2, 0.3, 0.5]), "mean": 0.0, "scale": ml.fixed(2.0)}
    fit = ml.Model(logpdf, params).fit((np.repeat([0, 1, 2], [10, 20, 70]), rng.normal(size=100)))
    probs = np.array([0.1, 0.2, 0.7])
    assert fit.nparams == 3
    assert fit.aic == pytest.approx(6 - 2 * fit.loglik)
    assert fit.bic == pytest.approx(3 * np.log(100) - 2 * fit.loglik)
    assert_allclose(fit.cov[:3, :3], (np.diag(probs) - np.outer(probs, probs)) / 100)
    assert (fit.params["scale"], fit.stderr["scale"], fit.verdicts["scale"]) == (2, 0, "fixed")
    assert not fit.cov[4].any()


def test_fixing_an_element_fits_the_smaller_model(rng):
    data = common.logit_data(rng)
    beta, cov = common.logit_by_irls(data["x"][:, 1:], data["y"])
    fit = common.logit.fit(data, fixed={"beta[0]": 0})
    assert_allclose(fit.params["beta"], [0, *beta])
    assert_allclose(fit.stderr["beta"], [0, cov[0, 0] ** 0.5])
    assert fit.nparams == 1


def test_fixing_everything_gives_the_likelihood_there(rng):
    fit = common.normal.fit(x := rng.normal(size=20), fixed={"mu": 1, "sigma": 2})
    assert fit.loglik == pytest.approx(scipy.stats.norm.logpdf(x, 1, 2).sum())
    assert (fit.nparams, fit.status) == (0, ml.Status.CONVERGED)


def test_fixing_a_covariance_at_zero_gives_the_independent_fit(rng):
    x = rng.multivariate_normal([0, 0], COV[:2, :2], 100)
    model = ml.Model(lambda p, x: stats.multivariate_normal.logpdf(x, jnp.zeros(2), p), ml.positive_definite(np.eye(2)))
    fit = model.fit(x, fixed={"theta[0,1]": 0})
    assert_allclose(fit.params, np.diag((x**2).mean(0)))
    assert_allclose(fit.stderr, np.diag((x**2).mean(0)) * np.sqrt(2 / 100))


def test_correlation(rng):
    x = rng.multivariate_normal([0, 0], CORR[:2, :2], 100)
    model = ml.Model(lambda p, x: stats.multivariate_normal.logpdf(x, jnp.zeros(2), p), ml.correlation(np.eye(2)))
    # The likelihood equation of a bivariate normal with known variances is a cubic.
    cross, squares = (x[:, 0] * x[:, 1]).mean(), (x**2).sum(1).mean()
    rho = scipy.optimize.brentq(lambda r: r * (1 - r**2) + (1 + r**2) * cross - r * squares, -1, 1)
    fit = model.fit(x)
    assert_allclose(fit.params, [[1, rho], [rho, 1]])
    assert fit.nparams == 1


@pytest.mark.parametrize(
    ("params", "complaint"),
    [
        ({"s": ml.positive(-1.0)}, "start of s is -1"),
        ({"s": ml.unit_interval([0.5, 1.0])}, r"start of s\[1\] is 1"),
        ({"s": np.nan}, "start of s is nan"),
        ({"w": ml.simplex([0.5, 0.6])}, "w must sum to 1"),
        ({"c": ml.ordered([1, 1])}, "c must be increasing"),
        ({"v": ml.positive_definite([[1, 2], [2, 1]])}, "v must be symmetric and positive definite"),
        ({"r": ml.correlation([[0.5, 0], [0, 1]])}, "ones on its diagonal"),
        ({"v": ml.positive_definite([1, 2])}, "square matrix"),
        ({"b": ml.free([1, 2], labels=["a"])}, "one distinct label per element"),
        ({"b": "1"}, "start of b must be a number"),
        ({}, "no parameters"),
    ],
)
def test_bad_declarations(params, complaint):
    with pytest.raises(ValueError, match=complaint):
        ml.Model(common.normal_logpdf, params)
