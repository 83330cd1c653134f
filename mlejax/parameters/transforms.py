"""Maps from free coordinates to constrained values.

They take NumPy's arrays or JAX's, and `constrain` complex ones too. Values are flat, and any leading axes are a batch.
Transforms hold structure alone, so that they can key compiled programs.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from mlejax.base.arrays import is_on_device, xp

ON_BOUND = 1000.0
"""A logarithm of minus this, or a logit of this size, stands for the limit itself. The map's slope there is 1."""

Linear = Callable[[np.ndarray], np.ndarray]


class Spec(NamedTuple):
    """The numbers that a transform takes as given, one per element."""

    value: Any
    lo: Any
    hi: Any


@dataclass(frozen=True)
class Transform:
    """The identity, for free parameters, and the interface of the rest."""

    elements: int
    is_elementwise: ClassVar[bool] = True

    @property
    def size(self) -> int:
        """The number of free coordinates."""
        return self.elements

    @property
    def logarithmic(self) -> np.ndarray:
        """Which coordinates are logarithms or logits, and so have no units."""
        return np.zeros(self.size, bool)

    @property
    def limits(self) -> np.ndarray:
        """How many limits each coordinate can be put on."""
        return self.logarithmic.astype(int)

    def constrain(self, u: Any, spec: Spec) -> Any:
        return u

    def unconstrain(self, values: np.ndarray, spec: Spec) -> np.ndarray:
        return values

    def log_margin(self, u: np.ndarray, spec: Spec) -> np.ndarray:
        """For each element, a number that falls to minus infinity as it nears the edge of its constraint."""
        return xp.zeros_like(spec.lo)

    def linearised(self, u: np.ndarray, spec: Spec) -> Linear:
        """The product with the Jacobian of `constrain`, for tangents of shape [batch, size, any]."""
        return functools.partial(xp.multiply, self._slope(u, spec)[..., None])

    def spreads(self, u: np.ndarray, spec: Spec, spreads: np.ndarray) -> np.ndarray:
        """How far each element moves with the best determined of its coordinates, given their spreads."""
        return xp.abs(self._slope(u, spec)) * spreads

    def _slope(self, u: np.ndarray, spec: Spec, direction: Any = 1.0) -> np.ndarray:
        if is_on_device(u):
            u, direction = xp.broadcast_arrays(u, direction)
            return jax.jvp(lambda v: self.constrain(v, spec), (u,), (direction,))[1]
        # A complex step is exact to rounding, and spares a compilation.
        return self.constrain(u + 1e-30j * direction, spec).imag * 1e30


@dataclass(frozen=True)
class Held(Transform):
    @property
    def size(self) -> int:
        return 0

    def constrain(self, u: Any, spec: Spec) -> Any:
        return spec.value

    def unconstrain(self, values: np.ndarray, spec: Spec) -> np.ndarray:
        return values[..., :0]

    def linearised(self, u: np.ndarray, spec: Spec) -> Linear:
        return lambda tangents: xp.zeros_like(u, shape=(len(u), self.elements, tangents.shape[-1]))


@dataclass(frozen=True)
class Bounded(Transform):
    """Each element lies above `lo`, below `hi`, or both."""

    has_lo: bool
    has_hi: bool

    @property
    def logarithmic(self) -> np.ndarray:
        return np.ones(self.size, bool)

    @property
    def limits(self) -> np.ndarray:
        return np.full(self.size, self.has_lo + self.has_hi)

    def constrain(self, u: Any, spec: Spec) -> Any:
        if not (self.has_lo and self.has_hi):
            return spec.lo + _gap(u) if self.has_lo else spec.hi - _gap(u)
        # From the nearer limit, so that the value is on it exactly, and its derivatives do not cancel.
        upper = u.real > 0
        odds = _gap(xp.where(upper, -u, u))
        distance = (spec.hi - spec.lo) * odds / xp.where(xp.abs(u.real) == ON_BOUND, 1.0, 1 + odds)
        return xp.where(upper, spec.hi - distance, spec.lo + distance)

    def unconstrain(self, values: np.ndarray, spec: Spec) -> np.ndarray:
        return link(values, spec.lo, spec.hi) * (1 if self.has_lo else -1)

    def log_margin(self, u: np.ndarray, spec: Spec) -> np.ndarray:
        return -xp.abs(u) if self.has_lo and self.has_hi else u


def link(entries: Any, lo: Any, hi: Any) -> Any:
    """An increasing map to the whole line: the logarithm of the distance to a limit, or the logit between two."""
    has_lo, has_hi = xp.isfinite(lo), xp.isfinite(hi)
    logs = xp.log(xp.where(has_lo, entries - lo, 1.0)) - xp.log(xp.where(has_hi, hi - entries, 1.0))
    return xp.where(has_lo | has_hi, logs, entries)


def inverse_link(linked: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
    spec, has_lo, has_hi = Spec(None, lo, hi), np.isfinite(lo), np.isfinite(hi)
    between, above = (Bounded(0, True, both).constrain(linked, spec) for both in (True, False))
    below = Bounded(0, False, True).constrain(-linked, spec)
    return np.select([has_lo & has_hi, has_lo, has_hi], [between, above, below], linked)


def link_slope(entries: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(lo) | np.isfinite(hi), 1 / (entries - lo) + 1 / (hi - entries), 1.0)


@dataclass(frozen=True)
class Coupled(Transform):
    """A transform whose elements each depend on several coordinates."""

    is_elementwise = False

    @property
    def logarithmic(self) -> np.ndarray:
        return np.ones(self.size, bool)

    def linearised(self, u: np.ndarray, spec: Spec) -> Linear:
        columns = self._slope(u[:, None], Spec(*(array[:, None] for array in spec)), np.eye(self.size))
        return functools.partial(xp.matmul, columns.mT.copy())

    def spreads(self, u: np.ndarray, spec: Spec, spreads: np.ndarray) -> np.ndarray:
        slopes = xp.abs(self.linearised(u, spec)(np.eye(self.size)))
        return xp.where(slopes > 0, slopes * spreads[:, None, :], np.inf).min(2)


@dataclass(frozen=True)
class Simplex(Coupled):
    """`rows` groups of positive numbers that each sum to `hi`. Coordinates are log-ratios to a group's last."""

    rows: int

    @property
    def size(self) -> int:
        return self.elements - self.rows

    def constrain(self, u: Any, spec: Spec) -> Any:
        return spec.hi * _shares(u, self.rows)

    def unconstrain(self, values: np.ndarray, spec: Spec) -> np.ndarray:
        logs = xp.log(values).reshape(len(values), self.rows, -1)
        return (logs[..., :-1] - logs[..., -1:]).reshape(len(values), self.size)

    def log_margin(self, u: np.ndarray, spec: Spec) -> np.ndarray:
        # The product is small both for a share near 0 and for the one that is left with everything.
        shares = _shares(u, self.rows).reshape(len(u), self.rows, -1)
        rest = xp.where(shares > 0.75, xp.where(shares > 0.75, 0.0, shares).sum(2, keepdims=True), 1 - shares)
        return (xp.log(shares) + xp.log(rest)).reshape(len(u), -1)


def _gap(u: Any) -> Any:
    """exp(u), but for the slope at `-ON_BOUND`."""
    return xp.where(u.real == -ON_BOUND, u + ON_BOUND, xp.exp(u))


def _shares(u: Any, rows: int) -> Any:
    batch = u.shape[:-1]
    ratios = _gap(u.reshape(*batch, rows, u.shape[-1] // rows))
    ratios = xp.concatenate([ratios, xp.ones((*batch, rows, 1))], axis=-1)
    return (ratios / ratios.sum(-1, keepdims=True)).reshape(*batch, u.shape[-1] + rows)


@dataclass(frozen=True)
class Ordered(Coupled):
    """An increasing vector, which held neighbours may bound. Coordinates are the logarithms of the gaps."""

    has_lo: bool
    has_hi: bool

    @property
    def logarithmic(self) -> np.ndarray:
        return (np.arange(self.size) > 0) | self.has_lo | self.has_hi

    def constrain(self, u: Any, spec: Spec) -> Any:
        if self.has_lo and self.has_hi:
            return spec.lo + (spec.hi - spec.lo) * xp.cumsum(_shares(u, 1)[..., :-1], axis=-1)
        if self.has_hi:
            return spec.hi - xp.cumsum(_gap(u)[..., ::-1], axis=-1)[..., ::-1]
        first = spec.lo[..., :1] + _gap(u[..., :1]) if self.has_lo else u[..., :1]
        return xp.cumsum(xp.concatenate([first, _gap(u[..., 1:])], axis=-1), axis=-1)

    def unconstrain(self, values: np.ndarray, spec: Spec) -> np.ndarray:
        gaps = self._log_gaps(values, spec)
        if self.has_lo:
            return gaps[:, :-1] - gaps[:, -1:] if self.has_hi else gaps[:, :-1]
        return gaps[:, 1:] if self.has_hi else xp.hstack([values[:, :1], gaps[:, 1:-1]])

    def log_margin(self, u: np.ndarray, spec: Spec) -> np.ndarray:
        if self.has_lo and self.has_hi:
            gaps = xp.log(_shares(u, 1))
        else:
            inner = u[:, self.logarithmic]
            gaps = xp.pad(inner, [(0, 0), (int(not self.has_lo), int(not self.has_hi))])
        return gaps[:, :-1] + gaps[:, 1:]

    def _log_gaps(self, values: np.ndarray, spec: Spec) -> np.ndarray:
        return xp.log(xp.diff(values, prepend=spec.lo[:, :1], append=spec.hi[:, :1]))


@dataclass(frozen=True)
class PositiveDefinite(Coupled):
    """A symmetric matrix, as standard deviations and partial correlations (Lewandowski, Kurowicka and Joe, 2009).

    Coordinates are the log variances, then the inverse hyperbolic tangents of the partial correlations below the
    diagonal. `held` marks the elements that are given: a correlation matrix is one whose diagonal is held.
    """

    held: tuple[tuple[bool, ...], ...]

    @property
    def size(self) -> int:
        return int(np.tril(~np.array(self.held)).sum())

    @property
    def limits(self) -> np.ndarray:
        return np.zeros(self.size, int)

    def constrain(self, u: Any, spec: Spec) -> Any:
        deviations, factor = self._factor(u, spec)
        root = deviations[..., None] * factor
        matrix = (root[..., :, None, :] * root[..., None, :, :]).sum(-1).reshape(*u.shape[:-1], self.elements)
        return xp.where(np.ravel(self.held), spec.value, matrix)

    def unconstrain(self, values: np.ndarray, spec: Spec) -> np.ndarray:
        order = len(self.held)
        rest = values.reshape(-1, order, order)
        logs, columns = xp.log(rest.diagonal(0, 1, 2)), []
        for j in range(order):
            column = rest[:, :, j]
            columns.append(column / xp.sqrt(rest.diagonal(0, 1, 2) * column[:, j, None]))
            rest = rest - column[:, :, None] * column[:, None, :] / column[:, j, None, None]
        free, partial = ~np.array(self.held), xp.stack(columns, 2)
        return xp.hstack([logs[:, free.diagonal()], xp.arctanh(partial[:, np.tril(free, -1)])])

    def log_margin(self, u: np.ndarray, spec: Spec) -> np.ndarray:
        deviations, factor = self._factor(u, spec)
        inverse = factor.__array_namespace__().linalg.inv(xp.nan_to_num(factor) + 1e-150 * np.eye(len(self.held)))
        conditional_variance = 2 * xp.log(deviations) - xp.log((inverse**2).sum(-2))
        return (conditional_variance[:, :, None] + conditional_variance[:, None, :]).reshape(len(u), -1)

    def _factor(self, u: Any, spec: Spec) -> tuple[Any, Any]:
        """The standard deviations, and the Cholesky factor of the correlation matrix."""
        held = np.array(self.held)
        order, below = len(held), np.tril(~held, -1)
        value = spec.value.reshape(*spec.value.shape[:-1], order, order)
        position = np.zeros(held.shape, int)
        position[below] = (~held.diagonal()).sum() + np.arange(below.sum())
        variances = xp.exp(u[..., np.maximum(np.cumsum(~held.diagonal()) - 1, 0)])
        deviations = xp.sqrt(xp.where(held.diagonal(), xp.diagonal(value, axis1=-2, axis2=-1), variances))
        angles = xp.where(below, u[..., position], 0.0)
        partials, remainders = xp.tanh(angles) + np.eye(order), 1 / xp.cosh(angles)

        length = xp.ones_like(deviations)
        columns: list[Any] = []
        for j in range(order):
            partial, remainder = partials[..., j], remainders[..., j]
            pinned = held[:, j] & (np.arange(order) > j)
            if pinned.any():
                target = value[..., j] / (deviations * deviations[..., j, None])
                explained = sum(column * column[..., j, None] for column in columns)
                implied = xp.where(pinned, (target - explained) / (length * length[..., j, None]), 0.0)
                partial, remainder = partial + implied, remainder * xp.sqrt(1 - implied**2)
            columns.append(partial * length)
            length = length * remainder
        return deviations, xp.stack(columns, axis=-1)
