"""A likelihood that integrates over an unobserved effect of each group of rows. The groups are its units."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base import limits
from mlejax.base.options import Function
from mlejax.compiler.cache import is_accelerator
from mlejax.compiler.graph import Graph, Node
from mlejax.compiler.tracing import Traced, one_number, trace_density
from mlejax.data.cleaning import Faults, without_unlabelled
from mlejax.data.clusters import with_clusters
from mlejax.data.columns import Column
from mlejax.data.datasets import Datasets, Source
from mlejax.data.packing import pack
from mlejax.kinds.protocol import Feature, Part
from mlejax.kinds.rows import IndependentRows
from mlejax.objective.mapping import map_at
from mlejax.objective.quadrature import Marginal, marginal
from mlejax.parameters.declare import Parameter
from mlejax.parameters.schema import Schema

_WORTH_VECTORISING = 2**12
"""In rows. Below this, faster special functions take longer to compile than they save."""


class GroupEffects(IndependentRows):
    """As a row's density, this has that given the effect's start, which is what checks and messages look at.

    A part's `own` is the traced log-densities of a row and of the effect, and the packing of the groups.
    """

    resampling = "clusters"
    reasons: Mapping[Feature, str] = {
        "sampling_weights": "A mixed model does not take sampling_weights=.",
        "estimate": "estimate does not take a mixed model. Use fit.",
        "scoring": "A mixed model cannot be fitted with {what}.",
        "dependence": 'In a mixed model the groups are the independent units, so "sandwich" and the bootstrap are '
        "already clustered by them.",
        "resampling_rows": "The rows of a group depend on each other. Leave kind= out to resample groups, or use "
        '"parametric".',
    }
    no_start = (
        "At no start that was tried did every group's effect have a regular mode. For a variance of exactly 0, fit a "
        "plain Model without the effect."
    )

    def __init__(
        self, logpdf: Function, effect: Any, effect_logpdf: Function, group: str, points: int, *samplers: Any
    ) -> None:
        if isinstance(effect, Parameter):
            raise ValueError("effect= takes plain numbers. For a positive effect, let u be its logarithm.")
        if not isinstance(group, str):
            raise ValueError(
                f"group= must be the name of one column, not {group!r}. For crossed effects, use ml.random."
            )
        if samplers.count(None) == 1:
            raise ValueError("To simulate, a mixed model needs both sample= and effect_sample=.")
        self._start, self._group, (sample, self._effect_sample) = np.array(effect, np.float64), group, samplers
        limits.check_quadrature(self._start.size, points)
        super().__init__(lambda params, row: logpdf(params, jnp.asarray(self._start), row), sample)
        self._conditional, self._effect_logpdf, self.quadrature = logpdf, effect_logpdf, (self._start.size, int(points))

    def supports(self, part: Part | None) -> set[Feature]:
        """Weights and gaps are dealt with in the packing, and the packs' scores are those of the groups."""
        return {"weights", "dropping", "scores", "simulation", "resampling_clusters", "effects"}

    def usable(self, datasets: Datasets, reads: Sequence[int], missing: str, sampled: bool) -> tuple[Datasets, Faults]:
        """The groups become the clusters, and their numbers a last source that the row does not show."""
        datasets, faults = super().usable(datasets, reads, missing, sampled)
        try:
            datasets = with_clusters(datasets, self._group, None, None)
        except ValueError as error:
            raise ValueError(str(error).replace("cluster", "group")) from None
        datasets, ungrouped = without_unlabelled(datasets, missing)
        numbers = Column("group number", (int(datasets.offsets[-1]),), "i", partial(_numbers_of_groups, datasets))
        return replace(datasets, sources=[*datasets.sources, Source(numbers, "rows")]), ungrouped | faults

    def prepared(self, part: Part, schema: Schema, rewrite: bool, like: Part | None) -> Part:
        density, reads, captured, _ = conditional = like.own[0] if like else self._traced_given_the_effect(schema, part)
        packing = pack(part.datasets, reads)
        fast = bool(rewrite and part.datasets.offsets[-1] > _WORTH_VECTORISING and not is_accelerator())
        shape = packing.datasets.sources[-2].shape
        integral = marginal(density, len(schema.leaves) + len(reads), self.quadrature[1], shape, fast)
        of_a_pack = Traced(integral, tuple(range(len(reads) + 2)), (self._start, *captured))
        return part._replace(units=(packing.datasets, of_a_pack), own=(conditional, packing))

    def draw(self, sample: Function, key: Any, shared_key: Any, params: Any, row: Any, entries: list[Any]) -> Any:
        return sample(key, params, self._effect_sample(jax.random.fold_in(shared_key, entries[-1]), params), row)

    def posterior(self, part: Part, datasets: np.ndarray, params: list[np.ndarray]) -> list[Any]:
        """The groups' labels, and the mode of each one's effect with its standard errors and its covariance."""
        (packs, traced), (_, packing), results = part.summed, part.own, []
        assert isinstance(traced.density, Marginal)
        by_pack = map_at("effects", traced.density.integral.effects, traced, packs, datasets, params)
        modes, covariances = (array.reshape(-1, *array.shape[2:]) for array in by_pack)
        slots = packs.lengths[datasets] * by_pack[0].shape[1]
        labels, shape = part.datasets.sources[part.datasets.template[self._group]], (-1, *self._start.shape)
        for dataset, first in zip(datasets, np.cumsum(slots) - slots, strict=True):
            groups = slice(*np.searchsorted(packing.owner, [dataset, dataset + 1]))
            mode, cov = modes[first + packing.slot[groups]], covariances[first + packing.slot[groups]]
            stderr = np.sqrt(cov.diagonal(0, 1, 2))
            results.append((labels.take(dataset, packing.row[groups]), mode.reshape(shape), stderr.reshape(shape), cov))
        return results

    def _traced_given_the_effect(self, schema: Schema, part: Part) -> Traced:
        def both(params: Any, row: Any, _: Any, effect: Any) -> list[Any]:
            of_row = one_number(self._conditional(params, effect, row), "The density")
            return [of_row, jnp.sum(self._effect_logpdf(params, effect), dtype=float)]

        return trace_density(both, schema, part.datasets, self._start, check=_require_the_effect)


def _require_the_effect(graph: Graph, parameters: Sequence[Node], columns: Sequence[Node]) -> None:
    if not all(graph.inputs[len(parameters) + len(columns)] in Graph((), (each,)).nodes for each in graph.outputs):
        raise ValueError("Both the density and effect_logpdf must depend on the effect, their second argument.")


def _numbers_of_groups(datasets: Datasets) -> np.ndarray:
    """An effect is drawn by its group's number, which must not depend on the groups of other datasets."""
    assert datasets.clusters is not None
    owner, rows = datasets.in_use()
    codes, numbers = datasets.clusters.take(owner, rows), np.zeros(rows.max(initial=0) + 1, int)
    ranks = np.unique(owner * (codes.max(initial=0) + 1) + codes, return_inverse=True)[1]
    first = np.full(datasets.count, len(ranks))
    np.minimum.at(first, owner, ranks)
    numbers[rows] = ranks - first[owner]
    return numbers
