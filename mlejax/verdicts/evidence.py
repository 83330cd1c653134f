"""The evidence that the score and the information give at one point.

Every function is pure and has fixed shapes. Each takes one run, or many on leading axes, in NumPy or JAX.

Distances are measured on the `LogScale`: one unit is a factor of e in a logarithm, a logit or a large free parameter.
"""

from typing import Any, NamedTuple

from mlejax.base.arrays import xp
from mlejax.solvers.common import EPS
from mlejax.solvers.information import Information

_SIGNIFICANT = 1e-6
"""A bound holds a parameter if the likelihood would fall by this much over the parameter's own scale."""
_LOOSE = 50.0
"""A standard error of so many units belongs to a parameter that is at a limit or on a plateau, as a rule."""
_COLLINEAR = 1e7
"""A variance that is this many times the one given all the others ranks with those."""
_UNCOUPLED = 0.01
"""Parameters whose squared correlation is below this have their troubles apart, and can be held at once."""
LARGEST_SCALED = 1e6
"""Scaled to a unit diagonal, a definite matrix has no entry above 1. One that is far above shows no more than this."""
_NO_INFORMATION = 1e-12
"""The root of a curvature, in a unit of the log scale, that is as good as 0."""
_POLE_DISTANCE, _POLE_STRENGTH = 1e-7, 1e-3
"""A pole is nearer than the first, in units. One with a weaker coefficient than the second is rounding error."""


class LocalProfile(NamedTuple):
    """For each coordinate that is held, its profile likelihood to second order.

    Column j of `tangents` is how all the coordinates follow a move in j.
    """

    slope: Any
    curvature: Any
    tangents: Any


def profile(score: Any, information: Information, covariance: Information) -> LocalProfile:
    """`covariance` has zeros for the held coordinates. What the others have left to gain is taken out of the slopes."""
    score, entries = xp.where(xp.isfinite(score), score, 0.0), information.finite().full()
    tangents = xp.eye(score.shape[-1]) - covariance.full() @ entries
    return LocalProfile((score[..., :, None] * tangents).sum(-2), (entries * tangents).sum(-2), tangents)


def presses_on_its_bound(point: Any, at: LocalProfile, own_curvature: Any, unit: Any) -> Any:
    """For coordinates on a bound. Where the likelihood is even about the bound, only the curvature holds them there."""
    fall = xp.sign(point) * at.slope * unit
    bends = (at.curvature * unit**2 > _SIGNIFICANT) & (at.curvature > _SIGNIFICANT * own_curvature)
    return (fall > _SIGNIFICANT) | bends & (fall > -_SIGNIFICANT)


def looseness(information: Information, free: Any, unit: Any) -> tuple[Any, Any]:
    """A measure that is above 1 for a free coordinate that is hardly determined, and which pairs are coupled."""
    size = free.shape[-1]
    # Scaled to a unit diagonal, but for the coordinates that have next to no information at all.
    scale = xp.maximum(xp.sqrt(abs(information.finite().diagonal())), _NO_INFORMATION / unit)
    sizes, vectors = information.spectrum(scale, free, largest=LARGEST_SCALED)
    inverse = (vectors / xp.maximum(abs(sizes), size * EPS)[..., None, :]) @ vectors.mT
    inflation = inverse.diagonal(0, -2, -1)
    coupled = inverse**2 > _UNCOUPLED * inflation[..., :, None] * inflation[..., None, :]
    return xp.where(free, inflation * (1 / (_LOOSE * scale * unit) ** 2 + 1 / _COLLINEAR), 0.0), coupled


def loosest(information: Information, free: Any, unit: Any) -> Any:
    """The free coordinate that is least determined, and any others that are loose and not coupled to a looser one."""
    measure, coupled = looseness(information, free, unit)
    rank = xp.argsort(xp.argsort(-measure, axis=-1), axis=-1)
    follows = (coupled & (rank[..., None, :] < rank[..., :, None])).any(-1)
    return free & ((rank == 0) | (measure > 1) & ~follows)


def is_singular(slope: Any, curvature: Any) -> Any:
    """Whether the likelihood is -a log(distance) with a pole close by: a is slope^2 / -curvature."""
    return (-curvature * _POLE_DISTANCE > abs(slope)) & (slope**2 > -_POLE_STRENGTH * curvature)
