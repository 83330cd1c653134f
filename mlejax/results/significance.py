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
    """`message` says how the p-value was found. Or why it is NaN, for a dataset in a batch."""

    name: str
    statistic: Any
    df: Any
    pvalue: Any
    message: Any
    _keys: tables.Keys

    @classmethod
    def of(cls, name: str, outcomes: Pvalues, state: ResultState) -> "HypothesisTest":
        if outcomes.refused.any() and not state.many:
            raise ValueError(outcomes.message[0])
        if outcomes.doubted.any():
            which = f"On {counted(int(outcomes.doubted.sum()), 'dataset')}: " * state.many
            warn(which + outcomes.message[outcomes.doubted][0])
        statistic, df, pvalue, message = map(state.shown, outcomes[:4])
        return cls(name, statistic, df, pvalue, message, state.key_columns)

    def summary(self) -> tables.Summary:
        messages = list(dict.fromkeys(np.atleast_1d(self.message)))
        return tables.table([f"{self.name} test.", *messages[:5]], self._columns("statistic", "df", "pvalue"))

    def to_frame(self, backend: str = "pandas") -> Any:
        return tables.frame(self._columns("statistic", "df", "pvalue", "message"), backend)

    def _columns(self, *names: str) -> dict[str, Any]:
        columns = {name: np.atleast_1d(getattr(self, name)) for name in names}
        return tables.keyed(self._keys or {"test": np.array([self.name])}, columns)
