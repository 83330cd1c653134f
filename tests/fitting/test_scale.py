import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster
from jax.scipy import stats
from numpy.testing import assert_allclose

import mlejax as ml
from tests import common


def in_subprocess(script, **environment):
    root = Path(__file__).parents[2]
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=root, env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


def test_several_devices_share_a_batch_and_the_rows_of_a_large_fit():
    script = """
import jax, numpy as np
from mlejax.engine.chunk import Chunk
from tests import common

used, gather = set(), Chunk._gather

def watched(*args):
    blocks = gather(*args)
    used.update(blocks.rows.devices())
    return blocks

Chunk._gather = watched
xs = np.random.default_rng(0).normal(size=(600, 500))
np.testing.assert_allclose(common.normal.fit_many(xs, rewrite=False).params["sigma"], xs.std(1), rtol=1e-5)
assert used == set(jax.devices()) and len(used) == 3
used.clear()
np.testing.assert_allclose(common.normal.fit(np.tile(xs.ravel(), 8)).params["sigma"], xs.std(), rtol=1e-7)
assert len(used) == 3
used.clear()
with jax.default_device(jax.devices()[2]):
    common.normal.fit_many(xs, rewrite=False)
assert used == {jax.devices()[2]}
"""
    in_subprocess(script, JAX_NUM_CPU_DEVICES="3", JAX_PLATFORMS="cpu")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_memory_map_is_fitted_with_a_quarter_of_its_size_to_allocate(tmp_path):
    script = f"""
import re, resource, numpy as np
import mlejax as ml

x = np.lib.format.open_memmap({str(tmp_path / "x.npy")!r}, "w+", float, (2**14, 2**13))
x[:, 0] = 2**13
x, model = np.load(x.filename, mmap_mode="r"), ml.models.normal()
model.fit(x[:2**11].ravel()), model.fit_many(x[:2**11])
held = 1024 * int(re.search(r"VmData:\\s+(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_DATA, (held + x.nbytes // 4, resource.RLIM_INFINITY))
for result in model.fit(x.ravel()), model.fit_many(x):
    np.testing.assert_allclose(result.params["loc"], 1, rtol=1e-6)
    np.testing.assert_allclose(result.params["scale"], (2**13 - 1) ** 0.5, rtol=1e-6)
"""
    in_subprocess(script, JAX_PLATFORMS="cpu")


@pytest.fixture
def batch(rng):
    """Groups of unequal sizes, with one that is invalid, under a lambda that closes over an array."""
    table = {"y": rng.lognormal(size=30_000), "g": rng.integers(600, size=30_000), "note": np.full(30_000, "text")}
    table["y"][17], shift = -1, np.array([0.5, 0.25])
    model = ml.Model(
        lambda p, row: common.lognormal_logpdf(p, row["y"]) + 0 * (shift * p["mu"]).sum(), common.LOCATION_SCALE
    )

    def fit(**options):
        with pytest.warns(ml.FitWarning, match=r"1 INVALID.*row 17 "):
            return model.fit_many(table, by="g", weights=np.arange(30_000) % 3, restarts=2, **options)

    return fit


def assert_same(ours, theirs):
    assert (ours.status == theirs.status).all()
    assert_allclose(ours.loglik, theirs.loglik, atol=1e-9)
    assert_allclose(ours.cov, theirs.cov, rtol=1e-4, atol=1e-7)
    assert ours[5].optima[0].count == theirs[5].optima[0].count


def test_a_dask_cluster_survives_the_death_of_a_worker(batch):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, silence_logs=50) as cluster, Client(cluster) as client:
        expected, victim, killed = batch(), next(iter(client.run(os.getpid).values())), []

        def kill_once_busy():
            while not all(client.processing().values()):
                time.sleep(0.05)
            os.kill(victim, signal.SIGKILL)
            killed.append(time.monotonic())

        killer = threading.Thread(target=kill_once_busy, daemon=True)
        killer.start()
        assert_same(batch(executor=client), expected)
        assert killed


def test_pools_of_processes_and_threads(batch):
    expected = batch(cov="sandwich")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same(batch(executor=pool, cov="sandwich"), expected)
    with ThreadPoolExecutor(2) as pool, common.compilations() as compiled:
        assert_same(batch(executor=pool, cov="sandwich"), expected)
    # One density, and the solver at two widths, for all sixteen tasks.
    assert len(compiled) <= 3


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_forked_pool_is_refused_instead_of_hanging():
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
        pytest.raises(RuntimeError, match="spawn"),
    ):
        ml.Model(lambda p, x: stats.norm.logpdf(x, p), 0.0).fit_many(np.ones((2, 3)), executor=pool)
