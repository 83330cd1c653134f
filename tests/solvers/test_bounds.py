"""The solver's exact landings on a parameter's limits."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose

import mlejax as ml
from tests.common import fit_with_status


def excess_logpdf(p, row):
    return stats.norm.logpdf(row["y"], p["mu"], jnp.sqrt(1 + p["excess"]))


class TestActiveSet:
    mean = ml.Model(lambda p, x: stats.norm.logpdf(x, p["mu"]), {"mu": ml.interval(3.0, 2, 5)})
    spread = ml.Model(excess_logpdf, {"mu": 0.0, "excess": ml.positive(1.0)})

    @pytest.fixture
    def z(self, rng):
        """With a mean of 0 and a variance of 1."""
        z = rng.normal(size=50)
        return (z - z.mean()) / z.std()

    @pytest.mark.parametrize(("centre", "bound"), [(1.7, 2), (5.3, 5)])
    def test_either_end_of_an_interval_is_reached_exactly(self, z, centre, bound):
        fit = fit_with_status("BOUNDARY", self.mean, centre + z)
        assert fit.params["mu"] == bound
        assert fit.loglik == pytest.approx(-25 * (np.log(2 * np.pi) + 1 + 0.3**2), abs=1e-10)
        # Creeping gains a factor of e at each step, and would take over 20.
        assert fit.steps <= 12

    def test_a_variance_component_of_exactly_zero(self, z):
        fit = fit_with_status("BOUNDARY", self.spread, {"y": 3 + 0.8 * z})
        assert fit.params["excess"] == 0
        assert fit.verdicts == {"mu": "interior", "excess": "at_bound"}
        assert_allclose([fit.params["mu"], fit.stderr["mu"]], [3, 50**-0.5], rtol=1e-5)
        assert np.isnan(fit.stderr["excess"])
        assert fit.steps <= 15

    @pytest.mark.parametrize("centre", [2.01, 2.001, 4.999])
    def test_a_mean_just_inside_an_interval(self, z, centre):
        fit = self.mean.fit(centre + z)
        assert fit.verdicts == {"mu": "interior"}
        assert fit.params["mu"] == pytest.approx(centre, abs=2e-5)
        assert fit.stderr["mu"] == pytest.approx(50**-0.5, rel=1e-2)

    @pytest.mark.parametrize("excess", [1e-2, 1e-3])
    def test_a_variance_component_just_above_zero(self, z, excess):
        fit = self.spread.fit({"y": 3 + np.sqrt(1 + excess) * z})
        assert fit.params["excess"] == pytest.approx(excess, abs=2e-5)
        assert fit.stderr["excess"] == pytest.approx((1 + excess) * np.sqrt(2 / 50), rel=1e-2)
