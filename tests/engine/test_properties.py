"""Changes that must not change the answer or the verdict. The logits are small, so many are separated."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.scipy import stats
from numpy.testing import assert_allclose

import mlejax as ml
from tests import common

pytestmark = pytest.mark.filterwarnings("ignore::mlejax.FitWarning")
seeds = st.integers(0, 2**32)
sizes = st.sampled_from([6, 12, 60])


def logit_data(seed, n):
    return common.logit_data(np.random.default_rng(seed), n)


def assert_same(a, b, slope_factor=1.0, compare=slice(None)):
    assert a.status == b.status
    assert a.loglik == pytest.approx(b.loglik, abs=1e-6)
    if a.status == ml.Status.CONVERGED:
        factors = np.array([1, slope_factor])[compare]
        stderr = a.stderr["beta"][compare]
        assert_allclose(b.stderr["beta"][compare] * factors, stderr, rtol=1e-4)
        assert np.all(np.abs(b.params["beta"][compare] * factors - a.params["beta"][compare]) < 1e-4 * stderr)


@given(seeds, sizes, st.integers(-9, 9))
def test_rescaling_a_covariate(seed, n, decades):
    data = logit_data(seed, n)
    plain, scaled = (common.logit.fit({**data, "x": data["x"] * [1, f]}) for f in (1, 10.0**decades))
    assert_same(plain, scaled, 10.0**decades)
    assert plain.verdicts == scaled.verdicts


@given(seeds, sizes, st.floats(-1e6, 1e6))
def test_shifting_a_covariate(seed, n, shift):
    data = logit_data(seed, n)
    shifted = {**data, "x": data["x"] + [0, shift]}
    assert_same(common.logit.fit(data), common.logit.fit(shifted), compare=slice(1, 2))


@given(seeds, sizes)
def test_reordering_rows(seed, n):
    data, order = logit_data(seed, n), np.random.default_rng(seed).permutation(n)
    plain, shuffled = common.logit.fit(data), common.logit.fit({name: data[name][order] for name in data})
    assert_same(plain, shuffled)
    assert plain.verdicts == shuffled.verdicts


@given(seeds, sizes)
def test_weights_equal_repeated_rows(seed, n):
    data, weights = logit_data(seed, n), np.append([1, 2], np.random.default_rng(seed).poisson(2, n - 2))
    weighted = common.logit.fit(data, weights=weights)
    repeated = common.logit.fit({name: np.repeat(data[name], weights, axis=0) for name in data})
    assert_same(weighted, repeated)
    assert (weighted.nobs, weighted.verdicts) == (repeated.nobs, repeated.verdicts)


@given(st.lists(st.tuples(seeds, sizes), min_size=1, max_size=5))
def test_a_batch_equals_single_fits(cases):
    datasets = [logit_data(*case) for case in cases]
    for data, in_batch in zip(datasets, common.logit.fit_many(datasets * 10), strict=False):
        alone = common.logit.fit(data)
        assert_same(alone, in_batch)
        assert alone.verdicts == in_batch.verdicts


@given(seeds, sizes)
def test_another_parametrisation(seed, n):
    x = np.random.default_rng(seed).standard_t(6, 10 * n)
    logs = ml.Model(
        lambda p, x: stats.t.logpdf(x, jnp.exp(p["df"]), p["mu"], jnp.exp(p["sigma"])), {"df": 1.0, "mu": 0, "sigma": 0}
    ).fit(x)
    natural = common.student_t.fit(x)
    assert (logs.status, logs.verdicts) == (natural.status, natural.verdicts)
    assert logs.loglik == pytest.approx(natural.loglik, abs=1e-5)
    assert logs.stderr["sigma"] * natural.params["sigma"] == pytest.approx(natural.stderr["sigma"], rel=1e-3)
