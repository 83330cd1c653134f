"""Profile intervals for a batch, and the bootstrap of a regression, beside loops over the peers."""

import math
import time
import warnings

import numpy as np
from iminuit import Minuit
from statsmodels.discrete.discrete_model import NegativeBinomial

import mlejax as ml
from benchmarks import workloads
from benchmarks.tools import flat, print_header, print_row, timed, with_numba

DATASETS = 1000
REPLICATES = 2000


def gamma_cost(p, x):
    return -np.sum((p[0] - 1) * np.log(x) - x / p[1]) + len(x) * (math.lgamma(p[0]) + p[0] * math.log(p[1]))


def student_t_cost(p, x):
    constant = math.lgamma((p[0] + 1) / 2) - math.lgamma(p[0] / 2) - math.log(p[0]) / 2 - math.log(p[2])
    return (p[0] + 1) / 2 * np.sum(np.log1p(((x - p[1]) / p[2]) ** 2 / p[0])) - len(x) * constant


def with_data(cost, x):
    return lambda p: cost(p, x)


def by_minos(cost, limits, estimates, data):
    """The limits, NaN where MINOS found none, and the seconds that MINOS alone took."""
    import numba

    cost, found, seconds = numba.njit(cost), [], 0.0
    for start, x in zip(estimates, data, strict=True):
        fitter = Minuit(with_data(cost, x), np.minimum(start, 1e4))
        fitter.errordef, fitter.limits = Minuit.LIKELIHOOD, limits
        if not fitter.migrad().valid:
            found.append(np.full((len(start), 2), np.nan))
            continue
        began = time.perf_counter()
        errors = fitter.minos(cl=0.95).merrors.values()
        seconds += time.perf_counter() - began
        found.append([[e.min + e.lower, e.min + e.upper] if e.is_valid else [np.nan] * 2 for e in errors])
    return np.array(found), seconds


def profiles(make, cost, limits):
    workload = make(np.random.default_rng(0))
    workload = workload._replace(data=workload.data[:DATASETS])
    fits = workload.fit_many()
    _, first = timed(lambda: fits.confint(method="profile"))
    (lower, upper), seconds = timed(lambda: fits.confint(method="profile"), repeats=7)
    ours = np.stack([flat(lower), flat(upper)], axis=-1)
    theirs, peer = with_numba(by_minos, cost, limits, flat(fits.params), workload.data)
    both = np.isfinite(theirs + ours).all(2)
    agreement = (np.abs(ours - theirs)[both] < 0.02 * np.diff(ours)[both]).mean()
    if agreement < 0.95 or np.isnan(ours).any():
        raise SystemExit(f"mlejax and MINOS disagree on the {make.__name__}: {agreement:.1%}.")
    work = f"95% profile intervals, {DATASETS:,} {make.__name__} datasets"
    print_row(work, f"{seconds:.3f}", f"MINOS {peer:.2f}", f"{peer / seconds:.1f}", f"{agreement:.1%}", f"{first:.1f}")


def bootstrap():
    workload, rng = workloads.negative_binomial(np.random.default_rng(0)), np.random.default_rng(1)
    x, y = workload.data["x"][0], workload.data["y"][0]
    fit = ml.Model(workload.logpdf, workload.params).fit({"x": x, "y": y})
    _, first = timed(lambda: fit.bootstrap(REPLICATES))
    result, seconds = timed(lambda: fit.bootstrap(REPLICATES), repeats=5)

    def loop():
        start = [*fit.params["beta"], 1 / fit.params["size"]]
        draws = rng.integers(len(y), size=(REPLICATES, len(y)))
        return [NegativeBinomial(y[i], x[i]).fit(start, disp=False, maxiter=200).params[:-1] for i in draws]

    theirs, peer = timed(loop)
    np.testing.assert_allclose(result.stderr["beta"], np.std(theirs, axis=0), rtol=0.1)
    work = f"{REPLICATES:,} bootstrap refits, negative binomial regression of 200 x 4"
    print_row(work, f"{seconds:.3f}", f"statsmodels {peer:.2f}", f"{peer / seconds:.1f}", "", f"{first:.1f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_header("Inference, in warm seconds", "Work", "mlejax", "Peer", "x peer", "Limits that agree", "First call")
    profiles(workloads.gamma, gamma_cost, [workloads.POSITIVE] * 2)
    profiles(workloads.student_t, student_t_cost, [workloads.POSITIVE, workloads.FREE, workloads.POSITIVE])
    bootstrap()
