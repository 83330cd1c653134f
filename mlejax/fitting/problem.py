"""A model together with its data, and the one place where an engine is built for them."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from mlejax.compiler.tracing import Traced
from mlejax.data.cleaning import Faults
from mlejax.data.coding import Coding, Design
from mlejax.data.columns import with_columns
from mlejax.data.datasets import Datasets
from mlejax.data.reading import Collection
from mlejax.engine.chunk import Job
from mlejax.engine.plan import choose_objective, make_plan
from mlejax.engine.runs import Engine
from mlejax.engine.strategy import Strategy
from mlejax.engine.threads import Threads
from mlejax.fitting.restrictions import Restrictions
from mlejax.kinds.protocol import Kind, Part
from mlejax.objective.likelihood import Objective
from mlejax.parameters.layout import Layout
from mlejax.parameters.schema import Schema
from mlejax.parameters.starts import Starts


class Definition(NamedTuple):
    """What a `Model` is made of."""

    kind: Kind
    params: Any
    starts: Callable[[Any], Any] | None = None
    prepare: Callable[[Any], Any] | None = None
    columns: Mapping[str, Any] = {}
    designs: Mapping[str, Design] = {}
    response: str | None = None
    """The name of the column whose density this is, where that is known. It is "" for the only column."""

    def part(
        self, schema: Schema, members: np.ndarray, datasets: Datasets, traced: Traced, rewrite: bool, like: Any = None
    ) -> Part:
        part = Part(members, datasets, traced, self.kind.observations(datasets, traced))
        return self.kind.prepared(part, schema, rewrite, like if like and like.traced is traced else None)

    def table(self, data: Any) -> Any:
        """A table of the user's as the density is to read it."""
        data = self.prepare(data) if self.prepare else data
        return with_columns(data, self.columns) if self.columns else data


def definition_of(model: Any) -> Definition:
    if not isinstance(definition := getattr(model, "_definition", None), Definition):
        raise TypeError(f"This call takes the model itself, not a {type(model).__name__}.")
    return definition


class Problem(NamedTuple):
    """`faults` says why a dataset cannot be fitted. `collection` is the data as they were read."""

    definition: Definition
    parts: list[Part]
    starts: Starts
    faults: Faults
    restrictions: Restrictions
    collection: Collection | None = None
    codings: Mapping[str, Coding] = {}
    declared: Definition | None = None
    """The definition before it met these data."""

    @property
    def kind(self) -> Kind:
        return self.definition.kind

    @property
    def layout(self) -> Layout:
        return self.starts.layout

    @property
    def index(self) -> Any:
        return None if self.collection is None else self.collection.index

    @property
    def sampled(self) -> bool:
        return self.parts[0].datasets.weight_scale is not None

    def engine(self, part: Part, threads: Threads, strategy: Strategy, runs: int = 1, natural: bool = False) -> Engine:
        """With a run for each of the part's datasets, and no restrictions. Each will have about so many `runs`.

        The coordinates of a `natural` one are the elements of the parameters themselves.
        """
        layout = Layout.natural(self.layout.schema) if natural else self.layout
        datasets, (density, reads, captured, _) = part.summed
        lengths = datasets.lengths if part.typical is None else part.typical
        objective = choose_objective(Objective.plain(density, layout), lengths, runs, strategy.rewrite)
        plan = make_plan(objective, lengths, runs, strategy.hessian)
        plan = plan._replace(resident=0, kept=0) if datasets.is_on_disk(reads) else plan
        spec = self.starts.spec if len(self.parts) == 1 else self.starts.spec[part.members]
        observations = np.nan_to_num(part.nobs, nan=1.0).astype(np.float64)
        job = Job(
            objective,
            datasets,
            reads,
            jax.device_put(captured),
            spec,
            observations,
            plan,
            threads,
            deque(maxlen=plan.recent),
            {},
        )
        if strategy.approximation is not None:
            objective, captured = self.kind.approximation(strategy.approximation, part, layout)
            job = job._replace(approximate=(objective, jax.device_put(captured)))
        return Engine(job, np.arange(datasets.count), strategy.tol)
