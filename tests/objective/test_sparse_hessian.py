"""The Hessian from a traced pattern, beside JAX's dense one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special, stats
from numpy.testing import assert_allclose

import mlejax as ml
from mlejax.compiler.graph import trace
from mlejax.compiler.sparsity import over_rows
from mlejax.objective.sparse_hessian import SparseHessian
from mlejax.solvers.sparse import factorise

SIZE = 120
A, B, C = np.random.default_rng(0).integers([[0], [60], [0]], [[60], [117], [40]], (3, 300))
X = np.random.default_rng(1).normal(size=(300, 3))
COV = np.array([[2.0, 0.5], [0.5, 1.0]])


def recurrence(u, a, b):
    rate, shift = u[a], u[b]
    return jax.lax.scan(lambda h, _: (jnp.sin(h * rate + shift), h), 1.0, length=3)[0]


def by_rows(of_a_row, u):
    graph, _ = trace(lambda *args: [of_a_row(*args)], u, A[0], B[0])
    return over_rows(graph, (u, A, B), graph.inputs[1:], graph.inputs[:1])


# Each function, and the most products that it should take.
FUNCTIONS = {
    "crossed": (lambda u: jnp.exp(u[A] + u[B]), 2),
    "a product of effects": (lambda u: jnp.sin(u[A] * u[B]) + u[A] / (3 + u[B]), 2),
    "lookups of a curved array": (lambda u: jnp.cos(jnp.exp(u)[A] + (u[1:] * u[:-1])[B]), 5),
    "a lookup of a lookup": (lambda u: jnp.cos(jnp.sin(u[A])[C] * u[B]), 30),
    "a design": (lambda u: jax.nn.softplus(X @ u[-3:] + u[A]), 4),
    "slopes": (lambda u: jnp.exp((u.reshape(40, 3)[C] * X).sum(1)), 3),
    "slopes by a batched product": (lambda u: jnp.exp(jax.vmap(jnp.dot)(u.reshape(40, 3)[C], u[A][:, None] * X)), 4),
    "a multivariate normal": (lambda u: stats.multivariate_normal.logpdf(u.reshape(60, 2), np.zeros(2), COV), 2),
    "a quadratic form": (lambda u: jnp.einsum("gi,ij,gj->g", u.reshape(60, 2), COV, u.reshape(60, 2)), 2),
    "a softmax": (
        lambda u: special.logsumexp(u.reshape(40, 3).T, axis=0) + jax.nn.log_softmax(u.reshape(40, 3))[:, 0],
        3,
    ),
    "sums by group": (lambda u: jax.ops.segment_sum(jnp.exp(u), np.arange(SIZE) // 4, 30) ** 2, 4),
    "second differences": (lambda u: jnp.diff(u, 2) ** 4, 9),
    "shifts": (lambda u: jnp.cos(jnp.roll(u, 1) + jnp.pad(u[::-1][2:], 1, constant_values=0.3)), 5),
    "updates": (lambda u: jnp.cos(u.at[:5].set(u[5:10] ** 2) + jnp.zeros(SIZE).at[A[:9]].set(u[100:109])), 5),
    "a short cumulative sum": (lambda u: jnp.cos(jnp.cumsum(u.reshape(30, 4), axis=1)), 4),
    "special functions": (lambda u: ml.special.log_ndtr(u[A]) * ml.special.lgamma(jnp.exp(u[B])), 2),
    "a loop in each row": (lambda u: by_rows(recurrence, u), 2),
    "a choice": (lambda u: jnp.where(u[A] > 0, u[B] ** 3, jnp.split(u, 2)[0][A] ** 2), 3),
    "a loop": (lambda u: jax.lax.scan(lambda h, x: (jnp.sin(h + x),) * 2, 0.0, u[:10])[1], 11),
}


def analysed(function):
    graph, captured = trace(lambda u: [function(u).sum() - 500 * (u**2).sum()], np.zeros(SIZE))
    hessian = SparseHessian(graph)
    return graph, captured, hessian, hessian.analyse(dict(zip(graph.inputs[1:], captured, strict=True)).get)[0]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_is_the_dense_one(name, rng):
    function, most = FUNCTIONS[name]
    graph, captured, hessian, recovery = analysed(function)

    @jax.jit
    def product(u):
        factor = factorise(recovery.plan, hessian.information(recovery, u, captured))
        return jax.vmap(factor.solve)(-jax.hessian(lambda v: graph(v, *captured)[0])(u))

    assert_allclose(product(rng.uniform(-0.5, 0.5, SIZE)), np.eye(SIZE), atol=1e-12)
    assert len(recovery.seeds) <= most


def test_an_index_may_not_move():
    with pytest.raises(ValueError, match="An index depends on a random parameter"):
        analysed(lambda u: u[jnp.argmax(u[:3])])
