"""Counts: near the Poisson limit, and with empty cells."""

import numpy as np

from audit.case import Case, Formula, Limit, free, interval, positive, simplex
from audit.models import textbook

DESIGN = {"group": np.arange(12.0) // 6, "pair": np.arange(12.0) % 2, "depth": np.log(0.5 + np.arange(12) * 5 % 12 / 8)}


def expression(xp, p, row):
    return xp.exp(p["beta"][0] + p["beta"][1] * row["group"] + p["beta"][2] * row["pair"] + row["depth"])


def draw_gene(rng):
    mean, size = rng.choice([0.5, 30, 30, 1000]) * np.exp(DESIGN["depth"]), rng.choice([3, 100, 100, 1e4])
    return {"y": rng.negative_binomial(size, size / (size + mean))}


genes = Case(
    "genes",
    Formula(
        lambda xp, p, row: textbook.negative_binomial(xp, row["y"], expression(xp, p, row), p["size"]),
        {"beta": free((0.0, 0.0, 0.0)), "size": positive(1.0)},
    ),
    draw_gene,
    shared=DESIGN,
    ready_made=lambda ml: ml.models.negative_binomial_regression(x=["group", "pair"], offset="depth"),
    limit=Limit(
        Formula(lambda xp, p, row: textbook.poisson(xp, row["y"], expression(xp, p, row)), {"beta": free((0.0,) * 3)}),
        ("size",),
    ),
)


def draw_counts(rng):
    mean, size = rng.choice([0.3, 4, 50]), rng.choice([1, 10, 1e6, 1e6])
    return {"y": rng.negative_binomial(size, size / (size + mean), 20)}


OVERDISPERSED = Formula(
    lambda xp, p, row: textbook.negative_binomial(xp, row["y"], p["mean"], p["size"]),
    {"mean": positive(1.0), "size": positive(1.0)},
)
POISSON = Limit(
    Formula(lambda xp, p, row: textbook.poisson(xp, row["y"], p["mean"]), {"mean": positive(1.0)}), ("size",)
)

negative_binomial = Case("negative_binomial", OVERDISPERSED, draw_counts, limit=POISSON)

library_nbinom = Case(
    "library_nbinom",
    OVERDISPERSED,
    draw_counts,
    spelling=lambda xp, p, row: xp.stats.nbinom.logpmf(row["y"], p["size"], p["size"] / (p["size"] + p["mean"])),
    limit=POISSON,
)


def zero_inflated(xp, p, row):
    count = xp.exp(textbook.poisson(xp, row["y"], p["mean"]))
    return xp.log(p["extra"] * row["is_zero"] + (1 - p["extra"]) * count)


def draw_zero_inflated(rng):
    y = rng.poisson(rng.choice([0.1, 0.7, 4]), 25) * (rng.random(25) >= rng.choice([0, 0, 0.3]))
    return {"y": y, "is_zero": 1.0 * (y == 0)}


zero_inflated_poisson = Case(
    "zero_inflated_poisson", Formula(zero_inflated, {"extra": interval(0.5), "mean": positive(1.0)}), draw_zero_inflated
)


def table_mean(xp, p, row):
    return xp.exp(p["base"] + p["a"] * row["a"] + p["b"] * row["b"] + p["ab"] * row["a"] * row["b"])


poisson_table = Case(
    "poisson_table",
    Formula(
        lambda xp, p, row: textbook.poisson(xp, row["y"], table_mean(xp, p, row)),
        {name: free(0.0) for name in ("base", "a", "b", "ab")},
    ),
    lambda rng: {"y": rng.poisson(np.repeat(rng.choice([0.1, 0.5, 3], 4), 3))},
    shared={"a": np.arange(12.0) // 6, "b": np.arange(12.0) // 3 % 2},
    spelling=lambda xp, p, row: xp.stats.poisson.logpmf(row["y"], table_mean(xp, p, row)),
)

multinomial = Case(
    "multinomial",
    Formula(lambda xp, p, row: xp.log(xp.pick(p["share"], row["y"])), {"share": simplex((0.25,) * 4)}),
    lambda rng: {"y": rng.choice(4, 15, p=rng.dirichlet(np.full(4, rng.choice([0.3, 2]))))},
)
