"""The objective is a pure function: a whole batch can be solved inside one loop on the device."""

import jax
import numpy as np
from jax import lax
from numpy.testing import assert_allclose

from mlejax.fitting.preparation import read_problem
from mlejax.fitting.problem import definition_of
from mlejax.fitting.restrictions import smooth_terms
from mlejax.objective.blocks import block_counts, gather_blocks, index_blocks
from mlejax.objective.likelihood import Objective
from mlejax.objective.summands import View
from mlejax.objective.terms import SumOfTerms
from mlejax.objective.total import CommonData, RunData, Total
from mlejax.solvers import newton
from mlejax.solvers.common import Stop
from mlejax.solvers.information import Dense
from tests.common import unit_normal


def test_ridge_means_of_datasets_of_any_lengths_in_one_compiled_loop(rng):
    xs, ridge = [rng.normal(2, size=n) for n in (3, 8, 21)], np.array([[0.0], [1.0], [5.0]])
    problem, _ = read_problem(definition_of(unit_normal), xs, {}, many=True)
    (members, datasets, traced, *_), layout, added = problem.parts[0], problem.layout, smooth_terms(ridge, None)
    total, counts = (
        Total(Objective.plain(traced.density, layout), SumOfTerms.of(added, layout)),
        block_counts(datasets.lengths, 8),
    )
    runs = RunData(View(problem.starts.spec), (ridge,), np.cumsum(counts) - counts, counts)
    common = CommonData(gather_blocks(datasets, traced.reads, index_blocks(datasets, members, 8), 8, 5), (), ((),))
    settings = newton.Settings(1e-10, np.True_, layout.logarithmic[:, None], np.False_, np.True_)

    @jax.jit
    def solve(runs, common):
        def step(state):
            at = jax.vmap(lambda run, point: total.evaluate("second_order", run, common, point), (0, 1), -1)(
                runs, state.trial
            )
            return newton.step(state, at._replace(information=Dense(at.information.full(), True)), settings)

        return lax.while_loop(
            lambda state: (state.stop == Stop.RUNNING).any(), step, newton.init(newton.Setup(np.zeros((1, 3)), 50))
        )

    outcome, precision = newton.outcome(solve(runs, common)), datasets.lengths + 2 * ridge[:, 0]
    assert_allclose(outcome.point[:, 0], [x.sum() for x in xs] / precision)
    assert_allclose(outcome.covariance.diagonal()[:, 0], 1 / precision)
