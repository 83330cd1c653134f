"""NIST's certified nonlinear regressions (Statistical Reference Datasets), read from a folder of .dat files."""

import re
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.numpy import arctan, cos, exp, pi, sin
from jax.scipy import stats


def rational(top):
    return lambda b, x: jnp.polyval(b[:top][::-1], x) / (1 + x * jnp.polyval(b[top:][::-1], x))


def saturating(b, x):
    return b[0] * (1 - exp(-b[1] * x))


def chwirut(b, x):
    return exp(-b[0] * x) / (b[1] + b[2] * x)


def gauss(b, x):
    peaks = b[2] * exp(-((x - b[3]) ** 2) / b[4] ** 2) + b[5] * exp(-((x - b[6]) ** 2) / b[7] ** 2)
    return b[0] * exp(-b[1] * x) + peaks


def lanczos(b, x):
    return b[0] * exp(-b[1] * x) + b[2] * exp(-b[3] * x) + b[4] * exp(-b[5] * x)


def enso(b, x):
    cycles = [(12, b[1], b[2]), (b[3], b[4], b[5]), (b[6], b[7], b[8])]
    return b[0] + sum(c * cos(2 * pi * x / period) + s * sin(2 * pi * x / period) for period, c, s in cycles)


MEANS = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": saturating,
    "Chwirut1": chwirut,
    "Chwirut2": chwirut,
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": enso,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1": gauss,
    "Gauss2": gauss,
    "Gauss3": gauss,
    "Hahn1": rational(4),
    "Kirby2": rational(3),
    "Lanczos1": lanczos,
    "Lanczos2": lanczos,
    "Lanczos3": lanczos,
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": saturating,
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x: b[0] - b[1] * x[0] * exp(-b[2] * x[1]),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
    "Thurber": rational(4),
}


class Problem(NamedTuple):
    """A Gaussian likelihood for one of the regressions. `starts` holds NIST's two."""

    name: str
    data: dict
    starts: np.ndarray
    certified: np.ndarray
    certified_loglik: float

    def logpdf(self, p, row):
        return stats.norm.logpdf(row["y"], MEANS[self.name](p["b"], row["x"]), p["sigma"])

    def is_solved(self, coefficients, loglik):
        """Four digits in every coefficient, or the certified likelihood (some problems have equivalent maxima)."""
        return bool(np.all(np.abs(coefficients / self.certified - 1) < 1e-4) or loglik > self.certified_loglik - 1e-6)


def read_problem(folder, name):
    text = (Path(folder) / f"{name}.dat").read_text()
    table = np.array([line.split() for line in re.findall(r"^\s*b\d+\s*=(.*)$", text, re.MULTILINE)], float)
    rows = np.loadtxt(text[text.rindex("Data:") :].splitlines()[1:])
    y, x = (np.log(rows[:, 0]), rows[:, 1:]) if name == "Nelson" else rows.T
    squares = float(re.search(r"Residual Sum of Squares:\s*(\S+)", text)[1])
    loglik = -len(y) / 2 * (np.log(2 * np.pi * squares / len(y)) + 1)
    return Problem(name, {"y": y, "x": x}, table[:, :2].T, table[:, 2], loglik)
