"""How time and memory grow with the work, and what a few troubled datasets cost the rest."""

from functools import partial
from unittest import mock

import jax
import numpy as np
from jax.scipy import stats

import mlejax as ml
from benchmarks import large, mixed
from benchmarks.tools import in_fresh_process, peak_megabytes, print_header, print_row, timed
from benchmarks.workloads import TUNED
from mlejax.engine import attempts
from mlejax.verdicts.findings import as_solved


def many_gammas(times):
    params = {"shape": ml.positive(1.0), "scale": ml.positive(1.0)}
    model = ml.Model(lambda p, x: stats.gamma.logpdf(x, p["shape"], scale=p["scale"]), params)
    return partial(model.fit_many, np.random.default_rng(0).gamma(3, 2, (100_000 * times, 50)))


def repeated(make, times):
    workload = make(np.random.default_rng(0))
    return workload._replace(data=jax.tree.map(lambda array: np.concatenate([array] * times), workload.data)).fit_many


def one_logit(times):
    x, y = large.simulate("logistic", 1_000_000 * times, 20)
    return partial(ml.Model(large.LOGPDFS["logistic"], {"beta": np.zeros(20)}).fit, {"x": x, "y": y})


def one_mixed_model(times):
    return partial(mixed.model_of("poisson").fit, mixed.simulate("poisson", mixed.GROUPS * times))


GROWING = {
    "100,000 gamma fits of 50 rows": many_gammas,
    **{f"The {make.__name__} batch": partial(repeated, make) for make in TUNED[1:]},
    "Logistic regression, 1,000,000 x 20": one_logit,
    "Poisson mixed model, 10,000 groups": one_mixed_model,
}


def at_size(title, times):
    """The warm seconds, and the peak memory of the process with its data."""
    fit = GROWING[title](times)
    # Some Student-t samples have no finite maximum in df.
    assert np.mean(fit().converged) >= (0.99 if "student_t" in title else 1)
    return timed(fit, repeats=3)[1], peak_megabytes()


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
    print_header("Ten times the size", "Work", "Seconds", "At 10x", "Ratio", "Peak MB", "At 10x")
    for title in GROWING:
        (base, base_memory), (seconds, memory) = (in_fresh_process(at_size, title, times) for times in (1, 10))
        print_row(
            title, f"{base:.2f}", f"{seconds:.2f}", f"{seconds / base:.1f}", f"{base_memory:.0f}", f"{memory:.0f}"
        )
    print_header("The cost of verdicts", "Work", "Seconds", "Ratio")
    clean, troubled = in_fresh_process(separated_logits)
    print_row("10,000 logits of 50 rows with ten separated, over none", f"{troubled:.3f}", f"{troubled / clean:.2f}")
    for make in TUNED:
        full, bare = in_fresh_process(cost_of_verdicts, make)
        print_row(f"{make.__name__}, over the same without verdicts", f"{full:.3f}", f"{full / bare:.2f}")
