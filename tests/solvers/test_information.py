"""The operations of the information, in both its layouts, against NumPy's linear algebra."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from mlejax.solvers.information import LARGEST_SWEPT, Dense, runs_first

FREE = np.array([[True, False, True]] * 4)


def definite(rng, size=3):
    root = rng.normal(size=(4, size, 2 * size))
    return root @ root.mT


@pytest.mark.parametrize("lanes_last", [False, True])
def test_products_masks_and_updates(rng, lanes_last):
    matrix, vector, divisor = definite(rng), rng.uniform(1, 2, (4, 3)), rng.uniform(1, 2, 4)
    laid = (lambda array: jnp.asarray(array.T)) if lanes_last else np.asarray
    spoiled = np.where(FREE[:, :, None] & FREE[:, None, :], matrix, np.nan)
    own, bad, outer = (
        Dense(laid(matrix), lanes_last),
        Dense(laid(spoiled), lanes_last),
        vector[:, None] * vector[..., None],
    )
    for found, expected in [
        (own.diagonal(), matrix.diagonal(0, 1, 2)),
        (own.times(laid(vector)), np.matvec(matrix, vector)),
        (own.times(laid(np.where(FREE, vector, np.nan)), laid(FREE)), np.matvec(matrix, vector * FREE)),
        (own.norm(), np.linalg.norm(matrix, 1, (1, 2))),
        (own.scaled(laid(vector)).full(), matrix / outer),
        (own.updated(laid(vector), divisor).full(), matrix + outer / divisor[:, None, None]),
        (bad.masked(laid(FREE)).full(), np.nan_to_num(spoiled)),
        (bad.finite().full(), np.nan_to_num(spoiled)),
        (own.restricted(laid(FREE)).full(), np.nan_to_num(spoiled) + np.diag([0, 1, 0])),
    ]:
        assert_allclose(found, laid(expected), rtol=1e-12)


@pytest.mark.parametrize("size", [3, LARGEST_SWEPT + 1])
def test_a_shifted_solve_gives_the_inverse_and_says_whether_it_is_definite(rng, size):
    matrix, vector = definite(rng, size), rng.normal(size=(4, size))
    shift = np.linalg.eigvalsh(matrix)[:, 0] * [0, 2, -0.99, -1.01]
    solution, inverse, is_definite = runs_first(Dense(jnp.asarray(matrix.T), True).solve(jnp.asarray(vector.T), shift))
    expected = np.linalg.inv(matrix + shift[:, None, None] * np.eye(size))[:3]
    assert is_definite.tolist() == [True, True, True, False]
    assert_allclose(solution[:3], np.matvec(expected, vector[:3]), rtol=1e-8)
    assert_allclose(inverse.diagonal()[:3], expected.diagonal(0, 1, 2), rtol=1e-8)


def test_the_log_determinant_and_the_inverse_root(rng):
    own = Dense(jnp.asarray((matrix := definite(rng)).T), True)
    root = np.moveaxis(own.inverse_root()[0], 2, 0)
    assert_allclose(own.logdet(), np.linalg.slogdet(matrix)[1], rtol=1e-12)
    assert_allclose(root @ root.mT, np.linalg.inv(matrix), rtol=1e-10)


def test_the_weakest_direction_comes_first_whatever_the_units(rng):
    units, x = np.array([1e-8, 1.0, 1e8]), rng.normal(size=(20, 2)) @ [[1, 0, 1], [0, 1, 1]]
    own = Dense((x * units).T @ (x * units))
    sizes, directions = own.spectrum(scale := np.sqrt(own.diagonal()))
    weakest = directions[:, 0] / scale * units
    assert abs(sizes[0]) < 1e-14 and sizes[1] > 0.1
    assert_allclose(weakest / weakest[0], [1, 1, -1], rtol=1e-10)
    assert own.spectrum(scale, FREE[0])[0][0] > 0.01
