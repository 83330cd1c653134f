"""Each ready-made family on a batch, beside a loop over SciPy's fit, which gives no standard errors."""

import time
import warnings

import numpy as np
from scipy import stats

import mlejax as ml
from benchmarks.tools import print_header, print_row, timed

DATASETS, ROWS, LOOP_SECONDS = 4096, 200, 0.7


def continuous(law, **held):
    def loglik(x):
        estimates = law.dist.fit(x, **held)
        return lambda: law.dist.logpdf(x, *estimates).sum()

    return law, loglik


def discrete(law, **bounds):
    def loglik(x):
        result = stats.fit(law.dist, x, bounds)
        return lambda: -result.nllf()

    return law, loglik


def multivariate_normal(x):
    estimates = stats.multivariate_normal.fit(x)
    return lambda: stats.multivariate_normal(*estimates).logpdf(x).sum()


# The model, whether SciPy has a closed form, the truth, and a function that fits and gives the log-likelihood later.
FAMILIES = {
    "normal": (ml.models.normal(), True, *continuous(stats.norm(3, 2))),
    "lognormal": (ml.models.lognormal(), True, *continuous(stats.lognorm(0.7), floc=0)),
    "exponential": (ml.models.exponential(), True, *continuous(stats.expon(scale=2), floc=0)),
    "uniform": (ml.models.uniform(), True, *continuous(stats.uniform(0, 3), floc=0)),
    "multivariate normal, 3 columns": (
        ml.models.multivariate_normal(),
        True,
        stats.multivariate_normal(np.ones(3)),
        multivariate_normal,
    ),
    "gamma": (ml.models.gamma(), False, *continuous(stats.gamma(2.5), floc=0)),
    "beta": (ml.models.beta(), False, *continuous(stats.beta(2, 3), floc=0, fscale=1)),
    "Student-t": (ml.models.student_t(), False, *continuous(stats.t(4))),
    "Weibull": (ml.models.weibull(), False, *continuous(stats.weibull_min(1.5), floc=0)),
    "GEV": (ml.models.gev(), False, *continuous(stats.genextreme(-0.1))),
    "Bernoulli": (ml.models.bernoulli(), False, *discrete(stats.bernoulli(0.3))),
    "binomial": (ml.models.binomial(10), False, *discrete(stats.binom(10, 0.3), n=(10, 10))),
    "Poisson": (ml.models.poisson(), False, *discrete(stats.poisson(4), mu=(0, 50))),
    "negative binomial": (ml.models.negative_binomial(), False, *discrete(stats.nbinom(3, 0.4), n=(1, 50))),
}


def measure(name, model, closed_form, law, peer):
    data = law.rvs(size=(DATASETS, ROWS), random_state=np.random.default_rng(0))
    _, first = timed(lambda: model.fit_many(data))
    fits, seconds = timed(lambda: model.fit_many(data), repeats=5)
    results, began = [], time.perf_counter()
    while len(results) < DATASETS and time.perf_counter() - began < LOOP_SECONDS:
        results.append(peer(data[len(results)]))
    rate = len(results) / (time.perf_counter() - began)
    if any(loglik() > ours + 1e-6 for loglik, ours in zip(results[:200], fits.loglik, strict=False)):
        raise SystemExit(f"SciPy finds a higher likelihood for the {name}.")
    figures = (
        f"{DATASETS / seconds:,.0f}",
        f"{rate:,.0f}{' (closed form)' * closed_form}",
        f"{DATASETS / seconds / rate:.1f}",
    )
    print_row(name, *figures, f"{first:.1f} s")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    title = f"Ready-made models on {DATASETS:,} x {ROWS}, in fits per second"
    print_header(title, "Family", "mlejax", "SciPy", "x SciPy", "First call")
    for name, family in FAMILIES.items():
        measure(name, *family)
