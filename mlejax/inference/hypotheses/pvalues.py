"""What the tests share: their outcomes, and the conditions that fits must meet."""

__lazy_modules__ = ["scipy.special"]

from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from mlejax.base.robust import ROBUST
from mlejax.engine.attempts import SAME_LEVEL
from mlejax.fitting.record import Record

_CHI_SQUARE = "Chi-square distribution."
BY_BOOTSTRAP = "Use ml.lr_test(restricted, full, bootstrap=999), with a sample= in the restricted model."
UNCONFIRMED = (
    "The restricted model could not be confirmed to be a special case of the full one. Check that they are nested, "
    "keep the same constants, and have the same rows in the same order."
)
_OTHER_RESPONSES = (
    "The fits have different responses, such as y and its logarithm, so their likelihoods cannot be compared. Write "
    "both as densities of the same column."
)
NOT_REACHED = "A fit did not reach the supremum of its likelihood."


class Pvalues(NamedTuple):
    """A test of each dataset. `message` says how the p-value was found, or why it is `refused`."""

    statistic: np.ndarray
    df: np.ndarray
    pvalue: np.ndarray
    message: np.ndarray
    refused: np.ndarray
    doubted: np.ndarray

    @classmethod
    def by_chi_square(cls, statistic: np.ndarray, df: np.ndarray) -> "Pvalues":
        no = np.zeros(len(df), bool)
        return cls(statistic.copy(), df, tail(statistic, df), np.full(len(df), _CHI_SQUARE, object), no, no.copy())

    def refuse(self, where: Any, reason: str) -> None:
        """The first reason stands."""
        where = where & ~self.refused
        self.statistic[where] = self.pvalue[where] = np.nan
        self.message[where], self.refused[where] = reason, True


def tail(statistic: np.ndarray, df: np.ndarray) -> np.ndarray:
    return np.where(df > 0, chdtrc(df, statistic), statistic < 2 * SAME_LEVEL).astype(np.float64)


def require_likelihood(record: Record, what: str, robust_too: bool = True) -> None:
    if record.recipe.sampling_weights:
        raise ValueError(
            f"With sampling_weights= the objective is no likelihood, so {what} does not apply. Use Wald's."
        )
    if robust_too and record.recipe.cov in ROBUST:
        raise ValueError(
            f"This fit has a robust covariance, but {what} assumes that the model is right. Use wald_test and Wald "
            'intervals, or with_cov("observed") to make that assumption.'
        )


def require_regular(record: Record, what: str, inequalities_too: bool = True) -> None:
    require_likelihood(record, what)
    if record.recipe.penalty:
        raise ValueError(f"With a penalty, {what} has no known distribution. Use ml.compare or cross_validate.")
    if inequalities_too and record.recipe.constraints == "inequalities":
        raise ValueError(f"With ml.at_least, {what} has no chi-square distribution. {BY_BOOTSTRAP}")


def require_same_points(a: int, b: int) -> None:
    if a and b and a != b:
        raise ValueError(
            f"The mixed models have points={a} and points={b}, so their log-likelihoods also differ by the error of "
            "integration. Give both the same."
        )


def differences(a: Record, b: Record, other_responses: np.ndarray) -> list[tuple[np.ndarray, str]]:
    """The datasets on which two log-likelihoods cannot be compared, for each reason."""
    if len(a.nobs) != len(b.nobs):
        raise ValueError(f"The results have {len(a.nobs):,} and {len(b.nobs):,} datasets.")
    require_same_points(*(1 if each.schema.random else each.recipe.points for each in (a, b)))
    if a is not b and (a.recipe.flat_prior or b.recipe.flat_prior):
        raise ValueError(
            "A random parameter has no density apart from the data, as under REML, so these log-likelihoods cannot be "
            "compared. Estimate it in place of declaring it random, or give it a term of its own, as in extra=."
        )
    return [
        (~(a.estimates.reached & b.estimates.reached), NOT_REACHED),
        (np.nan_to_num(a.nobs) != np.nan_to_num(b.nobs), "The fits have different numbers of observations."),
        (a.rows != b.rows, "The fits have different weights, or dropped different rows. Fit both to the same rows."),
        (other_responses, _OTHER_RESPONSES),
    ]
