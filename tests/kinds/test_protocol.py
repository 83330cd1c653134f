"""A kind that the package has never heard of gets fits, batches and inference. The answers are least squares'."""

import jax
import numpy as np
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose
from scipy import signal

import mlejax as ml
from tests.kinds.markov import markov

AR = markov(lambda p, before, now: stats.norm.logpdf(now, p["rho"] * before, 1.0), {"rho": 0.0})
SERIES = signal.lfilter([1.0], [1.0, -0.6], np.random.default_rng(0).normal(size=(3, 80)))


def least_squares(x):
    return x[1:] @ x[:-1] / (x[:-1] @ x[:-1])


def test_one_fit_and_its_inference():
    x = SERIES[0]
    fit, rho, information = AR.fit(x), least_squares(x), x[:-1] @ x[:-1]
    assert (fit.params["rho"], fit.stderr["rho"], fit.nobs) == pytest.approx((rho, information**-0.5, 79))
    assert_allclose(fit.profile("rho").confint(), rho + np.array([-1.959964, 1.959964]) / information**0.5, rtol=1e-5)
    robust = np.linalg.norm(x[:-1] * (x[1:] - rho * x[:-1])) / information
    assert fit.with_cov("sandwich").stderr["rho"] == pytest.approx(robust)
    assert ml.lr_test(AR.fit(x, fixed={"rho": 0}), fit).statistic == pytest.approx(rho**2 * information)


def test_a_batch_of_unequal_lengths_saves_and_loads(tmp_path):
    datasets = [SERIES[0], SERIES[1, :50], SERIES[2]]
    AR.fit_many(datasets).save(tmp_path / "fits")
    fits = ml.load(tmp_path / "fits", AR, datasets)
    assert_allclose(fits.params["rho"], list(map(least_squares, datasets)))
    assert fits.nobs.tolist() == [79, 49, 79]


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda x: AR.fit(x, weights=np.ones(80)), "does not support weights"),
        (lambda x: AR.fit(x, sampling_weights=np.ones(80)), "does not support sampling weights"),
        (lambda x: AR.fit(x, missing="drop"), "does not support dropping"),
        (lambda x: AR.fit(x, cov=ml.hac(2)), "does not support dependence"),
        (lambda x: AR.estimate(x), "does not support estimate"),
        (lambda x: AR.fit(x).bootstrap(kind="rows"), "does not support resampling rows"),
        (lambda x: AR.cross_validate(x, [ml.l2(1.0)]), "independent rows"),
        (lambda x: AR.fit(x).calibrate(), "sample="),
        (lambda x: AR.fit(x, method="em"), "with classes"),
        (lambda x: AR.fit(x).effects(), "Model.mixed"),
    ],
)
def test_what_it_does_not_claim_is_refused(call, reason):
    with pytest.raises(ValueError, match=reason):
        call(SERIES[0])


def test_a_changed_variable_is_seen_through_a_new_kind():
    scale = [1.0]
    jitted = jax.jit(lambda before: scale[0] * before)
    model = markov(lambda rho, before, now: stats.norm.logpdf(now, rho * jitted(before)), 0.0)
    for scale[0] in (1.0, 2.0):
        assert model.fit(SERIES[0]).params == pytest.approx(least_squares(SERIES[0]) / scale[0])
