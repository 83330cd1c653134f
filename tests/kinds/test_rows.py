"""Independent rows with an extra term."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose

import mlejax as ml

X = np.random.default_rng(1).gamma(2, 1, 60)


class TestExtraTerm:
    extended = ml.Model(
        lambda p, x: jnp.log(p["yield"] * p["rate"]) - p["rate"] * x,
        {"yield": ml.positive(1.0), "rate": ml.positive(1.0)},
        extra=lambda p, constants: -p["yield"] + stats.norm.logpdf(constants["measured"], p["rate"], 0.01),
    )

    def test_it_is_counted_once_however_many_rows(self):
        x = np.tile(X, 20)
        fit = self.extended.fit(x, constants={"measured": 1 / X.mean()})
        assert_allclose([fit.params["yield"], fit.stderr["yield"]], [1200, np.sqrt(1200)])
        assert fit.stderr["rate"] == pytest.approx((1200 * X.mean() ** 2 + 1e4) ** -0.5)

    def test_a_dataset_may_have_no_rows(self):
        with pytest.warns(ml.FitWarning, match="1 BOUNDARY"):
            fits = self.extended.fit_many([X, []], constants={"measured": [1 / X.mean(), 0.3]})
        assert_allclose(fits.params["yield"], [60, 0])
        assert_allclose([fits.params["rate"][1], fits.stderr["rate"][1]], [0.3, 0.01])
