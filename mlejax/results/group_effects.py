"""The effects of a mixed model's groups, as a table."""

from collections import namedtuple
from typing import Any

import numpy as np

from mlejax.results import tables


class Effects(tables.Tabular, namedtuple("Effects", "labels mode stderr cov")):
    """For each group, in the order of its label: the mode of its effect at the estimates, and the spread about that.

    `stderr` is shaped like `mode`, and `cov` is over its flat elements. Both take the estimates as given.
    """

    def _columns(self) -> dict[str, Any]:
        columns = {"group": self.labels}
        for index in np.ndindex(self.mode.shape[1:]):
            suffix = str(list(index)).replace(" ", "") * bool(index)
            columns |= {f"mode{suffix}": self.mode[:, *index], f"stderr{suffix}": self.stderr[:, *index]}
        return columns
