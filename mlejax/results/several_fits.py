"""Tests and tables that take several fits or models."""

from typing import Any, Unpack

import numpy as np

from mlejax.base.options import Data, ScoreTestOptions, check_options
from mlejax.fitting.problem import definition_of
from mlejax.inference.hypotheses.likelihood_ratio import likelihood_ratio
from mlejax.inference.hypotheses.score_test import by_score
from mlejax.inference.restoring import unfitted
from mlejax.results.comparison import Comparison
from mlejax.results.fit import Fit, Fits
from mlejax.results.significance import HypothesisTest, reported_test
from mlejax.results.state import ResultState, differ_in_responses, quietly


@quietly
def lr_test(
    restricted: Fit | Fits,
    full: Fit | Fits,
    bootstrap: int | None = None,
    seed: int | None = None,
    *,
    nested: bool = False,
) -> HypothesisTest:
    """The likelihood-ratio test of a restricted model within a full one.

    If the null has one parameter on a bound or at infinity, the p-value is from the right mixture of chi-squares. If it
    is less regular still, the test is refused, unless `bootstrap` gives a number of datasets to simulate from it.
    `seed` is for those datasets, and is 0 by default.

    It is also refused if no point of the full model is found that gives the restricted one, unless `nested` says so.

    Examples:
        >>> model, x = ml.models.normal(), [1.0, 2.0, 3.0, 6.0]
        >>> null, full = model.fit(x, fixed={"loc": 1.0, "scale": 2.0}), model.fit(x, fixed={"scale": 2.0})
        >>> test = ml.lr_test(null, full)
        >>> print(f"{test.statistic:.2f} {test.df} {test.pvalue:.4f}")  # z is 2
        4.00 1 0.0455
    """
    if seed is None:
        seed = 0
    elif bootstrap is None:
        raise TypeError("lr_test uses seed= only with bootstrap=.")
    null, alternative = states = _states([restricted, full])
    fitted = [state.with_data("This test") if state.fitted or bootstrap is not None else None for state in states]
    records, other_responses = (null.record, alternative.record), differ_in_responses(null, alternative)
    outcomes = likelihood_ratio(records, (fitted[0], fitted[1]), other_responses, bootstrap, seed, bool(nested))
    return reported_test("Likelihood-ratio", outcomes, null)


@quietly
def score_test(
    restricted: Fit | Fits, full_model: Any, data: Data = None, **options: Unpack[ScoreTestOptions]
) -> HypothesisTest:
    """The score test of a restricted fit within a model that need not be fitted.

    The information is of the kind of the restricted fit's covariance. By default the full model reads the same data.
    If it needs others, such as a wider design matrix, give them as to `fit` or `fit_many`, with any of `by`, `weights`,
    `shared`, `constants` and `missing`. It also takes `start`, `fixed`, `seed`, `progress` and `rewrite`.

    Examples:
        >>> model = ml.models.normal()
        >>> null = model.fit([1.0, 2.0, 3.0, 6.0], fixed={"loc": 1.0, "scale": 2.0})
        >>> print(f"{ml.score_test(null, model, fixed={'scale': 2.0}).statistic:.2f}")  # z is 2
        4.00
    """
    (state,) = _states([restricted])
    check_options("score_test", options, ScoreTestOptions)
    null = state.with_data("The score test")
    full = unfitted(state.record, state.many, null, definition_of(full_model), data, options)
    return reported_test("Score", by_score(state.record, null, full), state)


@quietly
def compare(*fits: Fit | Fits, **named: Fit | Fits) -> Comparison:
    """A table of log-likelihoods, AIC, BIC and Akaike weights. Fits given by keyword go by that name.

    Examples:
        >>> model, x = ml.models.normal(), [1.0, 2.0, 3.0, 6.0]
        >>> null, full = model.fit(x, fixed={"loc": 1.0, "scale": 2.0}), model.fit(x, fixed={"scale": 2.0})
        >>> ml.compare(null=null, full=full).best
        'full'
    """
    every = {f"model {number}": fit for number, fit in enumerate(fits, 1)} | named
    if not every:
        raise TypeError("compare needs some fits.")
    return Comparison(dict(zip(every, _states(list(every.values())), strict=True)))


def _states(results: list[Any]) -> list[ResultState]:
    kinds = {type(result) for result in results}
    if kinds not in ({Fit}, {Fits}):
        raise TypeError(f"All must be a Fit, or all Fits, but they are {sorted(kind.__name__ for kind in kinds)}.")
    if kinds == {Fits} and not all(np.array_equal(result.labels, results[0].labels) for result in results):
        raise ValueError("The batches do not have the same datasets: their labels differ.")
    return [result._state for result in results]
