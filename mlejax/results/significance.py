"""The result of a test."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlejax.base.wording import counted
from mlejax.inference.hypotheses.pvalues import Pvalues
from mlejax.results import tables
from mlejax.results.state import ResultState, warn


@dataclass(frozen=True, repr=False, eq=False)
class HypothesisTest(tables.Summarised):
    """A test's `statistic`, `df` and `pvalue`. `message` says how that was found, or in a batch why it is NaN.

    Examples:
        >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
        >>> test = fit.wald_test({"loc": 1.0})
        >>> print(f"{test.pvalue:.4f}", test.message)  # z is 2
        0.0455 Chi-square distribution.
    """

    name: str
    statistic: Any
    df: Any
    pvalue: Any
    message: Any
    _keys: tables.Keys

    def summary(self) -> tables.Summary:
        """A readable table of the test.

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> test = fit.wald_test({"loc": 1.0})
            >>> print(test.summary())
            Wald test.
            ...
        """
        messages = list(dict.fromkeys(np.atleast_1d(self.message)))
        return tables.table([f"{self.name} test.", *messages[:5]], self._columns("statistic", "df", "pvalue"))

    def to_frame(self, backend: tables.Backend = "pandas") -> Any:
        """The test as a frame of "pandas", "polars" or "pyarrow".

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> test = fit.wald_test({"loc": 1.0})
            >>> list(test.to_frame())
            ['test', 'statistic', 'df', 'pvalue', 'message']
        """
        return tables.frame(self._columns("statistic", "df", "pvalue", "message"), backend)

    def _columns(self, *names: str) -> dict[str, Any]:
        columns = {name: np.atleast_1d(getattr(self, name)) for name in names}
        return tables.keyed(self._keys or {"test": np.array([self.name])}, columns)


def reported_test(name: str, outcomes: Pvalues, state: ResultState) -> HypothesisTest:
    if outcomes.refused.any() and not state.many:
        raise ValueError(outcomes.message[0])
    if outcomes.doubted.any():
        which = f"On {counted(int(outcomes.doubted.sum()), 'dataset')}: " * state.many
        warn(which + outcomes.message[outcomes.doubted][0])
    statistic, df, pvalue, message = map(state.shown, outcomes[:4])
    return HypothesisTest(name, statistic, df, pvalue, message, state.key_columns)
