"""Normal mixtures beside scikit-learn's GaussianMixture: the speed of a batch, or how often the best maximum is found.

Usage: python -m benchmarks.mixtures speed|search
"""

import sys
import warnings

import numpy as np
from sklearn.mixture import GaussianMixture

import mlejax as ml
from benchmarks.tools import print_header, print_row, timed

LEVEL = 1e-3
"""Log-likelihoods this close are the same."""


def by_scikit_learn(x, k, tol, seed=0):
    """Its covariances get no floor, which would be an arbitrary number in the data's units."""
    x = x.reshape(len(x), -1)
    mixture = GaussianMixture(k, tol=tol, reg_covar=0, max_iter=5000, random_state=seed)
    try:
        return mixture.fit(x).score(x) * len(x)
    except ValueError:
        return -np.inf


def speed():
    rng = np.random.default_rng(0)
    xs = rng.normal(size=(1000, 300)) + 3 * (rng.uniform(size=(1000, 300)) < 0.4)
    _, first = timed(lambda: ml.models.normal_mixture(2).fit_many(xs))
    fits, seconds = timed(lambda: ml.models.normal_mixture(2).fit_many(xs), repeats=3)
    print_header("1,000 mixtures of 300 rows, in seconds", "mlejax", "GaussianMixture", "x peer", "First call")
    for tol in 10.0 ** -np.arange(3, 10):
        logliks, peer = timed(lambda tol=tol: np.array([by_scikit_learn(x, 2, tol) for x in xs[:200]]))
        if (share := np.mean(logliks > fits.loglik[:200] - LEVEL)) > 0.95:
            listed = f"{5 * peer:.1f} (tol {tol:g}, as high on {share:.0%})"
            print_row(f"{seconds:.2f}", listed, f"{5 * peer / seconds:.1f}", f"{first:.1f}")
            return
    raise SystemExit("GaussianMixture never reaches the same likelihood.")


def search(count=20, rows=500):
    columns = ["Classes", "Dimensions", "mlejax", "GaussianMixture(n_init=10)"]
    print_header(f"Of {count} mixtures, how many reach the best regular maximum that either finds", *columns)
    for k, dimensions in [(3, 1), (4, 1), (5, 1), (3, 2), (5, 2)]:
        rng, xs = np.random.default_rng([k, dimensions]), []
        for _ in range(count):
            z = rng.choice(k, rows, p=rng.dirichlet(np.full(k, 3.0)))
            means, sds = (
                rng.normal(0, 2 * k ** (1 / dimensions), (k, dimensions)),
                rng.uniform(0.3, 1.5, (k, dimensions)),
            )
            xs.append(10.0 ** rng.choice([-4, 4]) * (20 + rng.normal(means[z], sds[z])).squeeze())
        fits = ml.models.normal_mixture(k).fit_many(xs)
        ours = np.where(fits.converged, fits.loglik, -np.inf)
        # This is n_init=10, except that one start that collapses does not spoil the rest.
        theirs = np.array([max(by_scikit_learn(x, k, 1e-7, seed) for seed in range(10)) for x in xs])
        best = np.maximum(ours, theirs) - 10 * LEVEL
        print_row(k, dimensions, (ours > best).sum(), (theirs > best).sum())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"speed": speed, "search": search}[sys.argv[1]]()
