"""Spread work over the cores, show its progress, and stop it on Ctrl-C."""

import contextvars
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import Any

import jax

_OVERLAP = 2
"""Slices at once. More would only wait for each other's Python."""
_QUIET_SECONDS = 2.0
"""Shorter work needs no progress bar."""


class Threads:
    """The threads and the progress bar of one call. XLA keeps a small loop on one core, so each core gets a thread.

    `progress` is True or False, or None for a bar on long work when a person is watching.
    """

    def __init__(self, progress: bool | None = False, total: int | None = None) -> None:
        self._progress, self._total = progress, total
        self._began = time.monotonic()
        self._done = 0
        self._bar: Any = None
        self._lock = threading.Lock()
        self._pool: ThreadPoolExecutor | None = None
        self._closed = False

    def __enter__(self) -> "Threads":
        return self

    def __exit__(self, error_type: Any, *_: Any) -> None:
        if error_type is None and self._total is not None:
            self.count(self._total - self._done)
        self._closed = True
        if self._pool is not None:
            self._pool.shutdown(wait=False, cancel_futures=True)
        if self._bar is not None:
            self._bar.close()

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], workers: int
    ) -> list[Result]:
        if len(items) < 2 or workers < 2:
            return [function(item) for item in items]
        with self._lock:
            self._pool = self._pool or ThreadPoolExecutor(workers, thread_name_prefix="mlejax")
        return self._results([self._pool.submit(function, item) for item in items])

    def overlapping[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], workers: int
    ) -> Iterator[Result]:
        """In order, for a function that itself calls `map`. One call's workers stay busy during another's NumPy."""
        if len(items) < 2 or workers < 2:
            yield from map(function, items)
            return
        pool, running = ThreadPoolExecutor(_OVERLAP, thread_name_prefix="mlejax"), deque[Future[Result]]()
        try:
            for item in items:
                # A thread inherits neither JAX's choice of device nor NumPy's silence about floating-point errors.
                call = jax.default_device(jax.config.jax_default_device)(function)
                running.append(pool.submit(contextvars.copy_context().run, call, item))
                if len(running) > _OVERLAP:
                    yield from self._results([running.popleft()])
            yield from self._results(running)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _results[Result](self, futures: Sequence[Future[Result]]) -> list[Result]:
        # A wait without a timeout is deaf to Ctrl-C on Windows, and wherever the signal reaches another thread.
        while wait(futures, timeout=0.2).not_done:
            self.check()
        return [future.result() for future in futures]

    def check(self) -> None:
        """Called between compiled calls, so that a thread stops soon after the call that started it has."""
        if self._closed:
            raise CancelledError

    def tick(self) -> None:
        """Note a step of the solver. These are the units of progress in a single fit."""
        self.check()
        if self._total is None:
            self.count(1)

    def finish(self, runs: int) -> None:
        """Note finished runs. These are the units of progress in a batch."""
        if self._total is not None:
            self.count(min(runs, self._total - self._done))

    def count(self, units: int) -> None:
        with self._lock:
            self._done += units
            if self._bar is not None:
                self._bar.update(units)
            elif self._progress or (self._progress is None and time.monotonic() - self._began > _QUIET_SECONDS):
                # Without ipywidgets, tqdm would warn in every notebook.
                with warnings.catch_warnings(action="ignore"):
                    from tqdm.auto import tqdm

                unit, disable = " steps" if self._total is None else " fits", False if self._progress else None
                self._bar = tqdm(total=self._total, initial=self._done, unit=unit, disable=disable, leave=False)
