"""Functions with known maxima, for every solver.

None is at exactly 0: a coordinate with no size looks like one on a plateau, and Newton's method leaves it to the
diagnosis.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np


class Problem(NamedTuple):
    function: Callable
    start: list
    maximum: list
    information: list


PROBLEMS = {
    "quadratic": Problem(
        lambda u: -((u[0] - 1) ** 2) - (u[0] - 1) * (u[1] + 2) - 2 * (u[1] + 2) ** 2, [5, 5], [1, -2], [[2, 1], [1, 4]]
    ),
    "rosenbrock": Problem(
        lambda u: -100 * (u[1] - u[0] ** 2) ** 2 - (1 - u[0]) ** 2, [-1.2, 1], [1, 1], [[802, -400], [-400, 200]]
    ),
    "poisson": Problem(
        lambda u: (jnp.array([3, 20]) * u - jnp.exp(u)).sum(), [-3, 6], np.log([3, 20]), np.diag([3, 20])
    ),
    "convex start": Problem(lambda u: -jnp.log1p((u - 1) ** 2).sum(), [5, -2], [1, 1], 2 * np.eye(2)),
    "with a wall": Problem(lambda u: (jnp.log(u) - u).sum(), [9, 0.1], [1, 1], np.eye(2)),
}
