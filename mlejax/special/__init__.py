"""Special functions with right second derivatives."""

from mlejax.special.beta import betaln

__all__ = ["betaln"]
