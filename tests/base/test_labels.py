"""Hard cases 59, 60, 66, 67 and 75, and the changes to a table that must not matter."""

import json

import dask.dataframe
import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.scipy import stats
from numpy.testing import assert_allclose, assert_array_equal

import mlejax as ml
from tests import common

shifted = ml.Model(lambda p, row: stats.norm.logpdf(row["y"], p["mu"] + row["shift"]), {"mu": 0.0})
line = ml.models.linear_regression("y", ["a", "b"])


@pytest.fixture
def table(rng):
    return pd.DataFrame({name: rng.normal(size=12) for name in "yab"} | {"site": list("pqr") * 4})


class TestByLabel:
    def test_59_constants_for_groups(self, table):
        shifts = pd.DataFrame({"shift": [30.0, 10, 20]}, index=list("rpq"))
        fits = shifted.fit_many(table, by="site", constants=shifts)
        assert_allclose(fits.params["mu"], table.groupby("site").y.mean() - [10, 20, 30])
        with pytest.raises(ValueError, match="labels of all the groups"):
            shifted.fit_many(table, by="site", constants=shifts.rename({"r": "s"}))

    def test_59_rows_in_another_order(self, table):
        backward, frames = table.a[::-1], [table, table]
        long = pd.concat([table.assign(site="p"), table.assign(site="q")[::-1]])
        for call in [
            lambda: shifted.fit(table, shared={"shift": backward}),
            lambda: shifted.fit_many(frames, shared={"shift": backward}),
            lambda: shifted.fit_many(long, by="site", shared={"shift": table.a}),
            lambda: line.fit_many(frames, sampling_weights=[table.a.abs(), backward.abs()]),
            lambda: line.fit_many(frames, cov=ml.cluster([table.site, table.site[::-1]])),
        ]:
            with pytest.raises(ValueError, match="different orders"):
                call()

    def test_59_series_that_dropped_their_own_gaps(self, table):
        with pytest.raises(ValueError, match="different labels"):
            shifted.fit({"y": table.y.drop(2), "shift": table.a.drop(7)})

    def test_two_samples_need_no_common_index(self, table):
        model = ml.Model.joint(lambda p, d: sum(stats.norm.logpdf(x, p).sum() for x in d), 0.0)
        assert model.fit((table.y[:6], table.y[6:])).params == pytest.approx(table.y.mean())

    def test_59_values_for_parameters(self, table):
        values = pd.Series({"b": 3.0, "Intercept": 1.0, "a": 2.0})
        assert_array_equal(line.fit(table, fixed={"beta": values}).params["beta"], [1, 2, 3])
        assert_array_equal(line.fit(table, fixed=values.rename("beta[{}]".format)).params["beta"], [1, 2, 3])
        assert line.loglik({"beta": values, "scale": 1}, table) == line.loglik({"beta": [1, 2, 3], "scale": 1}, table)
        by_site = pd.DataFrame([3 * values, values, 2 * values], list("rpq"))
        fits = line.fit_many(table, by="site", fixed={"beta": by_site})
        assert_array_equal(fits.params["beta"], np.outer([1, 2, 3], [1, 2, 3]))
        with pytest.raises(ValueError, match="labels c, which are not among"):
            line.fit(table, start={"beta": values.rename({"b": "c"})})
        with pytest.raises(ValueError, match="not among 0, 1 and 2"):
            common.linear.fit({"y": table.y, "x": np.ones((12, 3))}, start={"beta": values})

    def test_labelled_estimates_are_ordinary_arrays(self, table):
        beta = line.fit(table).params["beta"]
        assert_array_equal(jax.jit(lambda b: 2 * b)(beta), beta + beta)
        assert {type(2 * beta), type(beta[::-1])} == {np.ndarray}
        assert repr(beta).startswith("array([")
        assert type(beta.sum()) is np.float64


class TestContainers:
    def test_60_masks_in_a_list(self):
        rows = [np.ma.masked_equal([1.0, 2, 99], 99), np.ma.masked_equal([99.0, 4, 6], 99)]
        assert_allclose(shifted.fit_many({"y": rows}, constants={"shift": 0.0}, missing="drop").params["mu"], [1.5, 5])

    @pytest.mark.parametrize("ids", [[2**64, 2**64 + 1], [-1, 2**63 + 1], np.array([2**63, 2**63 + 1], np.uint64)])
    def test_60_huge_group_ids(self, ids):
        by = np.tile(ids, 2) if isinstance(ids, np.ndarray) else ids * 2
        fits = common.unit_normal.fit_many(np.arange(4.0), by=by)
        assert fits.labels.tolist() == list(ids)
        assert_allclose(fits.params["mu"], [1, 2])

    def test_60_a_list_of_columns(self, table):
        model = ml.Model(lambda p, row: stats.norm.logpdf(row[1], p + row[0]), 0.0)
        with pytest.raises(ValueError, match="as a tuple"):
            model.fit([table.a, table.y])
        assert model.fit(list(table[["a", "y"]].to_numpy())).params == pytest.approx((table.y - table.a).mean())

    def test_66_jit_would_reorder_a_dict_of_columns(self, table):
        data = {"y": table.y.to_numpy(), "x": {"b": table.b.to_numpy(), "a": table.a.to_numpy()}}
        with pytest.raises(ValueError, match="order of a dict's columns"):
            jax.jit(ml.models.linear_regression().estimate)(data)

    def test_66_edits_that_cancel_in_a_sum_are_noticed(self, rng):
        x = rng.normal(size=4 * 1021)
        fit = common.unit_normal.fit(x)
        x[[0, 1, 1021, 1022]] *= -1
        with pytest.raises(ValueError, match="have been changed"):
            fit.profile("mu")

    @pytest.mark.parametrize(
        "labels",
        [
            np.array(["b", "a"] * 2, "T"),
            pd.cut(pd.Series([1.0, 2, 8, 9]), 2),
            pd.Series(pd.PeriodIndex(["2020Q1", "2020Q2"] * 2, freq="Q")),
        ],
        ids=["strings", "intervals", "periods"],
    )
    def test_67_labels_load_as_they_were(self, labels, tmp_path):
        fits = common.unit_normal.fit_many(np.arange(4.0), by=labels)
        fits.save(tmp_path / "fits")
        loaded = ml.load(tmp_path / "fits")
        assert loaded.labels.tolist() == sorted(set(labels))
        assert loaded.labels.dtype == fits.labels.dtype
        pd.testing.assert_frame_equal(loaded.to_frame(), fits.to_frame())

    def test_67_a_file_with_a_pickle_is_refused_with_the_reason(self, tmp_path):
        header = np.frombuffer(json.dumps({"mlejax": 1}).encode(), np.uint8)
        np.savez(tmp_path / "old.npz", header=header, **{"key.0": np.array(["a"], object)})
        with pytest.raises(ValueError, match="holds a pickle"):
            ml.load(tmp_path / "old.npz")

    def test_75_statuses_as_integers(self):
        with pytest.warns(ml.FitWarning):
            fits = common.unit_normal.fit_many(np.array([[1.0, 2], [1, np.nan]]))
        assert fits.status.astype(np.int8).tolist() == [0, 5]

    def test_75_a_dask_frame(self, table):
        with pytest.raises(ValueError, match=r"\.compute\(\)"):
            line.fit(dask.dataframe.from_pandas(table))


CONTAINERS = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "numpy": lambda frame: {name: np.asarray(frame[name]) for name in frame},
    "lists": lambda frame: frame.to_dict("list"),
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
}
by_formula = ml.models.poisson_regression("y ~ scale(age) + I(age**2) + flag + site")
by_hand = ml.Model(
    lambda p, row: stats.norm.logpdf(row["y"], p["a"] + p["b"] * (row["age"] ** 2 + row["flag"])), {"a": 0.0, "b": 0.0}
)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 1000),
    container=st.sampled_from(list(CONTAINERS)),
    number=st.sampled_from(["i1", "u1", "i4", "i8", "f4", "f8", "O"]),
    flag=st.sampled_from(["?", "i1", "f8"]),
    unused_level=st.booleans(),
    gaps=st.booleans(),
    counted=st.booleans(),
)
def test_only_the_problem_matters(seed, container, number, flag, unused_level, gaps, counted):
    rng = np.random.default_rng(seed)
    clean = pd.DataFrame({"age": rng.integers(18, 90, 48), "flag": np.arange(48) % 8 < 4, "site": list("abc") * 16})
    clean = clean.assign(y=rng.poisson(8, 48), n=rng.integers(1, 4, 48), batch=np.repeat(["u", "v"], 24))
    repeated = clean.loc[clean.index.repeat(clean.n)].reset_index(drop=True)
    frame = (clean if counted else repeated).astype({"age": number, "y": number, "flag": flag})
    if gaps:
        frame = pd.concat([frame, frame[:3].assign(y=np.nan, site="_", age=frame.age.max())])
    if unused_level:
        frame["site"] = pd.Categorical(frame.site, ["-", "_", "a", "b", "c"])
    frame = frame.assign(notes=None, other=np.nan).iloc[rng.permutation(len(frame))]
    data = CONTAINERS[container](frame[rng.permutation(frame.columns)])
    options = {"weights": "n" if counted else None, "missing": "drop" if gaps else "raise"}

    plain = repeated.assign(z=(repeated.age - repeated.age.mean()) / repeated.age.std(), flag=1.0 * repeated.flag)
    for group in (None, "u", "v"):
        if group is None:
            fits, rows = [model.fit(data, **options) for model in (by_formula, by_hand)], plain
        else:
            fits = [model.fit_many(data, by="batch", **options).get(group) for model in (by_formula, by_hand)]
            rows = plain[plain.batch == group]
        peer = smf.poisson("y ~ z + I(age**2) + flag + site", rows).fit(disp=False)
        order = ["Intercept", "z", "I(age ** 2)", "flag", "site[T.b]", "site[T.c]"]
        assert_allclose(fits[0].stderr["beta"], peer.bse[order], rtol=1e-4)
        assert_allclose((fits[0].params["beta"] - peer.params[order]) / peer.bse[order], 0, atol=1e-4)
        slope, intercept = np.polyfit(rows.age**2 + rows.flag, rows.y, 1)
        assert fits[1].params == pytest.approx({"a": intercept, "b": slope}, rel=1e-6)
