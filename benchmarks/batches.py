"""Many small fits, from NumPy input to NumPy estimates with standard errors, beside the peers.

Usage: python -m benchmarks.batches [workload ...]
"""

import sys
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.held_out import HELD_OUT
from benchmarks.tools import (
    Unconstrained,
    flat,
    in_fresh_process,
    peak_megabytes,
    print_header,
    print_row,
    timed,
    with_numba,
)
from benchmarks.workloads import TUNED

LOOP_SECONDS = 1.0
AGREEMENT = 0.1
"""A peer agrees on a dataset if every estimate is within this many standard errors."""


def by_optimistix(workload, runs):
    """vmap(BFGS) with a Hessian, on the first datasets. Gives their estimates, the fits per second and logliks."""
    model, restarts = Unconstrained(workload.logpdf, workload.params, workload.joint), workload.restarts or 1
    draws = np.random.default_rng(0).normal(size=(restarts, len(model.start)))
    starts = model.start + draws * (np.arange(restarts) > 0)[:, None]

    def fit(data):
        data = {**data, **workload.shared} if workload.shared else data
        ends = jax.vmap(lambda start: model.optimistix_bfgs(start, data)[0])(starts)
        best = ends[jnp.nanargmin(jax.vmap(model.cost, (0, None))(ends, data))] if restarts > 1 else ends[0]
        return best, -model.cost(best, data), jax.hessian(model.cost)(best, data)

    data, program = jax.tree.map(lambda array: array[: runs // restarts], workload.data), jax.jit(jax.vmap(fit))
    program(data)[0].block_until_ready()
    (points, logliks, _), seconds = timed(lambda: jax.device_get(program(data)), repeats=2)
    return model.natural(points), len(points) / seconds, logliks


def by_loop(workload, make):
    def dataset(i):
        return (
            workload.data[i]
            if isinstance(workload.data, list | np.ndarray)
            else {k: v[i] for k, v in workload.data.items()}
        )

    fit, estimates = make(), []
    fit(dataset(0))
    count, began = (
        len(next(iter(workload.data.values())) if isinstance(workload.data, dict) else workload.data),
        time.perf_counter(),
    )
    while len(estimates) < count and (len(estimates) < 5 or time.perf_counter() - began < LOOP_SECONDS):
        estimates.append(fit(dataset(len(estimates))))
    return np.array(estimates), len(estimates) / (time.perf_counter() - began)


def by_iminuit(make, data):
    """The workload is made again because its functions cannot be sent to another process."""
    workload = make(np.random.default_rng(0))._replace(data=data)
    return by_loop(workload, workload.loops["iminuit"])


def measure(make, loops=True, runs=1024, **sizes):
    """mlejax's fits per second, first call and peak memory, and each peer's fits per second and share of agreement."""
    workload = make(np.random.default_rng(0), **sizes)
    before = peak_megabytes()
    _, first = timed(workload.fit_many)
    fits, seconds = timed(workload.fit_many, repeats=7)
    memory = peak_megabytes() - before

    results = {
        name: with_numba(by_iminuit, make, workload.data) if name == "iminuit" else by_loop(workload, loop)
        for name, loop in workload.loops.items()
        if loops
    }
    if not isinstance(workload.data, list):
        results["optimistix"] = by_optimistix(workload, runs)[:2]
    peers = {}
    for name, (estimates, rate) in results.items():
        ours, stderr = flat(fits.params)[: len(estimates)], flat(fits.stderr)[: len(estimates)]
        close = (np.abs(estimates - ours) < AGREEMENT * stderr).all(1)
        peers[name] = rate, close[np.isfinite(stderr).all(1)].mean()
    return len(fits) / seconds, first, memory, peers


def report(title, workloads, **options):
    columns = ["mlejax", "Peers (share that agree)", "x fastest", "x optimistix", "First call", "Peak memory"]
    print_header(f"{title}, in fits per second", "Workload", *columns)
    over_fastest, over_optimistix = [], []
    for make in workloads:
        rate, first, memory, peers = in_fresh_process(partial(measure, make, **options))
        if max(agreement for _, agreement in peers.values()) < 0.95:
            raise SystemExit(f"No peer agrees with mlejax on {make.__name__}: {peers}")
        over_fastest.append(rate / max(peer for peer, _ in peers.values()))
        over_optimistix += [rate / peers["optimistix"][0]] if "optimistix" in peers else []
        listed = ", ".join(f"{name} {peer:,.0f} ({agreement:.0%})" for name, (peer, agreement) in peers.items())
        ratios = f"{over_fastest[-1]:.1f}", f"{over_optimistix[-1]:.1f}" if "optimistix" in peers else ""
        print_row(make.__name__, f"{rate:,.0f}", listed, *ratios, f"{first:.1f} s", f"{memory:.0f} MB")
    means = (f"{np.exp(np.log(ratios).mean()):.1f}" if ratios else "" for ratios in (over_fastest, over_optimistix))
    print_row("Geometric mean", "", "", *means, "", "")


if __name__ == "__main__":
    for title, group in [("The workloads that were tuned on", TUNED), ("Workloads written after tuning", HELD_OUT)]:
        if chosen := [make for make in group if make.__name__ in sys.argv[1:] or not sys.argv[1:]]:
            report(title, chosen)
