"""glum's fit for `benchmarks.large`. glum has no build for Python 3.15, so this runs in an environment of its own.

Usage: python -P glum_fit.py FAMILY DATA.npz
Prints the coefficients, and the seconds of the faster of two fits, as JSON.
"""

import json
import sys
import time

import glum
import numpy as np

# glum does not estimate the negative binomial's size, so it is told the truth.
FAMILIES = {"logistic": "binomial", "Poisson": "poisson", "negative binomial": glum.NegativeBinomialDistribution(1 / 3)}


def timed_fit(family, x, y):
    began = time.perf_counter()
    fit = glum.GeneralizedLinearRegressor(family=FAMILIES[family], fit_intercept=False, gradient_tol=1e-7).fit(x, y)
    return fit.coef_.tolist(), time.perf_counter() - began


if __name__ == "__main__":
    family, path = sys.argv[1:]
    with np.load(path) as data:
        x, y = data["x"], data["y"]
    print(json.dumps(min((timed_fit(family, x, y) for _ in range(2)), key=lambda result: result[1])))
