"""Frail lifetimes, a serological survey, weekly cases, choices between rewards and the recruitment of a fish stock."""

import numpy as np
from scipy.special import expit

from audit.case import Case, Formula, positive
from audit.models import textbook
from audit.models.survival import censor


def frailty_terms(xp, p, row):
    """Gompertz's hazard, times a gamma frailty with a mean of 1."""
    growth = xp.exp(p["b"] * row["t"])
    selection = xp.log(1 + p["variance"] * p["a"] / p["b"] * (growth - 1))
    return row["died"] * (xp.log(p["a"] * growth) - selection) - selection / p["variance"]


def draw_cohort(rng):
    b, variance = [(0.4, 1e-6), (0.6, 0.5), (1e-6, 1e-6), (1e-6, 1)][rng.integers(4)]
    frailty = rng.gamma(1 / variance, variance, 50)
    return censor(np.log1p(b / 0.1 * rng.exponential(size=50) / frailty) / b, 5.0)


def is_short_of_a_step(p, data, loglik):
    """As b grows, the hazard tends to a step at the first death. The square of exp(b t) overflows long before."""
    deaths, onset = data["died"].sum(), data["t"].min()
    supremum = deaths * (np.log(deaths / (data["t"] - onset).sum()) - 1)
    return 2 * p["b"] * data["t"].max() > np.log(np.finfo(float).max) and loglik < supremum - 1e-3


gamma_gompertz = Case(
    "gamma_gompertz",
    Formula(frailty_terms, {"a": positive(0.1), "b": positive(0.1), "variance": positive(1.0)}),
    draw_cohort,
    # If nobody outlives the last death, the hazard can be a wall there.
    spike=lambda p, data: data["died"][data["t"].argmax()] and p["b"] > 5,
    wall=is_short_of_a_step,
)

AGES = np.array([1.0, 3, 6, 10, 15, 25, 40, 60])


def catalytic_terms(xp, p, row):
    """People gain antibodies at one rate and lose them at another."""
    total = p["infection"] + p["waning"]
    return textbook.binomial(xp, row["y"], row["n"], p["infection"] / total * (1 - xp.exp(-total * row["age"])))


def draw_survey(rng):
    infection, waning = [(0.05, 0), (0.1, 0.05), (0.002, 0), (2, 3), (0.5, 0)][rng.integers(5)]
    return {"y": rng.binomial(8, infection / (infection + waning) * -np.expm1(-(infection + waning) * AGES))}


catalytic = Case(
    "catalytic",
    Formula(catalytic_terms, {"infection": positive(0.1), "waning": positive(0.1)}),
    draw_survey,
    shared={"age": AGES, "n": np.full(len(AGES), 8)},
)


def contagion_terms(xp, p, row):
    return textbook.negative_binomial(xp, row["y"], p["endemic"] + p["epidemic"] * row["last"], p["size"])


def draw_weeks(rng):
    endemic, epidemic, size = [(2, 0.5, 3), (3, 0, 2), (2, 0.4, 1e6), (0.1, 0, 1e6), (0.05, 0.9, 5)][rng.integers(5)]
    counts = [3]
    for _ in range(26):
        counts.append(rng.negative_binomial(size, size / (size + endemic + epidemic * counts[-1])))
    return {"y": np.array(counts[1:]), "last": np.array(counts[:-1])}


contagion = Case(
    "contagion",
    Formula(contagion_terms, {"endemic": positive(1.0), "epidemic": positive(0.5), "size": positive(1.0)}),
    draw_weeks,
)

DELAYS, OFFERS = (grid.ravel() for grid in np.meshgrid([1.0, 7, 30, 90, 365], [10.0, 30, 50, 70, 90]))


def discounting_terms(xp, p, row):
    """The choice is between the offer now and 100 after the delay."""
    waits = 1 / (1 + xp.exp(-p["sharpness"] * (100 / (1 + p["rate"] * row["delay"]) - row["offer"])))
    return row["waited"] * xp.log(waits) + (1 - row["waited"]) * xp.log(1 - waits)


def draw_choices(rng):
    """An ordinary subject, a consistent one, one who guesses, a patient one or an impulsive one."""
    rate, sharpness = [(0.02, 0.08), (0.02, 1), (0.02, 0), (0, 0.08), (20, 0.08)][rng.integers(5)]
    return {"waited": 1.0 * (rng.random(25) < expit(sharpness * (100 / (1 + rate * DELAYS) - OFFERS)))}


discounting = Case(
    "discounting",
    Formula(discounting_terms, {"rate": positive(0.1), "sharpness": positive(0.1)}),
    draw_choices,
    shared={"delay": DELAYS, "offer": OFFERS},
)


def beverton_holt_terms(xp, p, row):
    recruits = p["productivity"] * row["stock"] / (1 + p["crowding"] * row["stock"])
    return textbook.normal(xp, xp.log(row["recruits"]), xp.log(recruits), p["sd"])


def draw_years(rng):
    """Recruitment that levels off, that is in proportion to the stock, or that does not depend on it."""
    productivity, crowding = [(3, 0.01), (1, 0), (3000, 10)][rng.integers(3)]
    stock = rng.lognormal(5, 0.6, 15)
    return {"stock": stock, "recruits": productivity * stock / (1 + crowding * stock) * rng.lognormal(0, 0.5, 15)}


beverton_holt = Case(
    "beverton_holt",
    Formula(beverton_holt_terms, {"productivity": positive(1.0), "crowding": positive(0.001), "sd": positive(1.0)}),
    draw_years,
)
