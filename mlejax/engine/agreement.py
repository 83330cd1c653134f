"""Compare the runs of each dataset, which are on a second axis: which is the best, and whether they agree."""

import numpy as np

from mlejax.base.arrays import jit_on_device, xp
from mlejax.base.estimates import Estimates
from mlejax.engine.attempts import SAME_LEVEL
from mlejax.solvers.common import ACCURATE
from mlejax.status import Ending
from mlejax.verdicts.rules import LONG_SUM, first_of

ON_THE_WAY = 1e-3
"""A run that halted this close to a supremum was on its way there."""
_OUT_OF_THE_RUNNING = 5.0
"""Maxima this far below a regular one are no sign of another above it."""


def same_level(a: np.ndarray, b: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return xp.abs(a - b) <= SAME_LEVEL + LONG_SUM * xp.abs(a) + 2 * noise


def best_run(runs: Estimates) -> tuple[np.ndarray, np.ndarray]:
    """Each dataset's highest run, and how many higher ones were passed over as spikes or rounding."""
    ending, value = runs.ending, runs.objective
    has_maximum = _is_among(ending, Ending.MAXIMUM, Ending.SCORE_ONLY, Ending.BOUNDARY, Ending.FLAT).any(1)
    void = _is_among(ending, Ending.INVALID, Ending.ABANDONED, Ending.UNMET)
    spurious = (ending == Ending.SPIKE) & has_maximum[:, None]
    standing = first_of([(void, 0), (ending == Ending.ROUNDING, 1), (spurious, 2)], 3)
    eligible = standing == standing.max(1, keepdims=True)
    top = xp.where(eligible, value, -np.inf).max(1, keepdims=True)
    noise = xp.where(eligible & (value == top), runs.rounding, 0.0).max(1, keepdims=True)
    tied = eligible & ((value == top) | same_level(top, value, xp.maximum(noise, runs.rounding)))
    # Level runs vote on the verdict. A draw goes to the one that claims least, and then to one that kept its digits.
    ballots = xp.stack([(tied & (ending == each)).sum(1) for each in Ending], axis=1)
    rank = (2 * tied + runs.reached) * (ending.shape[1] + 1) + xp.take_along_axis(ballots, ending, 1)
    rank = 4 * rank + 2 * (ending == Ending.FINITE_SUPREMUM) + ~(runs.rounding > ACCURATE)
    return rank.argmax(1), (~eligible & ((value > top) | (ending == Ending.SPIKE))).sum(1)


@jit_on_device
def is_settled(best: Estimates, runs: Estimates, many: bool) -> np.ndarray:
    """Whether a dataset's retries can stop: all its runs tell one story, or `many` have and several found the best."""
    ending, value, noise = best.ending[:, None], best.objective[:, None], best.rounding[:, None]
    agrees = same_level(value, runs.objective, xp.maximum(noise, runs.rounding))
    on_the_way = (xp.abs(value - runs.objective) < ON_THE_WAY) | (ending == Ending.WALL)
    agrees |= (runs.ending == Ending.ABANDONED) & on_the_way
    agrees |= (runs.ending == ending) & _is_among(ending, Ending.SPIKE, Ending.UNBOUNDED, Ending.WALL)
    failed = _is_among(runs.ending, Ending.ROUNDING, Ending.INVALID, Ending.UNMET)
    failed |= (ending == Ending.MAXIMUM) & (runs.objective < value - _OUT_OF_THE_RUNNING)
    support, has_verdict = agrees.sum(1), (best.ending < Ending.OUT_OF_STEPS) | (best.ending == Ending.WALL)
    # All the runs may well fall onto one plateau, so that takes more of them.
    unanimous = (agrees | failed).all(1) & (support > 1 + (best.ending != Ending.MAXIMUM)) & has_verdict
    unanimous &= many | (best.ending != Ending.FLAT)
    return unanimous | many & ((support > 2) & (best.ending <= Ending.FINITE_SUPREMUM) | (best.ending == Ending.UNMET))


def _is_among(ending: np.ndarray, *kinds: Ending) -> np.ndarray:
    return xp.take(np.isin(np.arange(len(Ending)), kinds), ending)
