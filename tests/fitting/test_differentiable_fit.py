"""`Model.estimate`, inside JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose

import mlejax as ml
from tests import common


class TestEstimate:
    def test_inside_jit_vmap_and_grad(self, rng):
        xs = rng.normal(3, 2, (4, 30))
        assert_allclose(jax.jit(jax.vmap(common.normal.estimate))(xs)["sigma"], xs.std(1), rtol=1e-12)
        for differentiate in (jax.grad, jax.hessian):
            ours = differentiate(lambda x: common.normal.estimate(x)["sigma"])(xs[0])
            assert_allclose(ours, differentiate(jnp.std)(xs[0]), atol=1e-12)

    def test_derivatives_agree_with_finite_differences_of_fits(self, rng):
        data, counts = common.logit_data(rng), rng.integers(3, size=200)
        move, extra = rng.normal(size=(200, 2)), rng.uniform(size=200)

        def beta(t):
            moved, penalty = data | {"x": data["x"] + t[0] * move}, ml.l2(2 + t[2])
            return common.logit.estimate(moved, weights=counts + t[1] * extra, penalty=penalty)["beta"]

        assert_allclose(beta(np.zeros(3)), common.logit.fit(data, weights=counts, penalty=ml.l2(2)).params["beta"])
        differences = [(beta(h) - beta(-h)) / 2e-5 for h in 1e-5 * np.eye(3)]
        assert_allclose(jax.jacrev(beta)(np.zeros(3)).T, differences, rtol=1e-6)

    def test_a_failure_is_nan_in_its_own_lane(self):
        x = common.design(np.repeat([0.0, 1], 20))
        ys = np.stack([np.repeat([0.0, 1], [10, 30]), np.tile([0.0, 1], 20)])
        betas = jax.vmap(lambda y: common.logit.estimate({"x": x, "y": y})["beta"])(ys)
        assert_allclose(betas, [[np.nan, np.nan], [0, 0]], atol=1e-12)

    def test_a_joint_model_that_closes_over_a_tracer(self, rng):
        x = rng.normal(size=30)

        def mean(shift):
            return ml.Model.joint(lambda p, x: stats.norm.logpdf(x, p + shift**2), 0.0).estimate(x)

        assert_allclose(jax.value_and_grad(mean)(3.0), [x.mean() - 9, -6])

    def test_a_declaration_cannot_depend_on_traced_values(self, rng):
        model = ml.Model(common.normal_logpdf, lambda x: {"mu": ml.fixed(np.median(x)), "sigma": ml.positive(1.0)})
        with pytest.raises(ValueError, match="not known inside jit"):
            jax.jit(model.estimate)(rng.normal(size=30))
