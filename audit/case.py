"""How a model of the audit is declared."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Param:
    start: float | tuple[float, ...]
    lower: float = -np.inf
    upper: float = np.inf
    is_simplex: bool = False


def free(start):
    return Param(start)


def positive(start):
    return Param(start, 0.0)


def interval(start, lower=0.0, upper=1.0):
    return Param(start, lower, upper)


def simplex(start):
    return Param(start, 0.0, 1.0, is_simplex=True)


@dataclass(frozen=True)
class Element:
    """One number among the parameters."""

    name: str
    start: float
    lower: float
    upper: float
    in_simplex: bool

    @property
    def unit(self):
        """The size of a move that a user would call real."""
        return self.upper - self.lower if self.is_boxed else abs(self.start) or 1.0

    @property
    def is_boxed(self):
        return bool(np.isfinite(self.lower) and np.isfinite(self.upper))

    def room(self, value):
        """The distance to the nearer limit: infinite if there is none, and negative outside."""
        return min(value - self.lower, self.upper - value)

    def inward(self, value):
        return 1 if value - self.lower <= self.upper - value else -1


@dataclass(frozen=True)
class Formula:
    """`terms(xp, p, row)` gives each row's log-density, in the arithmetic of the namespace `xp`.

    A parameter has no limit, a lower one, or two. At most one is a simplex.
    """

    terms: Callable
    params: dict[str, Param]

    @cached_property
    def elements(self):
        return [
            Element(f"{name}[{i}]" if np.ndim(param.start) else name, start, param.lower, param.upper, param.is_simplex)
            for name, param in self.params.items()
            for i, start in enumerate(np.atleast_1d(param.start).tolist())
        ]

    def named(self, values):
        """The `p` of `terms`, from a value for each element."""
        values = iter(values)
        return {
            name: [next(values) for _ in param.start] if np.ndim(param.start) else next(values)
            for name, param in self.params.items()
        }


@dataclass(frozen=True)
class Limit:
    """The model that is left when the parameters named in `diverging` run to infinity."""

    formula: Formula
    diverging: tuple[str, ...]
    # The limit's parameters from the model's. Those that keep their name keep their meaning.
    convert: Callable = dict


@dataclass(frozen=True)
class Case:
    name: str
    formula: Formula
    # One dataset's columns, from a NumPy generator.
    draw: Callable
    shared: dict = field(default_factory=dict)
    # Whether the formula reads a whole series rather than one row.
    joint: bool = False
    # What mlejax is given in place of the formula: a density `(xp, p, row)` that calls `xp.stats` or `xp.jax`, or a
    # function from the mlejax module to a model.
    spelling: Callable | None = None
    ready_made: Callable | None = None
    limit: Limit | None = None
    # `spike(p, data)`: whether a point is on its way up an unbounded spike. None where the likelihood is bounded.
    spike: Callable | None = None
    # `wall(p, data, loglik)`: whether a point is where the formula overflows, short of a supremum that is known.
    wall: Callable | None = None

    def own_columns(self, position, seed=0):
        return self.draw(np.random.default_rng([seed, zlib.crc32(self.name.encode()), position]))

    def dataset(self, position, seed=0):
        """All the columns of one dataset, as `model.fit` takes them."""
        return self.own_columns(position, seed) | self.shared

    def batch(self, count, seed=0):
        """The first datasets, as `model.fit_many` takes them beside `shared`."""
        datasets = [self.own_columns(position, seed) for position in range(count)]
        return {name: np.stack([data[name] for data in datasets]) for name in datasets[0]}
