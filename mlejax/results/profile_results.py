"""Profile intervals, curves, contours and surfaces, as users see them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from mlejax.base.wording import counted
from mlejax.inference.fitted import Fitted
from mlejax.inference.hypotheses.pvalues import require_likelihood
from mlejax.inference.profile import regions
from mlejax.inference.profile.crossings import Reach
from mlejax.inference.profile.regions import Boundary
from mlejax.objective.quantities import Quantity, element, trace_quantity
from mlejax.results import plots, tables
from mlejax.results.state import ResultState, warn

Target = str | Callable[[Any], Any]
_BEYOND = 1.4
_IRREGULAR = "An estimate on an edge of the support has no profile limits, since the chi-square does not hold there."


@dataclass(frozen=True, repr=False, eq=False)
class Profile(tables.Summarised):
    """The log-likelihood at each of `values`, maximised over the other parameters, which are then `params`.

    `lower` and `upper` are the limits at `level`. One is `open` if the likelihood stays within the level all the way to
    a bound or to infinity. If a point above the fit was found the limits are NaN, and `better` is where to start again.

    Examples:
        >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
        >>> profile = fit.profile("loc", values=[1.0, 3.0, 4.0])
        >>> print(f"{profile.lower:.2f} {profile.upper_open}")
        1.04 False
    """

    name: str
    level: float
    estimate: Any
    maximum: Any
    lower: Any
    upper: Any
    lower_open: Any
    upper_open: Any
    values: np.ndarray
    loglik: np.ndarray
    message: Any
    params: Any
    better: Any
    _keys: tables.Keys

    def confint(self) -> tuple[Any, Any]:
        """`lower` and `upper`.

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> profile = fit.profile("loc", values=[1.0, 3.0, 4.0])
            >>> print(np.round(profile.confint(), 2))
            [1.04 4.96]
        """
        return self.lower, self.upper

    def summary(self) -> tables.Summary:
        """A readable table of the interval.

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> profile = fit.profile("loc", values=[1.0, 3.0, 4.0])
            >>> print(profile.summary())
            95% profile interval of loc.
            ...
        """
        columns = {name: np.atleast_1d(getattr(self, name)) for name in ("estimate", "lower", "upper")}
        columns = tables.keyed(self._keys or {"name": np.array([self.name])}, columns)
        notes = list(dict.fromkeys(np.atleast_1d(self.message)))[:5]
        return tables.table([f"{100 * self.level:g}% profile interval of {self.name}.", *notes], columns)

    def to_frame(self, backend: tables.Backend = "pandas") -> Any:
        """The curve as a frame of "pandas", "polars" or "pyarrow".

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> profile = fit.profile("loc", values=[1.0, 3.0, 4.0])
            >>> list(profile.to_frame())
            ['value', 'loglik']
        """
        curve = {"value": self.values.ravel(), "loglik": self.loglik.ravel()}
        return tables.frame(tables.keyed(self._keys, curve), backend)

    def plot(self, ax: Any = None) -> Any:
        """The curve, with the level and the limits marked.

        Examples:
            >>> fit = ml.models.normal().fit([1.0, 2.0, 3.0, 6.0], fixed={"scale": 2.0})
            >>> profile = fit.profile("loc", values=[1.0, 3.0, 4.0])
            >>> profile.plot().get_xlabel()
            'loc'
        """
        drop = np.expand_dims(self.maximum, -1) - self.loglik
        return plots.profile(self.name, self.values, drop, [self.lower, self.upper], self.level, ax)


@dataclass(frozen=True, eq=False)
class Contour:
    """`points` go round the region, with the two quantities on the last axis. Where it is open, they are at a limit.

    Examples:
        >>> model = ml.Model(lambda p, row: stats.norm.logpdf(row, p["mean"]).sum(), {"mean": np.zeros(2)})
        >>> fit = model.fit(np.array([[1.0, 2.0]]))
        >>> contour = fit.contour("mean[0]", "mean[1]", points=4)
        >>> contour.points.shape, contour.closed
        ((4, 2), True)
    """

    names: tuple[str, str]
    estimate: np.ndarray
    level: float
    points: np.ndarray
    closed: Any

    def plot(self, ax: Any = None) -> Any:
        """The edge of the region, with the estimate marked.

        Examples:
            >>> model = ml.Model(lambda p, row: stats.norm.logpdf(row, p["mean"]).sum(), {"mean": np.zeros(2)})
            >>> fit = model.fit(np.array([[1.0, 2.0]]))
            >>> contour = fit.contour("mean[0]", "mean[1]", points=4)
            >>> contour.plot().get_ylabel()
            'mean[1]'
        """
        return plots.contour(self.names, self.estimate, self.points, self.level, ax)


@dataclass(frozen=True, eq=False)
class Surface:
    """The profile likelihood on a grid. `loglik[i, j]` is at `x[i]` and `y[j]`.

    Examples:
        >>> model = ml.Model(lambda p, row: stats.norm.logpdf(row, p["mean"]).sum(), {"mean": np.zeros(2)})
        >>> fit = model.fit(np.array([[1.0, 2.0]]))
        >>> surface = fit.surface("mean[0]", "mean[1]", points=5)
        >>> surface.loglik.shape
        (5, 5)
    """

    names: tuple[str, str]
    estimate: np.ndarray
    maximum: Any
    x: np.ndarray
    y: np.ndarray
    loglik: np.ndarray

    def plot(self, ax: Any = None) -> Any:
        """The surface in colour, with the 68%, 95% and 99% regions.

        Examples:
            >>> model = ml.Model(lambda p, row: stats.norm.logpdf(row, p["mean"]).sum(), {"mean": np.zeros(2)})
            >>> fit = model.fit(np.array([[1.0, 2.0]]))
            >>> surface = fit.surface("mean[0]", "mean[1]", points=5)
            >>> surface.plot().get_ylabel()
            'mean[1]'
        """
        if self.x.ndim > 1:
            raise ValueError("A plot shows the surface of one dataset. Use fits[i].surface(a, b).plot().")
        return plots.surface(self.names, self.estimate, self.x, self.y, self.maximum - self.loglik, ax)


def element_limits(state: ResultState, chosen: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    fitted, estimates = _profilable(state), state.record.estimates
    moving = chosen[~estimates.fixed[0, chosen]]
    ends = np.repeat(np.where(estimates.fixed, estimates.values, np.nan)[:, :, None], 2, axis=2)
    ends[:, moving] = _reported(state, regions.intervals(fitted, None, moving, level)).ends[..., 0]
    return ends[..., 0], ends[..., 1]


def quantity_limits(state: ResultState, quantity: Quantity, level: float) -> tuple[np.ndarray, np.ndarray]:
    entries = np.arange(quantity.schema.elements)
    ends = _reported(state, regions.intervals(_profilable(state), quantity, entries, level)).ends[..., 0]
    return ends[..., 0], ends[..., 1]


def profile(state: ResultState, target: Target, level: float, points: int, values: Any) -> Profile:
    fitted, (quantity, entries, names, estimate) = _profilable(state), _targets(state, [target])
    boundary = regions.intervals(fitted, quantity, entries, level)
    if values is None:
        grid = _grids(state, quantity, entries, estimate, boundary, points)[:, 0]
    else:
        grid = np.broadcast_to(np.asarray(values, np.float64), (len(fitted), *np.shape(np.atleast_1d(values))[-1:]))
    curve = regions.heights(fitted, quantity, entries, grid[:, :, None], boundary.rise)
    ends, reach, rise = _reported(state, boundary)
    ends, reach, schema = ends[:, 0, :, 0], reach[:, 0], state.record.schema
    is_open, maximum = (reach == Reach.OPEN) | (reach == Reach.WALL), _height(state)
    messages = np.array([_describe(*each) for each in zip(ends, reach, rise.amount, strict=True)], object)
    params, better = (schema.unflatten(state.shown(values)) for values in (curve.values, rise.values))
    by_dataset = estimate[:, 0], maximum, *ends.T, *is_open.T, grid, maximum[:, None] - curve.drop, messages
    fields: list[Any] = [
        *map(state.shown, by_dataset),
        params,
        better if rise.amount.any() else None,
        state.key_columns,
    ]
    return Profile(names[0], level, *fields)


def contour(state: ResultState, a: Target, b: Target, level: float, points: int) -> Contour:
    fitted, (quantity, entries, names, estimate) = _profilable(state), _targets(state, [a, b])
    ends, reach, _ = _reported(state, regions.contour(fitted, quantity, entries, level, _at_least(points, 4)))
    closed = (reach[:, 0] == Reach.CROSSED).all(1)
    return Contour((names[0], names[1]), state.shown(estimate), level, state.shown(ends[:, 0]), state.shown(closed))


def surface(state: ResultState, a: Target, b: Target, points: int) -> Surface:
    fitted, (quantity, entries, names, estimate) = _profilable(state), _targets(state, [a, b])
    boundary = regions.intervals(fitted, quantity, entries, 0.99)
    x, y = _grids(state, quantity, entries, estimate, boundary, points).swapaxes(0, 1)
    at = np.stack(np.broadcast_arrays(x[:, :, None], y[:, None, :]), axis=-1).reshape(len(x), -1, 2)
    drop = regions.heights(fitted, quantity, entries, at, boundary.rise).drop.reshape(-1, points, points)
    _reported(state, boundary)
    maximum = _height(state)
    return Surface((names[0], names[1]), *map(state.shown, (estimate, maximum, x, y, maximum[:, None, None] - drop)))


def _profilable(state: ResultState) -> Fitted:
    require_likelihood(state.record, "a profile")
    if state.record.recipe.penalty == "lasso":
        raise ValueError("A profile of the lasso would ignore that it chose which estimates are 0, so there is none.")
    return state.at_supremum("A profile")


def _height(state: ResultState) -> np.ndarray:
    return state.record.estimates.loglik - state.record.estimates.penalty


def _at_least(points: int, least: int) -> int:
    if not (isinstance(points, int | np.integer) and least <= points <= 10_000):
        raise ValueError(f"points= must be a whole number from {least} to 10,000, not {points!r}.")
    return int(points)


def _targets(
    state: ResultState, targets: Sequence[Target]
) -> tuple[Quantity | None, np.ndarray, list[str], np.ndarray]:
    """The quantity if any is a function, the entries, their names and their estimates."""
    schema, estimates = state.record.schema, state.record.estimates
    names = [t if isinstance(t, str) else getattr(t, "__name__", "g").replace("<lambda>", "g") for t in targets]
    positions = {t: schema.position(t, "The call") for t in targets if isinstance(t, str)}
    if held := [name for name, position in positions.items() if estimates.fixed[0, position]]:
        raise ValueError(f"{held[0]} is fixed, so it has no profile.")
    if len(targets) > 1 and targets[0] == targets[1]:
        raise ValueError("Two different quantities are needed.")
    if len(positions) == len(targets):
        entries = np.array(list(positions.values()))
        return None, entries, names, estimates.values[:, entries]

    def together(params: Any) -> Any:
        return [jnp.ravel(element(params, positions[t]) if isinstance(t, str) else t(params)) for t in targets]

    quantity = trace_quantity(together, schema)
    if quantity.schema.elements != len(targets):
        raise ValueError(
            'A profiled function must give one number. For several, use derive(g).confint(method="profile").'
        )
    return quantity, np.arange(len(targets)), names, quantity.values(estimates.values)


def _grids(
    state: ResultState, quantity: Any, entries: np.ndarray, estimate: np.ndarray, found: Boundary, points: int
) -> np.ndarray:
    """For each dataset and entry, values that reach a little past its interval, or some way along an open side."""
    ends, signs = found.ends[..., 0], np.array([-1.0, 1.0])
    limits = state.record.limits[:, :, entries].swapaxes(1, 2) if quantity is None else signs * np.inf
    other, centre = ends[..., ::-1], estimate[..., None]
    size = np.abs(np.where(np.isfinite(other), other, centre))
    along = np.minimum(np.abs(centre - other) * 4, 10 * np.where(size > 0, size, np.inf))
    ends = np.where(
        np.isfinite(ends), ends, np.where(np.isfinite(other), other + signs * along, centre + signs * (size + 1))
    )
    centre = np.clip(centre, ends[..., :1], ends[..., 1:])
    beyond = np.where(found.reach == Reach.CROSSED, centre + _BEYOND * (ends - centre), ends)
    inside = np.where(ends == limits, ends + 1e-9 * (other - ends).clip(-size - 1, size + 1), (ends + limits) / 2)
    low, high = np.moveaxis(np.where(signs * (limits - beyond) > 0, beyond, inside), -1, 0)
    return np.linspace(low, high, _at_least(points, 3), axis=-1)


def _reported(state: ResultState, boundary: Boundary) -> Boundary:
    """An interval about a point that is not the maximum would be wrong, so there is none."""
    rise = boundary.rise
    failed = (boundary.reach == Reach.FAILED).any((1, 2)) & state.record.estimates.reached & (rise.amount == 0)
    if (higher := np.flatnonzero(rise.amount)).size:
        boundary.ends[higher], boundary.reach[higher] = np.nan, Reach.FAILED
        values = dict(zip(state.record.schema.names[:12], rise.values[higher[0]].tolist(), strict=False))
        which = f" on {counted(len(higher), 'dataset')}. On number {higher[0]} it is" if state.many else ":"
        warn(
            f"The profile found a better maximum{which} {rise.amount[higher[0]]:.4g} higher, at {values}. The fit is "
            "at a local maximum, so the limits are NaN. Fit again with that start=, or with restarts=."
        )
    elif (boundary.reach == Reach.IRREGULAR).any():
        warn(_IRREGULAR)
    elif failed.any():
        which = f" on {counted(int(failed.sum()), 'dataset')}" * state.many
        warn(f"Some refits along the profile failed{which}, so a limit is NaN.")
    return boundary


def _describe(ends: np.ndarray, reach: np.ndarray, rise: float) -> str:
    if rise:
        return f"The profile found a better maximum, {rise:.4g} higher. Fit again with start=profile.better."
    if (reach == Reach.IRREGULAR).any():
        return _IRREGULAR
    sentences = []
    for side, end, kind in zip(("lower", "upper"), ends, reach, strict=True):
        if kind == Reach.FAILED:
            sentences.append(f"The {side} limit could not be found.")
        elif kind != Reach.CROSSED:
            sentences.append(f"On the {side} side the interval runs to {'infinity' if np.isinf(end) else 'a bound'}.")
    return " ".join(sentences) or "The interval closes on both sides."
