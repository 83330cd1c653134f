import functools
import os
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mlejax as ml
from benchmarks.nist_problems import read_problem
from tests.reference_fits import ANSWERS, reference


@functools.cache
def fitted(name):
    problem = reference(name)
    return problem.model().fit(problem.data, restarts=problem.restarts)


def check_extra(name, kind, answer):
    fit = fitted(name)
    if kind == "profile":
        intervals = answer["intervals"]
        limits = [np.hstack(list(side.values())) for side in fit.confint(method="profile", names=list(intervals))]
        for element, expected in intervals.items():
            assert_allclose([side[fit.names.index(element)] for side in limits], expected, rtol=1e-4)
    elif kind == "lr_test":
        problem, nulls = reference(name), dict.fromkeys(re.findall(r"beta\[\d]", answer["null"]), 0)
        test = ml.lr_test(problem.model().fit(problem.data, fixed=nulls), fit)
        assert_allclose(
            [test.statistic, test.df, test.pvalue], [answer[k] for k in ("statistic", "df", "p_value")], 1e-4
        )
    else:
        kinds = {"sandwich_hc0": "sandwich", "opg": "opg", "cluster": ml.cluster("inst"), "newey_west": ml.hac(12)}
        for key, stderr in answer["std_errors"].items():
            assert_allclose(fit.with_cov(kinds[kind]).stderr[key], stderr, rtol=1e-4)


@pytest.mark.parametrize("name", ANSWERS)
def test_agrees_with_r_from_a_naive_start(name):
    fit, answer = fitted(name), ANSWERS[name]
    assert fit.status == ml.Status.CONVERGED
    assert fit.loglik == pytest.approx(answer["loglik"], abs=1e-6)
    for key, stderr in answer["std_errors"].items():
        assert_allclose(fit.stderr[key], stderr, rtol=1e-4)
        assert np.all(np.abs(fit.params[key] - answer["estimates"][key]) < 1e-4 * np.array(stderr))
    for kind, extra in answer.get("extras", {}).items():
        check_extra(name, kind, extra)


@pytest.mark.skipif("NIST_FOLDER" not in os.environ, reason="NIST_FOLDER does not name the folder of NIST's files")
@pytest.mark.parametrize("name", ["BoxBOD", "Lanczos1", "MGH09", "MGH10", "MGH17", "Roszman1"])
def test_reaches_nists_certified_values_on_its_hardest_problems(name):
    problem = read_problem(os.environ["NIST_FOLDER"], name)
    for start in problem.starts:
        fit = ml.Model(problem.logpdf, {"b": start, "sigma": ml.positive(1.0)}).fit(problem.data)
        assert fit.status == ml.Status.CONVERGED
        assert problem.is_solved(fit.params["b"], fit.loglik)
