"""Points on a profile likelihood, by the quadratic-penalty method.

Maximise loglik(theta) - |y(theta) - target|^2 / (2 width^2). Wherever that ends, the other parameters are at their best
given y, so the point is exactly on the profile, and the penalty's gradient is the profile's slope there. This serves
any element of any constrained parameter, and any function of them, with no start that can be infeasible.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mlejax.base import trees
from mlejax.engine.runs import Engine
from mlejax.inference.fitted import Subset
from mlejax.objective.quantities import Quantity
from mlejax.objective.terms import AddedTerm, Term
from mlejax.parameters.transforms import inverse_link, link, link_slope
from mlejax.status import Ending, Verdict

_LOOSE_TOL = 1e-8
"""A limit moves with the root of this, and so is still good to 1e-4 standard errors."""
_LARGEST_PENALTY = 1e4
"""Against a wall the penalty is so large that the objective less it is mostly rounding error."""


class Axes(NamedTuple):
    """For each run, the profiled entries and their limits, and y = inverse(axes) (link(entries) - centre).

    The link is the logarithm of the distance to a limit, or the logit between two. Where there are standard errors, y
    is in units of them.
    """

    entries: np.ndarray
    lo: np.ndarray
    hi: np.ndarray
    centre: np.ndarray
    axes: np.ndarray

    def natural(self, y: np.ndarray) -> np.ndarray:
        moved = self.centre + np.where(self.axes == 0, 0.0, self.axes * y[:, None, :]).sum(2)
        return inverse_link(moved, self.lo, self.hi)

    def whitened(self, entries: np.ndarray) -> np.ndarray:
        return (np.linalg.inv(self.axes) @ (link(entries, self.lo, self.hi) - self.centre)[:, :, None])[:, :, 0]


def _quadratic_penalty(flat: jax.Array, setting: Any) -> jax.Array:
    index, lo, hi, target, stiffness = setting
    entries = jnp.where(jnp.arange(len(flat)) == index[:, None], flat, 0.0).sum(1)
    return -(((stiffness * (link(entries, lo, hi) - target)).sum(1) ** 2).sum()) / 2


class OnProfile(NamedTuple):
    """Where runs ended. `drop` is how far the profile is below the maximum, and `gradient` its gradient in y."""

    y: np.ndarray
    drop: np.ndarray
    gradient: np.ndarray
    values: np.ndarray
    point: np.ndarray
    resumed: np.ndarray
    ending: np.ndarray

    @property
    def solved(self) -> np.ndarray:
        return self.ending <= Ending.FLAT


@dataclass(frozen=True)
class ProfileRuns:
    """Runs that each profile some entries of `quantity` or, without one, some elements of the parameters."""

    subset: Subset
    engine: Engine
    quantity: Quantity | None
    frame: Axes
    regular: np.ndarray
    """Whether the entries have standard errors."""
    runaway: np.ndarray
    """For each entry, 1 or -1 if its estimate is already at its upper or lower end, and otherwise 0."""
    on_the_support: np.ndarray
    tangents: np.ndarray
    """How the coordinates move with y near the maximum, or zeros."""

    @classmethod
    def on(cls, subset: Subset, quantity: Quantity | None, index: np.ndarray, repeats: int) -> "ProfileRuns":
        """Each member has `repeats` runs for each row of `index`, which lists the entries profiled together."""
        entries = _elements(subset, index) if quantity is None else _results(subset, quantity, index)
        lo, hi, identity = entries.lo, entries.hi, np.eye(index.shape[1])
        centre, slope = link(entries.values, lo, hi), link_slope(entries.values, lo, hi)
        cov = entries.cov * slope[..., :, None] * slope[..., None, :] * (1 + 1e-9 * identity)
        regular = ~entries.doubtful.any(2) & np.isfinite(cov).all((2, 3))
        regular &= (cov.diagonal(0, 2, 3) > 0).all(2) & (np.linalg.slogdet(np.nan_to_num(cov))[0] > 0)
        # Without a standard error, the distance from the start is the only scale at hand.
        travelled = np.nan_to_num(np.abs(centre - link(entries.starts, lo, hi)), posinf=0.0) / 2
        fallback = np.where(travelled > 1e-6 * np.abs(centre), travelled, np.maximum(np.abs(centre), 1.0) / 10)
        axes = np.linalg.cholesky(np.where(regular[..., None, None], cov, identity * fallback[..., None] ** 2))
        moves = np.linalg.solve(axes, np.nan_to_num(entries.with_elements * slope[..., None])).mT
        ordinary = regular & ~subset.estimates.unknown.any(1, keepdims=True)
        tangents = np.where(ordinary[..., None, None], subset.inverse_jacobian()[:, None] @ moves, 0.0)

        def by_run(array: np.ndarray) -> np.ndarray:
            return np.repeat(array.reshape(-1, *array.shape[2:]), repeats, axis=0)

        owner = np.repeat(np.arange(len(subset)), len(index) * repeats)
        engine = subset.engine(len(index) * repeats).loosened(_LOOSE_TOL)[owner]
        frame = Axes(*map(by_run, (np.broadcast_to(index, lo.shape), lo, hi, centre, axes)))
        per_run = map(by_run, (regular, entries.runaway, entries.on_the_support.any(2), tangents))
        return cls(subset.with_estimates(cov=None)[owner], engine, quantity, frame, *per_run)

    def __getitem__(self, runs: Any) -> "ProfileRuns":
        per_run = trees.take((self.frame, self.regular, self.runaway, self.on_the_support, self.tangents), runs)
        return ProfileRuns(self.subset[runs], self.engine[runs], self.quantity, *per_run)

    def ahead(self, points: np.ndarray, move: np.ndarray) -> np.ndarray:
        """Where a move in y is likely to take the coordinates."""
        return points + (self.tangents @ move[:, :, None])[:, :, 0]

    def penalised_toward(self, target: np.ndarray, width: np.ndarray) -> Engine:
        frame, quantity = self.frame, self.quantity
        linked = frame.centre + (frame.axes @ target[:, :, None])[:, :, 0]
        setting = frame.entries, frame.lo, frame.hi, linked, np.linalg.inv(frame.axes) / width[:, None, None]
        term = AddedTerm(
            Term(_quadratic_penalty, quantity and quantity.function), quantity.captured if quantity else (), setting
        )
        return self.engine.plus(term)

    def solve_near(
        self, target: np.ndarray, width: np.ndarray, starts: np.ndarray, safe: np.ndarray, rough: Any = False
    ) -> OnProfile:
        subset, frame, quantity = self.subset, self.frame, self.quantity
        found = subset.refit(self.penalised_toward(target, width), starts, safe, rough)
        values = subset.layout.constrain(found.point, subset.spec)
        y = frame.whitened(np.take_along_axis(quantity.values(values) if quantity else values, frame.entries, 1))
        gradient = (target - y) / width[:, None] ** 2
        penalty = (gradient * (target - y)).sum(1) / 2
        drop = subset.estimates.objective - found.objective - penalty
        if (strained := (penalty > _LARGEST_PENALTY) & found.reached).any():
            drop[strained] = subset.estimates.objective[strained] - self.engine[strained].values(found.point[strained])
        resumed = np.where((found.ending == Ending.ABANDONED)[:, None], starts, subset.resumed(found))
        return OnProfile(y, drop, gradient, values, found.point, resumed, found.ending)


class _Entries(NamedTuple):
    """With axes [datasets, groups, entries]. `with_elements` is their covariance with each element."""

    values: np.ndarray
    starts: np.ndarray
    lo: np.ndarray
    hi: np.ndarray
    cov: np.ndarray
    with_elements: np.ndarray
    doubtful: np.ndarray
    on_the_support: np.ndarray
    runaway: np.ndarray


def _elements(subset: Subset, index: np.ndarray) -> _Entries:
    estimates, (lo, hi) = subset.estimates, subset.problem.starts.limits[subset.members][:, :, index].swapaxes(0, 1)
    values, starts = subset.values[:, index], subset.layout.constrain(subset.start, subset.spec)[:, index]
    on_limit = 1 * (estimates.values[:, index] == hi) - (estimates.values[:, index] == lo)
    on_its_way = np.isin(estimates.verdicts[:, index], [Verdict.DIVERGING, Verdict.NEAR_BOUND])
    runaway = np.where(on_its_way, np.sign(values - starts), on_limit)
    cov = subset.bread[:, index[:, :, None], index[:, None, :]]
    flags = estimates.unknown[:, index], subset.on_the_support[:, index]
    return _Entries(values, starts, lo, hi, cov, subset.bread[:, index], *flags, runaway)


def _results(subset: Subset, quantity: Quantity, index: np.ndarray) -> _Entries:
    values, slopes = (array[:, index] for array in quantity.linearised(subset.values))
    starts = quantity.values(subset.layout.constrain(subset.start, subset.spec))[:, index]
    doubtful, on_edge = (
        ((slopes != 0) & f[:, None, None]).any(3) for f in (subset.estimates.unknown, subset.on_the_support)
    )
    with_elements, infinite = slopes @ subset.bread[:, None], np.full(values.shape, np.inf)
    cov = with_elements @ slopes.mT
    return _Entries(values, starts, -infinite, infinite, cov, with_elements, doubtful, on_edge, np.zeros(values.shape))
