"""Spread the slices of a batch over a Dask cluster or any `concurrent.futures` executor."""

import math
import os
import pickle
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import replace
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from mlejax.base import trees
from mlejax.base.estimates import Estimates, Optima
from mlejax.base.options import Options
from mlejax.base.penalties import penalties_in
from mlejax.data.datasets import Datasets
from mlejax.engine.strategy import Strategy
from mlejax.engine.threads import Threads
from mlejax.fitting.problem import Definition, Problem
from mlejax.fitting.restrictions import Restrictions
from mlejax.fitting.slices import fit_slice
from mlejax.kinds.protocol import Part
from mlejax.parameters.starts import Starts

_IMPORTED_BY = os.getpid()
_TASKS_PER_THREAD = 8
_ELEMENTS_PER_TASK = 2**20
"""About 8 MB of data. Small batches are cut finer, into `_TASKS_PER_THREAD`, so that no worker is left waiting."""


class _Task(NamedTuple):
    """`typical` is the lengths that every task plans for, so that a worker compiles once."""

    definition: Definition
    options: Options
    datasets: Datasets
    starts: Starts
    typical: np.ndarray
    spreads: np.ndarray


def check_executor(executor: Any) -> None:
    if not (executor is None or callable(getattr(executor, "submit", None))):
        raise ValueError(f"executor= must be a Dask client or a concurrent.futures executor, not {executor!r}.")


def fit_remotely(
    executor: Any, problem: Problem, options: Options, part: Part, wanted: np.ndarray, most: int, threads: Threads
) -> Iterator[tuple[np.ndarray, tuple[Estimates, Optima]]]:
    """Slices of at most `most` datasets, as they finish. Only a few tasks for each thread exist at a time."""
    is_dask = hasattr(executor, "get_executor")
    cores = max(sum(executor.nthreads().values()), 1) if is_dask else os.cpu_count() or 1
    pool = executor.get_executor(pure=False) if is_dask else executor
    datasets, starts, reads = part.datasets, problem.starts, part.traced.reads
    width = sum(math.prod(datasets.sources[i].shape) for i in reads)
    by_size = _ELEMENTS_PER_TASK // max(int(datasets.lengths[wanted].mean() * width), 1)
    size = max(1, min(most, by_size, -(-len(wanted) // (_TASKS_PER_THREAD * cores))))
    typical = (part.summed[0].lengths)[wanted[:: -(-len(wanted) // size)]]
    # The starts are known, so the functions that gave them stay behind.
    definition = problem.definition._replace(params=None, starts=None, prepare=None, columns={}, designs={})

    def submit(dataset: np.ndarray) -> Any:
        own = trees.take((starts.point, starts.spec, starts.limits), part.members[dataset])
        quiet = replace(options, start=None, fixed=None, progress=False, cov="observed" if options.cov else None)
        begun, spreads = Starts(starts.layout, *own, {}), problem.restrictions.spreads
        task = _Task(definition, quiet, datasets.detached(dataset, reads), begun, typical, spreads)
        return pool.submit(_work, cloudpickle.dumps(task))

    waiting = [wanted[span] for span in trees.spans(len(wanted), size)][::-1]
    running: dict[Any, np.ndarray] = {}
    try:
        while waiting or running:
            while waiting and len(running) < 3 * cores:
                running[submit(waiting[-1])] = waiting[-1]
                waiting.pop()
            for future in wait(running, timeout=0.2, return_when=FIRST_COMPLETED).done:
                dataset = running.pop(future)
                threads.finish(len(dataset) * (options.restarts or 1))
                yield dataset, future.result()
    finally:
        for future in running:
            future.cancel()


@np.errstate(all="ignore")
def _work(payload: bytes) -> tuple[Estimates, Optima]:
    if os.getpid() != _IMPORTED_BY:
        raise RuntimeError(
            "This worker was forked from a process that runs JAX, and would hang. Make the pool with "
            'ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
        )
    definition, options, datasets, starts, typical, spreads = pickle.loads(payload)
    schema, members = starts.layout.schema, np.arange(datasets.count)
    traced, strategy = definition.kind.trace(schema, datasets), Strategy.of(options, starts.layout.size)
    part = definition.part(schema, members, datasets, traced, options.rewrite)._replace(typical=typical)
    problem = Problem(
        definition, [part], starts, {}, Restrictions.of([penalties_in(options.penalty)], options, schema, spreads)
    )
    with Threads() as threads:
        job = (engine := problem.engine(part, threads, strategy, options.restarts or 1)).job
        # The executor decides how many tasks share a machine.
        engine = replace(engine, job=job._replace(plan=job.plan._replace(workers=len(job.plan.devices))))
        return fit_slice(problem, part, engine, strategy, options.cov is not None)
