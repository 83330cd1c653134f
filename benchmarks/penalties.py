"""Cross-validation of a penalised logistic regression, beside each of scikit-learn's solvers that is as accurate."""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import PredefinedSplit

import mlejax as ml
from benchmarks.large import simulate
from benchmarks.tools import print_header, print_row, timed

ROWS, COLUMNS, FOLDS = 2000, 20, 5
STRENGTHS = np.geomspace(100, 0.01, 30)
AGREEMENT = 1e-3
"""In held-out log-likelihood, for every penalty."""
SOLVERS = {2: ["newton-cholesky", "lbfgs", "newton-cg", "liblinear"], 1: ["liblinear", "saga", "newton-cd-gram"]}


def by_scikit_learn(x, y, folds, power, solver, tol):
    """Its penalty for l2 is half the sum of squares, times alpha."""
    search = LogisticRegressionCV(
        alphas=power * STRENGTHS,
        cv=PredefinedSplit(folds),
        l1_ratios=(2 - power,),
        scoring="neg_log_loss",
        solver=solver,
        tol=tol,
        max_iter=10_000,
        fit_intercept=False,
    )
    return np.bincount(folds) @ search.fit(x, y).scores_[:, 0]


def measure(title, norm, power):
    x, y = simulate("logistic", ROWS, COLUMNS)
    x[:, 1:] /= x[:, 1:].std(0)

    def validate():
        return ml.models.logistic_regression().cross_validate({"x": x, "y": y}, map(norm, STRENGTHS), FOLDS)

    _, first = timed(validate)
    result, seconds = timed(validate, repeats=5)
    peers = {}
    for solver in SOLVERS[power]:
        for tol in 10.0 ** -np.arange(4, 11):
            scores, _ = timed(lambda s=solver, t=tol: by_scikit_learn(x, y, result.folds, power, s, t))
            if np.abs(scores - result.loglik).max() < AGREEMENT:
                peers[solver] = timed(lambda s=solver, t=tol: by_scikit_learn(x, y, result.folds, power, s, t), 3)[1]
                break
    listed = ", ".join(f"{solver} {peer:.2f}" for solver, peer in peers.items())
    print_row(title, f"{seconds:.2f}", listed, f"{min(peers.values()) / seconds:.1f}", f"{first:.1f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    title = f"{FOLDS} folds x {len(STRENGTHS)} penalties on {ROWS:,} x {COLUMNS}, in warm seconds"
    print_header(title, "Penalty", "mlejax", "scikit-learn", "x fastest", "First call")
    measure("Ridge", ml.l2, 2)
    measure("Lasso", ml.l1, 1)
