"""Likelihoods that see a whole dataset."""

import numpy as np
import pytest

import mlejax as ml
from tests import common

X = np.random.default_rng(1).gamma(2, 1, 60)


class TestJoint:
    @staticmethod
    def loglik(p, data):
        return common.normal_logpdf(p, data["a"]).sum() + common.normal_logpdf(p, data["b"]).sum()

    def test_arrays_may_differ_in_length(self):
        fit = ml.Model.joint(self.loglik, common.LOCATION_SCALE).fit({"a": X[:10], "b": X[10:]})
        assert fit.params["mu"] == pytest.approx(X.mean())
        assert np.isnan(fit.bic)

    def test_nobs(self):
        data = {"a": X[:30], "b": X[30:]}
        assert ml.Model.joint(self.loglik, common.LOCATION_SCALE).fit(data).nobs == 30
        assert ml.Model.joint(self.loglik, common.LOCATION_SCALE, nobs=60).fit(data).nobs == 60
        assert ml.Model.joint(lambda p, x: common.normal_logpdf(p, x[1:]), common.LOCATION_SCALE).fit(X).nobs == 59

    @pytest.mark.parametrize("options", [{"missing": "drop"}, {"weights": np.ones(60)}])
    def test_rows_are_never_cut_or_weighted(self, options):
        with pytest.raises(ValueError, match=r"Model\.joint"):
            ml.Model.joint(common.normal_logpdf, common.LOCATION_SCALE).fit(X, **options)
