"""Options are visible, and one that a call would not use is an error."""

import dataclasses
import inspect
import re

import numpy as np
import pytest

import mlejax as ml
from mlejax.base.options import FitOptions, Options
from tests.common import normal

X = np.array([1.0, 2.0, 4.0, 7.0])
AT = {"mu": 0.0, "sigma": 1.0}


@pytest.mark.parametrize(("call", "others"), [(ml.Model.fit, set()), (ml.Model.fit_many, {"by", "executor"})])
def test_the_signature_has_every_option_with_its_default_and_the_docstring_its_meaning(call, others):
    parameters = dict(inspect.signature(call).parameters)
    names = parameters.keys() - {"self"}
    assert names == {"data"} | FitOptions.__optional_keys__ - {"by"} | others
    assert names <= set(re.findall(r"^ +(\w+): \S", call.__doc__, re.MULTILINE))
    defaults = {field.name: field.default for field in dataclasses.fields(Options)} | {"cov": "auto"}
    assert {name: parameters[name].default for name in defaults} == defaults


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: normal.fit(X, by=[0, 0, 1, 1]), "by"),
        (lambda: normal.loglik(AT, X, penalty=ml.l2(1.0, "mu")), "loglik has no option penalty="),
        (lambda: normal.score(AT, X, weight=X), "Did you mean weights="),
        (lambda: normal.information(AT, X, cov="sandwich"), "information has no option cov="),
        (lambda: normal.check(X, restarts=3), "check has no option restarts="),
        (lambda: normal.rewrites(X, rewrite=False), "rewrites has no option rewrite="),
        (lambda: normal.cross_validate(X, [None], by="g"), "cross_validate has no option by="),
        (lambda: normal.fit(X).loglik_of(X, fixed={"mu": 0}), "loglik_of has no option fixed="),
        (lambda: normal.fit(X).loglik_of(X, by=[0, 0, 1, 1]), "by= is for a batch"),
        (lambda: normal.fit(X).attach(normal, X, executor=None), "attach has no option executor="),
        (lambda: normal.fit(X).profile("mu", points=5, values=[1.0]), "points= or values="),
        (lambda: ml.lr_test(normal.fit(X, fixed={"mu": 0}), normal.fit(X), seed=1), "only with bootstrap="),
        (lambda: ml.score_test(normal.fit(X), normal, method="bhhh"), "score_test has no option method="),
        (lambda: ml.score_test(normal.fit(X), normal, weights=X), "weights= describes data="),
        (lambda: ml.load("nowhere", weights=X), "needs the model"),
        (lambda: ml.Model.latent(lambda p, z, x: 0.0, 0.0, 2, nobs=4), "no option nobs="),
    ],
)
def test_an_option_that_would_be_ignored_is_an_error(call, complaint):
    with pytest.raises(TypeError, match=complaint):
        call()


def test_options_that_contradict_the_call_are_refused(rng, tmp_path):
    with pytest.raises(ValueError, match="different values"):
        normal.loglik(AT, X, fixed={"mu": 5.0})
    assert normal.loglik({"sigma": 1.0}, X, fixed={"mu": 0.0}) == normal.loglik(AT, X, fixed={"mu": 0.0})
    with pytest.raises(ValueError, match="response= names the column 'Y'"):
        ml.Model(lambda mean, row: -((row["y"] - mean) ** 2), 0.0, response="Y").fit({"y": X})

    x, labels = rng.normal(size=40), np.arange(40) // 4
    normal.fit(x, cov=ml.cluster(labels)).save(tmp_path / "fit")
    loaded = ml.load(tmp_path / "fit")
    assert loaded.attach(normal, x, cov=ml.cluster(labels)).cov_kind == "cluster"
    with pytest.raises(ValueError, match="other standard errors"):
        loaded.attach(normal, x, cov=ml.cluster(np.arange(40) % 4))
    with pytest.raises(ValueError, match="that the result held"):
        loaded.attach(normal, x, cov=ml.cluster(labels), fixed={"mu": x.mean()})
