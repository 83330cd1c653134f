import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from jax.scipy import stats
from numpy.testing import assert_allclose

import mlejax as ml
from mlejax.inference import replicates
from tests import common


def test_rows_agree_with_scipy(rng):
    x = rng.exponential(size=40)
    result = common.normal.fit(x).bootstrap(20_000)
    assert result.stderr["mu"] == pytest.approx(x.std() / 40**0.5, rel=0.02)
    for method in ("percentile", "bca"):
        theirs = scipy.stats.bootstrap((x,), np.var, n_resamples=100_000, method=method, rng=rng)
        ours = result.derive(lambda p: p["sigma"] ** 2).confint(0.9, method)
        theirs = scipy.stats.bootstrap(
            (x,), np.var, n_resamples=0, bootstrap_result=theirs, confidence_level=0.9, method=method
        )
        assert_allclose(ours, theirs.confidence_interval, rtol=0.03)


def test_counts_and_clusters(rng):
    x, counts, labels = rng.normal(size=40), rng.integers(1, 9, 40), np.arange(40) // 4
    fit = common.normal.fit(x, weights=counts)
    assert fit.bootstrap(4000).stderr["mu"] == pytest.approx(fit.stderr["mu"], rel=0.04)
    clustered = common.normal.fit(x, cov=ml.cluster(labels)).bootstrap(4000)
    assert clustered.kind == "clusters"
    assert clustered.stderr["mu"] == pytest.approx(x.reshape(10, 4).mean(1).std() / 10**0.5, rel=0.04)


def test_parametric_draws_floats_for_data_held_as_integers():
    fit = common.normal.fit(np.tile([0, 1], 20))
    result = fit.bootstrap(2000, "parametric")
    assert scipy.stats.kstest(40 * result.params["sigma"] ** 2 / 0.25, scipy.stats.chi2(39).cdf).pvalue > 0.001


def test_failures_are_counted():
    data = {"x": common.design(np.repeat([0.0, 1], 20)), "y": np.repeat([0.0, 1, 0, 1], [10, 10, 1, 19])}
    with pytest.warns(ml.FitWarning, match="DIVERGED"):
        result = common.logit.fit(data).bootstrap(500)
    assert result.failed == pytest.approx(500 * (39 / 40) ** 40, abs=35)
    assert np.isinf(result.params["beta"][:, 1]).sum() == result.failed
    assert result.confint()[1]["beta"][1] == np.inf
    assert np.isfinite(result.stderr["beta"][0])


@pytest.mark.parametrize("kind", ["rows", "parametric"])
def test_replicates_do_not_depend_on_the_batch_or_its_slices(rng, monkeypatch, kind):
    xs = rng.normal(size=(3, 40))
    alone = common.normal.fit(xs[2]).bootstrap(50, kind, seed=3)
    monkeypatch.setattr(replicates, "_ELEMENTS_AT_ONCE", 7000)
    assert_allclose(
        common.normal.fit_many(xs).bootstrap(50, kind, seed=3).params["mu"][2], alone.params["mu"], atol=1e-5
    )
    assert not np.allclose(common.normal.fit(xs[2]).bootstrap(50, kind).params["mu"], alone.params["mu"])


def test_memory_does_not_grow_with_replicates_times_rows(rng):
    fit, peaks = common.normal.fit(rng.normal(size=20_000)), []
    for count in (200, 200, 1000):
        tracemalloc.start()
        fit.bootstrap(count)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1] < 8 * 20_000 * 1000


def test_calibration_finds_the_exact_coverage_at_a_small_size(rng):
    fit = common.normal.fit(rng.normal(size=6))
    result, sigma = fit.calibrate(4000), fit.params["sigma"]
    assert result.coverage["mu"] == pytest.approx(1 - 2 * scipy.stats.t.sf(1.959964 * (5 / 6) ** 0.5, 5), abs=0.016)
    assert result.bias["sigma"] == pytest.approx(sigma * (scipy.stats.chi.mean(5) / 6**0.5 - 1), rel=0.1)
    assert_allclose([result.spread["mu"], result.stderr["mu"]], sigma * np.sqrt([1 / 6, 5 / 36]), rtol=0.04)
    assert "coverage" in str(result)


def test_a_joint_model_is_only_simulated(rng):
    def sample(key, p, x):
        return p["mu"] + p["sigma"] * jax.random.normal(key, x.shape)

    fit = ml.Model.joint(common.normal_logpdf, common.LOCATION_SCALE, sample).fit(rng.normal(size=40))
    assert fit.bootstrap(2000).stderr["mu"] == pytest.approx(fit.stderr["mu"], rel=0.05)
    with pytest.raises(ValueError, match="never reordered"):
        fit.bootstrap(10, "rows")


@pytest.mark.parametrize(
    ("sample", "complaint"),
    [
        (None, "sample="),
        (lambda key, p, row: row, "changed nothing"),
        (lambda key, p, row: jax.random.normal(key), "bare array"),
        (lambda key, p, row: {"y": jax.random.normal(key, (2,))}, "shape"),
    ],
)
def test_a_wrong_sample_is_explained(sample, complaint):
    fit = ml.Model(lambda p, row: stats.norm.logpdf(row["y"], p), 0.0, sample).fit({"y": np.arange(4.0)})
    with pytest.raises(ValueError, match=complaint):
        fit.calibrate(10)


def test_a_limit_taken_from_the_data_follows_each_replicate(rng):
    model = ml.Model(
        lambda p, x: -jnp.log(p) + 0 * x,
        lambda x: ml.interval(2 * x.max(), x.max(), np.inf),
        lambda key, p, x: p * jax.random.uniform(key),
    )
    fit = common.fit_with_status("BOUNDARY", model, rng.uniform(size=20))
    assert fit.bootstrap(400, "parametric").params.mean() == pytest.approx(fit.params * 20 / 21, rel=0.01)
