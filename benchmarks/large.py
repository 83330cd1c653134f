"""One large regression, beside the peers. mlejax's time includes standard errors, and only statsmodels' also does."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

import mlejax as ml
from benchmarks.tools import in_fresh_process, peak_megabytes, print_header, print_row, timed
from benchmarks.workloads import negative_binomial_logpdf

SIZES = [(1_000_000, 20), (250_000, 100)]
LOGPDFS = {
    "logistic": lambda p, row: stats.bernoulli.logpmf(row["y"], jax.nn.sigmoid(row["x"] @ p["beta"])),
    "Poisson": lambda p, row: stats.poisson.logpmf(row["y"], jnp.exp(row["x"] @ p["beta"])),
    "negative binomial": negative_binomial_logpdf,
}


def simulate(family, rows, columns):
    """Correlated columns of unequal scales, made in place so that they do not set the peak memory."""
    rng = np.random.default_rng(0)
    x, scales = rng.normal(size=(rows, columns)), np.append(1, 10 ** rng.uniform(-1, 1, columns - 1))
    x += rng.normal(size=(rows, 1)) / 2
    x *= scales
    x[:, 0] = 1
    mean = np.exp(x @ (rng.normal(size=columns) / scales / np.sqrt(4 * columns)))
    if family == "logistic":
        return x, 1.0 * (rng.uniform(size=rows) < mean / (1 + mean))
    return x, 1.0 * (rng.poisson(mean) if family == "Poisson" else rng.negative_binomial(3, 3 / (3 + mean)))


def peers(family, x, y):
    """Each gives the coefficients. glum does not estimate the negative binomial's size, so it is told the truth."""
    import glum
    from sklearn.linear_model import LogisticRegression, PoissonRegressor
    from statsmodels.discrete import discrete_model

    name, classic = {
        "logistic": ("binomial", discrete_model.Logit),
        "Poisson": ("poisson", discrete_model.Poisson),
        "negative binomial": (glum.NegativeBinomialDistribution(1 / 3), discrete_model.NegativeBinomial),
    }[family]
    fits = {
        "glum": lambda: (
            glum.GeneralizedLinearRegressor(family=name, fit_intercept=False, gradient_tol=1e-7).fit(x, y).coef_
        ),
        "statsmodels": lambda: classic(y, x, check_rank=False).fit(disp=False, method="newton").params[: x.shape[1]],
    }
    options = {"solver": "newton-cholesky", "fit_intercept": False, "tol": 1e-7}
    if family == "logistic":
        fits["scikit-learn"] = lambda: LogisticRegression(C=np.inf, **options).fit(x, y).coef_[0]
    elif family == "Poisson":
        fits["scikit-learn"] = lambda: PoissonRegressor(alpha=0, **options).fit(x, y).coef_
    else:
        # statsmodels' Hessian loops over pairs of columns in Python, and takes minutes at this size.
        del fits["statsmodels"]
    return fits


def measure(family, rows, columns):
    x, y = simulate(family, rows, columns)
    params = {"beta": np.zeros(columns)} | ({"size": ml.positive(1.0)} if family == "negative binomial" else {})
    model, before = ml.Model(LOGPDFS[family], params), peak_megabytes()
    _, first = timed(lambda: model.fit({"x": x, "y": y}))
    fit, seconds = timed(lambda: model.fit({"x": x, "y": y}), repeats=3)
    memory = 1 + (peak_megabytes() - before) * 2**20 / (x.nbytes + y.nbytes)
    others = {}
    for name, peer in peers(family, x, y).items():
        beta, once = timed(peer)
        others[name] = once if name == "statsmodels" else min(once, timed(peer)[1])
        if not (np.abs(beta - fit.params["beta"]) < 0.1 * fit.stderr["beta"]).all():
            raise SystemExit(f"{name} disagrees with mlejax on the {family} regression.")
    return seconds, first, memory, others


if __name__ == "__main__":
    print_header("One large fit, in seconds", "Regression", "mlejax", "Peers", "x fastest", "First call", "Peak / data")
    for rows, columns in SIZES:
        for family in LOGPDFS:
            seconds, first, memory, others = in_fresh_process(measure, family, rows, columns)
            listed = ", ".join(f"{name} {peer:.2f}" for name, peer in others.items())
            figures = f"{min(others.values()) / seconds:.1f}", f"{first:.1f}", f"{memory:.1f}"
            print_row(f"{family}, {rows:,} x {columns}", f"{seconds:.2f}", listed, *figures)
