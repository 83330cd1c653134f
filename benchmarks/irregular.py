"""Batches in which many fits are at a bound, flat or diverging, as real ones are, beside optimistix.

Usage: python -m benchmarks.irregular [workload ...]
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats

import mlejax as ml
from benchmarks.batches import by_optimistix
from benchmarks.tools import in_fresh_process, print_header, print_row, timed
from benchmarks.workloads import Workload

PEER_RUNS = 1024
AS_HIGH = 1e-3


def genes(rng):
    """Counts of genes that no treatment affects, with so little dispersion that many look Poisson."""

    def logpdf(p, row):
        mean = jnp.exp(row["x"] @ p["beta"] + row["depth"])
        return stats.nbinom.logpmf(row["y"], p["size"], p["size"] / (p["size"] + mean))

    sample, depth = np.arange(12), rng.uniform(0.5, 2, 12)
    shared = {"x": np.column_stack([sample >= 0, sample >= 6, sample % 2]) * 1.0, "depth": np.log(depth)}
    counts = rng.negative_binomial(100, 100 / (100 + 30 * depth), (6000, 12))
    return Workload(logpdf, {"beta": np.array([3.0, 0, 0]), "size": ml.positive(1.0)}, {"y": counts}, {}, shared)


def burr(rng):
    """A Burr distribution for Weibull times, which are its limit."""

    def logpdf(p, x):
        power = (x / p["scale"]) ** p["c"]
        return jnp.log(p["c"] * p["k"] * power / x) - (p["k"] + 1) * jnp.log1p(power)

    return Workload(logpdf, dict.fromkeys(["c", "k", "scale"], ml.positive(1.0)), 10 * rng.weibull(1.5, (2000, 30)), {})


def voxels(rng):
    """Diffusion curves of two compartments in Rician noise. A third of the voxels are empty."""
    noise, b = 30, np.array([0.0, 10, 20, 30, 50, 80, 100, 150, 200, 400, 600, 800])

    def signal(b, height, share, slow, fast):
        return height * (share * jnp.exp(-b * fast) + (1 - share) * jnp.exp(-b * slow))

    def logpdf(p, row):
        y, mean = row["y"], signal(row["b"], **p)
        return jnp.log(y / noise**2 * special.i0e(y * mean / noise**2)) - (y - mean) ** 2 / (2 * noise**2)

    truth = np.asarray(signal(b, rng.choice([0, 1000, 1000], (2000, 1)), 0.15, 1e-3, 0.02))
    real, imaginary = noise * rng.normal(size=(2, *truth.shape))
    rates = {"slow": ml.interval(1e-3, 0, 3e-3), "fast": ml.interval(0.02, 3e-3, 0.2)}
    params = {"height": ml.positive(1000.0), "share": ml.interval(0.1, 0, 0.5), **rates}
    return Workload(logpdf, params, {"y": np.hypot(truth + real, imaginary)}, {}, {"b": b})


def learners(rng):
    """Q-learning, for subjects who choose at random."""

    def loglik(p, trials):
        def learn(values, trial):
            choice, reward = trial
            chance = jax.nn.log_softmax(p["sharpness"] * values)[choice]
            return values.at[choice].add(p["rate"] * (reward - values[choice])), chance

        return jax.lax.scan(learn, jnp.zeros(2), trials)[1]

    trials = rng.integers(2, size=(500, 100)), 1.0 * rng.integers(2, size=(500, 100))
    return Workload(loglik, {"rate": ml.unit_interval(0.3), "sharpness": ml.positive(2.0)}, trials, {}, joint=True)


def short_garch(rng):
    """Series too short to show their weak clustering of variance."""

    def loglik(p, y):
        _, variances = jax.lax.scan(lambda h, x: (p["w"] + p["a"] * x**2 + p["b"] * h, h), y.var(), y)
        return stats.norm.logpdf(y, 0, jnp.sqrt(variances))

    series, variance = rng.normal(size=(500, 500)), 1.0
    for returns in series.T:
        returns *= np.sqrt(variance)
        variance = 0.05 + 0.05 * returns**2 + 0.9 * variance
    params = {"w": ml.positive(0.1), "a": ml.unit_interval(0.1), "b": ml.unit_interval(0.8)}
    return Workload(loglik, params, series, {}, joint=True)


IRREGULAR = [genes, burr, voxels, learners, short_garch]


def measure(make):
    workload, began = make(np.random.default_rng(0)), time.process_time()
    workload.fit_many()
    first = time.process_time() - began
    fits, seconds = timed(workload.fit_many, repeats=3)
    _, peer, logliks = by_optimistix(workload, PEER_RUNS)
    as_high = (logliks > fits.loglik[: len(logliks)] - AS_HIGH).mean()
    return len(fits), (fits.status != ml.Status.CONVERGED).mean(), len(fits) / seconds, peer, as_high, first


if __name__ == "__main__":
    columns = "Datasets", "Irregular", "mlejax", "optimistix", "As high", "x optimistix", "First call, CPU seconds"
    print_header("Irregular batches, in fits per second", "Workload", *columns)
    ratios = []
    for make in (make for make in IRREGULAR if make.__name__ in sys.argv[1:] or not sys.argv[1:]):
        count, irregular, rate, peer, as_high, first = in_fresh_process(measure, make)
        ratios.append(rate / peer)
        rates = f"{rate:,.0f}", f"{peer:,.0f}"
        print_row(
            make.__name__,
            f"{count:,}",
            f"{irregular:.0%}",
            *rates,
            f"{as_high:.0%}",
            f"{ratios[-1]:.2f}",
            f"{first:.0f}",
        )
    print_row("Geometric mean", *[""] * 5, f"{np.exp(np.log(ratios).mean()):.2f}", "")
