import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special, stats
from numpy.testing import assert_allclose, assert_array_equal

from mlejax.compiler.corrections import corrected
from mlejax.compiler.graph import trace
from mlejax.compiler.one_kernel import as_one_kernel, compile_serial
from mlejax.objective.windows import blocks_at, window_on
from tests import common

on_a_tested_cpu = pytest.mark.skipif(
    jax.default_backend() != "cpu" or jax.__version_info__ >= (0, 13), reason="whole kernels are not used here"
)


def one_kernel(function, args):
    return compile_serial(as_one_kernel(function), args, {})


@on_a_tested_cpu
class TestOneKernel:
    def test_operands_that_are_unread_or_empty(self):
        program = one_kernel(lambda x, unread, empty: 2 * x + empty.sum(), (np.ones(3), np.ones(2), np.ones(0)))
        assert_array_equal(program(np.arange(3.0), np.ones(2), np.ones(0)), [0, 2, 4])

    def test_the_body_of_a_loop(self):
        body = as_one_kernel(lambda x, unread: 2 * x)

        def function(x, unread):
            return jax.lax.while_loop(lambda x: x[0] < 5, lambda x: body(x, unread), x)

        program = compile_serial(function, (np.ones(3), np.ones(2)), {})
        assert "xla_cpu_small_call" in program.as_text()
        assert_array_equal(program(np.arange(1.0, 4.0), np.ones(2)), [8, 16, 24])

    def test_large_constants_and_branches(self, rng):
        table, x = rng.normal(size=(2, 300_000))

        def function(x):
            return jax.lax.cond(x[0] > -100, lambda: jnp.exp(x) * table, lambda: x)

        assert_allclose(one_kernel(function, (x,))(x), np.exp(x) * table, rtol=1e-14)

    @pytest.mark.parametrize(
        "function",
        [
            lambda x: stats.t.logpdf(0.3, x),
            lambda x: stats.beta.logpdf(0.3, x, 2.0) + stats.nbinom.logpmf(3, x, 0.4),
            lambda x: stats.norm.logcdf(x) + stats.norm.cdf(x) + special.i0e(x) + special.gamma(x),
            lambda x: jnp.tanh(x) + jnp.arcsin(x) + jnp.arctanh(x) + jnp.arcsinh(x) + jnp.arccosh(1 + x),
            lambda x: jnp.log2(x) + jnp.cbrt(x) + jnp.sinc(x),
        ],
    )
    def test_common_functions_and_their_derivatives_keep_it(self, function):
        graph = corrected(trace(function, np.float64(0))[0])
        program = one_kernel(jax.value_and_grad(lambda x: graph(x)[0]), (np.float64(0.4),))
        slope = (function(0.4 + 1e-6) - function(0.4 - 1e-6)) / 2e-6
        assert_allclose(program(np.float64(0.4)), [function(0.4), slope], rtol=1e-7)

    @pytest.mark.parametrize("function", [jnp.sort, jnp.linalg.cholesky, lambda a: a @ a, lambda a: a.astype("f4")])
    def test_steps_aside(self, function):
        assert one_kernel(function, (np.eye(100),)) is None


@pytest.mark.parametrize("offset", range(8))
def test_a_window_shows_the_rows_without_a_copy(offset):
    values = np.arange(1000.0)[offset : offset + 900].reshape(300, 3)
    window = window_on(values, 10, (4, 5, 3))
    assert np.shares_memory(window.flat, values)
    assert window.flat.ctypes.data % 64 == 0
    assert_array_equal(blocks_at(window, jnp.array(1), 2), values[15:25].reshape(2, 5, 3))
    assert window_on(values, 280, (4, 5, 3)) is None


def test_a_large_design_gives_one_answer_however_it_lies_in_memory(rng):
    x = common.design(*rng.normal(size=(49, 130_001)))
    y = 1.0 * (rng.uniform(size=len(x)) < 1 / (1 + np.exp(-x[:, 1])))
    fit = common.logit.fit({"x": x, "y": y})
    mean = 1 / (1 + np.exp(-x @ fit.params["beta"]))
    cov, score = np.linalg.inv(x.T * (mean * (1 - mean)) @ x), x.T @ (y - mean)
    assert score @ cov @ score < 1e-9
    assert_allclose(fit.cov, cov, rtol=1e-7, atol=1e-14)
    assert_array_equal(common.logit.fit({"x": np.asfortranarray(x), "y": y}).params["beta"], fit.params["beta"])
