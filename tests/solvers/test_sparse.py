"""The sparse factorisation, beside NumPy's dense algebra."""

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from mlejax.base import limits
from mlejax.solvers import sparse
from mlejax.solvers.ordering import colouring, pattern_of, plan_elimination


def chain(size):
    return scipy.sparse.diags_array([-1.0, 2.5, -1.0], offsets=[-1, 0, 1], shape=(size, size))


def scattered(size):
    root = scipy.sparse.random_array((size, size), density=1.5 / size, rng=0)
    return root @ root.T + scipy.sparse.eye_array(size)


MATRICES = {
    "one element": chain(2).tocsr()[:1, :1],
    "diagonal": scipy.sparse.diags_array(np.arange(1.0, 30)),
    "chain": chain(200),
    "lattice": scipy.sparse.kronsum(chain(12), chain(13)),
    "scattered": scattered(150),
}


@pytest.mark.parametrize("name", MATRICES)
def test_solves_determinants_inverses_and_their_derivatives(name, rng):
    lower, dense = scipy.sparse.tril(MATRICES[name], format="coo"), MATRICES[name].toarray()
    (i, j), vector, inverse = lower.coords, rng.normal(size=len(dense)), np.linalg.inv(dense)
    plan, slots = plan_elimination(pattern_of(i, j, dense.shape))

    @jax.jit
    def results(values):
        def shifted(shift):
            return sparse.log_determinant(plan, sparse.assembled(plan, slots(i, j), values + shift * (i == j)))

        factor = sparse.factorise(plan, sparse.assembled(plan, slots(i, j), values))
        slopes = jax.grad(shifted)(0.0), jax.jacfwd(jax.grad(shifted))(0.0)
        return factor.solve(vector), factor.selected_inverse()[slots(i, j)], shifted(0.0), *slopes

    expected = inverse @ vector, inverse[i, j], np.linalg.slogdet(dense)[1], inverse.trace(), -(inverse**2).sum()
    for found, right in zip(results(lower.data), expected, strict=True):
        assert_allclose(found, right, rtol=1e-10, atol=1e-12)


def test_a_chain_takes_work_in_proportion_to_its_length():
    plan, _ = plan_elimination(chain(100_000).tocsr() != 0)
    assert plan.updates[:, 0].size < 5 * 100_000
    assert len(plan.rest) < 20


def test_no_row_has_two_entries_of_one_colour():
    pattern = scattered(150).tocsr() != 0
    colours = colouring(pattern)
    assert (pattern @ (1 * (colours[:, None] == np.unique(colours)))).max() == 1


def test_a_factor_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MOST_MEETINGS", 1000)
    with pytest.raises(ValueError, match="So many elements meet"):
        plan_elimination(MATRICES["lattice"].tocsr() != 0)
