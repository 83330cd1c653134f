"""What the host would cost a GPU, measured without one: the accelerator's plan is run on the CPU.

Usage: python -m benchmarks.host [gammas] [spots]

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
from benchmarks.workloads import gamma, spot
from mlejax.base import arrays
from mlejax.engine import plan

SPOTS_AT_SIZE_1 = 2**14


def spots(rng, datasets):
    """Of 5 x 5 pixels. Most are so weakly determined that they get further starts."""
    return spot(rng, datasets / SPOTS_AT_SIZE_1, 5)


def gammas(rng, datasets):
    """Of 50 rows, and regular."""
    return gamma(rng, 0)._replace(data=rng.gamma(2, 2, (datasets, 50)))


def measure(make, datasets):
    workload, totals = make(np.random.default_rng(0), datasets), Counter()

    def sending(function):
        def counted(*args, **options):
            began = time.perf_counter()
            totals["sent"] += sum(leaf.nbytes for leaf in jax.tree.leaves(args) if isinstance(leaf, np.ndarray))
            result = jax.block_until_ready(function(*args, **options))
            totals["device"] += time.perf_counter() - began
            return result

        return counted

    def reading(function):
        def counted(record, *args, **options):
            if read := [leaf for leaf in jax.tree.leaves(record) if isinstance(leaf, jax.Array)]:
                totals.update(reads=1, received=sum(leaf.nbytes for leaf in read))
            return function(record, *args, **options)

        return counted

    # With one thread, no host time is hidden behind the device's. The host sees no lanes, and a CPU is slow with many.
    as_for_a_card = mock.patch.multiple(plan, is_accelerator=lambda: True, _THREADS_PER_DEVICE=1, _WIDEST_TILE=2)
    with as_for_a_card, ExitStack() as patches:
        workload.fit_many()
        for owner, name, wrap in [
            (jax.stages.Compiled, "__call__", sending),
            (arrays, "_program", lambda program_of: lambda function: sending(program_of(function))),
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
    print_header("Under the accelerator's plan", "Workload", "Datasets", *columns)
    for make, datasets in [(gammas, 1_000_000), (spots, 2**17)]:
        if make.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print_row(make.__name__, *in_fresh_process(measure, make, datasets))
