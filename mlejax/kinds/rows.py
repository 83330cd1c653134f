"""A likelihood that is a sum over independent rows, and perhaps one more term."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from mlejax.base.options import Function
from mlejax.compiler.tracing import Traced, as_numbers, one_number, trace_density
from mlejax.compiler.whole_data import refuse_closed_over_rows, refuse_whole_data_formula
from mlejax.data.datasets import Datasets
from mlejax.kinds.protocol import Feature, Kind, Part
from mlejax.kinds.random import RandomParameters
from mlejax.parameters.schema import Schema

_ROWS_ALONE: set[Feature] = {"simulation", "resampling_rows", "resampling_clusters", "folds", "log_densities"}
"""What an extra term rules out, since it belongs to no row."""
_RESAMPLING = "Resampling rows would leave out the variance of what the extra term measures."


class IndependentRows(Kind):
    resampling = "rows"
    reasons: Mapping[Feature, str] = {
        "simulation": "{what} needs to simulate data, and sample= cannot draw what the extra term measures.",
        "resampling_rows": _RESAMPLING,
        "resampling_clusters": _RESAMPLING,
    }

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

    def supports(self, part: Part | None) -> set[Feature]:
        always: set[Feature] = {
            "weights",
            "sampling_weights",
            "dropping",
            "estimate",
            "scoring",
            "scores",
            "dependence",
        }
        return always if self.extra else always | _ROWS_ALONE

    def with_random_parameters(self) -> Kind:
        """A subclass has a likelihood of its own."""
        return RandomParameters(self) if type(self) is IndependentRows else super().with_random_parameters()

    def is_empty(self, datasets: Datasets) -> np.ndarray:
        return (datasets.lengths == 0) & (self.extra is None)

    def check(self, part: Part, raw: Datasets, schema: Schema, usable: np.ndarray, params: Sequence[Any]) -> None:
        if part.traced.captured:
            sizes = {*np.unique(raw.lengths).tolist(), int(raw.offsets[-1])}
            refuse_closed_over_rows(self.logpdf, schema, part.traced, raw, sizes)
        refuse_whole_data_formula(self.logpdf, schema, part.traced, part.datasets, usable, params)
