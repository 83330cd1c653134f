"""The effects of a mixed model's groups, as a table."""

from typing import Any

import numpy as np

from mlejax.inference.unobserved import Effects
from mlejax.results import tables


class EffectsTable(tables.Summarised, Effects):
    def summary(self) -> tables.Summary:
        return tables.table([], self._columns())

    def to_frame(self, backend: str = "pandas") -> Any:
        return tables.frame(self._columns(), backend)

    def _columns(self) -> dict[str, Any]:
        columns = {"group": self.labels}
        for index in np.ndindex(self.mode.shape[1:]):
            suffix = str(list(index)).replace(" ", "") * bool(index)
            columns |= {f"mode{suffix}": self.mode[:, *index], f"stderr{suffix}": self.stderr[:, *index]}
        return columns
