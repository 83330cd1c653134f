"""A list of runs that stays on an accelerator, so that restarts and verdicts happen beside the data.

The host starts the programs, and reads how many runs need each next step. It takes over a list that has become short.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base import trees
from mlejax.base.arrays import first_rows, jit_on_device, padded
from mlejax.base.selections import Everything, OnDevice, Selection, ToHost, fetched
from mlejax.engine import device_loop
from mlejax.engine.chunk import Chunk
from mlejax.engine.runs import Engine
from mlejax.engine.strategy import Strategy
from mlejax.objective.total import RunData
from mlejax.parameters.layout import Layout
from mlejax.solvers.common import Outcome
from mlejax.solvers.information import LARGEST_SWEPT


def beside_the_data(engine: Engine, strategy: Strategy, function: Callable[..., Any], *args: Any) -> Any:
    """`function(engine, *args)`, with each chunk's records on its accelerator where that helps. All have a row a run.

    A card's library finds the eigenvectors of a larger matrix one run at a time.
    """
    plan = engine.job.plan
    suits = strategy.is_exact and engine.lagrangian is None and 0 < engine.layout.size <= LARGEST_SWEPT
    if not (plan.resides and suits and engine.loops):
        return function(engine, *args)

    def of_chunk(runs: np.ndarray, part: Engine) -> Any:
        if len(runs) <= plan.few:
            return function(part, *trees.take(args, runs))
        resident = Resident.of(part)
        own = jax.tree.map(lambda array: jax.device_put(padded(array[runs], len(resident.index))), args)
        return resident.fetched(function(resident, *own))

    return trees.concatenate(engine.map_parts(of_chunk, np.arange(len(engine))))


class _Store(NamedTuple):
    """What the lists of one chunk share: a chunk for each form of the objective, and arrays with a row a dataset."""

    engine: Engine
    chunks: dict[Hashable, Chunk]
    runs: RunData
    lengths: jax.Array
    observations: jax.Array


@dataclass(frozen=True, kw_only=True)
class Resident(Engine):
    """The first `count` entries of `index` say which of the chunk's runs these are."""

    store: _Store
    index: jax.Array
    count: int

    @classmethod
    def of(cls, engine: Engine) -> "Resident":
        """For as many runs as a chunk holds."""
        chunk = engine.chunk()
        arrays = jax.device_put((chunk.run_data, chunk.padded(engine.lengths), chunk.padded(engine.observations)))
        store = _Store(engine, {engine.job.objective.key: chunk}, *arrays)
        fields = engine.job, engine.dataset, engine.tol, engine.view, engine.added
        return cls(*fields, store=store, index=jnp.arange(chunk.width), count=len(engine))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, runs: Any) -> Engine:
        raise TypeError("Runs on a device are chosen with `select`.")

    @cached_property
    def spec(self) -> Any:
        return self._own(self.store.runs.view.spec)

    @cached_property
    def lengths(self) -> Any:
        return self._own(self.store.lengths)

    @property
    def observations(self) -> Any:
        return self._own(self.store.observations)

    @property
    def loops(self) -> bool:
        return True

    def select(self, marked: Any, each: int | None = None, host: bool = False) -> list[Selection]:
        if not (count := int(jax.device_get(_count(marked, np.int64(self.count))))):
            return []
        few, width = self.job.plan.few, len(marked) if each is None else len(self.store.lengths) // each
        if host or count * (each or 1) <= few or not width:
            return [ToHost(_positions(marked, np.int64(0), self._room_for(count)), count)]
        if count == self.count and width == len(marked):
            return [Everything(self.index, count)]
        spans = trees.spans(count, width)
        return [OnDevice(_positions(marked, np.int64(span.start), width), span.stop - span.start) for span in spans]

    def subset(self, selection: Selection) -> Engine:
        if isinstance(selection, ToHost):
            return replace(self.store.engine, job=self.job, tol=self.tol)[selection.take(self.index)]
        return replace(self, index=selection.take(self.index), count=selection.count)

    def repeated(self, times: int) -> Engine:
        return replace(self, index=jnp.repeat(self.index, times), count=self.count * times)

    def fetched[Record](self, record: Record) -> Record:
        return fetched(first_rows(record, self._room_for(self.count)), self.count)

    def values_around(self, trials: Any) -> Any:
        # A trial at a time, so that one program serves any number of them.
        return jnp.stack([self.values(points) for points in jnp.unstack(trials, axis=1)], axis=1)

    def entries(self, read: int, places: np.ndarray, elements: np.ndarray) -> Any:
        column = self.plain()._chunk.only_segment().columns[read]
        rows = 0 if self.job.datasets.sources[self.job.reads[read]].role == "constant" else self.job.plan.rows
        return _entries(column, rows, self._own(self.store.runs.first_block), self.lengths, places, elements)

    def _sums(self, points: Any, quantity: str) -> Any:
        return device_loop.sums_at(self._chunk, self._run_data, points, self.count, quantity)

    def _on_device(self, method: device_loop.NewtonOnDevice) -> Outcome:
        outcome = method.solve(self._chunk, self._run_data, self.count)
        self.job.threads.finish(0 if method.as_evaluated else self.count)
        return outcome

    @property
    def _chunk(self) -> Chunk:
        if (key := self.job.objective.key) not in self.store.chunks:
            self.store.chunks[key] = replace(self.store.engine, job=self.job).chunk()
        return self.store.chunks[key]

    @cached_property
    def _run_data(self) -> RunData:
        return _at_full_width(self.store.runs, self.index)

    def _room_for(self, count: int) -> int:
        """The rows in which so many go to the host. Each number of rows is a compilation, so there are few."""
        few = self.job.plan.few
        return few << (-(-count // few) - 1).bit_length()

    def _own(self, record: Any) -> Any:
        return OnDevice(self.index, self.count).take(record)


class _InAProgram(NamedTuple):
    """All that a compiled function sees of a `Resident`."""

    layout: Layout
    spec: Any
    tol: Any


def _as_traced(layout: Layout, arrays: Any) -> Any:
    return _InAProgram(layout, *arrays)


jax.tree_util.register_pytree_node(Resident, lambda runs: ((runs.spec, np.float64(runs.tol)), runs.layout), _as_traced)


@jit_on_device
def _count(marked: jax.Array, in_use: Any) -> jax.Array:
    return (marked & (jnp.arange(len(marked)) < in_use)).sum()


@jit_on_device
def _positions(marked: jax.Array, skipped: Any, width: int) -> jax.Array:
    """Of so many marked rows, after some."""
    place = jnp.where(marked, jnp.cumsum(marked) - 1 - skipped, -1)
    return jnp.zeros(width, int).at[place].set(jnp.arange(len(marked)), mode="drop", wrap_negative_indices=False)


@jit_on_device
def _at_full_width(runs: RunData, index: jax.Array) -> RunData:
    return trees.take(runs, padded(index, len(runs.first_block)))


@jit_on_device
def _entries(column: jax.Array, rows: int, first: jax.Array, lengths: jax.Array, places: Any, elements: Any) -> Any:
    """A constant has no `rows`."""
    first, lengths = first[:, None, None], lengths[:, None, None]
    if not rows:
        return column.reshape(len(column), -1)[first, elements].astype(float)
    row = first * rows + (places * lengths).astype(int)
    return jnp.where(lengths > 0, column.reshape(len(column) * rows, -1)[row, elements].astype(float), np.nan)
