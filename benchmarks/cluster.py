"""One batch on a Dask cluster of one single-core worker, and of two. And what a task costs beyond its fits."""

import os

import numpy as np
from distributed import Client, LocalCluster

import mlejax as ml
from benchmarks.tools import print_header, print_row, timed

DATASETS, ROWS = 56_000, 300


def on_cluster(workers, xs):
    """The fits and their warm seconds, and the seconds for each task of a batch with next to no work."""
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster) as client:
        for core, address in zip(sorted(os.sched_getaffinity(0)), client.nthreads(), strict=False):
            client.run(os.sched_setaffinity, 0, {core}, workers=[address])
        model = ml.models.normal_mixture(2)
        model.fit_many(xs[:2048], executor=client)
        fits, seconds = timed(lambda: model.fit_many(xs, executor=client))
        tiny = xs[: 8 * workers]
        _, idle = timed(lambda: ml.models.normal().fit_many(tiny, executor=client), repeats=5)
        return fits, seconds, idle / 8


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    xs = rng.normal(size=(DATASETS, ROWS)) + 4 * (rng.uniform(size=(DATASETS, ROWS)) < 0.4)
    print_header(f"{DATASETS:,} mixtures of {ROWS} rows on Dask", "Workers", "Seconds", "Speed-up", "Task overhead")
    (expected, alone, overhead), (fits, together, _) = (on_cluster(workers, xs) for workers in (1, 2))
    np.testing.assert_allclose(fits.loglik, expected.loglik, atol=1e-6)
    print_row(1, f"{alone:.1f}", "", f"{overhead * 1e3:.0f} ms")
    print_row(2, f"{together:.1f}", f"{alone / together:.2f}", "")
