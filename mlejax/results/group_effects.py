"""The effects of a mixed model's groups, as a table."""

from collections import namedtuple
from typing import Any

import numpy as np

from mlejax.results import tables


class Effects(tables.Tabular, namedtuple("Effects", "labels mode stderr cov")):
    """For each group, in the order of its label: the mode of its effect at the estimates, and the spread about that.

    `stderr` is shaped like `mode`, and `cov` is over its flat elements. Both take the estimates as given.

    Examples:
        >>> model = ml.Model.mixed(
        ...     lambda mean, u, row: stats.norm.logpdf(row["y"], mean + u), 0.0,
        ...     effect=0.0, effect_logpdf=lambda mean, u: stats.norm.logpdf(u), group="site",
        ... )
        >>> fit = model.fit({"y": [1.0, 1.0, 7.0, 7.0], "site": ["a", "a", "b", "b"]})
        >>> effects = fit.effects()
        >>> print(effects.labels, (effects.stderr**-2).round(2))  # two rows and the prior
        ['a' 'b'] [3. 3.]
    """

    def _columns(self) -> dict[str, Any]:
        columns = {"group": self.labels}
        for index in np.ndindex(self.mode.shape[1:]):
            suffix = str(list(index)).replace(" ", "") * bool(index)
            columns |= {f"mode{suffix}": self.mode[:, *index], f"stderr{suffix}": self.stderr[:, *index]}
        return columns
