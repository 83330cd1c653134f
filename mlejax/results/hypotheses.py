"""The result of a test."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlejax.inference.hypotheses import Outcomes
from mlejax.results import tables
from mlejax.results.state import State, warn
from mlejax.wording import counted


@dataclass(frozen=True, repr=False, eq=False)
class HypothesisTest(tables.Summarised):
    """`message` says how the p-value was found. Or why it is NaN, for a dataset in a batch."""

    name: str
    statistic: Any
    df: Any
    pvalue: Any
    message: Any

    @classmethod
    def of(cls, name: str, outcomes: Outcomes, state: State) -> "HypothesisTest":
        if outcomes.refused.any() and not state.many:
            raise ValueError(outcomes.message[0])
        if outcomes.doubted.any():
            which = f"On {counted(int(outcomes.doubted.sum()), 'dataset')}: " * state.many
            warn(which + outcomes.message[outcomes.doubted][0])
        return cls(name, *map(state.shown, outcomes[:4]))

    def summary(self) -> tables.Summary:
        columns = self._columns()
        messages = list(dict.fromkeys(columns.pop("message")))
        return tables.table([f"{self.name} test.", *messages[:5]], columns)

    def to_frame(self, backend: str = "pandas") -> Any:
        return tables.frame(self._columns(), backend)

    def _columns(self) -> dict[str, Any]:
        columns = {name: np.atleast_1d(getattr(self, name)) for name in ("statistic", "df", "pvalue", "message")}
        return ({"dataset": np.arange(len(self.df))} if np.ndim(self.df) else {"test": [self.name]}) | columns
