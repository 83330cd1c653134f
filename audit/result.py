"""What mlejax says of one dataset, and what the judge may hold against it."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np


@dataclass(frozen=True)
class Result:
    """The arrays and verdicts are in the order of the formula's elements."""

    status: str
    params: np.ndarray
    stderr: np.ndarray
    verdicts: tuple[str, ...]
    loglik: float
    message: str

    @property
    def has_verdicts(self):
        return self.status not in ("NOT_CONVERGED", "INVALID")

    @property
    def is_unbounded(self):
        return self.status == "DIVERGED" and "without limit" in self.message

    @property
    def is_at_a_wall(self):
        return self.status == "NOT_CONVERGED" and "at a wall" in self.message

    @property
    def tolerance(self):
        """How far `loglik` may be off. The second term is the rounding of a large sum."""
        return (1e-3 if self.status == "DIVERGED" else 1e-6) + 1e-13 * abs(
            np.nan_to_num(self.loglik, posinf=0, neginf=0)
        )

    def having(self, *verdicts):
        return [i for i, verdict in enumerate(self.verdicts) if verdict in verdicts]


class Kind(StrEnum):
    LOGLIK = "wrong loglik"
    FALSE_CONVERGED = "false CONVERGED"
    ERRORS = "wrong errors"
    VERDICT = "wrong verdict"
    MESSAGE = "overclaims"
    REWRITE = "differs unrewritten"
    ALONE = "differs alone"
    MISSED = "missed maximum"
    # Not a breach: the judge could neither confirm nor refute a claim.
    UNDECIDED = "undecided"
    # Nor is this: the table asks for NOT_CONVERGED there.
    TRUE_WALL = "true wall"


@dataclass(frozen=True)
class Finding:
    kind: Kind
    text: str


def spell(formula, values):
    return ", ".join(f"{e.name}={float(value):.9g}" for e, value in zip(formula.elements, values, strict=True))
