"""How time and memory grow with the batch, and what a few troubled datasets cost the rest."""

from unittest import mock

import jax
import numpy as np
from jax.scipy import stats

import mlejax as ml
from benchmarks.tools import in_fresh_process, peak_megabytes, print_header, print_row, timed
from benchmarks.workloads import TUNED
from mlejax.runner import attempts
from mlejax.verdicts.findings import as_solved


def many_gammas(count):
    params = {"shape": ml.positive(1.0), "scale": ml.positive(1.0)}
    model = ml.Model(lambda p, x: stats.gamma.logpdf(x, p["shape"], scale=p["scale"]), params)
    xs, before = np.random.default_rng(0).gamma(3, 2, (count, 50)), peak_megabytes()
    model.fit_many(xs[:100_000])
    converged, seconds = timed(lambda: model.fit_many(xs).converged.all(), repeats=3)
    assert converged
    return seconds, peak_megabytes() - before


def separated_logits():
    rng = np.random.default_rng(0)
    x = np.stack([np.ones((10_000, 50)), rng.normal(size=(10_000, 50))], axis=-1)
    clean = 1.0 * (rng.uniform(size=(10_000, 50)) < 1 / (1 + np.exp(-x @ [0.2, 0.7])))
    troubled = clean.copy()
    troubled[::1000] = x[::1000, :, 1] > 0
    model = ml.Model(lambda p, r: r["y"] * (r["x"] @ p) - jax.nn.softplus(r["x"] @ p), np.zeros(2))
    seconds = [[timed(lambda y=y: model.fit_many({"x": x, "y": y}))[1] for y in (clean, troubled)] for _ in range(12)]
    return np.median(seconds[1:], axis=0)


def cost_of_verdicts(make):
    """The time of a batch, and its time with diagnosis and retries switched off."""
    workload = make(np.random.default_rng(0))

    def bare():
        with mock.patch.object(attempts, "diagnose", lambda runs, outcome, *_: as_solved(runs, outcome)):
            return workload._replace(restarts=1).fit_many()

    return np.median([[timed(run)[1] for run in (workload.fit_many, bare)] for _ in range(8)][1:], axis=0)


if __name__ == "__main__":
    print_header("Scaling", "Work", "Seconds", "Ratio", "Peak memory beyond the data")
    (base, base_memory), (seconds, memory) = (in_fresh_process(many_gammas, count) for count in (100_000, 1_000_000))
    print_row("100,000 gamma fits of 50 rows", f"{base:.2f}", "", f"{base_memory:.0f} MB")
    print_row("1,000,000 of them", f"{seconds:.2f}", f"{seconds / base:.1f}", f"{memory:.0f} MB")
    clean, troubled = in_fresh_process(separated_logits)
    print_row("10,000 logits of 50 rows", f"{clean:.3f}", "", "")
    print_row("The same with ten separated", f"{troubled:.3f}", f"{troubled / clean:.2f}", "")
    for make in TUNED:
        full, bare = in_fresh_process(cost_of_verdicts, make)
        print_row(f"{make.__name__}, over the same without verdicts", f"{full:.3f}", f"{full / bare:.2f}", "")
