"""Successes out of trials: separation, no overdispersion, and chances of 0 or 1."""

import numpy as np
from scipy.special import expit

from audit.case import Case, Formula, Limit, free, interval, positive
from audit.models import textbook


def logistic(xp, p, row):
    chance = 1 / (1 + xp.exp(-(p["const"] + p["slope"] * row["x"] + p["effect"] * row["treated"])))
    return row["y"] * xp.log(chance) + (1 - row["y"]) * xp.log(1 - chance)


def draw_logit(rng):
    x, treated = rng.normal(size=14), 1.0 * (np.arange(14) < 4)
    return {"x": x, "treated": treated, "y": 1.0 * (rng.random(14) < expit(rng.choice([0, 1, 4]) * x + treated))}


logit = Case("logit", Formula(logistic, {name: free(0.0) for name in ("const", "slope", "effect")}), draw_logit)


def beta_binomial_terms(xp, p, row):
    def log_beta(a, b):
        return xp.lgamma(a) + xp.lgamma(b) - xp.lgamma(a + b)

    y, n = row["y"], row["n"]
    return textbook.log_choose(xp, n, y) + log_beta(y + p["a"], n - y + p["b"]) - log_beta(p["a"], p["b"])


def draw_litters(rng):
    mean, precision = rng.choice([0.05, 0.3, 0.5]), rng.choice([0.3, 5, 1e6, 1e6])
    return {"y": rng.binomial(8, rng.beta(mean * precision, (1 - mean) * precision, 15))}


beta_binomial = Case(
    "beta_binomial",
    Formula(beta_binomial_terms, {"a": positive(1.0), "b": positive(1.0)}),
    draw_litters,
    shared={"n": np.full(15, 8)},
)

library_betabinom = Case(
    "library_betabinom",
    Formula(
        lambda xp, p, row: beta_binomial_terms(xp, {"a": p["mean"] * p["size"], "b": (1 - p["mean"]) * p["size"]}, row),
        {"mean": interval(0.5), "size": positive(1.0)},
    ),
    draw_litters,
    shared={"n": np.full(15, 8)},
    spelling=lambda xp, p, row: xp.stats.betabinom.logpmf(
        row["y"], row["n"], p["mean"] * p["size"], (1 - p["mean"]) * p["size"]
    ),
    limit=Limit(
        Formula(lambda xp, p, row: textbook.binomial(xp, row["y"], row["n"], p["mean"]), {"mean": interval(0.5)}),
        ("size",),
    ),
)

LEVELS = np.linspace(-2, 2.5, 10)


def psychometric_terms(xp, p, row):
    seen = 1 / (1 + xp.exp(-p["slope"] * (row["level"] - p["midpoint"])))
    return textbook.binomial(xp, row["y"], row["n"], 0.5 + (0.5 - p["lapse"]) * seen)


def draw_observer(rng):
    seen = expit(rng.choice([0, 1.5, 3, 20]) * (LEVELS - rng.normal(0, 0.5)))
    return {"y": rng.binomial(12, 0.5 + (0.5 - rng.choice([0, 0.04])) * seen)}


psychometric = Case(
    "psychometric",
    Formula(psychometric_terms, {"midpoint": free(0.0), "slope": positive(1.0), "lapse": interval(0.02, 0, 0.1)}),
    draw_observer,
    shared={"level": LEVELS, "n": np.full(10, 12)},
)


def occupancy_terms(xp, p, row):
    detections = xp.exp(textbook.binomial(xp, row["y"], row["visits"], p["detection"]))
    return xp.log(p["occupied"] * detections + (1 - p["occupied"]) * row["never_seen"])


def draw_sites(rng):
    y = rng.binomial(3, rng.choice([0.05, 0.2, 0.6, 0.97]), 20) * (rng.random(20) < rng.choice([0.2, 0.6, 1]))
    return {"y": y, "never_seen": 1.0 * (y == 0)}


occupancy = Case(
    "occupancy",
    Formula(occupancy_terms, {"occupied": interval(0.5), "detection": interval(0.5)}),
    draw_sites,
    shared={"visits": np.full(20, 3)},
)
