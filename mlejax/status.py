"""The words in which a result is judged."""

import enum


class Status(enum.StrEnum):
    """What kind of point a fit ended at.

    Examples:
        >>> fit = ml.models.exponential().fit([1.0, 2.0, 3.0, 4.0])
        >>> fit.status == ml.Status.CONVERGED == "CONVERGED"
        True
    """

    CONVERGED = "CONVERGED"
    """The score is zero and the information is positive definite."""
    BOUNDARY = "BOUNDARY"
    """The maximum is on the edge of the parameter space or of the support."""
    UNIDENTIFIED = "UNIDENTIFIED"
    """A maximum, with a flat direction."""
    DIVERGED = "DIVERGED"
    """The highest likelihood that was found needs a parameter to be infinite, or is unbounded."""
    NOT_CONVERGED = "NOT_CONVERGED"
    """The solver stalled or ran out of steps."""
    INVALID = "INVALID"
    """There are no usable data, no start with a finite log-likelihood, or no point that meets the constraints."""

    def __int__(self) -> int:
        """From 0 for `CONVERGED`, in the order above."""
        return list(Status).index(self)


class FitWarning(UserWarning):
    """A fit ended with a status other than `CONVERGED`.

    Examples:
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=ml.FitWarning):
        ...     print(ml.models.poisson().fit([0, 0, 0]).status)
        BOUNDARY
    """


class Verdict(enum.IntEnum):
    """What happened to one parameter. Users see the name in lower case."""

    INTERIOR = 0
    AT_BOUND = 1
    DIVERGING = 2
    UNIDENTIFIED = 3
    KINK = 4
    FIXED = 5
    NEAR_BOUND = 6
    """It tends to a limit along a ridge, and is reported just short of it. Users see "at_bound"."""


AT_A_LIMIT = (Verdict.AT_BOUND, Verdict.NEAR_BOUND, Verdict.DIVERGING)


class Ending(enum.IntEnum):
    """Why a run has its status. Those up to FLAT have reached their supremum."""

    MAXIMUM = 0
    SCORE_ONLY = 1
    BOUNDARY = 2
    FINITE_SUPREMUM = 3
    FLAT = 4
    UNBOUNDED = 5
    SPIKE = 6
    OUT_OF_STEPS = 7
    STALLED = 8
    ABANDONED = 9
    ROUNDING = 10
    INVALID = 11
    UNMET = 12
    WALL = 13


_ENDINGS = {
    Status.CONVERGED: [Ending.MAXIMUM, Ending.SCORE_ONLY],
    Status.BOUNDARY: [Ending.BOUNDARY],
    Status.UNIDENTIFIED: [Ending.FLAT],
    Status.DIVERGED: [Ending.FINITE_SUPREMUM, Ending.UNBOUNDED, Ending.SPIKE],
    Status.NOT_CONVERGED: [Ending.OUT_OF_STEPS, Ending.STALLED, Ending.ABANDONED, Ending.ROUNDING, Ending.WALL],
    Status.INVALID: [Ending.INVALID, Ending.UNMET],
}
STATUS_OF = {ending: status for status, endings in _ENDINGS.items() for ending in endings}
