"""The loop on the device, mostly under the plan for an accelerator, scaled down so that a CPU runs it quickly."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mlejax as ml
from mlejax.compiler import cache
from mlejax.engine import device_loop, methods, plan
from mlejax.engine.tiles import sum_over_list
from mlejax.objective.blocks import gather_blocks
from tests import common


@pytest.fixture
def accelerator(monkeypatch):
    """Widths are 256 and 16, and the host's loop over passes is an error."""
    monkeypatch.setattr(plan, "is_accelerator", lambda: True)
    monkeypatch.setattr(plan, "_ACCELERATOR_FACTOR", 2)
    monkeypatch.setattr(plan, "_NARROWEST", 16)
    monkeypatch.setattr(methods.Newton, "advance", None)


def assert_closed_form(fits, datasets):
    mean, sd, n = np.array([(x.mean(dtype=float), x.std(dtype=float), len(x)) for x in datasets]).T
    # The default tolerance leaves 1.4e-5 standard errors.
    assert_allclose((fits.params["mu"] - mean) / (sd / np.sqrt(n)), 0, atol=2e-5)
    assert_allclose(fits.params["sigma"], sd, rtol=1e-5)
    assert_allclose(fits.stderr["mu"], sd / np.sqrt(n), rtol=1e-4)


def test_unequal_lengths_in_several_chunks_and_calls(rng, accelerator, monkeypatch):
    task = device_loop._Inputs
    monkeypatch.setattr(device_loop, "_Inputs", lambda *fields: task(*fields)._replace(budget=np.int64(100)))
    datasets = [rng.normal(3, 2, n) for n in [*rng.integers(10, 60, 700), 3000]]
    fits = common.normal.fit_many(datasets)
    assert_closed_form(fits, datasets)
    assert fits.steps.max() > 3


def test_a_large_batch_loops_on_a_cpu_too(rng, monkeypatch):
    monkeypatch.setattr(methods.Newton, "advance", None)
    datasets = [rng.normal(3, 2, n) for n in rng.integers(30, 300, 2500)]
    assert_closed_form(common.normal.fit_many(datasets), datasets)


def test_a_penalty(rng, accelerator):
    xs = rng.normal(2, 1, (300, 20))
    fits = common.unit_normal.fit_many(xs, penalty=ml.prior(lambda p: -5 * p["mu"] ** 2))
    assert_allclose(fits.params["mu"], xs.sum(1) / 30, atol=1e-6)


def test_bounds_and_datasets_that_cannot_be_fitted(rng, accelerator):
    model = ml.Model(lambda mean, x: -((x - mean) ** 2) / 2, ml.positive(1.0))
    xs = rng.normal(0.2, 1, (300, 20))
    xs[7, 3] = np.nan
    with pytest.warns(ml.FitWarning):
        fits = model.fit_many(xs)
    means = xs.mean(1)
    assert_allclose(fits.params, np.maximum(means, 0), atol=1e-5)
    expected = np.select([means > 0, means < 0], ["CONVERGED", "BOUNDARY"], "INVALID")
    assert list(map(str, fits.status)) == expected.tolist()


@pytest.mark.parametrize("dtype", ["uint8", ">i2", "float32"])
def test_narrow_data_travel_narrow(rng, accelerator, monkeypatch, dtype):
    sent = []

    def gather(*args):
        sent.append((blocks := gather_blocks(*args)).columns[0].dtype)
        return blocks

    monkeypatch.setattr("mlejax.engine.chunk.gather_blocks", gather)
    xs = rng.uniform(0, 255, (300, 20)).astype(dtype)
    assert_closed_form(common.normal.fit_many(xs), xs)
    assert set(sent) == {np.dtype(dtype).newbyteorder("=")}


def test_sums_by_lane_keep_a_nan_to_its_own_lane(rng):
    counts, terms = np.array([1, 11, 0, 2, 5, 1]), rng.normal(size=(32, 2))
    terms[12] = np.nan
    work = np.full((2, 32), len(counts), np.int32)
    work[:, :20] = np.repeat(np.arange(len(counts)), counts), np.arange(20)
    args = jax.device_put((np.zeros((len(counts), 1)), (), terms, (), work))
    sums = sum_over_list("value", lambda point, view, block, captured: block, 8, *args, by_lane=True)
    assert_allclose(sums, [each.sum(0) for each in np.split(terms[:20], np.cumsum(counts)[:-1])], atol=1e-14)


def test_the_plan_follows_the_device_in_use(monkeypatch):
    with jax.default_device("cpu"):
        assert not cache.is_accelerator()
    card = SimpleNamespace(platform="gpu")
    monkeypatch.setattr(cache, "usable_devices", lambda: (card,))
    assert cache.is_accelerator()
