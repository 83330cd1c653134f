"""What a kind of likelihood has to say: how it is evaluated, what its independent units are, and what it cannot do."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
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
    "weights", "sampling_weights", "dropping", "folds", "resampling_rows", "estimate", "scoring", "log_densities",
    "scores", "dependence", "resampling_clusters", "simulation", "em", "class_probabilities", "effects", "modes",
]  # fmt: skip
"""What a call may need of a kind. Each is right only if the kind can say this of itself:

- "weights", "sampling_weights", "dropping" (`missing="drop"`), "folds" (cross-validation) and "resampling_rows": its
  rows are independent, so that any can be repeated, weighted or left out.
- "estimate", "scoring" and "log_densities": what `trace` gives is the likelihood itself, with no `Part.units`. The
  last lets a test find the null within the full model row by row. Without it, parameters are matched by name.
- "scores" (robust covariances and BHHH): each row, term or unit that is summed is one independent observation.
- "dependence" (`ml.cluster` and `ml.hac`): labels for the rows, or the terms, are labels for what is summed.
- "resampling_clusters": whole clusters of rows can be redrawn.
- "simulation": `sample` draws all that is random in a row.
- "em", "class_probabilities", "effects" and "modes": it has its own `approximation`, or `posterior`.
"""

_REASONS: dict[Feature, str] = {
    "folds": "Cross-validation holds rows out, so it needs a model of independent rows with no extra term.",
    "em": 'method="em" needs a model with classes, from Model.latent.',
    "class_probabilities": "Only a fit of Model.latent has class probabilities.",
    "effects": "Only a fit of Model.mixed has effects.",
}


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
    """A kind must set `logpdf` and define `trace`. That gives it fits, batches, verdicts, profiles and tests.

    Every `Feature` is refused until the kind `supports` it, so that an oversight is an error and never a wrong number.
    """

    logpdf: Function
    sample: Function | None = None
    fisher: Function | None = None
    arrangement: Arrangement = ByRows()
    resampling: str = "parametric"
    """The bootstrap's default: "rows", "parametric", or "clusters" if `usable` attaches those."""
    restarts: int | None = None
    states: int = 0
    """The number of classes that are summed over."""
    quadrature: tuple[int, int] = (0, 0)
    """The size of an effect that is integrated out, and the points along each of its elements."""
    reasons: Mapping[Feature, str] = {}
    """Why it lacks a feature, in words for the user. `{what}` stands for those of the call."""
    no_start: str | None = None
    """Why no start may be usable, though the density of every row is finite."""
    holds_functions: ClassVar[bool] = True
    """Tracing looks through such an object for the user's functions, to see whether what they read has changed."""

    @abstractmethod
    def trace(self, schema: Schema, datasets: Datasets) -> Traced:
        """The log-likelihood of one row, or of a dataset that is seen whole, by `trace_density`."""

    def supports(self, part: Part | None) -> set[Feature]:
        """`part` is None before the data are read."""
        return set()

    def require(self, feature: Feature, part: Part | None = None, what: str = "This") -> None:
        if feature not in self.supports(part):
            reason = self.reasons.get(feature) or _REASONS.get(feature, "This kind of model does not support {name}.")
            raise ValueError(reason.format(what=what, name=feature.replace("_", " ")))

    def with_random_parameters(self) -> "Kind":
        """The kind that integrates out what `ml.random` declares."""
        raise ValueError("ml.random is for ml.Model and Model.joint. Write this model as one of those.")

    def usable(self, datasets: Datasets, reads: Sequence[int], missing: str, sampled: bool) -> tuple[Datasets, Faults]:
        """The datasets with only the rows that count, and why any of them cannot be fitted."""
        return clean(datasets, reads, missing, sampled)

    def is_empty(self, datasets: Datasets) -> np.ndarray:
        """Which datasets have nothing to fit."""
        return datasets.lengths == 0

    def observations(self, datasets: Datasets, traced: Traced) -> np.ndarray:
        """For `nobs` and the BIC. By default it is the rows, with their counts."""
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
        needed: Feature = "scores" if method == "bhhh" else "em" if method == "em" else "scoring"
        self.require(needed, part, f'method="{method}"')
        datasets, traced = part.summed
        if method == "bhhh":
            return approximated("outer", layout, traced, datasets)
        helper = part.fisher or self.sampler(part, layout.schema, 'Without fisher=, "scoring"')
        return approximated("fisher" if part.fisher else "simulated", layout, traced, datasets, helper)

    def posterior(self, part: Part, datasets: np.ndarray, params: list[np.ndarray]) -> list[Any]:
        """For each of some datasets at its own parameters, what its rows say of whatever is unobserved."""
        return [None] * len(datasets)
