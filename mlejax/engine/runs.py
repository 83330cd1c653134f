"""Evaluate or maximise the likelihood for any list of runs. Every fit, retry and diagnosis comes through here."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from mlejax.base import trees
from mlejax.base.arrays import xp
from mlejax.base.selections import Everything, Selection
from mlejax.compiler import smoothing
from mlejax.compiler.differentiation import FORWARD, USUAL
from mlejax.engine.chunk import Chunk, Job
from mlejax.engine.device_loop import NewtonOnDevice
from mlejax.engine.methods import Driver, Newton
from mlejax.objective.approximations import Approximate
from mlejax.objective.blocks import block_counts
from mlejax.objective.likelihood import Objective
from mlejax.objective.summands import View, unpack
from mlejax.objective.terms import AddedTerm, Lagrangian
from mlejax.parameters.layout import Layout
from mlejax.solvers import newton
from mlejax.solvers.common import Evaluation, Outcome, Stop

_STRAGGLER_SHARE = 8
"""A chunk stops when one in so many of its runs is left, and those are pooled with others."""
_NARROWEST_SHARE = 32
"""Fewer runs than this for each device are not worth spreading."""


@dataclass(frozen=True)
class Engine:
    """A list of runs, each on one dataset. `view` and `added` hold what else differs between them."""

    job: Job
    dataset: np.ndarray
    tol: float
    view: View = View(None)  # noqa: RUF009 - immutable
    added: tuple[AddedTerm, ...] = ()
    lagrangian: Lagrangian | None = None
    """Constraints, which `maximise` ignores. `multipliers.enforce` turns them into an addend."""

    @property
    def layout(self) -> Layout:
        return self.job.objective.layout

    @cached_property
    def spec(self) -> np.ndarray:
        return trees.take(self.job.spec, self.dataset)

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.job.datasets.lengths[self.dataset]

    @property
    def observations(self) -> np.ndarray:
        return self.job.observations[self.dataset]

    @cached_property
    def _blocks(self) -> np.ndarray:
        return block_counts(self.lengths, self.job.plan.rows)

    @property
    def can_smooth(self) -> bool:
        objective = self.job.objective
        densities = [objective.density, *(a.term.function for a in self.added if a.term.function)]
        finders = smoothing.kinks, smoothing.comparisons, smoothing.domains
        switches = any(find(density.graph, density.parameters) for density in densities for find in finders)
        return self.view.smoothing is None and objective.mode == USUAL and switches

    def __len__(self) -> int:
        return len(self.dataset)

    def select(self, marked: np.ndarray, each: int | None = None, host: bool = False) -> list[Selection]:
        if not (index := np.flatnonzero(marked)).size:
            return []
        return [(Everything if len(index) == len(self) and not host else Selection)(index, len(index))]

    def subset(self, selection: Selection) -> "Engine":
        return self if isinstance(selection, Everything) else self[selection.index]

    def repeated(self, times: int) -> "Engine":
        """Each run so many times in a row."""
        return self[np.repeat(np.arange(len(self)), times)]

    def fetched[Record](self, record: Record) -> Record:
        """A record with a row for each run, in NumPy."""
        return record

    def __getitem__(self, runs: Any) -> "Engine":
        added = tuple(each._replace(setting=trees.take(each.setting, runs)) for each in self.added)
        lagrangian = self.lagrangian and self.lagrangian._replace(
            lo=self.lagrangian.lo[runs], hi=self.lagrangian.hi[runs]
        )
        return replace(
            self, dataset=self.dataset[runs], view=trees.take(self.view, runs), added=added, lagrangian=lagrangian
        )

    def approximate(self) -> "Engine":
        """The same runs with the job's stand-in for the observed information, if it has one."""
        if self.job.approximate is None:
            return self
        objective, captured = self.job.approximate
        engine = self._with(objective)
        return replace(engine, job=engine.job._replace(captured=captured))

    def apart(self) -> "Engine":
        """The same runs, with none of the blocks that others of the job keep."""
        return replace(self, job=self.job._replace(recent=deque(maxlen=self.job.plan.recent), unconfirmed={}))

    def loosened(self, tol: float) -> "Engine":
        return replace(self, tol=max(tol, self.tol))

    def plus(self, *added: AddedTerm) -> "Engine":
        return replace(self, added=(*self.added, *added))

    def rotated(self, origin: np.ndarray, basis: np.ndarray) -> "Engine":
        # X'WX would be formed before the rotation, and so lose the digits that the rotation is there to keep.
        return replace(self.plain(), view=self.view._replace(origin=origin, basis=basis))

    def smoothed(self, width: np.ndarray, barrier: np.ndarray) -> "Engine":
        as_written = self._with(Objective.plain(self.job.objective.density, self.layout))
        return replace(as_written, view=self.view._replace(smoothing=(width, barrier)))

    @property
    def has_kernel(self) -> bool:
        return self.job.objective.kernel is not None

    def plain(self) -> Self:
        """The same runs, without the kernel."""
        if not self.has_kernel:
            return self
        return self._with(replace(self.job.objective, kernel=None))

    def guarded(self) -> "Engine | None":
        """The same runs with derivatives that survive a NaN that does not matter, or None if there are no such."""
        density = self.job.objective.density
        if density.guarded in (None, self.job.objective.graph):
            return None
        engine = self._with(Objective(density, self.layout, density.guarded or density.graph, FORWARD))
        return replace(engine, added=tuple(each._replace(term=each.term.with_guards()) for each in self.added))

    def _with(self, objective: Objective) -> Self:
        plan = self.job.plan._replace(tile=self.job.plan.plain_tile)
        return replace(self, job=self.job._replace(objective=objective, plan=plan))

    def evaluate(self, points: np.ndarray, quantity: str = "second_order") -> Evaluation:
        """The objective at a point for each run, with the runs on the first axis."""
        if quantity == "second_order" and self.loops and points.shape[1]:
            return self._on_device(NewtonOnDevice(self._settings(), newton.Setup(points.T, 0), False, True)).at
        return unpack(self._sums(points, quantity), points.shape[1])

    def values(self, points: np.ndarray) -> np.ndarray:
        """The log-likelihood alone, by a program that a fit has compiled anyway."""
        if self.view.smoothing is not None:
            return self.evaluate(points).value.copy()
        return self.bounded_values(points)[0]

    def bounded_values(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood on the plain path, without any smoothing, and a bound on its rounding error."""
        value, error = xp.unstack(self.plain()._sums(points, "bounded_value"), axis=1)
        return value, error

    def values_around(self, trials: np.ndarray) -> np.ndarray:
        """As `values`, for points of shape [runs, trials, coordinates]."""
        count, each, size = trials.shape
        return self.repeated(each).values(trials.reshape(-1, size)).reshape(count, each)

    def entries(self, read: int, places: np.ndarray, elements: np.ndarray) -> np.ndarray:
        """For each run, some `elements` of a column that the density reads, at such shares of the way down its rows."""
        datasets, dataset = self.job.datasets, self.dataset
        if (source := datasets.sources[self.job.reads[read]]).role == "constant":
            return source.take(dataset, dataset).reshape(len(self), -1)[:, elements].astype(float)
        lengths = self.lengths[:, None, None]
        positions = datasets.offsets[dataset, None, None] + (places * lengths).astype(int)
        rows = source.take(dataset, datasets.rows(positions.clip(max=datasets.offsets[-1] - 1)))
        found = np.take_along_axis(rows.reshape(*positions.shape, -1), elements[None, :, :, None], 3)[..., 0]
        return np.where(lengths > 0, found.astype(float), np.nan)

    def _sums(self, points: np.ndarray, quantity: str) -> np.ndarray:
        def of_chunk(runs: np.ndarray, chunk: Chunk) -> np.ndarray:
            return chunk.cropped(chunk.sums(quantity, points[runs], np.ones(len(runs), bool)))

        return np.concatenate(self._map_chunks(of_chunk, np.arange(len(points))))

    def maximise(
        self,
        points: np.ndarray,
        max_steps: Any,
        *,
        warm_start: bool = False,
        bounded: bool = False,
        anchored: bool = False,
        **per_run: Any,
    ) -> Outcome:
        """Newton's method from a point for each run. See `Newton` for `bounded`, and `newton.Setup` for `per_run`."""
        settings = self._settings(anchored)
        start = newton.Setup(points.T, max_steps, **{name: xp.transpose(value) for name, value in per_run.items()})
        if self.loops:
            return self._on_device(NewtonOnDevice(settings, start, bounded, False))
        method = Newton(settings, start, warm_start, bounded)
        outcome = self.run(method)
        return outcome._replace(steps=outcome.steps + method.warm_steps)

    def _settings(self, anchored: bool = False) -> newton.Settings:
        is_own_basis = self.view.basis is None
        return newton.Settings(
            tol=np.float64(self.tol),
            polish=np.bool_(self.job.plan.small),
            logarithmic=self.layout.logarithmic[:, None] & is_own_basis,
            anchored=np.bool_(anchored or self.lagrangian is not None),
            exact=np.bool_(not isinstance(self.job.objective, Approximate)),
            limits=self.layout.limits[:, None] * is_own_basis,
        )

    @property
    def loops(self) -> bool:
        """Each dataset must fit a segment, and no pass may take so long that Ctrl-C goes unheard."""
        plan = self.job.plan
        if not plan.looped:
            return False
        longest = np.sort(self._blocks)[-plan.narrow :]
        return bool(longest[-1] <= plan.capacity and longest.sum() <= max(plan.budget, plan.narrow))

    def _on_device(self, method: NewtonOnDevice) -> Outcome:
        def of_chunk(runs: np.ndarray, chunk: Chunk) -> Outcome:
            outcome = method._replace(start=method.start.of(runs)).solve(chunk, chunk.run_data, len(runs))
            self.job.threads.finish(0 if method.as_evaluated else len(runs))
            return outcome

        return trees.concatenate(self._map_chunks(of_chunk, np.arange(len(self.dataset))))

    def climb(self, points: np.ndarray, max_steps: Any, **per_run: Any) -> Outcome:
        """As `maximise`, for an examination, which needs the rounding errors and sees for itself what is loose."""
        return self.maximise(points, max_steps, bounded=True, anchored=True, **per_run)

    def run(self, method: Driver) -> Outcome:
        """A chunk's last few runs wait to be pooled with those of other chunks, so that no slow run holds up many."""
        pending, parked = np.arange(len(self.dataset)), None
        finished: list[tuple[np.ndarray, Outcome]] = []
        while len(pending):

            def of_chunk(runs: np.ndarray, chunk: Chunk, pending: np.ndarray = pending, parked: Any = parked) -> Any:
                if parked is None:
                    state = method.begin(chunk, runs)
                else:
                    state = trees.take(parked, np.searchsorted(pending, runs))
                state = method.advance(chunk, state, len(runs) // _STRAGGLER_SHARE * (len(runs) < len(pending)))
                running = np.flatnonzero(state.stop == Stop.RUNNING)
                self.job.threads.finish(len(runs) - len(running))
                return (runs, method.outcome(state)), runs[running], trees.take(state, running)

            parts, unfinished, states = zip(*self._map_chunks(of_chunk, pending), strict=True)
            finished.append(trees.concatenate(parts))
            pending, parked = np.concatenate(unfinished), trees.concatenate(states)

        outcome: Outcome = jax.tree.map(lambda field: np.require(field, requirements="W"), finished[0][1])
        for runs, later in finished[1:]:
            trees.put(outcome, runs, later)
        return outcome

    def chunk(self) -> Chunk:
        """Of all the runs."""
        job = self.job._replace(plan=self.job.plan.narrowed(len(self.dataset), self._blocks.sum()))
        return Chunk(job, self.dataset, self.view._replace(spec=self.spec), self.added)

    def _map_chunks(self, function: Callable[[np.ndarray, Chunk], Any], runs: np.ndarray) -> list[Any]:
        return self.map_parts(lambda some, part: function(some, part.chunk()), runs)

    def map_parts(self, function: Callable[[np.ndarray, "Engine"], Any], runs: np.ndarray) -> list[Any]:
        """Threads take whole chunks if there are several, and otherwise the segments of the only one."""
        groups = self._split(runs)
        workers, devices = self.job.plan.workers, self.job.plan.devices

        def call(number: int) -> Any:
            part, device = self[groups[number]], devices[number % len(devices)]
            if len(groups) > 1:
                part = replace(part, job=self.job._replace(plan=self.job.plan._replace(workers=1, devices=(device,))))
            with jax.default_device(device):
                return function(groups[number], part)

        return self.job.threads.map(call, range(len(groups)), workers)

    def _split(self, runs: np.ndarray) -> list[np.ndarray]:
        """Groups of runs that fit a chunk's width and its segments, unless one dataset is larger."""
        plan, blocks = self.job.plan, self._blocks[runs]
        stored = np.cumsum(blocks * (np.diff(self.dataset[runs], prepend=-1) != 0))
        most = stored + np.maximum((1 if plan.looped else 4) * plan.capacity - blocks, 0)
        least = max(0 if plan.looped else 8 * plan.tile, 2 * plan.narrow)
        worth_sharing = blocks.sum() >= least and plan.width > plan.narrow
        worth_sharing &= not plan.accelerated
        worth_sharing |= len(plan.devices) > 1 and len(runs) > _NARROWEST_SHARE * plan.workers
        parts = -(-len(runs) // plan.width)
        width = -(-len(runs) // (-(-parts // plan.workers) * plan.workers if worth_sharing else parts))
        groups, begin = [], 0
        while begin < len(runs):
            end = int(np.clip(np.searchsorted(stored, most[begin], "right"), begin + 1, begin + width))
            groups.append(runs[begin:end])
            begin = end
        return groups
