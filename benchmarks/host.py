"""What the host would cost a GPU, measured without one: the accelerator's plan is run on the CPU.

Usage: python -m benchmarks.host [DATASETS]

A read is a conversion of a device array to NumPy, which waits for the device. Host time is all that is not spent in
compiled programs or in copies to the device, so it limits the fits per second on a card of any speed.
"""

import sys
import time
from collections import Counter
from contextlib import ExitStack
from unittest import mock

import jax
import numpy as np

from benchmarks.tools import in_fresh_process, print_header, print_row
from benchmarks.workloads import spot
from mlejax.engine import plan

SPOTS_AT_SIZE_1 = 2**14


def measure(datasets):
    workload, totals = spot(np.random.default_rng(0), datasets / SPOTS_AT_SIZE_1, 5), Counter()

    def sending(function):
        def counted(*args, **options):
            began = time.perf_counter()
            totals["sent"] += sum(leaf.nbytes for leaf in jax.tree.leaves(args) if isinstance(leaf, np.ndarray))
            result = jax.block_until_ready(function(*args, **options))
            totals["device"] += time.perf_counter() - began
            return result

        return counted

    def reading(function):
        def counted(arrays, *args, **options):
            if read := [leaf for leaf in jax.tree.leaves(arrays) if isinstance(leaf, jax.Array)]:
                totals.update(reads=1, received=sum(leaf.nbytes for leaf in read))
            return function(arrays, *args, **options)

        return counted

    # With one thread, no host time is hidden behind the device's.
    with mock.patch.multiple(plan, is_accelerator=lambda: True, _THREADS_PER_DEVICE=1), ExitStack() as patches:
        workload.fit_many()
        for owner, name, wrap in [
            (jax.stages.Compiled, "__call__", sending),
            (jax, "device_put", sending),
            (np, "asarray", reading),
            (jax, "device_get", reading),
        ]:
            patches.enter_context(mock.patch.object(owner, name, wrap(getattr(owner, name))))
        began = time.perf_counter()
        fits = workload.fit_many()
        host = time.perf_counter() - began - totals["device"]
    needed = sum(array.nbytes for array in jax.tree.leaves((workload.data, fits.params, fits.cov)))
    moved = totals["sent"], totals["received"]
    sizes = (f"{each / 1e6:,.0f} MB" for each in moved)
    return (
        f"{len(fits):,}",
        f"{totals['reads']:,}",
        *sizes,
        f"{sum(moved) / needed:.0f}",
        f"{1e6 * host / len(fits):.1f}",
    )


if __name__ == "__main__":
    columns = "Reads", "To the device", "Back", "x data and results", "Host microseconds for a fit"
    print_header("Spots of 5 x 5 under the accelerator's plan", "Datasets", *columns)
    print_row(*in_fresh_process(measure, int(sys.argv[1]) if sys.argv[1:] else 30_000))
