"""Continuous samples that are often from a simpler family."""

import numpy as np

from audit.case import Case, Formula, Limit, free, interval, positive
from audit.models import textbook


def burr_terms(xp, p, row):
    z = (row["x"] / p["scale"]) ** p["c"]
    return xp.log(p["c"] * p["k"] * z / row["x"]) - (p["k"] + 1) * xp.log(1 + z)


def weibull_terms(xp, p, row):
    z = (row["x"] / p["spread"]) ** p["c"]
    return xp.log(p["c"] * z / row["x"]) - z


burr = Case(
    "burr",
    Formula(burr_terms, {name: positive(1.0) for name in ("c", "k", "scale")}),
    lambda rng: {"x": 10 * rng.weibull(1.5, 30)},
    limit=Limit(
        Formula(weibull_terms, {"c": positive(1.0), "spread": positive(1.0)}),
        ("k", "scale"),
        lambda p: {"c": p["c"], "spread": p["scale"] * p["k"] ** (-1 / p["c"])},
    ),
)


def student_terms(xp, p, row):
    df, z = p["df"], (row["x"] - p["loc"]) / p["scale"]
    constant = xp.lgamma((df + 1) / 2) - xp.lgamma(df / 2) - 0.5 * xp.log(df * xp.pi) - xp.log(p["scale"])
    return constant - (df + 1) / 2 * xp.log(1 + z**2 / df)


student_t = Case(
    "student_t",
    Formula(student_terms, {"loc": free(0.0), "scale": positive(1.0), "df": positive(5.0)}),
    lambda rng: {"x": 5 + 2 * rng.standard_t(rng.choice([3, 30, 1e6]), 25)},
    spelling=lambda xp, p, row: xp.stats.t.logpdf(row["x"], p["df"], p["loc"], p["scale"]),
    limit=Limit(
        Formula(
            lambda xp, p, row: textbook.normal(xp, row["x"], p["loc"], p["scale"]),
            {"loc": free(0.0), "scale": positive(1.0)},
        ),
        ("df",),
    ),
    # With few enough degrees of freedom, the density can narrow onto one row.
    spike=lambda p, data: p["df"] < 0.1,
)

lomax = Case(
    "lomax",
    Formula(
        lambda xp, p, row: xp.log(p["shape"] / p["scale"]) - (p["shape"] + 1) * xp.log(1 + row["x"] / p["scale"]),
        {"shape": positive(1.0), "scale": positive(1.0)},
    ),
    lambda rng: {"x": 100 * (shape := rng.choice([1.5, 10, 1e6])) * rng.pareto(shape, 25)},
)


def skew_normal_terms(xp, p, row):
    skew = 2 * xp.ndtr(p["shape"] * (row["x"] - p["loc"]) / p["scale"])
    return textbook.normal(xp, row["x"], p["loc"], p["scale"]) + xp.log(skew)


def draw_skewed(rng):
    shape = rng.choice([0, 3, 30])
    return {"x": (shape * abs(rng.normal(size=20)) + rng.normal(size=20)) / np.hypot(1, shape)}


skew_normal = Case(
    "skew_normal",
    Formula(skew_normal_terms, {"loc": free(0.0), "scale": positive(1.0), "shape": free(1.0)}),
    draw_skewed,
)

von_mises = Case(
    "von_mises",
    Formula(
        lambda xp, p, row: p["kappa"] * (xp.cos(row["x"] - p["mu"]) - 1) - xp.log(2 * xp.pi * xp.i0e(p["kappa"])),
        {"mu": free(0.0), "kappa": positive(1.0)},
    ),
    lambda rng: {"x": rng.vonmises(rng.uniform(-3, 3), rng.choice([0, 0, 0, 2, 1e3, 1e7]), 15)},
    spelling=lambda xp, p, row: xp.stats.vonmises.logpdf(row["x"] - p["mu"], p["kappa"]),
)


def peak_terms(xp, p, row):
    peak = xp.exp(textbook.normal(xp, row["x"], p["mass"], 0.5))
    return xp.log(p["signal"] * peak + (1 - p["signal"]) * p["rate"] * xp.exp(-p["rate"] * row["x"]))


def draw_events(rng):
    return {"x": np.where(rng.random(40) < rng.choice([0, 0, 0.2]), rng.normal(4, 0.5, 40), rng.exponential(3, 40))}


signal_fraction = Case(
    "signal_fraction",
    Formula(peak_terms, {"signal": interval(0.1), "mass": interval(4.0, 3.0, 5.0), "rate": positive(1.0)}),
    draw_events,
)


def one_way_terms(xp, p, row):
    """A row is a group of three, whose covariance is within^2 I + between^2 11'."""
    within, total = p["within"] ** 2, p["within"] ** 2 + 3 * p["between"] ** 2
    r = [row[name] - p["mean"] for name in ("y1", "y2", "y3")]
    quadratic = (sum(e**2 for e in r) - p["between"] ** 2 / total * sum(r) ** 2) / within
    return -0.5 * (3 * xp.log(2 * xp.pi) + 2 * xp.log(within) + xp.log(total) + quadratic)


def draw_groups(rng):
    effects = 10 + rng.choice([0, 0, 0.3, 2]) * rng.normal(size=10)
    return {name: effects + rng.normal(size=10) for name in ("y1", "y2", "y3")}


variance_components = Case(
    "variance_components",
    Formula(one_way_terms, {"mean": free(0.0), "between": positive(1.0), "within": positive(1.0)}),
    draw_groups,
)


def meta_terms(xp, p, row):
    return textbook.normal(xp, row["y"], p["effect"], xp.sqrt(row["variance"] + p["tau2"]))


def draw_studies(rng):
    variance = rng.lognormal(-3, 1.2, 10)
    return {"y": rng.normal(0.3, np.sqrt(variance + rng.choice([0, 0, 0.05]))), "variance": variance}


meta_analysis = Case(
    "meta_analysis",
    Formula(meta_terms, {"effect": free(0.0), "tau2": positive(1.0)}),
    draw_studies,
    spelling=lambda xp, p, row: xp.stats.norm.logpdf(row["y"], p["effect"], xp.sqrt(row["variance"] + p["tau2"])),
)
