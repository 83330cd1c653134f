"""Censored lifetimes with a part that the data may not need."""

import numpy as np

from audit.case import Case, Formula, interval, positive


def censor(times, end):
    return {"t": np.minimum(times, end), "died": 1.0 * (times < end)}


def makeham_terms(xp, p, row):
    growth = xp.exp(p["b"] * row["t"])
    cumulative = p["c"] * row["t"] + p["a"] / p["b"] * (growth - 1)
    return row["died"] * xp.log(p["c"] + p["a"] * growth) - cumulative


def draw_lives(rng):
    b, c = rng.choice([1e-6, 0.3, 0.3]), rng.choice([1e-6, 0.05])
    ageing = np.log1p(b / 0.04 * rng.exponential(size=40)) / b
    return censor(np.minimum(ageing, rng.exponential(1 / c, 40)), 8.0)


gompertz_makeham = Case(
    "gompertz_makeham",
    Formula(makeham_terms, {name: positive(0.1) for name in ("a", "b", "c")}),
    draw_lives,
    # If nobody outlives the last death, the hazard can be a wall there.
    spike=lambda p, data: data["died"][data["t"].argmax()] and p["b"] > 5,
)


def cure_terms(xp, p, row):
    z = (row["t"] / p["scale"]) ** p["shape"]
    log_density = xp.log((1 - p["cured"]) * p["shape"] * z / row["t"]) - z
    return row["died"] * log_density + (1 - row["died"]) * xp.log(p["cured"] + (1 - p["cured"]) * xp.exp(-z))


def draw_patients(rng):
    times = np.where(rng.random(30) < rng.choice([0, 0, 0.4]), np.inf, 3 * rng.weibull(1.2, 30))
    return censor(times, rng.choice([1.5, 4, 10]))


weibull_cure = Case(
    "weibull_cure",
    Formula(cure_terms, {"cured": interval(0.5), "shape": positive(1.0), "scale": positive(1.0)}),
    draw_patients,
    # The density can narrow onto a lone death.
    spike=lambda p, data: data["died"].sum() == 1,
)
