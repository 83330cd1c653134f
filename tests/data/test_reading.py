"""Data as users hold them give the result of clean data, or an error that names the cause."""

import decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose, assert_array_equal

import mlejax as ml
from tests import common
from tests.common import by_name

Y = np.array([3.0, 1.0, 4.0, 1.0, 5.0, 9.0, 2.0, 6.0])
GAPPY = [3, None, 1, 4, 1, 5, 9, 2, 6]
effects = ml.Model(lambda p, row: stats.norm.logpdf(row["y"], p["alpha"][row["group"]]), {"alpha": np.zeros(3)})


def assert_is_fit_of(fit, y):
    assert_allclose([fit.params["mu"], fit.params["sigma"]], [y.mean(), y.std()], rtol=1e-9)
    assert fit.stderr["mu"] == pytest.approx(y.std() / np.sqrt(len(y)))
    assert fit.nobs == len(y)


@pytest.mark.parametrize(
    "data",
    [
        Y.tolist(),
        Y[:, None],
        Y.astype(">f4"),
        Y.astype(np.uint8),
        np.repeat(Y, 2)[::2],
        jnp.asarray(Y),
        Y.astype(object),
        [decimal.Decimal(y) for y in Y],
        pd.Series(Y, index=np.arange(8)[::-1]),
        pd.Series(Y).astype("Int32"),
        pl.Series(Y),
        pa.chunked_array([Y[:3], Y[3:]]),
    ],
)
def test_forms_of_one_column(data):
    assert_is_fit_of(common.normal.fit(data), Y)


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame, pa.table, lambda d: pd.DataFrame(d).to_records()])
def test_columns_that_the_density_does_not_read_do_not_count(frame):
    columns = {"name": list("abcdefgh"), "gaps": np.full(8, np.nan), "y": Y, "day": np.arange(8).astype("M8[ms]")}
    assert_is_fit_of(by_name.fit(frame(columns)), Y)
    jitted = ml.Model(jax.jit(lambda p, row: common.normal_logpdf(p, row["y"])), common.LOCATION_SCALE)
    assert_is_fit_of(jitted.fit(frame(columns)), Y)


@pytest.mark.parametrize(
    "column",
    [
        GAPPY,
        np.array(GAPPY, float),
        np.ma.masked_equal([3, -9, 1, 4, 1, 5, 9, 2, 6], -9),
        pd.array(GAPPY, "Int64"),
        pd.Series(GAPPY, dtype="Int64"),
        pd.Series(GAPPY, dtype="Float64"),
        pd.Series([3, pd.NA, 1, 4, 1, 5, 9, 2, 6], dtype=object),
        pl.Series(GAPPY),
        pa.chunked_array([GAPPY]),
    ],
)
def test_missing_values(column):
    with pytest.raises(ValueError, match=r"'y' has a missing value .* row 1\."):
        by_name.fit({"y": column})
    assert_is_fit_of(by_name.fit({"y": column}, missing="drop"), Y)


def test_a_density_may_handle_missing_values_itself():
    def logpdf(p, y):
        return jnp.where(jnp.isnan(y), 0.0, common.normal_logpdf(p, jnp.nan_to_num(y)))

    fit = ml.Model(logpdf, common.LOCATION_SCALE).fit(pl.Series(GAPPY), missing="keep")
    assert (fit.params["mu"], fit.nobs) == (pytest.approx(Y.mean()), 9)


def test_nan_in_a_column_that_is_only_compared():
    model = ml.Model(lambda p, r: jnp.where(r["event"] == 1, jnp.log(p), 0) - p * r["time"], ml.positive(1.0))
    with pytest.raises(ValueError, match=r"'event' has a missing value .* row 2"):
        model.fit({"time": Y[:4], "event": [1, 0, np.nan, 1]})


def test_starts_from_the_data_see_only_the_rows_that_count():
    model = ml.Model(common.normal_logpdf, lambda y: {"mu": y.mean(), "sigma": ml.positive(y.std())})
    assert_is_fit_of(model.fit(np.array(GAPPY, float), missing="drop"), Y)


@pytest.mark.parametrize(("dtype", "centre"), [(np.uint16, 90), (np.int32, 60_000)])
def test_narrow_integers_do_not_overflow(rng, dtype, centre):
    y = rng.poisson(centre, 50)
    model = ml.Model(lambda p, y: jnp.log(p) - p * (y - 100) ** 2, ml.positive(1.0))
    assert model.fit(y.astype(dtype)).params == pytest.approx(1 / ((y - 100.0) ** 2).mean(), rel=1e-9)


@pytest.mark.parametrize(
    "use", [lambda c: c, lambda c: 1.0 * (c == "a"), lambda c: 2 * c, jnp.log, lambda c: jnp.arange(3.0)[c]]
)
@pytest.mark.parametrize("column", [list("abababab"), pd.Series(list("abababab"), dtype="category")])
def test_text_in_a_column_that_is_used(use, column):
    model = ml.Model(lambda p, row: stats.norm.logpdf(row["y"], p * use(row["kind"])), 0.0)
    with pytest.raises(ValueError, match=r"Column 'kind' holds (text|categories)"):
        model.fit(pd.DataFrame({"y": Y, "kind": column}))


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        ({"y": Y, "x": Y[:5]}, "y has 8 and x has 5"),
        ({"y": []}, "no rows"),
        ({"y": 1.0}, "single value"),
        ({"z": Y}, "asks for 'y'.*columns are 'z'"),
        ({"y": pd.Series(Y), "x": pd.Series(Y)[::-1]}, "index in different orders"),
        (pl.LazyFrame({"y": Y}), "collect"),
    ],
)
def test_bad_data(data, complaint):
    with pytest.raises(ValueError, match=complaint):
        by_name.fit(data)


class TestWeights:
    def test_counts(self):
        fit = common.unit_normal.fit([0, 2, 4, 6], weights=[1, 2, 3, 4])
        assert (fit.params["mu"], fit.stderr["mu"], fit.nobs) == (pytest.approx(4), pytest.approx(0.1**0.5), 10)

    def test_a_row_of_weight_zero_may_hold_anything(self):
        data = {"y": np.append([np.inf, np.nan], Y), "w": [0, 0, 2, 1, 1, 1, 1, 1, 1, 1]}
        assert_is_fit_of(by_name.fit(data, weights="w"), np.append(Y, 3))

    @pytest.mark.parametrize("weight", [0.5, -1, np.nan, np.inf])
    def test_anything_but_counts(self, weight):
        with pytest.raises(ValueError, match=r"row 1 .*sampling_weights="):
            common.normal.fit(Y[:3], weights=[1, weight, 1])


class TestIndices:
    @pytest.mark.parametrize(("codes", "row"), [([1, 2, 3, 1], 2), ([0, -1, 2, 1], 1)])
    def test_out_of_range(self, codes, row):
        with pytest.raises(ValueError, match=f"column 'group' is out of range .* row {row} "):
            effects.fit({"y": Y[:4], "group": codes})

    def test_out_of_range_in_a_joint_model(self):
        model = ml.Model.joint(lambda p, d: stats.norm.logpdf(d["y"], p[d["group"]]), np.zeros(3))
        with pytest.raises(ValueError, match=r"column 'group' is out of range .* row 2"):
            model.fit({"y": Y[:4], "group": [1, 2, 3, 0]})

    def test_out_of_range_inside_a_loop(self):
        def loglik(p, d):
            return jax.lax.scan(lambda _, row: (0, stats.norm.logpdf(row["y"], p[row["group"]])), 0, d)[1]

        model = ml.Model.joint(loglik, np.zeros(3))
        assert_allclose(model.fit({"y": Y[:3], "group": [1, 2, 0]}).params, Y[[2, 0, 1]])
        with pytest.raises(ValueError, match="'group' is out of range"):
            model.fit({"y": Y[:3], "group": [1, 3, 0]})

    def test_a_lookup_that_is_discarded_is_no_fault(self):
        def logpdf(p, row):
            return stats.norm.logpdf(row["y"], jnp.where(row["group"] == 0, 0.0, p[row["group"] - 1]))

        assert_allclose(ml.Model(logpdf, np.zeros(2)).fit({"y": Y[:3], "group": [0, 1, 2]}).params, Y[1:3])

    def test_in_a_batch_only_that_dataset_is_invalid(self):
        with pytest.warns(ml.FitWarning, match="1 INVALID"):
            fits = effects.fit_many({"y": Y[:6].reshape(2, 3), "group": [[0, 1, 5], [0, 1, 2]]})
        assert_allclose(fits.params["alpha"], [[np.nan] * 3, Y[3:6]])


def test_the_users_data_are_never_modified():
    y, weights = np.array(GAPPY, float), np.arange(9)
    before = y.copy(), weights.copy()
    common.normal.fit(y, weights=weights, missing="drop", start=lambda y: y.sort() or {"mu": y[0]})
    assert_array_equal((y, weights), before)
    assert y.flags.writeable
