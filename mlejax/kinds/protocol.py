"""What a kind of likelihood has to say: how it is evaluated, what its independent units are, and what it cannot do."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from mlejax.base.options import Function
from mlejax.compiler.tracing import Traced
from mlejax.data.arrangements import Arrangement, ByRows
from mlejax.data.cleaning import Faults, clean
from mlejax.data.datasets import Datasets
from mlejax.objective.approximations import approximated, trace_fisher
from mlejax.objective.likelihood import Objective
from mlejax.objective.sampling import Helper, trace_sampler
from mlejax.parameters.layout import Layout
from mlejax.parameters.schema import Schema

Feature = Literal[
    "weights", "sampling_weights", "dropping", "estimate", "scoring", "em", "scores", "dependence", "log_densities",
    "simulation", "resampling_rows", "resampling_clusters", "folds", "class_probabilities", "effects",
]  # fmt: skip
"""What a call may need of a kind. "scores" and "log_densities" are those of each independent unit. "dependence" is
`ml.cluster` and `ml.hac`, "dropping" is `missing="drop"`, and "folds" is cross-validation."""
FOLDS = "Cross-validation holds rows out, so it needs a model of independent rows with no extra term."


class Symmetry(NamedTuple):
    """For a likelihood with many maxima, each of which has copies that differ only in their labels."""

    easier: Callable[[np.ndarray, range, int], "Part"]
    """From datasets, the numbers of their restarts and a seed, to a problem for each pair whose maximum is a start."""
    relabel: Function | None
    """Puts a batch of parameters in a standard order."""


class Part(NamedTuple):
    """Datasets that share one trace. `members` are their positions among all the datasets."""

    members: np.ndarray
    datasets: Datasets
    traced: Traced
    nobs: np.ndarray
    fisher: Helper | None = None
    units: tuple[Datasets, Traced] | None = None
    """What the log-likelihood is a sum over and the density of each, if those are not the rows."""
    symmetry: Symmetry | None = None
    own: Any = None
    """Whatever else the kind keeps, which only it reads."""
    typical: np.ndarray | None = None
    """Lengths to plan for in place of the datasets' own."""

    @property
    def summed(self) -> tuple[Datasets, Traced]:
        return self.units or (self.datasets, self.traced)

    @property
    def weight_scale(self) -> Any:
        return 1.0 if self.datasets.weight_scale is None else self.datasets.weight_scale


class Kind(Protocol):
    """A kind must define `logpdf`, `trace` and `refusals`. The rest suits independent rows, and may be inherited."""

    logpdf: Function
    sample: Function | None = None
    extra: Function | None = None
    fisher: Function | None = None
    arrangement: Arrangement = ByRows()
    resampling: str = "rows"
    """The bootstrap's default: "rows", "clusters" or "parametric"."""
    restarts: int | None = None
    states: int = 0
    """The number of classes that are summed over."""
    quadrature: tuple[int, int] = (0, 0)
    """The size of an effect that is integrated out, and the points along each of its elements."""
    no_start: str | None = None
    """Why no start may be usable, though the density of every row is finite."""
    holds_functions: ClassVar[bool] = True
    """Tracing looks through such an object for the user's functions, to see whether what they read has changed."""

    def trace(self, schema: Schema, datasets: Datasets) -> Traced:
        """The log-likelihood of one row, by `trace_density`."""

    def refusals(self, part: Part | None) -> dict[Feature, str]:
        """The reason for each thing that the kind cannot do, in which `{what}` stands for the call's own words.

        `part` is None before the data are read. A kind adds its own reasons to these, and removes what it can do.
        """
        return {
            "em": 'method="em" needs a model with classes, from Model.latent.',
            "class_probabilities": "Only a fit of Model.latent has class probabilities.",
            "effects": "Only a fit of Model.mixed has effects.",
        }

    def require(self, feature: Feature, part: Part | None = None, what: str = "This") -> None:
        if reason := self.refusals(part).get(feature):
            raise ValueError(reason.format(what=what))

    def usable(self, datasets: Datasets, reads: Sequence[int], missing: str, sampled: bool) -> tuple[Datasets, Faults]:
        """The datasets with only the rows that count, and why any of them cannot be fitted."""
        return clean(datasets, reads, missing, sampled)

    def is_empty(self, datasets: Datasets) -> np.ndarray:
        return datasets.lengths == 0

    def observations(self, datasets: Datasets, traced: Traced) -> np.ndarray:
        return datasets.observations()

    def check(self, part: Part, raw: Datasets, schema: Schema, usable: np.ndarray, params: Sequence[Any]) -> None:
        """Refuse a density that would fit, and wrongly. `raw` has all the rows, and `params` is a start."""
        return

    def prepared(self, part: Part, schema: Schema, rewrite: bool, like: Part | None) -> Part:
        """The part with all else that the kind needs. What was traced for a part that is `like` it is used again."""
        fisher = like.fisher if like else self.fisher and trace_fisher(self.fisher, schema, part.datasets)
        return part._replace(fisher=fisher or None)

    def sampler(self, part: Part, schema: Schema, what: str) -> Helper:
        if self.sample is None:
            raise ValueError(f"{what} needs to simulate data. Give the model a sample=, as in docs/models.md.")
        self.require("simulation", part, what)
        return trace_sampler(partial(self.draw, self.sample), schema, part.datasets)

    def draw(self, sample: Function, key: Any, shared_key: Any, params: Any, row: Any, entries: list[Any]) -> Any:
        return sample(key, params, row)

    def approximation(self, method: str, part: Part, layout: Layout) -> tuple[Objective, tuple[Any, ...]]:
        """The objective that "bhhh", "scoring" or "em" steps on, and the arrays that it closes over."""
        self.require(
            "scores" if method == "bhhh" else "em" if method == "em" else "scoring", part, f'method="{method}"'
        )
        datasets, traced = part.summed
        if method == "bhhh":
            return approximated("outer", layout, traced, datasets)
        helper = part.fisher or self.sampler(part, layout.schema, 'Without fisher=, "scoring"')
        return approximated("fisher" if part.fisher else "simulated", layout, traced, datasets, helper)

    def posterior(self, part: Part, datasets: np.ndarray, params: list[np.ndarray]) -> list[Any]:
        """For each of some datasets at its own parameters, what its rows say of whatever is unobserved."""
        return [None] * len(datasets)
