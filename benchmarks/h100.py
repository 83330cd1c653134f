"""What the solver's loop compiles to for an H100. It needs no card, and runs nothing.

`make h100` installs JAX's CUDA plugin apart from the other packages, and calls this.
"""

import mmap
import os
import re
import sys
from collections import Counter
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

from benchmarks.held_out import probit
from benchmarks.tools import in_fresh_process, installed_apart, print_header, print_row
from benchmarks.workloads import Workload, garch, spot
from mlejax.engine import device_loop, plan

OPERATIONS = "fusion", "while", "conditional", "scatter", "custom-call"


class Compiled(Exception):
    """Ends a fit once its loop has been compiled."""


def card():
    """The plugin carries a text description of each card that it knows, which XLA accepts in place of the card."""
    with (installed_apart("cuda") / "jax_plugins/xla_cuda13/xla_cuda_plugin.so").open("rb") as library:
        contents = mmap.mmap(library.fileno(), 0, access=mmap.ACCESS_READ)
    name = re.search(rb'device_description_str: "NVIDIA H100 80GB HBM3"', contents)
    description = contents[contents.rfind(b"gpu_device_info {", 0, name.start()) : name.end()].decode()
    return topologies.get_topology_desc("h100", "cuda", target_config=description, topology="1x1x1").devices[0]


def spots(rng):
    return spot(rng, 4, 5)


def wide_regressions(rng):
    """With so many parameters, the step calls a library."""
    data = {"x": rng.normal(size=(256, 300, 30)), "y": 1.0 * rng.integers(2, size=(256, 300))}
    return Workload(probit(rng).logpdf, {"beta": np.zeros(30)}, data, {})


def measure(make):
    placed = jax.sharding.NamedSharding(jax.sharding.Mesh([card()], "card"), jax.P())

    def compile_for_the_card(key, function, *args, **options):
        if key[0] != "newton loop":
            return function
        shapes = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=placed), args)
        raise Compiled(jax.jit(function).lower(*shapes).compile(), len(args[0].run))

    try:
        with (
            mock.patch.object(plan, "is_accelerator", lambda: True),
            mock.patch.object(device_loop, "compiled", compile_for_the_card),
        ):
            make(np.random.default_rng(0)).fit_many()
    except Compiled as result:
        program, lanes = result.args
        counts = Counter(re.findall(r" ([a-z-]+)\(", program.as_text()))
        megabytes = program.memory_analysis().temp_size_in_bytes / 1e6
        return f"{lanes:,}", *(counts[name] for name in OPERATIONS), f"{megabytes:,.0f} MB"
    raise SystemExit(f"The batch {make.__name__} did not loop on the device.")


if __name__ == "__main__":
    sys.path.insert(0, str(folder := installed_apart("cuda")))
    os.environ.update(JAX_PLATFORMS="cpu", JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")
    os.environ.update(XLA_FLAGS=f"--xla_gpu_cuda_data_dir={folder}/nvidia/cu13")
    rows = [(make.__name__, *in_fresh_process(measure, make)) for make in (spots, garch, wide_regressions)]
    print_header("The loop, compiled for an H100", "Workload", "Lanes", *OPERATIONS, "Temporaries")
    for row in rows:
        print_row(*row)
