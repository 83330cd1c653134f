"""A dose-response curve, ordered ratings, censored spending, a noisy autoregression and a trapping study."""

import numpy as np
from scipy.special import expit

from audit.case import Case, Formula, free, interval, positive
from audit.models import textbook

CONCENTRATIONS = np.repeat([0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30], 2)


def hill_terms(xp, p, row):
    response = p["bottom"] + (p["top"] - p["bottom"]) / (1 + (row["dose"] / p["ic50"]) ** p["hill"])
    return textbook.normal(xp, row["y"], response, p["sd"])


def draw_plate(rng):
    """An active compound, an inert one, one too weak to reach its plateau, or one that acts like a switch."""
    drop, ic50, hill = [(90, 0.5, 1), (90, 2, 1.5), (0, 1, 1), (90, 100, 1), (90, 0.55, 15)][rng.integers(5)]
    return {"y": rng.normal(100 - drop * expit(hill * np.log(CONCENTRATIONS / ic50)), 6)}


dose_response = Case(
    "dose_response",
    Formula(
        hill_terms,
        {"bottom": free(0.0), "top": free(100.0), "ic50": positive(1.0), "hill": positive(1.0), "sd": positive(10.0)},
    ),
    draw_plate,
    shared={"dose": CONCENTRATIONS},
)


def ordered_probit_terms(xp, p, row):
    cuts = p["cut"], p["cut"] + p["gap"][0], p["cut"] + p["gap"][0] + p["gap"][1]
    below = [xp.ndtr(cut - p["slope"] * row["x"]) for cut in cuts]
    chances = below[0], below[1] - below[0], below[2] - below[1], 1 - below[2]
    return xp.log(sum(row[f"rated_{i}"] * chance for i, chance in enumerate(chances)))


def draw_ratings(rng):
    cuts = [(-0.8, 0, 0.8), (-0.8, 0, 0.8), (-0.3, -0.25, 0.8), (-0.5, 0.6, 3), (-3, -0.5, 0.5)][rng.integers(5)]
    x = rng.normal(size=18)
    rating = np.digitize(rng.choice([0, 1, 1, 6]) * x + rng.normal(size=18), cuts)
    return {"x": x} | {f"rated_{i}": 1.0 * (rating == i) for i in range(4)}


ordered_probit = Case(
    "ordered_probit",
    Formula(ordered_probit_terms, {"cut": free(-1.0), "gap": positive((1.0, 1.0)), "slope": free(0.0)}),
    draw_ratings,
)


def tobit_mean(p, row):
    return p["const"] + p["slope"] * row["x"] + p["effect"] * row["urban"]


def tobit_terms(xp, p, row):
    mean = tobit_mean(p, row)
    nothing = xp.log(1 - xp.ndtr(mean / p["sd"]))
    return row["spent"] * textbook.normal(xp, row["y"], mean, p["sd"]) + (1 - row["spent"]) * nothing


def draw_households(rng):
    const, slope, effect = [(1, 1, 0.5), (0, 0, 0), (0.5, 1, -4), (-1, 0, 0), (-1.5, 1, 0)][rng.integers(5)]
    x, urban = rng.normal(size=20), 1.0 * (np.arange(20) < 5)
    y = np.maximum(rng.normal(const + slope * x + effect * urban), 0)
    return {"x": x, "urban": urban, "y": y, "spent": 1.0 * (y > 0)}


tobit = Case(
    "tobit",
    Formula(tobit_terms, {"const": free(0.0), "slope": free(0.0), "effect": free(0.0), "sd": positive(1.0)}),
    draw_households,
    # The plane can pass through as many as three uncensored rows.
    spike=lambda p, data: 1 <= data["spent"].sum() <= 3 and p["sd"] < 0.01,
)


def ar1_noise_terms(xp, p, data):
    """The Kalman filter, from the stationary distribution."""
    phi, shock, noise = p["phi"], p["shock"] ** 2, p["noise"] ** 2

    def step(state, row):
        level, variance = state
        error, total = row[0] - p["mean"] - level, variance + noise
        gain = variance / total
        state = phi * (level + gain * error), phi**2 * variance * (1 - gain) + shock
        return state, xp.log(total) + error**2 / total

    return -0.5 * (xp.log(2 * xp.pi) + xp.scan(step, (0 * phi, shock / (1 - phi**2)), (data["y"],)))


def draw_abundances(rng):
    phi, shock, noise = [(0, 0, 1), (0.6, 1, 0), (0.8, 1, 0.7), (0.95, 0.1, 1), (-0.7, 1, 0.5)][rng.integers(5)]
    state = shock * rng.normal(size=30)
    state[0] /= np.sqrt(1 - phi**2)
    for t in range(1, 30):
        state[t] += phi * state[t - 1]
    return {"y": 5 + state + noise * rng.normal(size=30)}


ar1_plus_noise = Case(
    "ar1_plus_noise",
    Formula(
        ar1_noise_terms,
        {"mean": free(0.0), "phi": interval(0.5, -1.0, 1.0), "shock": positive(1.0), "noise": positive(1.0)},
    ),
    draw_abundances,
    joint=True,
)


def trapping_terms(xp, p, row):
    """Otis's model Mb. A row is a night, and `missed` is the number of animals that are never caught."""
    first = textbook.binomial(xp, row["new"], p["missed"] + row["yet_to_catch"], p["capture"])
    return first + textbook.binomial(xp, row["again"], row["marked"], p["recapture"])


def draw_nights(rng):
    animals, capture = [(60, 0.15), (100, 0.2), (25, 0.5), (400, 0.01), (40, 0.02)][rng.integers(5)]
    new = np.bincount(np.minimum(rng.geometric(capture, animals), 11), minlength=12)[1:11]
    marked = new.cumsum() - new
    again = rng.binomial(marked, capture * rng.choice([0.05, 1, 1.5]))
    return {"new": new, "yet_to_catch": new.sum() - marked, "marked": marked, "again": again}


capture_recapture = Case(
    "capture_recapture",
    Formula(trapping_terms, {"missed": positive(10.0), "capture": interval(0.5), "recapture": interval(0.5)}),
    draw_nights,
)
