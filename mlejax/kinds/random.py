"""A likelihood of rows, or a joint one, some of whose parameters are random and are integrated out."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base.wording import listing
from mlejax.compiler.density import Density
from mlejax.compiler.differentiation import USUAL
from mlejax.compiler.graph import Graph, Node, trace
from mlejax.compiler.sparsity import over_rows
from mlejax.compiler.tracing import Traced, density_of
from mlejax.data.cleaning import Faults
from mlejax.data.datasets import Datasets, Source, source_of
from mlejax.kinds.protocol import Feature, Kind, Part
from mlejax.objective.laplace import Laplace, laplace
from mlejax.objective.mapping import map_at
from mlejax.objective.sparse_hessian import SparseHessian
from mlejax.parameters.schema import Schema

_NO_UNITS = "{what} needs independent observations, and random parameters tie the rows together."
_NOT_REDRAWN = "{what} needs to simulate data, which a model with ml.random cannot do."
_ADDITIVE = {"add", "sub", "neg", "reduce_sum", "reshape", "squeeze", "broadcast_in_dim", "concatenate", "stack"}


class RandomParameters(Kind):
    """As a row's density, this has that at the random parameters' starts, which is what checks and messages look at.

    Its units are whole datasets. A part's `own` says whether any random parameter has no density of its own.
    """

    reasons: Mapping[Feature, str] = {
        "sampling_weights": "A model with ml.random does not take sampling_weights=.",
        "scores": _NO_UNITS,
        "dependence": _NO_UNITS,
        "resampling_rows": _NO_UNITS,
        "resampling_clusters": _NO_UNITS,
        "simulation": _NOT_REDRAWN,
        "scoring": "A model with ml.random cannot be fitted with {what}.",
        "effects": "The modes of ml.random parameters are in params, and their errors in stderr.",
    }
    no_start = (
        "At no start that was tried did the random parameters have a regular maximum. Each needs a density of its "
        "own, or data that determine it."
    )

    def __init__(self, inner: Kind) -> None:
        self._inner, self.logpdf, self.arrangement = inner, inner.logpdf, inner.arrangement

    def supports(self, part: Part | None) -> set[Feature]:
        return self._inner.supports(None) & {"weights", "dropping"} | {"modes"}

    def sampler(self, part: Part, schema: Schema, what: str) -> Any:
        self.require("simulation", part, what)

    def usable(self, datasets: Datasets, reads: Sequence[int], missing: str, sampled: bool) -> tuple[Datasets, Faults]:
        return self._inner.usable(datasets, reads, missing, sampled)

    def is_empty(self, datasets: Datasets) -> np.ndarray:
        return self._inner.is_empty(datasets) | (datasets.lengths == 0)

    def observations(self, datasets: Datasets, traced: Traced) -> np.ndarray:
        """A joint model's terms include those of the random parameters, which are no observations."""
        return self._inner.observations(datasets, traced._replace(terms=None))

    def trace(self, schema: Schema, datasets: Datasets) -> Traced:
        hidden = schema.require_random()
        whole = self._inner.trace(hidden.whole, datasets)
        graph, count = whole.density.as_written, len(hidden.whole.leaves)
        others, random = hidden.parted(graph.inputs[:count])
        density = density_of(
            Graph((*others, *graph.inputs[count:], *random), graph.outputs), len(others), whole.density.per_row
        )
        starts = tuple(map(np.asarray, hidden.own.split(hidden.start)))
        return whole._replace(density=density, captured=(*whole.captured, *starts))

    def check(self, part: Part, raw: Datasets, schema: Schema, usable: np.ndarray, params: Sequence[Any]) -> None:
        hidden = schema.require_random()
        whole = part._replace(traced=self._inner.trace(hidden.whole, part.datasets))
        self._inner.check(whole, raw, hidden.whole, usable, hidden.joined(params, hidden.own.split(hidden.start)))

    def prepared(self, part: Part, schema: Schema, rewrite: bool, like: Part | None) -> Part:
        hidden, wholes = schema.require_random(), _as_wholes(part.datasets, part.traced.reads)
        joint, captured = _joint_density(part.traced, hidden.own, wholes)
        sources, given = (
            dict(zip(joint.columns, wholes.sources, strict=True)),
            dict(zip(joint.captured, captured, strict=True)),
        )

        def value(node: Node) -> Any:
            if node in given:
                return given[node]
            if node not in sources:
                raise ValueError("An index of a random parameter depends on another parameter, which it may not.")
            if (values := sources[node].column.values)[1:].size and (values != values[0]).any():
                raise ValueError(
                    f"With ml.random, the datasets of a batch must share the column {sources[node].column.name!r}, "
                    "which says what each row meets. Fit them one at a time."
                )
            return values[0]

        recovery, idle = SparseHessian(joint.as_written).analyse(value)
        if idle.size:
            raise ValueError(
                f"Nothing informs {listing([hidden.own.names[i] for i in idle])}: the log-likelihood has no curvature "
                "there. Add the density of each random parameter to it, as in extra=."
            )
        arrays, structure = jax.tree.flatten(recovery)
        integral = laplace(joint, tuple((each.shape, each.dtype) for each in arrays), structure)
        units = Traced(integral, tuple(range(len(wholes.sources))), (*captured, hidden.start, *arrays))
        return part._replace(units=(wholes, units), own=_has_a_flat_prior(part.traced.density, len(hidden.own.leaves)))

    def posterior(self, part: Part, datasets: np.ndarray, params: list[np.ndarray]) -> list[Any]:
        """The modes, their variances given the other parameters, and their slopes in those."""
        wholes, traced = part.summed
        assert isinstance(traced.density, Laplace)
        return list(zip(*map_at("modes", traced.density.modes, traced, wholes, datasets, params), strict=True))


def _as_wholes(datasets: Datasets, reads: Sequence[int]) -> Datasets:
    """The columns that are read, and then the rows' weights, with each dataset as one entry."""
    if len(lengths := np.unique(datasets.lengths)) > 1:
        raise ValueError(
            f"With ml.random, the datasets of a batch must have the same rows, but they have {listing(lengths)}. "
            "Fit them one at a time."
        )
    members, rows, shape = np.arange(datasets.count), datasets.in_use()[1], (datasets.count, int(lengths[0]))

    def whole(source: Source) -> Source:
        values = np.asarray(source.take(members, rows), source.column.dtype)
        values = values if source.role == "constant" else values.reshape(*shape, *source.shape)
        return source_of(source.column.name, values, "constant")

    sources = [whole(datasets.sources[i]) for i in reads]
    sources.append(source_of("weights", datasets.weights_in_use().reshape(shape), "constant"))
    return Datasets(list(range(len(sources))), sources, np.arange(datasets.count + 1))


def _joint_density(traced: Traced, random: Schema, wholes: Datasets) -> tuple[Density, tuple[Any, ...]]:
    """Of one whole dataset, with the random elements as a first vector. Also gives what it closes over."""
    density, given = traced.density, traced.captured[: -len(random.leaves)]
    count, end = len(density.parameters), len(density.parameters) + len(density.columns)
    variables = density.captured[len(given) :]

    def total(vector: jax.Array, *args: Any) -> list[jax.Array]:
        params, columns, weights = args[:count], args[count:end], args[end]
        last = *args[end + 1 :], *random.split(vector)
        terms = over_rows(density.row, (*params, *columns, *last), density.row_columns, variables)
        extra = 0.0 if density.extra is None else density.extra(*params, *columns, *last)[0]
        return [(weights * terms).sum() + extra]

    columns = [jax.ShapeDtypeStruct(source.shape, source.column.dtype) for source in wholes.sources]
    graph, more = trace(
        total, jnp.zeros(random.elements), *density.parameters, *columns, *density.captured[: len(given)]
    )
    joint = density_of(graph, 1 + count, (False,) * len(columns))
    if joint.mode != USUAL:
        raise ValueError(
            "A density with ml.random needs both modes of differentiation, so no while_loop or custom_vjp."
        )
    return joint, (*given, *more)


def _has_a_flat_prior(density: Density, count: int) -> bool:
    """Whether any of the last inputs is in no term that is free of the data."""
    graph = density.as_written
    with_data, pending, in_priors = graph.dependents(density.columns), list(graph.outputs), set[Node]()
    while pending:
        if (term := pending.pop()) not in with_data:
            in_priors.update(Graph((), (term,)).nodes)
        elif term.name in _ADDITIVE:
            pending += term.inputs
    return not (density.columns and in_priors.issuperset(graph.inputs[-count:]))
