"""From evidence to verdicts.

Every function is pure and has fixed shapes. Each takes one run, or many on leading axes, in NumPy or JAX.
"""

import enum
from typing import Any, NamedTuple

from mlejax.base.arrays import xp
from mlejax.solvers.common import ACCURATE
from mlejax.status import Ending, Verdict

LEVEL = 10
"""Log-likelihoods are level if they differ by less than this many tolerances of the solver, beyond their rounding."""
AGREEMENT = 1e-7
"""A rewritten density must give the plain one's value to within this, beyond rounding: a tenth of the promise."""
LONG_SUM = 1e-13
"""The terms of a long sum each bring an error of some dozens of their last digits: this share of their sizes."""
KEPT_DIGITS = 1e-3
"""At a strict maximum, the bound on the rounding may be this share of the sum of the terms' sizes. Such an error comes
with the data, as with counts of 1e9, and no other point would avoid it."""
LEFT_AT_A_LIMIT = 1e-3
"""A profile that rises by less than this for each factor of e is about as close to its supremum."""
MOST_ERROR_AT_A_LIMIT = 3e-4
"""A bound on the rounding that keeps the 1e-3 that is promised there."""
_LEAST_GROWTH, _MOST_ACCELERATION, _LEAST_SLOPE = 0.2, 3, 0.6
"""Of a spike: its gain over a third of the way, that over the gain before, and its last slope over its mean one."""


class Side(enum.IntEnum):
    """How a parameter's profile likelihood ends, on one side of the best point."""

    OPEN = 0
    """It is level as far as it can be followed."""
    GRADUAL = 1
    """It falls away as an approach to a limit does when it is followed backward."""
    ABRUPT = 2
    """It falls as it does at the end of a plateau, or beside a maximum."""
    PEAK = 3
    """It rises and then falls, so the best point was not the best."""
    WALL = 4
    """It is still rising where the density stops being finite or accurate."""


class Course(enum.IntEnum):
    """What its profile says of a parameter that had to be held."""

    FREE = 0
    """It is not held."""
    PENDING = 1
    MAXIMUM = 2
    FLAT = 3
    LIMIT = 4
    WALL = 5


class Evidence(NamedTuple):
    """What is known at the best point. The first group is for each element, and the second for the run."""

    on_limit: Any
    """It is on a limit of its own, or so near that the likelihood there is the same."""
    on_edge: Any
    """It is held by an edge of the support."""
    near_limit: Any
    """It tends to a limit of its own along a ridge, so that its value matters to the others."""
    to_infinity: Any
    flat: Any
    at_kink: Any
    explodes: Any
    """The likelihood grows without limit as it moves."""

    stationary: Any
    """The parameters that none of these marks are at a strict maximum, with a curvature that is not noise."""
    walled: Any
    error: Any
    magnitude: Any


def verdicts(evidence: Evidence) -> Any:
    """The first that holds, for each element."""
    table = [
        (evidence.explodes, Verdict.DIVERGING),
        (evidence.on_limit | evidence.on_edge, Verdict.AT_BOUND),
        (evidence.near_limit, Verdict.NEAR_BOUND),
        (evidence.to_infinity, Verdict.DIVERGING),
        (evidence.flat, Verdict.UNIDENTIFIED),
        (evidence.at_kink, Verdict.KINK),
    ]
    return first_of(table, Verdict.INTERIOR)


def ending(evidence: Evidence) -> Any:
    """The first that holds, for the run."""
    found = verdicts(evidence)

    def has(*kinds: Verdict) -> Any:
        return (found[..., None] == xp.asarray([int(kind) for kind in kinds])).any((-2, -1))

    at_a_limit = has(Verdict.DIVERGING, Verdict.NEAR_BOUND) | evidence.walled
    allowed = first_of(
        [(at_a_limit, MOST_ERROR_AT_A_LIMIT + LONG_SUM * evidence.magnitude)],
        ACCURATE + KEPT_DIGITS * evidence.magnitude,
    )
    table = [
        (~(evidence.error <= allowed), Ending.ROUNDING),
        (evidence.explodes.any(-1), Ending.SPIKE),
        (evidence.walled, Ending.WALL),
        (~evidence.stationary, Ending.STALLED),
        (has(Verdict.DIVERGING), Ending.FINITE_SUPREMUM),
        (has(Verdict.UNIDENTIFIED), Ending.FLAT),
        (has(Verdict.AT_BOUND, Verdict.NEAR_BOUND), Ending.BOUNDARY),
    ]
    return first_of(table, Ending.MAXIMUM)


def course(forward: Any, backward: Any, rose: Any, curable: Any) -> Any:
    """From how a profile ends on each side, whether it `rose` on the way, and whether another limit undoes its fall."""

    def either(side: Side) -> Any:
        return (forward == int(side)) | (backward == int(side))

    table = [
        (either(Side.PEAK), Course.FREE),
        (either(Side.WALL), Course.WALL),
        (either(Side.OPEN) & (rose | either(Side.GRADUAL)), Course.LIMIT),
        (either(Side.OPEN) | curable, Course.FLAT),
    ]
    return first_of(table, Course.MAXIMUM)


def grows_without_limit(last_slope: Any, mean_slope: Any, near: Any, far: Any) -> Any:
    """`near` and `far` are what a profile gained over the last third of the run's way, and over the third before.

    A spike gains as much in each, and one as slow as log log still gains over half as much. An approach to a limit
    gains far less, a climb toward a maximum far more, and at a maximum the slope has gone.
    """
    return (
        (near > _LEAST_GROWTH)
        & (near > far / 2)
        & (near < _MOST_ACCELERATION * far)
        & (last_slope > _LEAST_SLOPE * mean_slope)
    )


def level(tol: Any, error: Any) -> Any:
    """The least difference that counts, between log-likelihoods whose rounding errors add up to `error`."""
    return LEVEL * tol + 2 * error


def is_confirmed(claimed: Any, value: Any, error: Any, magnitude: Any) -> Any:
    """Whether the value that a solver `claimed` is the plain density's `value`, and that has kept its digits."""
    return (abs(claimed - value) <= AGREEMENT + 2 * error + LONG_SUM * magnitude) & is_accurate(error, magnitude)


def is_accurate(error: Any, magnitude: Any) -> Any:
    return error <= ACCURATE + LONG_SUM * magnitude


def first_of(table: list[tuple[Any, Any]], otherwise: Any) -> Any:
    result = otherwise + 0
    for holds, outcome in reversed(table):
        result = xp.where(holds, outcome + 0, result)
    return result
