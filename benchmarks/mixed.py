"""Mixed models of 10,000 groups, beside R's glmmTMB and lme4. Both are skipped if Rscript cannot load them."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.scipy import stats

import mlejax as ml
from benchmarks.tools import in_fresh_process, print_header, print_row, timed

GROUPS, ROWS, TRIALS = 10_000, 10, 5
LOGPDFS = {
    "poisson": lambda eta, row: stats.poisson.logpmf(row["y"], jnp.exp(eta)),
    "binomial": lambda eta, row: stats.binom.logpmf(row["y"], row["trials"], jax.nn.sigmoid(eta)),
}
IN_R = """
arguments <- commandArgs(TRUE)
d <- read.csv(arguments[1])
d$group <- factor(d$group)
formula <- as.formula(paste(if (arguments[2] == "poisson") "y" else "cbind(y, trials - y)", "~ a + b + (1 | group)"))
for (fitter in list(glmmTMB::glmmTMB, lme4::glmer)) {
    seconds <- system.time({fit <- fitter(formula, data = d, family = get(arguments[2])); vcov(fit)})[["elapsed"]]
    beta <- lme4::fixef(fit)
    cat(seconds, if (is.list(beta)) beta$cond else beta, "\\n")
}
"""


def simulate(family, groups=GROUPS):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(groups), ROWS)
    a, b = rng.normal(size=(2, len(group)))
    eta = 0.3 + 0.4 * a - 0.2 * b + rng.normal(0, 0.7, groups)[group]
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(TRIALS, 1 / (1 + np.exp(-eta)))
    return pd.DataFrame({"y": y, "trials": TRIALS, "a": a, "b": b, "group": group})


def model_of(family):
    def logpdf(p, u, row):
        return LOGPDFS[family](p["beta"] @ jnp.array([1, row["a"], row["b"]]) + u, row)

    params = {"beta": np.zeros(3), "sd": ml.positive(1.0)}
    return ml.Model.mixed(logpdf, params, 0.0, lambda p, u: stats.norm.logpdf(u, 0, p["sd"]), "group")


def by_mlejax(family):
    model, table = model_of(family), simulate(family)
    _, first = timed(lambda: model.fit(table))
    return *timed(lambda: model.fit(table), repeats=3), first


def by_r(family):
    """A row for glmmTMB and one for lme4, with the seconds and then the coefficients. Or None."""
    check = ["Rscript", "-e", "library(glmmTMB); library(lme4)"]
    if not shutil.which("Rscript") or subprocess.run(check, capture_output=True).returncode:
        return None
    with tempfile.TemporaryDirectory() as folder:
        script, table = Path(folder, "fit.R"), Path(folder, "table.csv")
        script.write_text(IN_R)
        simulate(family).to_csv(table, index=False)
        shown = subprocess.run(["Rscript", script, table, family], capture_output=True, text=True, check=True).stdout
    return np.loadtxt(shown.splitlines())


if __name__ == "__main__":
    print_header(f"{GROUPS:,} groups of {ROWS} rows, in seconds", "Family", "mlejax", "R", "x fastest", "First call")
    for family in LOGPDFS:
        (fit, seconds, first), peers = in_fresh_process(by_mlejax, family), by_r(family)
        if peers is None:
            print_row(family, f"{seconds:.2f}", "skipped: R with glmmTMB and lme4 is absent", "", f"{first:.1f}")
            continue
        if (np.abs(peers[:, 1:] - fit.params["beta"]) > 0.1 * fit.stderr["beta"]).any():
            raise SystemExit(f"R disagrees with mlejax on the {family}.")
        listed = f"glmmTMB {peers[0, 0]:.1f}, lme4 {peers[1, 0]:.1f}"
        print_row(family, f"{seconds:.2f}", listed, f"{peers[:, 0].min() / seconds:.1f}", f"{first:.1f}")
