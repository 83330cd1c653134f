"""The benchmark for a GPU: a million spots of 5 x 5 pixels, as in Gpufit, and the six batches beside optimistix.

Times include the covariance and the transfers. Fewer of the spots are also fitted on the same machine's CPU.
"""

import argparse
import importlib.util
import os

# Each workload runs in a process of its own, and the card has to have room for it beside this one.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import numpy as np

from benchmarks.batches import report
from benchmarks.tools import in_fresh_process, print_header, print_row, timed
from benchmarks.workloads import TUNED, spot

MILLION_SPOTS = 64
"""The size at which there are 2**20 spots."""
CPU_SPOTS = 4
PEER_RUNS = 2**14


def alone(make, *args):
    workload = make(np.random.default_rng(0), *args)
    _, first = timed(workload.fit_many)
    fits, seconds = timed(workload.fit_many, repeats=3)
    return f"{len(fits):,}", f"{len(fits) / seconds:,.0f}", f"{fits.converged.mean():.2%}", f"{first:.1f} s"


def on_the_cpu(*args):
    with jax.default_device("cpu"):
        return alone(*args)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", nargs="?", type=float, default=1.0, help="multiplies every number of datasets")
    size = parser.parse_args().size
    if not 0 < size < np.inf:
        parser.error("size must be a positive number")

    print_header("Fits per second", "Workload", "Datasets", "mlejax", "Converged", "First call")
    print_row("spots of 5 x 5", *in_fresh_process(alone, spot, MILLION_SPOTS * size, 5))
    if jax.default_backend() != "cpu":
        print_row("the same on the CPU", *in_fresh_process(on_the_cpu, spot, CPU_SPOTS * size, 5))
    if importlib.util.find_spec("optimistix"):
        report(f"The six batches at size {size:g}", TUNED, loops=False, runs=PEER_RUNS, size=size)
    else:
        for make in TUNED:
            print_row(make.__name__, *in_fresh_process(alone, make, size))
        print("\noptimistix is not installed, so there is no peer.")
