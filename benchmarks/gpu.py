"""The benchmark for a GPU: a million spots of 5 x 5 pixels, as in Gpufit, and the six batches beside optimistix.

Times include the covariance and the transfers. Usage: python -m benchmarks.gpu [SPOTS]
"""

import importlib.util
import os
import sys

# Each workload runs in a process of its own, and the card has to have room for it beside this one.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import numpy as np

from benchmarks.batches import report
from benchmarks.tools import in_fresh_process, print_header, print_row, timed
from benchmarks.workloads import TUNED, spot


def alone(make, *args):
    workload = make(np.random.default_rng(0), *args)
    _, first = timed(workload.fit_many)
    fits, seconds = timed(workload.fit_many, repeats=3)
    return f"{len(fits) / seconds:,.0f}", f"{fits.converged.mean():.2%}", f"{first:.1f} s"


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 2**20
    print_header("Fits per second", "Workload", "mlejax", "Converged", "First call")
    print_row(f"{count:,} spots of 5 x 5", *in_fresh_process(alone, spot, count, 5))
    if importlib.util.find_spec("optimistix"):
        report("The six batches", TUNED, loops=False, runs=2**14)
    else:
        for make in TUNED:
            print_row(make.__name__, *in_fresh_process(alone, make))
        print("\noptimistix is not installed, so there is no peer.")
