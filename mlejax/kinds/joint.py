"""A likelihood that sees a whole dataset. Its independent units, if it has any, are the terms that it gives."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from mlejax.base.options import Function
from mlejax.compiler.misreadings import refuse_wrong_terms
from mlejax.compiler.tracing import Traced, as_numbers, trace_density
from mlejax.data.arrangements import AsWholes
from mlejax.data.datasets import Datasets
from mlejax.kinds.protocol import Feature, Kind, Part
from mlejax.kinds.random import RandomParameters
from mlejax.parameters.schema import Schema

_WEIGHTS = "Model.joint does not take weights=, since its terms need not be independent rows."
_RESAMPLING = 'The data of Model.joint are never reordered. Use kind="parametric", with sample=.'


class Joint(Kind):
    arrangement = AsWholes()
    reasons: Mapping[Feature, str] = {
        "weights": _WEIGHTS,
        "sampling_weights": _WEIGHTS,
        "resampling_rows": _RESAMPLING,
        "resampling_clusters": _RESAMPLING,
        "dropping": 'The data of Model.joint are never cut, so missing="drop" does not apply. Use "keep".',
        "scores": "{what} needs the score of each observation, but this model's log-likelihood is a single number. "
        "Return the vector of its terms instead of their sum.",
    }

    def __init__(self, loglik: Function, sample: Function | None, nobs: Any, fisher: Function | None) -> None:
        self.logpdf, self.sample, self.nobs, self.fisher = loglik, sample, nobs, fisher

    def trace(self, schema: Schema, datasets: Datasets) -> Traced:
        terms = None

        def total(params: Any, data: Any, _: Any) -> list[jax.Array]:
            nonlocal terms
            value = as_numbers(self.logpdf(params, data))
            terms = len(value) if value.ndim else None
            return [(value.reshape(len(value), -1).sum(1) if value.ndim > 1 else value).sum()]

        return trace_density(total, schema, datasets, check=refuse_wrong_terms)._replace(terms=terms)

    def supports(self, part: Part | None) -> set[Feature]:
        always: set[Feature] = {"estimate", "scoring", "dependence", "simulation"}
        return always if part is None or part.traced.terms is None else always | {"scores", "log_densities"}

    def with_random_parameters(self) -> Kind:
        return RandomParameters(self)

    def is_empty(self, datasets: Datasets) -> np.ndarray:
        sizes = [math.prod(source.shape) for source in datasets.sources if source.shape]
        return np.full(datasets.count, bool(sizes) and not any(sizes))

    def observations(self, datasets: Datasets, traced: Traced) -> np.ndarray:
        if callable(self.nobs):
            return np.array([self.nobs(datasets.dataset(i)) for i in range(datasets.count)])
        lengths = {datasets.sources[i].shape[0] for i in traced.reads if datasets.sources[i].shape}
        known = [self.nobs, traced.terms, lengths.pop() if len(lengths) == 1 else np.nan]
        return np.full(datasets.count, next(nobs for nobs in known if nobs is not None))
