"""What the author of a density is told when it is not finite, or its derivatives are wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mlejax as ml
from tests import common
from tests.common import exponential_with

X = np.random.default_rng(1).gamma(2, 1, 60)


class TestDebugger:
    def test_a_row_outside_the_domain(self):
        x = np.where(np.arange(60) == 17, -1, X)
        with pytest.raises(ValueError, match=r"row 17 \(value = -1\).*log\(-1\) = nan, at line \d+ of common.py"):
            common.lognormal.fit(x)
        with pytest.raises(ValueError, match=r"-inf in row 17 \(value = -1\).*outside the support"):
            common.gamma.fit(x)

    def test_a_row_of_a_joint_model(self):
        with pytest.raises(ValueError, match=r"row 17.*log\(-1\)"):
            ml.Model.joint(common.lognormal_logpdf, common.LOCATION_SCALE).fit(np.where(np.arange(60) == 17, -1, X))

    def test_nan_from_a_branch_that_is_not_chosen_does_not_spoil_the_fit(self):
        def logpdf(p, x):
            return jnp.where(x > 0, 2 * jnp.log(jnp.sqrt(p * x)) - p * x, 0.0)

        fit = ml.Model(logpdf, ml.positive(1.0)).fit(np.append(X, -1))
        assert_allclose([fit.params, fit.stderr], np.array([1, 60**-0.5]) / X.mean())

    def test_a_derivative_that_does_not_exist(self):
        rough = jax.custom_jvp(lambda y, x: y * x)
        rough.defjvp(lambda primals, tangents: (rough(*primals), tangents[0] / primals[1]))
        model = ml.Model(lambda p, x: -(p["a"] ** 2) - rough(p["b"], x), {"a": 0.0, "b": ml.positive(1)})
        with pytest.raises(ValueError, match=r"score for b is not finite in row 60 .*test_debugger.py"):
            model.fit(np.append(X, 0))


class TestCheck:
    def test_a_sound_density(self):
        report = common.gamma.check(X)
        assert report.ok
        assert not report.notes
        assert report.loglik == pytest.approx(-X.sum())

    def test_a_wrong_derivative(self):
        log = jax.custom_jvp(lambda y: jnp.log(y))
        log.defjvps(lambda tangent, _, y: 2 * tangent / y)
        assert "score for rate disagrees" in str(exponential_with(log).check(X))
        with pytest.warns(ml.FitWarning, match="NOT_CONVERGED"):
            exponential_with(log).fit(X)

    def test_a_row_that_is_not_finite(self):
        (problem,) = common.lognormal.check(np.append(X, 0)).problems
        assert "row 60" in problem

    def test_notes(self):
        narrow = jnp.float32(0.1)
        report = ml.Model(lambda p, x: -narrow * jnp.abs(x - p["a"]), {"a": 0.0, "spare": 1.0}).check(X)
        assert report.ok
        assert ["spare" in report.notes[0], "float32" in report.notes[1], "kink" in report.notes[2]] == [True] * 3
