import io

import numpy as np
import pytest
from jax.scipy import stats
from matplotlib.figure import Figure

import mlejax as ml
from tests import common

NAME = r"$\frac{$ <i>"
model = ml.Model(
    lambda p, x: stats.norm.logpdf(x, p[NAME], p["sigma"]),
    {NAME: 0.0, "sigma": ml.positive(1.0)},
    lambda key, p, x: common.normal_sample(key, {"mu": p[NAME], "sigma": p["sigma"]}, x),
)
XS = np.random.default_rng(0).normal(size=(50, 12))
RESULTS = {
    "fit": lambda fit: fit,
    "profile": lambda fit: fit.profile(NAME),
    "contour": lambda fit: fit.contour(NAME, "sigma"),
    "surface": lambda fit: fit.surface(NAME, "sigma", points=5),
    "bootstrap": lambda fit: fit.bootstrap(50),
    "calibration": lambda fit: fit.calibrate(50),
    "batch": lambda fit: model.fit_many(XS),
    "few": lambda fit: model.fit_many(XS[:3]),
    "profiles": lambda fit: model.fit_many(XS[:3]).profile(NAME),
}


def drawn(plot):
    ax = Figure().subplots()
    assert plot(ax=ax) is ax
    ax.figure.savefig(io.BytesIO(), format="png")
    return ax


@pytest.mark.parametrize("kind", RESULTS)
def test_names_stay_text(kind):
    result = RESULTS[kind](model.fit(XS[0]))
    ax = drawn(result.plot)
    assert any(
        NAME in text for text in [ax.get_xlabel(), ax.get_ylabel(), *(t.get_text() for t in ax.get_yticklabels())]
    )
    if kind not in ("contour", "surface"):
        assert "&lt;i&gt;" in result._repr_html_()


def test_a_band_follows_the_prediction():
    x = np.linspace(0, 1, 5)
    ax = drawn(lambda ax: model.fit(XS[0]).derive(lambda p: p[NAME] * x).plot(x, ax=ax))
    np.testing.assert_allclose(ax.lines[0].get_ydata(), XS[0].mean() * x)


def test_every_run_climbs_to_the_maximum():
    ax = drawn(model.fit(XS[0], restarts=4).plot_ascent)
    gaps = np.array([line.get_ydata() for line in ax.lines])
    assert len(gaps) == 4
    assert (np.diff(gaps) < 1e-9).all()
    assert gaps[:, -1].max() < 1e-8 < gaps[:, 0].min()
