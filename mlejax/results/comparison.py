"""Several models of the same data, side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mlejax.inference.hypotheses.pvalues import differences, require_likelihood
from mlejax.results import tables
from mlejax.results.state import ResultState, differ_in_responses


class Comparison(tables.Tabular):
    """Each figure has an entry for each of `names`, in the order given, after any axis over the datasets.

    Attributes:
        loglik: The maximised log-likelihoods, with `nparams`, `aic` and `bic`.
        delta_aic: How far each AIC is above the least.
        weights: Akaike weights, which sum to 1.
        best: The name with the least AIC, or None for a dataset on which the fits cannot be compared.

    Examples:
        >>> model, x = ml.models.normal(), [1.0, 2.0, 3.0, 6.0]
        >>> null, full = model.fit(x, fixed={"loc": 1.0, "scale": 2.0}), model.fit(x, fixed={"scale": 2.0})
        >>> print(ml.compare(null, full).delta_aic.round(2))  # a gain of 2, for one more parameter
        [2. 0.]
    """

    def __init__(self, states: Mapping[str, ResultState]) -> None:
        self.names, records = list(states), [state.record for state in states.values()]
        self._state = state = next(iter(states.values()))
        usable = np.ones(len(state.record.nobs), bool)
        for each in states.values():
            record = each.record
            require_likelihood(record, "the AIC", robust_too=False)
            for where, reason in differences(records[0], record, differ_in_responses(state, each)):
                if where.any() and not state.many:
                    raise ValueError(reason)
                usable &= ~where
        loglik = np.where(usable[:, None], np.column_stack([record.estimates.loglik for record in records]), np.nan)
        nparams = np.column_stack([record.estimates.nparams for record in records])
        aic, bic = (cost * nparams - 2 * loglik for cost in (2, np.log(state.record.nobs)[:, None]))
        delta = aic - aic.min(1, keepdims=True)
        weights = np.exp(-delta / 2) / np.exp(-delta / 2).sum(1, keepdims=True)
        figures = loglik, nparams, aic, bic, delta, weights
        self._figures = dict(zip(("loglik", "nparams", "aic", "bic", "delta_aic", "weight"), figures, strict=True))
        self.loglik, self.nparams, self.aic, self.bic, self.delta_aic, self.weights = map(state.shown, figures)
        best = np.where(usable, np.nan_to_num(delta).argmin(1), -1)
        self.best = state.shown(np.array([*self.names, None], object)[best])

    def _columns(self) -> dict[str, Any]:
        return tables.long_columns(self._state.key_columns, self.names, self._figures)
