"""Hard cases 48 to 58: a formula is coded once, from the rows that count."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.stats
import statsmodels.formula.api as smf
from jax.scipy import stats
from numpy.testing import assert_allclose

import mlejax as ml
from mlejax.models import linear_regression, poisson_regression

LEVELS = ["beta[Intercept]", "beta[scale(x)]", "beta[site[T.b]]", "beta[site[T.c]]", "scale"]


@pytest.fixture
def table(rng):
    x, site = rng.normal(10, 3, 90), np.tile(["a", "b", "c"], 30)
    y = 1 + 0.3 * x + (site == "c") + rng.normal(size=90)
    return pd.DataFrame({"y": y, "x": x, "z": rng.normal(size=90), "site": site, "n": rng.integers(1, 5, 90)})


def least_squares(y, *columns):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), *columns]), y)[0]


class TestNewRows:
    def test_48_they_are_coded_as_the_fits_were(self, table, tmp_path):
        model, new = linear_regression("y ~ scale(x) + site"), table.query("site != 'a' and x > 10")
        fit, peer = model.fit(table), smf.ols("y ~ x + site", table).fit()
        expected = scipy.stats.norm.logpdf(new.y, peer.predict(new), np.sqrt(peer.ssr / 90)).sum()
        fit.save(tmp_path / "fit")
        loaded = ml.load(tmp_path / "fit")
        for params in (fit.params, loaded.params, copy.deepcopy(fit.params), pickle.loads(pickle.dumps(fit.params))):
            assert model.loglik(params, new) == pytest.approx(expected)
        assert fit.loglik_of(pl.from_pandas(new.iloc[:, ::-1])) == pytest.approx(expected)
        assert loaded.attach(model, table).loglik_of(new) == pytest.approx(expected)
        with pytest.raises(ValueError, match="no level 'd'"):
            fit.loglik_of(new.assign(site="d"))

    def test_48_plain_values_are_coded_from_the_rows_given(self, table):
        z = (table.x - table.x.mean()) / table.x.std()
        loglik = linear_regression("y ~ scale(x)").loglik({"beta": [4.0, 1.0], "scale": 2.0}, table)
        assert loglik == pytest.approx(scipy.stats.norm.logpdf(table.y, 4 + z, 2).sum())

    def test_48_a_frames_columns_are_matched_by_name(self, table):
        model, reordered = linear_regression(), {"y": table.y, "x": table[["z", "x"]]}
        fit = model.fit({"y": table.y, "x": table[["x", "z"]]})
        assert model.loglik(fit.params, reordered) == pytest.approx(fit.loglik)
        assert fit.loglik_of(reordered) == pytest.approx(fit.loglik)

    @pytest.mark.parametrize("term", ["poly(x, 2)", "bs(x, df=4)", "cr(x, df=3, constraints='center')", "C(n, Sum)"])
    def test_every_transform_is_saved(self, table, tmp_path, term):
        model = linear_regression(f"y ~ {term}")
        fit = model.fit(table)
        fit.save(tmp_path / "fit")
        params = ml.load(tmp_path / "fit").params
        assert model.loglik(params, table[:3]) + model.loglik(params, table[3:]) == pytest.approx(fit.loglik)

    def test_a_batch_is_matched_by_its_groups(self, table):
        fits = linear_regression("y ~ scale(x)").fit_many(table, by="site")
        assert_allclose(fits.loglik_of(table.query("site != 'b'")[::-1], by="site"), fits.loglik * [1, np.nan, 1])

    @pytest.mark.parametrize("term", ["I(x - x.mean())", "I(x / x.max())", "I(x > x.median())", "lag(x)"])
    def test_a_term_that_depends_on_other_rows_codes_no_others(self, table, term):
        model = linear_regression(f"y ~ {term}")
        fit = model.fit(table, missing="drop")
        with pytest.raises(ValueError, match="depends on other rows"):
            fit.loglik_of(table[:20])
        with pytest.raises(ValueError, match="depends on other rows"):
            model.fit_many(table, by="site", missing="drop")

    def test_a_lag_does_not_close_a_gap(self, table):
        table.loc[40, "y"] = np.nan
        kept = table.assign(x=table.x.shift()).dropna()
        fit = linear_regression("y ~ lag(x)").fit(table, missing="drop")
        assert_allclose(fit.params["beta"], least_squares(kept.y, kept.x))


class TestRowsThatCount:
    def test_49_a_batch_has_one_coding(self, table):
        lacking = table.query("site != 'a'")
        with pytest.warns(ml.FitWarning):
            fits = linear_regression("y ~ site").fit_many([lacking, table])
        means = table.groupby("site").y.mean()
        contrast = fits.derive(lambda p: p["beta"][2] - p["beta"][1])
        assert_allclose(contrast.value, means.c - means.b)
        assert_allclose(fits.params["beta"][1], [means.a, means.b - means.a, means.c - means.a])

    def test_50_counts_are_repeated_rows(self, table):
        repeated = table.loc[table.index.repeat(table.n)]
        fit = linear_regression("y ~ scale(x)").fit(table, weights="n")
        assert_allclose(fit.params["beta"], least_squares(repeated.y, scipy.stats.zscore(repeated.x, ddof=1)))

    def test_51_narrow_integers(self, table, rng):
        age, w = rng.integers(20, 90, (2, 90))
        fit = linear_regression("y ~ I(age**2) + age:w").fit(table.assign(age=age.astype("i1"), w=w.astype("i1")))
        assert_allclose(fit.params["beta"], least_squares(table.y, age**2, age * w))

    def test_conditions_are_added_and_joined(self, table):
        a, b = table.x > 10, table.z > 0
        for term, column in ("I(a + b)", 1 * a + b), ("I(a & b)", a & b):
            fit = linear_regression(f"y ~ {term}").fit(table.assign(a=a, b=b))
            assert_allclose(fit.params["beta"], least_squares(table.y, column))

    def test_52_a_gap_in_a_condition(self, table):
        table.loc[7, "z"], model = np.nan, linear_regression("y ~ I(z > 0)")
        with pytest.raises(ValueError, match=r"'z' has a missing value .* row 7"):
            model.fit(table)
        kept = table.dropna()
        assert_allclose(model.fit(table, missing="drop").params["beta"], least_squares(kept.y, kept.z > 0))

    def test_53_a_level_without_rows_is_dropped(self, table):
        model, extra = linear_regression("y ~ scale(x) + site"), table[:5].assign(site="_", x=99.0)
        expected = least_squares(table.y, scipy.stats.zscore(table.x, ddof=1), table.site == "b", table.site == "c")
        for data, options in [
            (table.assign(site=pd.Categorical(table.site, ["none", "a", "b", "c"])), {}),
            (pd.concat([extra.assign(y=np.nan), table]), {"missing": "drop"}),
            (pd.concat([extra.assign(n=0), table.assign(n=1)]), {"weights": "n"}),
        ]:
            fit = model.fit(data, **options)
            assert fit.names == LEVELS
            assert_allclose(fit.params["beta"], expected)
            assert fit.loglik_of(data, **options) == pytest.approx(fit.loglik)

    def test_53_what_a_group_cannot_tell_is_nan_in_tables(self, table):
        table["half"] = np.where(table.site == "c", 0, np.arange(90) % 2)
        with pytest.warns(ml.FitWarning):
            fits = linear_regression("y ~ site").fit_many(table, by="half")
        assert fits.to_frame()["beta[site[T.c]]"].isna().tolist() == [False, True]
        assert fits[1].to_frame().estimate.isna().tolist() == [False, False, True, False]

    def test_a_categorical_keeps_the_order_of_its_levels(self, table):
        order = ["c", "a", "b"]
        for data in (
            table.assign(site=pd.Categorical(table.site, order)),
            pl.from_pandas(table).cast({"site": pl.Enum(order)}),
        ):
            assert linear_regression("y ~ site").fit(data).names[1:3] == ["beta[site[T.a]]", "beta[site[T.b]]"]


def halved(x):
    return x / 2


class TestSpellings:
    def test_54_containers_of_text(self, table):
        expected = least_squares(table.y, table.site == "b", table.site == "c")
        for data in [
            table.astype({"site": "string[python]"}),
            table.astype({"site": pd.ArrowDtype(pa.string())}),
            pa.RecordBatch.from_pandas(table),
            {"y": list(table.y), "site": np.array(list(table.site), "T")},
        ]:
            assert_allclose(linear_regression("y ~ site").fit(data).params["beta"], expected)

    def test_54_methods_functions_and_odd_names(self, table):
        power = 2  # noqa: F841 - read by the formula
        for term, column in [
            ("I(z.abs())", table.z.abs()),
            ("halved(x)", table.x / 2),
            ("I(x**power)", table.x**2),
            ("np.log(`x value`)", np.log(table.x)),
            ("np.log(scale)", np.log(table.x)),
        ]:
            fit = linear_regression(f"y ~ {term}").fit(table.assign(**{"x value": table.x, "scale": table.x}))
            assert_allclose(fit.params["beta"], least_squares(table.y, column))

    def test_54_offsets(self, table, rng):
        table["k"] = rng.poisson(table.n * np.exp(0.3 * table.z))
        expected = smf.poisson("k ~ z", table, offset=np.log(table.n)).fit(disp=False).params
        by_series = poisson_regression("k ~ z", offset=np.log(table.n))
        for model in poisson_regression("k ~ z + offset(np.log(n))"), by_series:
            assert_allclose(model.fit(table).params["beta"], expected, rtol=1e-6)
        with pytest.raises(ValueError, match="different orders"):
            by_series.fit(table[::-1])
        with pytest.raises(ValueError, match="belongs to the rows of its fit"):
            by_series.fit(table).loglik_of(table)

    def test_55_too_many_levels(self):
        with pytest.raises(ValueError, match="name has 10,000 levels"):
            linear_regression("y ~ name").fit({"y": np.ones(10_000), "name": np.arange(10_000).astype(str)})

    def test_56_an_intercept_is_added_on_request(self, table):
        for x in table[["x", "z"]], table[["x", "z"]].to_numpy():
            fit = linear_regression(intercept=True).fit({"y": table.y, "x": x})
            assert fit.names[0] == "beta[Intercept]"
            assert_allclose(fit.params["beta"], least_squares(table.y, table.x, table.z))

    @pytest.mark.parametrize("formula", ["y ~ x +* z", "y ~ (x", "y ~ w", "y ~ np.log(w)", "y ~ x + (1 | site)"])
    def test_an_error_is_one_plain_line(self, table, formula):
        with pytest.raises(ValueError, match="The formula") as caught:
            linear_regression(formula).fit(table)
        assert str(caught.value).isprintable()


class TestOwnDensities:
    @staticmethod
    def model(formula):
        return ml.Model(
            lambda p, row: stats.norm.logpdf(row["y"], row["x"] @ p["beta"], p["scale"]),
            {"beta": ml.coefficients("x"), "scale": ml.positive(1.0)},
            designs={"x": formula},
        )

    def test_a_design_with_its_coefficients(self, table):
        fit = self.model("scale(x) + site").fit(table, constants={"unused": 1})
        assert fit.names == LEVELS
        assert fit.loglik == pytest.approx(smf.ols("y ~ x + site", table).fit().llf)

    def test_shared_columns(self, table, rng):
        ys = rng.normal(size=(3, 90))
        fits = self.model("scale(x)").fit_many({"y": ys}, shared=table[["x"]])
        assert_allclose(fits.params["beta"], [least_squares(y, scipy.stats.zscore(table.x, ddof=1)) for y in ys])

    def test_an_offset_must_be_used(self, table):
        with pytest.raises(ValueError, match="x_offset"):
            self.model("z + offset(n)").fit(table)


class TestCensoring:
    def test_57_a_response_that_would_be_ignored(self, table):
        data = table.assign(t=np.exp(table.y), seen=table.z > 0)
        with pytest.raises(ValueError, match="differs from the response 'y'"):
            ml.censored(linear_regression("y ~ x"), lower="t", event="seen").fit(data)

    @pytest.mark.parametrize("missing", ["raise", "drop"])
    def test_58_other_programs_codes(self, missing):
        weibull, t = ml.models.weibull(), np.array([1.0, 2, 3, 4])
        with pytest.raises(ValueError, match=r"row 2, .* write inf"):
            ml.censored(weibull).fit({"lower": t, "upper": [1, 2, np.nan, 4]}, missing=missing)
        by_event = ml.truncated(ml.censored(weibull, lower="t", event="died"), lower=0.5)
        with pytest.raises(ValueError, match=r"row 1, .* Write 1 for an event and 0"):
            by_event.fit({"t": t, "died": [1, 2, 2, 1]}, missing=missing)
