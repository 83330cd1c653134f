"""One large regression, beside the peers. mlejax's time includes standard errors, and only statsmodels' also does."""

import json
import subprocess
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

import mlejax as ml
from benchmarks.tools import in_fresh_process, installed_apart, peak_megabytes, print_header, print_row, timed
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


def by_glum(family, x, y):
    # -P keeps this folder off the path, where its coverage.py would hide the package of that name.
    command = [installed_apart("glum") / "bin/python", "-P", Path(__file__).with_name("glum_fit.py"), family]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := Path(folder, "data.npz"), x=x, y=y)
        return json.loads(subprocess.run([*command, data], check=True, stdout=subprocess.PIPE).stdout)


def by_statsmodels(family, x, y):
    from statsmodels.discrete.discrete_model import Logit, Poisson

    model = Logit if family == "logistic" else Poisson
    return timed(lambda: model(y, x, check_rank=False).fit(disp=False, method="newton").params)


def by_scikit_learn(family, x, y):
    from sklearn.linear_model import LogisticRegression, PoissonRegressor

    options = {"solver": "newton-cholesky", "fit_intercept": False, "tol": 1e-7, "alpha": 0}
    model = (LogisticRegression if family == "logistic" else PoissonRegressor)(**options)
    return min((timed(lambda: model.fit(x, y).coef_.ravel()) for _ in range(2)), key=lambda result: result[1])


def peers(family):
    """Each gives the coefficients, and the seconds that the fit alone took."""
    if family == "negative binomial":
        # statsmodels' Hessian loops over pairs of columns in Python, and takes minutes at this size.
        return {"glum": by_glum}
    return {"glum": by_glum, "statsmodels": by_statsmodels, "scikit-learn": by_scikit_learn}


def measure(family, rows, columns):
    x, y = simulate(family, rows, columns)
    params = {"beta": np.zeros(columns)} | ({"size": ml.positive(1.0)} if family == "negative binomial" else {})
    model, before = ml.Model(LOGPDFS[family], params), peak_megabytes()
    _, first = timed(lambda: model.fit({"x": x, "y": y}))
    fit, seconds = timed(lambda: model.fit({"x": x, "y": y}), repeats=3)
    memory = 1 + (peak_megabytes() - before) * 2**20 / (x.nbytes + y.nbytes)
    others = {}
    for name, peer in peers(family).items():
        beta, others[name] = peer(family, x, y)
        if not (np.abs(np.asarray(beta) - fit.params["beta"]) < 0.1 * fit.stderr["beta"]).all():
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
