"""Frames as people have them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import mlejax as ml

model = ml.models.linear_regression("y", ["x", "flag"])


@pytest.fixture
def clean(rng):
    columns = {"y": rng.normal(size=120), "x": 1.0 * rng.integers(9, size=120), "flag": 1.0 * rng.integers(2, size=120)}
    return pd.DataFrame(columns | {"site": np.repeat(["Zürich", "東京", "Åre"], 40), "year": np.tile([2020, 2021], 60)})


@pytest.mark.parametrize(
    "types",
    [
        {"y": "Float64", "x": "Int16", "flag": "boolean"},
        {"y": object, "x": object, "flag": bool},
        {"y": "float64[pyarrow]", "x": "uint8[pyarrow]", "flag": "bool[pyarrow]"},
        {"site": "category", "year": "category"},
        {"site": "string", "year": "Int64"},
    ],
)
def test_types_and_a_repeated_index_change_nothing_and_the_keys_join_back(clean, rng, types):
    table = clean.astype(types).iloc[rng.permutation(120)].set_axis(rng.integers(30, size=120))
    assert_allclose(model.fit(table).params["beta"], model.fit(clean).params["beta"])
    joined = table.merge(model.fit_many(table, by=["site", "year"]).to_frame(), on=["site", "year"], validate="m:1")
    assert len(joined) == 120
    own = joined[(joined.site == "東京") & (joined.year == 2021)]
    assert own["beta[x]"].iloc[0] == pytest.approx(model.fit(own).params["beta"][1], abs=1e-5)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda t: t.astype({"x": str}), "'x' holds text"),
        (lambda t: pl.from_pandas(t.astype({"x": str})), "'x' holds text"),
        (lambda t: t.astype({"x": "category"}), "'x' holds categories"),
        (lambda t: t.assign(x=t.x.astype(object).where(t.index != 5, "n/a")), "'x' holds text"),
        (lambda t: t.assign(x=t.x.astype("Int64").where(t.index != 5)), "'x' has a missing value.*row 5"),
        (lambda t: t.assign(flag=t.flag.astype("boolean").where(t.index != 5)), "'flag' has a missing value.*row 5"),
        (lambda t: t.assign(y=t.y.astype(object).where(t.index != 5, pd.NA)), "'y' has a missing value.*row 5"),
        (lambda t: t.drop(columns="x"), "'x'"),
    ],
)
def test_an_unusable_column_is_named(clean, change, complaint):
    with pytest.raises(ValueError, match=complaint):
        model.fit(change(clean))


@pytest.mark.parametrize("kind", [object, "string", "category"])
def test_a_null_label_is_named(clean, kind):
    with pytest.raises(ValueError, match="'site' has no label in row 5"):
        model.fit_many(clean.assign(site=clean.site.where(clean.index != 5).astype(kind)), by="site")


def test_dates_as_keys(clean, tmp_path):
    table = clean.assign(day=pd.to_datetime(clean.year.astype(str)).dt.tz_localize("Europe/Zurich"))
    fits = model.fit_many(table, by="day")
    fits.save(tmp_path / "fits")
    assert (
        len(table.merge(fits.to_frame(), on="day"))
        == len(table.merge(ml.load(tmp_path / "fits").to_frame(), on="day"))
        == 120
    )
    assert fits.get(table.day[1]).loglik == fits[1].loglik


def test_all_that_is_made_from_a_batch_keeps_its_keys(clean):
    fits = model.fit_many(clean, by=["site", "year"])
    later = fits[fits.to_frame().year == 2021]
    assert later.to_frame().equals(fits.to_frame().query("year == 2021").reset_index(drop=True))
    for result in [
        later.derive(lambda p: p["beta"]),
        later.wald_test("beta[x]"),
        later.profile("scale", points=3),
        later.bootstrap(3, "parametric"),
        ml.compare(later, later),
    ]:
        assert list(result.to_frame().groupby(["site", "year"]).groups) == later.labels.tolist()
        assert "東京" in str(result)
    assert len(fits[~fits.converged].to_frame()) == 0


def test_cluster_labels_from_a_frame_sorted_since_are_refused(clean):
    fit = model.fit(clean)
    expected = fit.with_cov(ml.cluster("site")).cov
    assert_allclose(fit.with_cov(ml.cluster(clean.site.map({"Zürich": 3, "東京": 1, "Åre": 2}))).cov, expected)
    with pytest.raises(ValueError, match="another order"):
        fit.with_cov(ml.cluster(clean.sort_values("x", ignore_index=True).site))


def test_a_mean_within_one_cluster_has_no_clustered_error(clean):
    fit = ml.models.linear_regression("y ~ site").fit(clean, cov=ml.cluster("site"))
    assert np.isnan(fit.stderr["beta"]).all()
    assert fit.stderr["scale"] > 0
    assert "cancel within every cluster" in fit.message


def test_a_frame_is_no_matrix(clean):
    with pytest.raises(ValueError, match="to_numpy"):
        ml.Model(lambda p, row: row["x"] @ p, np.zeros(2)).fit({"x": clean[["x", "flag"]]})
