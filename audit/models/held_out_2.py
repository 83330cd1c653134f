"""Hurdle counts, the growth of fish, a twin study, a league with draws and diagnoses with no gold standard."""

from itertools import permutations

import numpy as np

from audit.case import Case, Formula, free, interval, positive
from audit.models import textbook


def hurdle_terms(xp, p, row):
    zero = (p["size"] / (p["size"] + p["mean"])) ** p["size"]
    truncated = textbook.negative_binomial(xp, row["y"], p["mean"], p["size"]) - xp.log(1 - zero)
    return (1 - row["visited"]) * xp.log(1 - p["any"]) + row["visited"] * (xp.log(p["any"]) + truncated)


def draw_visits(rng):
    mean, size = [(5, 2), (8, 1), (3, 1e6), (0.2, 1e6), (0.5, 0.05)][rng.integers(5)]
    counts = rng.negative_binomial(size, size / (size + mean), 1000)
    y = rng.choice(counts[counts > 0], 30) * (rng.random(30) < rng.choice([0.25, 0.6, 0.6, 0.98]))
    return {"y": y, "visited": 1.0 * (y > 0)}


hurdle_negative_binomial = Case(
    "hurdle_negative_binomial",
    Formula(hurdle_terms, {"any": interval(0.5), "mean": positive(1.0), "size": positive(1.0)}),
    draw_visits,
)

AGES = np.repeat(np.arange(2.0, 9), 3)


def bertalanffy_terms(xp, p, row):
    length = p["asymptote"] * (1 - xp.exp(-p["rate"] * (row["age"] - p["origin"])))
    return textbook.normal(xp, row["y"], length, p["sd"])


def draw_fish(rng):
    """Fish that level off, that are still growing in a line, or that are all fully grown."""
    asymptote, rate = [(60, 0.3), (80, 0.15), (600, 0.01), (40, 3)][rng.integers(4)]
    return {"y": rng.normal(asymptote * (1 - np.exp(-rate * (AGES + 0.5))), 3)}


von_bertalanffy = Case(
    "von_bertalanffy",
    Formula(
        bertalanffy_terms,
        {"asymptote": positive(50.0), "rate": positive(0.5), "origin": free(0.0), "sd": positive(1.0)},
    ),
    draw_fish,
    shared={"age": AGES},
)

KINSHIP = np.repeat([1, 0.5], 15)


def twin_terms(xp, p, row):
    """A row is a pair of twins. The parameters are path coefficients, whose signs mean nothing."""
    variance = p["genes"] ** 2 + p["home"] ** 2 + p["unique"] ** 2
    covariance = row["kinship"] * p["genes"] ** 2 + p["home"] ** 2
    u, v, determinant = row["y1"] - p["mean"], row["y2"] - p["mean"], variance**2 - covariance**2
    quadratic = (variance * (u**2 + v**2) - 2 * covariance * u * v) / determinant
    return -xp.log(2 * xp.pi) - 0.5 * (xp.log(determinant) + quadratic)


def draw_twins(rng):
    genes, home = [(0, 0), (0.6, 0), (0, 0.4), (0.5, 0.3), (0.5, 0.45)][rng.integers(5)]
    covariance = KINSHIP * genes + home
    common = np.sqrt(covariance) * rng.normal(size=30)
    return {name: 100 + 15 * rng.normal(common, np.sqrt(1 - covariance)) for name in ("y1", "y2")}


twin_ace = Case(
    "twin_ace",
    Formula(twin_terms, {"mean": free(100.0), "genes": free(5.0), "home": free(5.0), "unique": positive(5.0)}),
    draw_twins,
    shared={"kinship": KINSHIP},
)

# For each match of a double round robin, 1 for the host, -1 for the guest and 0 for the other two teams.
FIXTURES = np.array([np.eye(4)[host] - np.eye(4)[guest] for host, guest in permutations(range(4), 2)])


def davidson_terms(xp, p, row):
    """Bradley and Terry's model with Davidson's ties. The last team has a strength of 0."""
    odds = xp.exp(p["home"] + sum(p["strength"][i] * row[f"team_{i}"] for i in range(3)))
    tie = p["ties"] * xp.sqrt(odds)
    return xp.log((row["won"] * odds + row["tied"] * tie + row["lost"]) / (odds + tie + 1))


def draw_league(rng):
    odds = np.exp(0.3 + FIXTURES @ rng.normal(0, rng.choice([0, 0.7, 3]), 4))
    weights = np.column_stack([odds, rng.choice([0.05, 0.7, 0.7]) * np.sqrt(odds), np.ones(12)])
    results = rng.multinomial(1, weights / weights.sum(1, keepdims=True))
    return dict(zip(("won", "tied", "lost"), 1.0 * results.T, strict=True))


davidson_league = Case(
    "davidson_league",
    Formula(davidson_terms, {"strength": free((0.0, 0.0, 0.0)), "home": free(0.0), "ties": positive(1.0)}),
    draw_league,
    shared={f"team_{i}": FIXTURES[:, i] for i in range(3)},
)


def latent_class_terms(xp, p, row):
    """A row is a patient, whom `y` of `n` readers call ill."""
    ill = xp.exp(textbook.binomial(xp, row["y"], row["n"], p["sensitivity"]))
    well = xp.exp(textbook.binomial(xp, row["y"], row["n"], 1 - p["specificity"]))
    return xp.log(p["prevalence"] * ill + (1 - p["prevalence"]) * well)


def draw_readings(rng):
    prevalence, hit, false_alarm = [
        (0.4, 0.8, 0.15),
        (0.3, 0.7, 0.2),
        (0, 0.8, 0.1),
        (0.5, 0.4, 0.4),
        (0.3, 0.99, 0.05),
        (0.2, 0.6, 0),
    ][rng.integers(6)]
    return {"y": rng.binomial(5, np.where(rng.random(35) < prevalence, hit, false_alarm))}


latent_class = Case(
    "latent_class",
    Formula(
        latent_class_terms, {"prevalence": interval(0.5), "sensitivity": interval(0.8), "specificity": interval(0.8)}
    ),
    draw_readings,
    shared={"n": np.full(35, 5)},
)
