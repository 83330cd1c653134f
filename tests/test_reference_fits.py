import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mlejax as ml
from benchmarks.nist_problems import read_problem
from tests.reference_fits import ANSWERS, reference


@pytest.mark.parametrize("name", ANSWERS)
def test_agrees_with_r_from_a_naive_start(name):
    problem, answer = reference(name), ANSWERS[name]
    fit = problem.model().fit(problem.data, restarts=problem.restarts)
    assert fit.status == ml.Status.CONVERGED
    assert fit.loglik == pytest.approx(answer["loglik"], abs=1e-6)
    for key, stderr in answer["std_errors"].items():
        assert_allclose(fit.stderr[key], stderr, rtol=1e-4)
        assert np.all(np.abs(fit.params[key] - answer["estimates"][key]) < 1e-4 * np.array(stderr))


@pytest.mark.skipif("NIST_FOLDER" not in os.environ, reason="NIST_FOLDER does not name the folder of NIST's files")
@pytest.mark.parametrize("name", ["BoxBOD", "Lanczos1", "MGH09", "MGH10", "MGH17", "Roszman1"])
def test_reaches_nists_certified_values_on_its_hardest_problems(name):
    problem = read_problem(os.environ["NIST_FOLDER"], name)
    for start in problem.starts:
        fit = ml.Model(problem.logpdf, {"b": start, "sigma": ml.positive(1.0)}).fit(problem.data)
        assert fit.status == ml.Status.CONVERGED
        assert problem.is_solved(fit.params["b"], fit.loglik)
