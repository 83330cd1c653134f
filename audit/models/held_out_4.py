"""Seeds in traps, earthquakes, a drug in the blood, a rating of signals, and the mutation of a sequence."""

import numpy as np
from scipy.special import ndtr

from audit.case import Case, Formula, free, interval, positive
from audit.models import textbook

DISTANCES = np.array([1.0, 2, 3, 5, 8, 12, 18, 25, 35, 50])


def dispersal_terms(xp, p, row):
    """Clark's 2Dt kernel, which tends to a normal one or to a power law."""
    return textbook.poisson(xp, row["y"], p["peak"] * (1 + row["distance"] ** 2 / p["spread"]) ** -p["tail"])


def draw_traps(rng):
    spread, tail = [(30, 1.2), (100, 2), (1e6, 5e3), (0.01, 0.4)][rng.integers(4)]
    shape = (1 + DISTANCES**2 / spread) ** -tail
    return {"y": rng.poisson(25 * shape / shape[0])}


seed_dispersal = Case(
    "seed_dispersal",
    Formula(dispersal_terms, {"peak": positive(10.0), "spread": positive(10.0), "tail": positive(1.0)}),
    draw_traps,
    shared={"distance": DISTANCES},
)


def tapered_terms(xp, p, row):
    """Moments above a threshold of 1, by a power law with an exponential taper."""
    hazard = p["beta"] / row["x"] + 1 / p["corner"]
    return xp.log(hazard) - p["beta"] * xp.log(row["x"]) + (1 - row["x"]) / p["corner"]


def draw_moments(rng):
    beta, corner = [(0.67, 30), (0.67, 1e9), (1e-2, 5), (1.5, 100)][rng.integers(4)]
    return {"x": np.minimum(np.exp(np.minimum(rng.exponential(1 / beta, 30), 99)), 1 + rng.exponential(corner, 30))}


tapered_pareto = Case(
    "tapered_pareto", Formula(tapered_terms, {"beta": positive(1.0), "corner": positive(10.0)}), draw_moments
)

HOURS = np.array([0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 24])


def bateman_terms(xp, p, row):
    """One compartment after an oral dose. Absorption is faster than elimination by `excess`."""
    level = p["scale"] * xp.exp(-p["elimination"] * row["t"]) * (1 - xp.exp(-p["excess"] * row["t"]))
    return textbook.normal(xp, xp.log(row["y"]), xp.log(level), p["sd"])


def draw_levels(rng):
    elimination, excess = [(0.1, 1), (0.2, 0.01), (0.1, 20), (0.002, 0.5)][rng.integers(4)]
    level = np.exp(-elimination * HOURS) * -np.expm1(-excess * HOURS)
    return {"y": 8 * level / level.max() * rng.lognormal(0, 0.25, len(HOURS))}


oral_dose = Case(
    "oral_dose",
    Formula(
        bateman_terms,
        {"scale": positive(10.0), "elimination": positive(0.1), "excess": positive(1.0), "sd": positive(1.0)},
    ),
    draw_levels,
    shared={"t": HOURS},
)

OLD = np.repeat([0.0, 1.0], 2)
LENIENT = np.tile([0.0, 1.0], 2)


def recognition_terms(xp, p, row):
    """An old item is recollected, or else judged by its familiarity as a new one is, under two criteria."""
    familiar = xp.ndtr(row["old"] * p["familiarity"] - p["criterion"] + row["lenient"] * p["shift"])
    recollected = row["old"] * p["recollection"]
    return textbook.binomial(xp, row["y"], row["n"], recollected + (1 - recollected) * familiar)


def draw_answers(rng):
    recollection, familiarity = [(0.3, 1), (0, 1), (0.5, 0), (0, 0), (0.6, 2.5)][rng.integers(5)]
    familiar = ndtr(OLD * familiarity - 1 + LENIENT * rng.choice([0.2, 1.2]))
    return {"y": rng.binomial(20, OLD * recollection + (1 - OLD * recollection) * familiar)}


dual_process = Case(
    "dual_process",
    Formula(
        recognition_terms,
        {"recollection": interval(0.5), "familiarity": positive(1.0), "criterion": free(0.0), "shift": positive(1.0)},
    ),
    draw_answers,
    shared={"old": OLD, "lenient": LENIENT, "n": np.full(4, 20)},
)


def kimura_chances(exp, distance, kappa):
    """That a site differs by a transition, and by a transversion."""
    slow, fast = exp(-4 * distance / (kappa + 2)), exp(-2 * distance * (kappa + 1) / (kappa + 2))
    return 0.25 + 0.25 * slow - 0.5 * fast, 0.5 - 0.5 * slow


def kimura_terms(xp, p, row):
    transition, transversion = kimura_chances(xp.exp, p["distance"], p["kappa"])
    same = 1 - row["transition"] - row["transversion"]
    return xp.log(
        row["transition"] * transition + row["transversion"] * transversion + same * (1 - transition - transversion)
    )


def draw_sites(rng):
    distance, kappa = [(0.4, 3), (0.03, 3), (5, 2), (0.2, 50), (0.3, 0.1)][rng.integers(5)]
    transition, transversion = kimura_chances(np.exp, distance, kappa)
    sites = rng.multinomial(1, [transition, transversion, 1 - transition - transversion], 40)
    return {"transition": 1.0 * sites[:, 0], "transversion": 1.0 * sites[:, 1]}


kimura = Case("kimura", Formula(kimura_terms, {"distance": positive(0.1), "kappa": positive(1.0)}), draw_sites)
