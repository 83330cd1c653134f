"""A likelihood that is a sum over independent rows, and perhaps one more term."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from mlejax.base.options import Function
from mlejax.compiler.tracing import Traced, as_numbers, one_number, trace_density
from mlejax.compiler.whole_data import refuse_closed_over_rows, refuse_whole_data_formula
from mlejax.data.datasets import Datasets
from mlejax.kinds.protocol import FOLDS, Feature, Kind, Part
from mlejax.parameters.schema import Schema


class IndependentRows(Kind):
    def __init__(
        self, logpdf: Function, sample: Function | None, extra: Function | None = None, fisher: Function | None = None
    ) -> None:
        self.logpdf, self.sample, self.extra, self.fisher = logpdf, sample, extra, fisher

    def trace(self, schema: Schema, datasets: Datasets) -> Traced:
        def terms(params: Any, row: Any, entries: list[Any]) -> list[jax.Array]:
            density, names = one_number(self.logpdf(params, row), "The density"), datasets.constant_names
            constants = dict(zip(names, entries[len(entries) - len(names) :], strict=True))
            return [density] if self.extra is None else [density, as_numbers(self.extra(params, constants)).sum()]

        return trace_density(terms, schema, datasets)

    def refusals(self, part: Part | None) -> dict[Feature, str]:
        resampling = "Resampling rows would leave out the variance of what the extra term measures."
        with_extra: dict[Feature, str] = {
            "simulation": "{what} needs to simulate data, and sample= cannot draw what the extra term measures.",
            "resampling_rows": resampling,
            "resampling_clusters": resampling,
            "folds": FOLDS,
            "log_densities": "The extra term belongs to no row.",
        }
        return super().refusals(part) | (with_extra if self.extra else {})

    def is_empty(self, datasets: Datasets) -> np.ndarray:
        return (datasets.lengths == 0) & (self.extra is None)

    def check(self, part: Part, raw: Datasets, schema: Schema, usable: np.ndarray, params: Sequence[Any]) -> None:
        if part.traced.captured:
            sizes = {*np.unique(raw.lengths).tolist(), int(raw.offsets[-1])}
            refuse_closed_over_rows(self.logpdf, schema, part.traced, raw, sizes)
        refuse_whole_data_formula(self.logpdf, schema, part.traced, part.datasets, usable, params)
