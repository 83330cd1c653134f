import signal
import threading
import tracemalloc

import chex
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.stats
from jax.scipy import stats
from numpy.testing import assert_allclose, assert_array_equal

import mlejax as ml
from mlejax.engine import plan
from mlejax.fitting import solving
from tests import common
from tests.common import by_name


def assert_are_normal_fits(fits, datasets):
    means, sds, sizes = np.array([[np.mean(y), np.std(y), len(y)] for y in datasets]).T
    # A gain of 1e-10 left is a distance of 1.4e-5 standard errors.
    assert np.all(np.abs(fits.params["mu"] - means) < 1.5e-5 * sds / np.sqrt(sizes))
    assert_allclose(fits.params["sigma"], sds, rtol=1e-5)
    assert_allclose(fits.stderr["mu"], sds / np.sqrt(sizes), rtol=1e-5)
    assert_allclose(fits.bic, 2 * np.log(sizes) + sizes * (np.log(2 * np.pi * sds**2) + 1), atol=1e-8)
    assert (fits.status == ml.Status.CONVERGED).all()


@pytest.fixture
def stacked(rng):
    return rng.normal(rng.normal(size=(3000, 1)), rng.uniform(0.1, 9, (3000, 1)), (3000, 30))


def test_stacked_arrays_in_any_memory_order(stacked):
    assert_are_normal_fits(common.normal.fit_many(stacked), stacked)
    assert_are_normal_fits(common.normal.fit_many(np.asfortranarray(stacked)), stacked)


def test_one_bad_dataset_touches_no_other(stacked):
    xs = np.exp(stacked[:100] / 5)
    clean = common.lognormal.fit_many(xs)
    xs[17, 3], xs[40, 5] = -1, np.nan
    with pytest.warns(ml.FitWarning, match="98 CONVERGED, 2 INVALID") as warnings:
        fits = common.lognormal.fit_many(xs)
    others = fits.status == ml.Status.CONVERGED
    assert len(warnings) == 1
    assert np.flatnonzero(~others).tolist() == [17, 40]
    assert "row 3 (value = -1)" in fits.message[17]
    assert "row 5" in fits[40].message
    assert np.isnan(fits.params["mu"][~others]).all()
    assert_allclose(fits.cov[others], clean.cov[others], rtol=1e-12, atol=1e-18)


def test_unequal_lengths(rng):
    logs = [rng.normal(1, 2, n) for n in (0, 1, 5, 400, 50_000)]
    with pytest.warns(ml.FitWarning):
        fits = common.lognormal.fit_many([np.exp(y) for y in logs])
    assert fits.status.tolist() == ["INVALID", "DIVERGED", "CONVERGED", "CONVERGED", "CONVERGED"]
    assert fits.nobs.tolist() == [0, 1, 5, 400, 50_000]
    assert_allclose(fits.params["sigma"][2:], [y.std() for y in logs[2:]], rtol=1e-5)
    assert_allclose(fits.bic[2:] + 2 * fits.loglik[2:], 2 * np.log([5, 400, 50_000]))


def test_separated_logits_leave_the_rest_unchanged(rng):
    x = np.stack([np.ones((2000, 50)), rng.normal(size=(2000, 50))], axis=-1)
    y = 1.0 * (rng.uniform(size=(2000, 50)) < 0.5)
    clean = common.logit.fit_many({"x": x, "y": y})
    y[::200] = x[::200, :, 1] > 0
    with pytest.warns(ml.FitWarning, match="10 DIVERGED"):
        fits = common.logit.fit_many({"x": x, "y": y})
    assert (fits.verdicts["beta[1]"][::200] == "diverging").all()
    assert_allclose(fits.params["beta"][fits.converged], clean.params["beta"][fits.converged], atol=1e-12)


def test_underdispersed_counts_all_end_at_the_poisson_limit(rng):
    def logpdf(p, y):
        return stats.nbinom.logpmf(y, p["size"], p["size"] / (p["size"] + p["mean"]))

    ys = rng.poisson(rng.uniform(2, 200, (300, 1)), (300, 12))
    with pytest.warns(ml.FitWarning):
        fits = ml.Model(logpdf, {"mean": ml.positive(1.0), "size": ml.positive(1.0)}).fit_many(ys)
    # The maximum is finite exactly when the variance exceeds the mean (Aragón, Eberly and Eberly, 1992).
    under = ys.var(1) <= ys.mean(1)
    assert_array_equal(fits.status, np.where(under, "DIVERGED", "CONVERGED"))
    limit = scipy.stats.poisson.logpmf(ys, ys.mean(1, keepdims=True)).sum(1)
    assert_allclose(fits.loglik[under], limit[under], atol=1e-4)


class TestGroups:
    @pytest.fixture
    def table(self, rng):
        return {
            "site": rng.choice(["b", "é", "a"], 90).tolist(),
            "year": rng.choice([2021, 2020], 90),
            "y": rng.normal(size=90),
        }

    @pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame, pa.table])
    @pytest.mark.parametrize("by", ["site", ["site", "year"]])
    def test_by_columns(self, table, frame, by):
        groups = dict(iter(pd.DataFrame(table).groupby(by).y))
        fits = by_name.fit_many(frame(table), by=by)
        assert fits.labels.tolist() == list(groups)
        assert_are_normal_fits(fits, [y.to_numpy() for y in groups.values()])
        label = fits.labels[-1]
        assert fits.get(label).params["mu"] == pytest.approx(groups[label].mean())
        joined = pd.DataFrame(table).merge(fits.to_frame(), on=by)
        assert_allclose(joined.mu, joined.groupby(by).y.transform("mean"))

    def test_by_an_array_of_labels_with_weights_and_gaps(self, table):
        y, weights, site = np.where(np.arange(90) % 7, table["y"], np.nan), np.arange(90) % 3, np.array(table["site"])
        fits = common.normal.fit_many(y, by=table["site"], weights=weights, missing="drop")
        rows = [(site == label) & ~np.isnan(y) for label in "abé"]
        assert_are_normal_fits(fits, [np.repeat(y[each], weights[each]) for each in rows])

    def test_a_joint_model_keeps_each_groups_order(self, table):
        model = ml.Model.joint(lambda p, d: common.normal_logpdf(p, jnp.diff(d["y"])), common.LOCATION_SCALE)
        frame = pd.DataFrame(table)
        differences = [np.diff(y) for _, y in frame.groupby("year").y]
        assert_are_normal_fits(model.fit_many(frame, by="year"), differences)
        assert_are_normal_fits(model.fit_many([part for _, part in frame.groupby("year")]), differences)

    def test_values_per_group_are_matched_by_label(self, table):
        fits = by_name.fit_many(table, by="site", fixed={"sigma": pd.Series({"é": 3.0, "a": 1.0, "b": 2.0})})
        assert fits.params["sigma"].tolist() == [1, 2, 3]

    @pytest.mark.parametrize(
        ("by", "complaint"),
        [("place", "names the column 'place'"), ([1.0, np.nan] * 45, "no label in row 1"), ([1, 2], "each of the 90")],
    )
    def test_bad_groups(self, table, by, complaint):
        with pytest.raises(ValueError, match=complaint):
            by_name.fit_many(table, by=by)


def test_shared_columns_and_constants(rng):
    x, gain, y = common.design(rng.normal(size=20)), np.array([1.0, 2.0, 4.0]), rng.normal(size=(3, 20))
    y[1, 0] = np.nan
    model = ml.Model(lambda p, row: stats.norm.logpdf(row["y"], row["gain"] * (row["x"] @ p)), np.zeros(2))
    options = {"shared": {"x": x}, "missing": "drop"}
    expected = [np.linalg.lstsq(g * x[~np.isnan(v)], v[~np.isnan(v)])[0] for g, v in zip(gain, y, strict=True)]
    assert_allclose(model.fit_many({"y": y}, constants={"gain": gain}, **options).params, expected)
    interleaved = {"y": y.T.ravel(), "id": np.tile([0, 1, 2], 20)}
    assert_allclose(model.fit_many(interleaved, by="id", constants={"gain": gain}, **options).params, expected)
    assert_allclose(model.fit({"y": y[1]}, constants={"gain": 2.0}, **options).params, expected[1])
    with pytest.raises(ValueError, match="shared= needs datasets of one length"):
        model.fit_many([{"y": y[0]}, {"y": y[2, :5]}], constants={"gain": gain[:2]}, **options)


class TestStartsAndRestarts:
    cauchy = ml.Model(lambda p, x: stats.cauchy.logpdf(x, p["mu"], 0.1), {"mu": 0.0})
    two_clusters = np.array([[-0.01, 0.01, 4.99, 5.0, 5.01], [-0.01, 0.0, 0.01, 4.99, 5.01]])

    def test_a_start_for_each_dataset(self):
        for start in ({"mu": [5.0, 0.0]}, lambda x: {"mu": np.median(x)}):
            assert_allclose(self.cauchy.fit_many(self.two_clusters, start=start).params["mu"], [5, 0], atol=0.01)

    def test_a_bad_start_is_that_datasets_fault_alone(self, stacked):
        with pytest.warns(ml.FitWarning, match="start of sigma is -1"):
            fits = common.normal.fit_many(stacked[:2], start={"sigma": [1, -1]})
        assert fits.status.tolist() == ["CONVERGED", "INVALID"]

    def test_restarts_by_datasets_find_and_count_the_maxima(self):
        fits = self.cauchy.fit_many(self.two_clusters, restarts=40)
        assert_allclose([[o.params["mu"] for o in optima] for optima in fits.optima], [[5, 0], [0, 5]], atol=0.01)
        assert [sum(o.count for o in optima) for optima in fits.optima] == [40, 40]
        assert_allclose(fits.loglik, [optima[0].loglik for optima in fits.optima])

    def test_draws_depend_on_the_seed_and_not_on_the_batch(self):
        def counts(fit):
            return [optimum.count for optimum in fit.optima]

        alone = self.cauchy.fit(self.two_clusters[1], restarts=40, seed=3)
        assert counts(self.cauchy.fit_many(self.two_clusters, restarts=40, seed=3)[1]) == counts(alone)
        assert len({tuple(counts(self.cauchy.fit(self.two_clusters[1], restarts=40, seed=s))) for s in range(5)}) > 1


class TestFirstOrder:
    @pytest.mark.parametrize("method", ["lbfgs", optax.adam(0.1), optax.sgd(0.2, momentum=0.5)])
    def test_agrees_with_the_closed_form(self, rng, method):
        datasets = [rng.normal(1, 2, n) for n in (20, 50, 700)]
        assert_are_normal_fits(common.normal.fit_many(datasets, method=method), datasets)

    def test_a_fresh_optimiser_is_not_compiled_again_and_a_changed_one_is(self, rng):
        x = rng.normal(1, 2, 50)
        steps = common.normal.fit(x, method=optax.adam(0.1)).steps
        with common.compilations() as seen:
            assert common.normal.fit(x, method=optax.adam(0.1)).steps == steps
        assert not seen
        assert common.normal.fit(x, method=optax.adam(0.01)).steps > steps

    def test_a_hundred_thousand_parameters(self, rng):
        y = rng.normal(size=(2, 100_000))
        model = ml.Model(lambda p, r: stats.norm.logpdf(r[0], p[r[1]]), np.zeros(100_000))
        data = (y.ravel(), np.tile(np.arange(100_000), 2))
        fit = model.fit(data, method="lbfgs", cov=None)
        assert_allclose(fit.params, y.mean(0), atol=1e-6)
        assert "score alone" in fit.message
        assert fit.cov is None
        for options in ({}, {"method": "lbfgs"}):
            with pytest.raises(ValueError, match=r"limited to 5,000 parameters.*cov=None"):
                model.fit(data, **options)


class TestRunner:
    def test_many_parameters(self, rng):
        x = common.design(*rng.normal(size=(69, 1500)))
        y = 1.0 * (rng.uniform(size=1500) < 0.5)
        beta, cov = common.logit_by_irls(x, y)
        fit = common.logit.fit({"x": x, "y": y})
        assert_allclose(fit.params["beta"], beta, atol=1e-8)
        assert_allclose(fit.cov, cov, atol=1e-10)

    def test_the_plan_for_a_gpu_gives_the_same_results(self, stacked, monkeypatch):
        monkeypatch.setattr(plan, "is_accelerator", lambda: True)
        assert_are_normal_fits(common.normal.fit_many(stacked[:300]), stacked[:300])

    def test_slices_and_streamed_data_give_the_same_results(self, stacked, monkeypatch):
        monkeypatch.setattr(solving, "_SLICE_BYTES", 2**18)
        monkeypatch.setattr(plan, "_RESIDENT_BYTES", 0)
        assert_are_normal_fits(common.normal.fit_many(stacked), stacked)

    def test_fresh_lambdas_and_new_lengths_rarely_compile(self, rng):
        with common.compilations() as seen:
            for n in range(100, 300, 5):
                ml.Model(lambda p, x: stats.logistic.logpdf(x - p), 0.0).fit(rng.normal(size=n))
        assert 1 <= len(seen) <= 3

    def test_the_density_is_traced_once_for_each_call(self, stacked):
        chex.clear_trace_counter()
        model = ml.Model(chex.assert_max_traces(common.normal_logpdf, 1), common.LOCATION_SCALE)
        assert len(model.fit_many(stacked, restarts=2)) == 3000

    def test_memory_follows_the_total_length(self, rng):
        datasets = [rng.normal(size=n) for n in [200_000] + [5] * 2000]
        common.normal.fit_many(datasets)
        tracemalloc.start()
        try:
            common.normal.fit_many(datasets)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak < 30 * 2**20

    @pytest.mark.parametrize("slice_bytes", [solving._SLICE_BYTES, 2**14], ids=["one slice", "overlapping slices"])
    def test_ctrl_c_stops_the_threads(self, rng, monkeypatch, slice_bytes):
        monkeypatch.setattr(solving, "_SLICE_BYTES", slice_bytes)
        xs, crawl = rng.normal(1e4, 1, (200, 30)), optax.sgd(1e-12)
        with pytest.warns(ml.FitWarning):
            common.unit_normal.fit_many(xs, method=crawl, max_steps=1)
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            common.unit_normal.fit_many(xs, method=crawl, max_steps=10**6)
        signal.signal(signal.SIGINT, previous)
        for thread in threading.enumerate():
            if thread.name.startswith("mlejax"):
                thread.join(10)
                assert not thread.is_alive()

    def test_progress(self, stacked, capsys):
        common.normal.fit_many(stacked)
        assert not capsys.readouterr().err
        common.normal.fit_many(stacked, progress=True)
        assert "/3000" in capsys.readouterr().err

    def test_a_large_regression_keeps_no_whole_copy_of_its_data(self, rng, monkeypatch):
        x = rng.normal(size=(400_000, 40))
        y = 1.0 * (rng.uniform(size=len(x)) < 0.5)
        monkeypatch.setattr(plan, "_RESIDENT_BYTES", x.nbytes // 8)
        tracemalloc.start()
        try:
            fit = common.logit.fit({"x": x, "y": y})
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        mean = 1 / (1 + np.exp(-x @ fit.params["beta"]))
        assert_allclose(fit.cov, np.linalg.inv(x.T * (mean * (1 - mean)) @ x), atol=1e-14)
        assert peak < 0.8 * x.nbytes

    def test_a_batch_whose_density_calls_lapack(self, rng):
        xs = rng.normal(size=(600, 40, 3))
        model = ml.Model(
            lambda p, x: stats.multivariate_normal.logpdf(x, jnp.zeros(3), p), ml.positive_definite(np.eye(3))
        )
        assert_allclose(model.fit_many(xs).params, xs.mT @ xs / 40, atol=1e-4)
