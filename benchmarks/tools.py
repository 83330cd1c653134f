"""What the benchmarks share: timing, fresh processes, tables, and the peers' view of a model."""

import multiprocessing
import os
import platform
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np

from mlejax.base import trees
from mlejax.parameters.starts import Batch, resolve_starts


def timed(function, repeats=1):
    """The function's last result, and its median time in seconds."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - began)
    return result, float(np.median(seconds))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def in_fresh_process(function, *args):
    """So that nothing is compiled yet, and the peak memory is the function's own."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, initializer=warnings.simplefilter, initargs=("ignore",)) as pool:
        return pool.submit(function, *args).result()


def installed_apart(peer):
    """The folder of a peer that cannot share this environment's packages."""
    folder = Path(sys.prefix, "peers", peer)
    if not folder.is_dir():
        raise SystemExit(f"{peer} is not in {folder}. `make peers` installs it.")
    return folder


def with_numba(function, *args):
    """In a fresh process that finds numba, and the older NumPy that it needs, ahead of this environment's packages."""
    sys.path.insert(0, folder := str(installed_apart("numba")))
    try:
        return in_fresh_process(function, *args)
    finally:
        sys.path.remove(folder)


def print_header(title, *columns):
    machine = f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, Python {platform.python_version()}"
    print(f"\n{title} ({machine}, JAX {jax.__version__})\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def flat(tree):
    """A batch's parameters as an array with a row for each dataset."""
    return np.column_stack([np.reshape(leaf, (len(leaf), -1)) for leaf in tree.values()])


class Unconstrained:
    """A model as a negative log-likelihood of a free vector, for a general optimiser. It has mlejax's transforms."""

    def __init__(self, logpdf, params, joint=False):
        with np.errstate(all="ignore"):
            starts = resolve_starts(params, None, None, Batch())
        self.layout, self.start, self.spec = starts.layout, starts.point[0], starts.spec
        self._logpdf, self._joint = logpdf, joint

    def cost(self, u, data):
        params = trees.unflatten(self.layout.schema.template, self.layout.leaves(u, self.spec[0]))
        return -(self._logpdf if self._joint else jax.vmap(self._logpdf, (None, 0)))(params, data).sum()

    def natural(self, points):
        return self.layout.constrain(np.asarray(points), self.spec)

    def optimistix_bfgs(self, start, data, tolerance=1e-6, max_steps=256):
        import optimistix

        solver = optimistix.BFGS(tolerance, tolerance)
        solution = optimistix.minimise(self.cost, solver, start, data, max_steps=max_steps, throw=False)
        return solution.value, solution.result == optimistix.RESULTS.successful

    def scipy_bfgs(self, data):
        """A function from a start to the end point, and whether SciPy claims success."""
        import scipy.optimize

        both = jax.jit(jax.value_and_grad(lambda u: self.cost(u, data)))

        def minimise(start):
            result = scipy.optimize.minimize(lambda u: tuple(map(np.asarray, both(u))), start, jac=True, method="BFGS")
            return result.x, result.success

        return minimise
