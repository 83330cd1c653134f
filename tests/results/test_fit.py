import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose

import mlejax as ml
from tests import common

Y = np.array([1.0, 3.0, 1.0, 3.0] * 25)
Z = 1.959963984540054


@pytest.fixture(scope="module")
def fit():
    return common.normal.fit(Y)


def test_summary(fit):
    # The mean is 2 and the deviation 1, so the log-likelihood is -50 (log 2 pi + 1).
    assert str(fit.summary()).splitlines()[1:] == [
        "log-likelihood -141.8939   AIC 287.7877   BIC 292.9980   observations 100",
        "",
        "       estimate  std. error      2.5%    97.5%   verdict",
        "mu            2         0.1     1.804    2.196  interior",
        "sigma         1   0.0707107  0.870585  1.14865  interior",
    ]


def test_names_stay_text_in_html():
    model = ml.Model(lambda p, y: stats.norm.logpdf(y, p["<b>"]), {"<b>": ml.free([0.0], labels=["<script>"])})
    for result in (model.fit(Y), model.fit_many([Y])):
        assert "<th>&lt;b&gt;[&lt;script&gt;]</th>" in result._repr_html_()


def test_wald_limits_respect_the_constraints(fit):
    lower, upper = fit.confint()
    assert_allclose([lower["mu"], upper["mu"]], [2 - Z / 10, 2 + Z / 10])
    assert_allclose(np.log([lower["sigma"], upper["sigma"]]), np.array([-Z, Z]) / np.sqrt(200))
    rare = ml.Model(lambda p, y: stats.bernoulli.logpmf(y, p), ml.unit_interval(0.5)).fit([1] + [0] * 9)
    assert_allclose(jax.scipy.special.logit(np.array(rare.confint())), np.log(1 / 9) + np.array([-Z, Z]) / 0.9**0.5)
    with pytest.raises(ValueError, match="level"):
        fit.confint(95)


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_frames(fit, backend):
    assert_allclose(np.array(fit.to_frame(backend=backend)["estimate"]), [2, 1])
    frame = common.normal.fit_many([Y, 2 * Y]).to_frame(backend=backend)
    assert_allclose(np.array(frame["mu_stderr"]), [0.1, 0.2])
    assert np.array(frame["status"]).tolist() == ["CONVERGED"] * 2


def test_results_are_immutable_numpy_values(fit):
    assert isinstance(fit.params["mu"], np.float64)
    with pytest.raises(AttributeError):
        fit.loglik = 0
    with pytest.raises(ValueError, match="read-only"):
        fit.cov[0, 0] = 0
    fit.params["mu"] = 5
    assert fit.params["mu"] == pytest.approx(2)


def test_indexing_a_batch():
    fits = common.normal.fit_many([Y, 2 * Y, 3 * Y])
    assert (len(fits), fits.cov.shape) == (3, (3, 2, 2))
    assert_allclose([fits[-1].params["mu"], *(fit.params["mu"] for fit in fits)], [6, 2, 4, 6])
    with pytest.raises(IndexError):
        fits[3]
    with pytest.raises(KeyError):
        fits.get("a")


def test_a_pickled_fit_of_a_lambda_opens_in_a_new_process():
    fit = ml.Model(lambda p, y: common.normal_logpdf(p, y), common.LOCATION_SCALE).fit(Y)
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).summary())"
    printed = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(fit), capture_output=True, check=True)
    assert printed.stdout.decode().strip() == fit.summary()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"restart": 3}, "Did you mean 'restarts'"),
        ({"restarts": 0}, "restarts= must be a whole number"),
        ({"restarts": 10**6}, "restarts= is limited"),
        ({"method": "bfgs"}, "method= must be one of"),
        ({"missing": "omit"}, "missing= must be one of"),
        ({"cov": "robust"}, "cov= must be one of"),
        ({"tol": -1}, "tol="),
        ({"start": {"sigma": -1}}, "start of sigma is -1"),
        ({"start": {"sd": 1}}, "'sd', which is not a parameter"),
        ({"start": {"mu": [1, 2]}}, r"shape \(2,\)"),
        ({"fixed": {"sigma": -1}}, "fixed value of sigma is -1"),
    ],
)
def test_bad_options(options, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        common.normal.fit(Y, **options)


def test_float64_is_required():
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="float64"):
        common.normal.fit(Y)
