"""Do the intervals cover, and do the estimates reach the Cramér-Rao bound? A seeded study of 10,000 datasets each."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from scipy.special import polygamma

import mlejax as ml
from benchmarks.tools import flat, print_header, print_row

DATASETS, ROWS = 10_000, 2000
CHANCE = 3 * np.sqrt(0.95 * 0.05 / DATASETS)
"""Three Monte Carlo standard errors."""


def report(title, fits, truth, method="wald", covers=True, bound=None):
    lower, upper = map(flat, fits.confint(method=method))
    coverage = ((lower <= truth) & (truth <= upper)).mean(0)
    ratios = None if bound is None else flat(fits.params).var(0) / np.diag(bound)
    print_row(
        title, ", ".join(f"{c:.2%}" for c in coverage), "" if bound is None else ", ".join(f"{r:.3f}" for r in ratios)
    )
    if ((np.abs(coverage - 0.95) < CHANCE) != covers).any():
        raise SystemExit(f"{title}: the coverage is not as the theory says.")
    if bound is not None and (np.abs(ratios - 1) > 3 * np.sqrt(2 / DATASETS)).any():
        raise SystemExit(f"{title}: the variance is not at the bound.")


def gamma(rng):
    model = ml.Model(
        lambda p, x: stats.gamma.logpdf(x, p["shape"], scale=p["scale"]),
        {"shape": ml.positive(1.0), "scale": ml.positive(1.0)},
    )
    fits = model.fit_many(rng.gamma(3, 2, (DATASETS, ROWS)))
    report("Gamma, Wald", fits, [3, 2], bound=np.linalg.inv([[polygamma(1, 3), 1 / 2], [1 / 2, 3 / 4]]) / ROWS)
    report("Gamma, profile", fits, [3, 2], "profile")


def logistic(rng):
    x, beta = np.column_stack([np.ones(ROWS), rng.normal(size=ROWS)]), np.array([-0.5, 1.0])
    mean = 1 / (1 + np.exp(-x @ beta))
    model = ml.Model(
        lambda p, row: stats.bernoulli.logpmf(row["y"], jax.nn.sigmoid(row["x"] @ p["beta"])), {"beta": [0, 0]}
    )
    fits = model.fit_many({"y": 1.0 * (rng.uniform(size=(DATASETS, ROWS)) < mean)}, shared={"x": x})
    report("Logistic regression, Wald", fits, beta, bound=np.linalg.inv(x.T * (mean * (1 - mean)) @ x))


def wrong_models(rng):
    x, beta = np.column_stack([np.ones(ROWS), rng.normal(size=ROWS)]), np.array([1.0, 0.3])
    model = ml.Model(lambda p, row: stats.poisson.logpmf(row["y"], jnp.exp(row["x"] @ p["beta"])), {"beta": [0, 0]})
    fits = model.fit_many(
        {"y": rng.negative_binomial(2, 2 / (2 + np.exp(x @ beta)), (DATASETS, ROWS))}, shared={"x": x}
    )
    report("Poisson regression on overdispersed counts, observed", fits, beta, covers=False)
    report("The same, sandwich", fits.with_cov("sandwich"), beta)

    groups = np.arange(ROWS) // 4
    y = rng.normal(size=(DATASETS, ROWS)) + rng.normal(size=(DATASETS, ROWS // 4))[:, groups]
    fits = ml.Model(lambda p, y: stats.norm.logpdf(y, p["mu"], 2**0.5), {"mu": 0.0}).fit_many(y)
    report("Mean of clustered rows, sandwich", fits.with_cov("sandwich"), 0, covers=False)
    report("The same, cluster", fits.with_cov(ml.cluster(groups)), 0)


if __name__ == "__main__":
    print_header(f"{DATASETS:,} datasets of {ROWS:,} rows", "Study", "Coverage of 95% intervals", "Variance / bound")
    for study in (gamma, logistic, wrong_models):
        study(np.random.default_rng(0))
