"""Nonlinear curves through data that are often a line, or only noise."""

import numpy as np

from audit.case import Case, Formula, free, interval, positive
from audit.models import textbook

B_VALUES = np.array([0, 10, 20, 30, 50, 80, 100, 150, 200, 400, 600, 800.0])


def diffusion(xp, p, b):
    return p["S0"] * (p["f"] * xp.exp(-b * p["fast"]) + (1 - p["f"]) * xp.exp(-b * p["slow"]))


def rician_terms(xp, p, row):
    y, signal = row["y"], diffusion(xp, p, row["b"])
    return xp.log(y / 900) - (y - signal) ** 2 / 1800 + xp.log(xp.i0e(y * signal / 900))


def draw_voxel(rng):
    signal = diffusion(np, {"S0": rng.choice([0, 300, 1000, 0]), "f": 0.15, "fast": 0.02, "slow": 1e-3}, B_VALUES)
    return {"y": np.hypot(signal + 30 * rng.normal(size=12), 30 * rng.normal(size=12))}


voxels = Case(
    "voxels",
    Formula(
        rician_terms,
        {
            "S0": positive(1000.0),
            "f": interval(0.1, 0, 0.5),
            "slow": interval(1e-3, 0, 3e-3),
            "fast": interval(0.02, 3e-3, 0.2),
        },
    ),
    draw_voxel,
    shared={"b": B_VALUES},
)

DOSES = np.repeat([0.5, 1, 2, 4, 8, 16], 2)


def draw_rates(rng):
    half = rng.choice([0.01, 3, 100, 1e4])
    return {"y": 10 * (half + 16) / 16 * DOSES / (half + DOSES) + rng.normal(size=12)}


michaelis_menten = Case(
    "michaelis_menten",
    Formula(
        lambda xp, p, row: textbook.normal(xp, row["y"], p["top"] * row["dose"] / (p["half"] + row["dose"]), p["sd"]),
        {name: positive(1.0) for name in ("top", "half", "sd")},
    ),
    draw_rates,
    shared={"dose": DOSES},
)

TIMES = np.arange(12.0)


def decay_terms(xp, p, row):
    return textbook.normal(xp, row["y"], p["offset"] + p["size"] * xp.exp(-p["rate"] * row["t"]), p["sd"])


decay = Case(
    "decay",
    Formula(decay_terms, {"size": positive(1.0), "rate": positive(1.0), "offset": free(0.0), "sd": positive(1.0)}),
    lambda rng: {"y": rng.normal(2 + rng.choice([0, 5, 5]) * np.exp(-rng.choice([0.03, 0.4, 4]) * TIMES), 0.3)},
    shared={"t": TIMES},
)
