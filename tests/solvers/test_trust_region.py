"""The step within a ball, against a search over that ball."""

import jax
import numpy as np
from numpy.testing import assert_allclose

from mlejax.solvers.information import Dense
from mlejax.solvers.trust_region import propose


def test_it_is_newtons_step_where_that_fits_and_otherwise_gains_much_of_what_the_ball_allows(rng):
    root, score, radius = rng.normal(size=(500, 2, 2)), rng.normal(size=(500, 2)), 10 ** rng.uniform(-2, 2, 500)
    matrix = root @ root.mT - rng.uniform(-1, 1, (500, 1, 1)) * np.eye(2)
    proposal = jax.jit(propose)(Dense(matrix.T, True), score.T, radius, np.ones(500, bool))
    step, newton = np.asarray(proposal.step).T, np.linalg.solve(matrix, score[..., None])[..., 0]
    definite = np.linalg.eigvalsh(matrix)[:, 0] > 0
    fits = definite & (np.linalg.norm(newton, axis=1) <= radius)
    assert 50 < fits.sum() < definite.sum() < 450
    assert (np.asarray(proposal.definite) == definite).all()
    assert_allclose(step[fits], newton[fits], rtol=1e-9)
    assert (np.linalg.norm(step, axis=1) < 1.4 * radius).all()

    def gain(steps):
        return (steps * (score - np.matvec(matrix, steps) / 2)).sum(-1)

    # Away from Newton's step, the best is on the edge. Only a step that an eigenvector would lengthen falls far short.
    angles = np.linspace(0, 2 * np.pi, 720)[:, None]
    best = gain(np.stack([radius * np.cos(angles), radius * np.sin(angles)], -1)).max(0)
    assert (gain(step) > 0).all()
    assert (gain(step) > 0.5 * best)[definite].all()
