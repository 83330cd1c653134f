"""The result of `Model.cross_validate`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mlejax.base.penalties import Norm
from mlejax.results import plots, tables
from mlejax.results.fit import Fit


class CrossValidation(tables.Tabular):
    """Each figure has an entry for each of `penalties`.

    Attributes:
        loglik: The held-out log-likelihood, summed over the folds. NaN if any fold has no single supremum.
        stderr: Its standard error, from the spread of the folds.
        by_fold: Its parts, with a column for each fold.
        folds: The fold of each row that was used, or of each observation that a count stands for.
        best_index: The position of the penalty with the highest `loglik`, which is `best_penalty`.
        best: The fit to all the data with that penalty.

    Examples:
        >>> model = ml.Model(lambda mean, x: stats.norm.logpdf(x, mean), 0.0)
        >>> cv = model.cross_validate([-1.0, 1.0, -2.0, 2.0], [ml.l2(0.1), ml.l2(10.0)], folds=4)
        >>> cv.by_fold.shape, cv.best_index
        ((2, 4), 1)
    """

    best: Fit

    def __init__(self, penalties: Sequence[Any], by_fold: np.ndarray, folds: np.ndarray, weights: np.ndarray) -> None:
        self.penalties, self.by_fold, self.folds, self.loglik = list(penalties), by_fold, folds, by_fold.sum(1)
        shares = np.bincount(folds, weights) / weights.sum()
        surprises = by_fold - shares * self.loglik[:, None]
        self.stderr = np.sqrt((surprises**2 / shares).sum(1) / (len(shares) - 1))
        if not np.isfinite(self.loglik).any():
            raise ValueError(
                "No penalty gave a finite held-out log-likelihood: on some fold each fit failed, or made a held-out "
                "row impossible. Try stronger penalties."
            )
        self.best_index = int(np.nanargmax(self.loglik))
        self.best_penalty = self.penalties[self.best_index]

    def _heading(self) -> list[str]:
        return [f"{self.by_fold.shape[1]}-fold cross-validation. The best is {self.best_penalty}."]

    def plot(self, ax: Any = None) -> Any:
        """Against the strength if each penalty has one, and otherwise against the position.

        Examples:
            >>> model = ml.Model(lambda mean, x: stats.norm.logpdf(x, mean), 0.0)
            >>> cv = model.cross_validate([-1.0, 1.0, -2.0, 2.0], [ml.l2(0.1), ml.l2(10.0)], folds=4)
            >>> cv.plot().get_xscale()
            'log'
        """
        plain = all(isinstance(each, Norm) and each.strength > 0 for each in self.penalties)
        strengths = np.array([each.strength for each in self.penalties]) if plain else None
        return plots.validation(strengths, self.loglik, self.stderr, self.best_index, ax)

    def _columns(self) -> dict[str, Any]:
        return {"penalty": list(map(str, self.penalties)), "loglik": self.loglik, "stderr": self.stderr}
